//! The operator's commands at the hub: giving, listing and cancelling orders, and asking questions.

use waypost_api::{
    Command, Error, ErrorCode, FleetCommand, FleetReply, FleetTarget, Instruction, MachineName,
    OrderCommand, OrderId, OrderProgress, OrderState, OrderView, Period, Reply,
};
use waypost_storage::record::Change;
use waypost_storage::state::{GivenOrder, OrderChange, OrderOutcome, OrderStage};
use waypost_storage::{Purpose, Step};

use super::permitted::{describe_order, describe_question};
use crate::cx::{Asker, Client, Cx};
use crate::directory;
use crate::fleet::Fleet;
use crate::links::Links;
use crate::ops::fleet::check_known;
use crate::ops::remote_calls::RemoteCalls;

/// The most orders that a hub keeps, and the most machines in all of them together.
const KEPT_ORDERS: usize = 1000;
const KEPT_PARTS: usize = 50_000;
const LONGEST_LIFETIME: Period = Period::seconds(90 * 86_400);
/// It has room for about 1,500 ids, and fits into one frame.
const INSTRUCTION_BYTES: usize = 64 << 10;
/// How much of the name of whoever gives an order is kept.
const BY_CHARS: usize = 200;

/// The parts that a command about orders uses.
pub(crate) struct OrderDesk<'a> {
    pub(crate) fleet: &'a mut Fleet,
    pub(crate) links: &'a mut Links,
    pub(crate) remote_calls: &'a mut RemoteCalls,
}

impl OrderDesk<'_> {
    pub(crate) fn carry_out(
        &mut self,
        asker: Asker,
        client: &Client,
        command: &OrderCommand,
        cx: &mut Cx,
    ) -> Step<()> {
        let by: String = client.label.chars().take(BY_CHARS).collect();
        let (id, machine) = match command {
            OrderCommand::Give { target, instruction, expires_in } => {
                (Some(self.give(target, instruction, *expires_in, by, cx)?), None)
            }
            OrderCommand::Cancel(id) => {
                cancel(*id, &by, cx)?;
                (Some(*id), None)
            }
            OrderCommand::List { id, machine } => (*id, machine.as_ref()),
            OrderCommand::Ask { machine, instruction } => {
                return Ok(self.ask(asker, machine, instruction, by, cx)?);
            }
        };
        let orders = self.list(id, machine, cx)?;
        cx.reply_after_sync(asker, Ok(Reply::Fleet(FleetReply::Orders(orders))));
        Ok(())
    }

    fn give(
        &mut self,
        target: &FleetTarget,
        instruction: &Instruction,
        expires_in: Period,
        by: String,
        cx: &mut Cx,
    ) -> Step<OrderId> {
        let action = describe_order(&read(instruction)?)?;
        if expires_in == Period::ZERO || expires_in > LONGEST_LIFETIME {
            return Err(Error::invalid(
                "an order must wait for more than 0 s, and at most 90 days",
            )
            .into());
        }
        let (group, machines) = self.machines_of(target, cx)?;
        let now = cx.storage.clock();
        let order = GivenOrder {
            token: cx.env.rng.u64(..),
            instruction: instruction.0.clone(),
            action,
            group,
            by,
            given: now,
            expires: now + expires_in,
            cancelled: false,
            machines: machines.iter().map(|name| (name.clone(), OrderStage::Waiting)).collect(),
        };
        cx.storage.reserve_space(order.bytes() as u64, Purpose::Exchange)?;
        let given = &cx.state().orders.given;
        let id = OrderId(given.last_key_value().map_or(1, |(last, _)| last.0 + 1));
        for old in orders_to_forget(machines.len(), cx)? {
            cx.storage.record(Change::Orders(OrderChange::Forgotten(old)));
        }
        tracing::info!(by = %order.by, "order {id} for {target}: {}", order.action);
        cx.storage.record(Change::Orders(OrderChange::Given { id, order: Box::new(order) }));
        for machine in &machines {
            self.fleet.announce_order(machine, cx);
        }
        Ok(id)
    }

    /// The target's name if it is a group, and its machines. A hub gives itself no orders.
    fn machines_of(
        &self,
        target: &FleetTarget,
        cx: &Cx,
    ) -> Result<(Option<MachineName>, Vec<MachineName>), Error> {
        match target {
            FleetTarget::Machine(name) => {
                check_known(name, self.fleet.roster(), cx)?;
                Ok((None, vec![name.clone()]))
            }
            FleetTarget::Group(group) => {
                let mut members = directory::members_of(group, cx.state())?.to_vec();
                members.retain(|member| member != cx.state().name());
                if members.is_empty() {
                    return Err(Error::invalid(format!("the group {group} has only this machine")));
                }
                Ok((Some(group.clone()), members))
            }
        }
    }

    fn ask(
        &mut self,
        asker: Asker,
        machine: &MachineName,
        instruction: &Instruction,
        by: String,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let question = describe_question(&read(instruction)?)?;
        check_known(machine, self.fleet.roster(), cx)?;
        if self.links.link_to(machine).is_none() {
            let text = format!("{machine} is off; `waypost fleet` has its latest report");
            return Err(Error::new(ErrorCode::Unreachable, text));
        }
        if !self.fleet.can_reach(machine) {
            let text = format!("the version of Waypost on {machine} takes no orders; upgrade it");
            return Err(Error::invalid(text));
        }
        tracing::info!(%by, "ask {machine} to {question}");
        let inspect =
            Command::Fleet(FleetCommand::Inspect { by, instruction: instruction.clone() });
        self.remote_calls.call(asker, machine.clone(), inspect, None, self.links, cx);
        Ok(())
    }

    fn list(
        &self,
        id: Option<OrderId>,
        machine: Option<&MachineName>,
        cx: &Cx,
    ) -> Result<Vec<OrderView>, Error> {
        let orders = match id {
            Some(id) => vec![(id, find(id, cx)?)],
            None => cx.state().orders.given.iter().rev().map(|(id, order)| (*id, order)).collect(),
        };
        let view = |(id, order): (OrderId, &GivenOrder)| {
            let parts = match machine {
                Some(name) => vec![order.machines.get_key_value(name)?],
                None => order.machines.iter().collect(),
            };
            let progress = |(name, stage)| self.progress(order, name, stage, cx);
            Some(OrderView {
                id,
                action: order.action.clone(),
                group: order.group.clone(),
                by: order.by.clone(),
                given_at: cx.storage.time().wall_at(order.given),
                expires_at: cx.storage.time().wall_at(order.expires),
                machines: parts.into_iter().map(progress).collect(),
            })
        };
        Ok(orders.into_iter().filter_map(view).collect())
    }

    fn progress(
        &self,
        order: &GivenOrder,
        name: &MachineName,
        stage: &OrderStage,
        cx: &Cx,
    ) -> OrderProgress {
        let withdrawn = if order.cancelled { OrderState::Cancelled } else { OrderState::Expired };
        let (state, count, error) = match stage {
            OrderStage::Waiting if order.is_withdrawn(cx.storage.clock()) => {
                (withdrawn, None, None)
            }
            OrderStage::Waiting => (OrderState::Waiting, None, None),
            OrderStage::Sent => (OrderState::Sent, None, None),
            OrderStage::Answered { outcome, .. } => match outcome {
                OrderOutcome::Done(count) => (OrderState::Done, *count, None),
                OrderOutcome::Failed(cause) => (OrderState::Failed, None, Some(cause.clone())),
                OrderOutcome::Unknown(cause) => (OrderState::Unknown, None, Some(cause.clone())),
                OrderOutcome::Withdrawn => (withdrawn, None, None),
            },
        };
        let answered_at =
            if let OrderStage::Answered { at, .. } = stage { Some(*at) } else { None };
        let reachable = self.fleet.can_reach(name);
        OrderProgress { name: name.clone(), state, reachable, answered_at, count, error }
    }
}

