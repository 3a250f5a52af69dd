//! A member's side of orders: each is begun at most once, and answered once its effects are on disk.

use std::collections::BTreeMap;

use waypost_api::text::one_line;
use waypost_api::wire::malformed;
use waypost_api::{Error, Instruction, MachineName, Period, Reply, Timestamp};
use waypost_storage::TimerTime;
use waypost_storage::record::Change;
use waypost_storage::state::{OrderChange, OrderOutcome};

use crate::access;
use crate::cx::{Asker, Cx, Event, Task};
use crate::io::LinkId;
use crate::wire::fleet::{FleetFrame, Order};
use crate::wire::link::Frame;

/// Two machines' clocks are taken to drift apart by at most one part in this many.
const DRIFT_PARTS: u64 = 5000;

/// The orders that hubs are sending or have sent, until they are answered.
#[derive(Default)]
pub(crate) struct Executor {
    /// For each linked hub, the order that it waits to hear about.
    asked: BTreeMap<MachineName, (LinkId, Phase)>,
    /// The order that a bulk job is carrying out, with its hub. No other begins meanwhile.
    running: Option<(MachineName, u64)>,
}

enum Phase {
    /// The order was asked for at this time.
    Fetching(TimerTime),
    /// The order has come, and was not given before this time.
    Arrived(Order, TimerTime),
}

/// An order that is to be begun now.
pub(crate) struct DueOrder {
    pub(crate) hub: MachineName,
    token: u64,
    /// Who gave it at the hub, safe for the log.
    pub(crate) by: String,
    pub(crate) instruction: Instruction,
    /// What has arrived here before this time was certainly here when the order was given.
    pub(crate) given_after: Timestamp,
}

impl DueOrder {
    /// The asker whom a bulk job answers when it has carried out this order.
    pub(crate) fn asker(&self) -> Asker {
        Asker { client: Asker::ORDERS, id: self.token }
    }
}

impl Executor {
    pub(super) fn fetch(&mut self, hub: &MachineName, link: LinkId, cx: &mut Cx) {
        self.asked.insert(hub.clone(), (link, Phase::Fetching(cx.storage.clock())));
        cx.env.send_frame(link, Frame::Fleet(FleetFrame::Fetch));
    }

    pub(super) fn on_order(
        &mut self,
        hub: &MachineName,
        order: Order,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let Some(&(link, Phase::Fetching(fetched))) = self.asked.get(hub) else {
            return Err(malformed("an order comes that was not fetched"));
        };
        let age = order.age.0.saturating_add(order.age.0 / DRIFT_PARTS);
        let given_after = TimerTime(fetched.0.saturating_sub(age));
        self.asked.insert(hub.clone(), (link, Phase::Arrived(order, given_after)));
        cx.env.schedule.now(Task::Orders);
        Ok(())
    }

    /// The hub sends an unanswered order again on its next link.
    pub(super) fn on_link_down(&mut self, hub: &MachineName) {
        self.asked.remove(hub);
    }

    /// Answers the orders that are not to be begun, and returns the first that is. It stays due until
    /// it is passed to [`Self::on_refused`] or [`Self::on_begun`].
    pub(crate) fn next_due(&mut self, cx: &mut Cx) -> Option<DueOrder> {
        while self.running.is_none() {
            let (hub, order, given_after) = self.asked.iter().find_map(|asked| match asked {
                (hub, (_, Phase::Arrived(order, after))) => Some((hub.clone(), order, *after)),
                (_, (_, Phase::Fetching(_))) => None,
            })?;
            let outcome = match (earlier_outcome(&hub, order.token, cx), &order.instruction) {
                (Some(outcome), _) => outcome,
                (None, None) => OrderOutcome::Withdrawn,
                (None, Some(_)) if let Err(refusal) = access::may_give_orders(&hub, cx) => {
                    tracing::warn!("refused an order from {hub}, which is not in managed_by");
                    OrderOutcome::Failed(refusal.message)
                }
                (None, Some(json)) => {
                    return Some(DueOrder {
                        hub,
                        token: order.token,
                        by: one_line(&order.by),
                        instruction: Instruction(json.clone()),
                        given_after: earliest_wall_time(given_after, cx),
                    });
                }
            };
            let token = order.token;
            self.answer(&hub, token, outcome, cx);
        }
        None
    }

    /// The order has changed nothing, so nothing need be stored about it.
    pub(crate) fn on_refused(&mut self, order: &DueOrder, refusal: Error, cx: &mut Cx) {
        self.answer(&order.hub, order.token, OrderOutcome::Failed(refusal.message), cx);
    }

    /// Stores that the order was begun in this turn. Without a `reply`, a bulk job goes on with it.
    pub(crate) fn on_begun(&mut self, order: DueOrder, reply: Option<Reply>, cx: &mut Cx) {
        record(&order.hub, order.token, reply.map(|reply| outcome_of(Ok(reply))), cx);
        if cx.state().orders.taken[&order.hub].outcome.is_none() {
            self.running = Some((order.hub, order.token));
        }
    }

    /// Stores the result of the bulk job that has carried out an order.
    pub(super) fn on_job_ended(&mut self, result: Result<Reply, Error>, cx: &mut Cx) {
        let (hub, token) = self.running.take().expect("only a running order has a job");
        // The last checkpoint has been written, and the next run answers that it was interrupted.
        if cx.storage.is_stopping() {
            return;
        }
        record(&hub, token, Some(outcome_of(result)), cx);
        cx.env.schedule.now(Task::Orders);
    }

    fn answer(&mut self, hub: &MachineName, token: u64, outcome: OrderOutcome, cx: &mut Cx) {
        let (link, _) = self.asked.remove(hub).expect("only an order that has come is answered");
        let frame = Frame::Fleet(FleetFrame::Answer { token, outcome });
        cx.storage.after_sync(Event::Frame { link, frame });
    }
}

/// What became of an order that has been begun, and is not running now.
fn earlier_outcome(hub: &MachineName, token: u64, cx: &Cx) -> Option<OrderOutcome> {
    let taken = cx.state().orders.taken.get(hub).filter(|taken| taken.tokens.contains(&token))?;
    let unknown = |cause: &str| OrderOutcome::Unknown(cause.into());
    if taken.tokens.back() != Some(&token) {
        return Some(unknown("it was carried out earlier, and the hub has lost the answer"));
    }
    let interrupted = || unknown("the node stopped meanwhile; look whether anything is left to do");
    Some(taken.outcome.clone().unwrap_or_else(interrupted))
}

/// The earliest time of arrival that a message can show if it came at `time` or later.
fn earliest_wall_time(time: TimerTime, cx: &Cx) -> Timestamp {
    let state = cx.state();
    let Period(stepped) = state.orders.clock_steps_since(time);
    Timestamp(state.time.wall_at(time).0.saturating_sub(stepped))
}

fn outcome_of(result: Result<Reply, Error>) -> OrderOutcome {
    match result {
        Ok(Reply::Count(count)) => OrderOutcome::Done(Some(count)),
        Ok(_) => OrderOutcome::Done(None),
        Err(error) => OrderOutcome::Failed(error.message),
    }
}

fn record(hub: &MachineName, token: u64, outcome: Option<OrderOutcome>, cx: &mut Cx) {
    cx.storage.record(Change::Orders(OrderChange::Taken { hub: hub.clone(), token, outcome }));
}
