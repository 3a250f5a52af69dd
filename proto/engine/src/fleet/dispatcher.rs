//! The hub's side of orders: bringing each to its machines in order, and storing their answers.

use std::collections::BTreeMap;

use waypost_api::text::one_line;
use waypost_api::wire::malformed;
use waypost_api::{Error, MachineName, OrderId};
use waypost_storage::record::Change;
use waypost_storage::state::{GivenOrder, OrderChange, OrderOutcome, OrderStage};

use crate::cx::{Cx, Event};
use crate::io::LinkId;
use crate::wire::fleet::{FleetFrame, Order};
use crate::wire::link::Frame;

/// How much of a machine's explanation is kept.
const CAUSE_CHARS: usize = 300;

/// The links over which orders can be sent.
///
/// Invariant: a link is [`Phase::Idle`] only while no order awaits its machine.
#[derive(Default)]
pub(super) struct Dispatcher(BTreeMap<MachineName, (LinkId, Phase)>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    /// The machine has been told that an order waits.
    Announced,
    /// The machine has been sent this order, and has not answered.
    Sent {
        id: OrderId,
        token: u64,
    },
}

impl Dispatcher {
    pub(super) fn on_link_up(&mut self, peer: &MachineName, link: LinkId, cx: &mut Cx) {
        self.0.insert(peer.clone(), (link, Phase::Idle));
        self.announce(peer, cx);
    }

    pub(super) fn on_link_down(&mut self, peer: &MachineName) {
        self.0.remove(peer);
    }

    /// Whether `machine` has a link, and a version that knows orders.
    pub(super) fn can_reach(&self, machine: &MachineName) -> bool {
        self.0.contains_key(machine)
    }

    /// Tells `machine` if an order waits for it, unless it is busy with one or cannot be reached.
    pub(super) fn announce(&mut self, machine: &MachineName, cx: &mut Cx) {
        if let Some((link, phase @ Phase::Idle)) = self.0.get_mut(machine)
            && next_order(machine, cx).is_some()
        {
            *phase = Phase::Announced;
            cx.env.send_frame(*link, Frame::Fleet(FleetFrame::OrderWaits));
        }
    }

    pub(super) fn on_fetch(&mut self, peer: &MachineName, cx: &mut Cx) -> Result<(), Error> {
        let Some((link, phase @ Phase::Announced)) = self.0.get_mut(peer) else {
            return Err(malformed("an order is fetched that was not announced"));
        };
        let Some((id, order)) = next_order(peer, cx) else {
            *phase = Phase::Idle;
            return Ok(());
        };
        let now = cx.storage.clock();
        let is_first_try = order.machines[peer] == OrderStage::Waiting;
        let order = Order {
            token: order.token,
            by: order.by.clone(),
            age: now.since(order.given),
            instruction: (!order.is_withdrawn(now)).then(|| order.instruction.clone()),
        };
        *phase = Phase::Sent { id, token: order.token };
        if is_first_try {
            record_stage(id, peer, OrderStage::Sent, cx);
        }
        // After a crash, an order that still counts as waiting must be one that has never left.
        let frame = Frame::Fleet(FleetFrame::Order(order));
        cx.storage.after_sync(Event::Frame { link: *link, frame });
        Ok(())
    }

    pub(super) fn on_answer(
        &mut self,
        peer: &MachineName,
        answered: u64,
        mut outcome: OrderOutcome,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let unasked = || malformed("an order is answered that was not sent");
        let (_, phase) = self.0.get_mut(peer).ok_or_else(unasked)?;
        let id = match *phase {
            Phase::Sent { id, token } if token == answered => id,
            _ => return Err(unasked()),
        };
        *phase = Phase::Idle;
        if let OrderOutcome::Failed(cause) | OrderOutcome::Unknown(cause) = &mut outcome {
            *cause = one_line(cause).chars().take(CAUSE_CHARS).collect();
            tracing::warn!("order {id} on {peer}: {cause}");
        }
        record_stage(id, peer, OrderStage::Answered { at: cx.env.now.wall, outcome }, cx);
        self.announce(peer, cx);
        Ok(())
    }

    pub(super) fn check_invariants(&self, cx: &Cx) {
        for (machine, _) in self.0.iter().filter(|(_, (_, phase))| *phase == Phase::Idle) {
            assert!(next_order(machine, cx).is_none(), "an order for {machine} is not announced");
        }
    }
}

/// The oldest order about which the hub has still to hear from `machine`.
fn next_order<'a>(machine: &MachineName, cx: &'a Cx) -> Option<(OrderId, &'a GivenOrder)> {
    let now = cx.storage.clock();
    let mut orders = cx.state().orders.given.iter().map(|(id, order)| (*id, order));
    orders.find(|(_, order)| order.machines.get(machine).is_some_and(|at| order.awaits(at, now)))
}

fn record_stage(id: OrderId, machine: &MachineName, stage: OrderStage, cx: &mut Cx) {
    cx.storage.record(Change::Orders(OrderChange::Stage { id, machine: machine.clone(), stage }));
}