fn read(instruction: &Instruction) -> Result<Command, Error> {
    if instruction.0.len() > INSTRUCTION_BYTES {
        let text = format!("an order has at most {INSTRUCTION_BYTES} bytes; name fewer messages");
        return Err(Error::new(ErrorCode::TooLarge, text));
    }
    instruction.command()
}

fn find(id: OrderId, cx: &Cx) -> Result<&GivenOrder, Error> {
    cx.state().orders.given.get(&id).ok_or_else(|| {
        Error::new(ErrorCode::NotFound, format!("there is no order {id}; see `waypost orders`"))
    })
}

fn cancel(id: OrderId, by: &str, cx: &mut Cx) -> Step<()> {
    if !find(id, cx)?.is_withdrawn(cx.storage.clock()) {
        cx.storage.reserve_space(0, Purpose::Drain)?;
        cx.storage.record(Change::Orders(OrderChange::Cancelled(id)));
        tracing::info!(%by, "cancel order {id}");
    }
    Ok(())
}

/// The oldest orders that no machine will begin any more, as many as make room for a new one.
fn orders_to_forget(new_parts: usize, cx: &Cx) -> Result<Vec<OrderId>, Error> {
    let given = &cx.state().orders.given;
    let now = cx.storage.clock();
    let mut parts = new_parts + given.values().map(|order| order.machines.len()).sum::<usize>();
    let mut ended = given.iter().filter(|(_, order)| {
        order.is_withdrawn(now) || !order.machines.values().any(|stage| order.awaits(stage, now))
    });
    let mut forgotten = Vec::new();
    while parts > KEPT_PARTS || given.len() - forgotten.len() >= KEPT_ORDERS {
        let (id, order) = ended.next().ok_or_else(|| {
            let text = "too many orders wait; cancel some with `waypost orders cancel`";
            Error::new(ErrorCode::Busy, text)
        })?;
        parts -= order.machines.len();
        forgotten.push(*id);
    }
    Ok(forgotten)
}
