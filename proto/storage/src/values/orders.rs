//! What is stored about orders: on the hub that gives them, and on the machine that takes them.

use std::collections::{BTreeMap, VecDeque};

use waypost_api::{MachineName, OrderId, Period, Timestamp};

use crate::units::TimerTime;

/// A hub that was put back from a backup sends old orders again. This many are recognised.
const REMEMBERED_ORDERS: usize = 1024;
const REMEMBERED_STEPS: usize = 32;
/// An order without its texts and machines, and one machine's part of it.
const ORDER_BYTES: i64 = 64;
const PART_BYTES: i64 = 40;

/// The orders that this node has given, and those that it has taken.
#[derive(Debug, Default)]
pub struct Orders {
    /// The orders that this node has given. Each machine gets its own in this order.
    pub given: BTreeMap<OrderId, GivenOrder>,
    /// For each hub, the orders that this node has begun.
    pub taken: BTreeMap<MachineName, TakenOrders>,
    /// The latest steps forward of the wall clock, oldest first: when each was seen, and its length.
    clock_steps: VecDeque<(TimerTime, Period)>,
}

/// An order on the hub that has given it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GivenOrder {
    /// A random number by which machines recognise it. Unlike its id, no restored hub uses it twice.
    pub token: u64,
    /// The command, as JSON.
    pub instruction: String,
    /// What the command does, for a person.
    pub action: String,
    /// The group that it was given to, if any.
    pub group: Option<MachineName>,
    /// Who gave it.
    pub by: String,
    /// When it was given.
    pub given: TimerTime,
    /// When it runs out.
    pub expires: TimerTime,
    /// Whether an operator has taken it back.
    pub cancelled: bool,
    /// How far it has got with each of its machines.
    pub machines: BTreeMap<MachineName, OrderStage>,
}

impl GivenOrder {
    /// Whether a machine that has not begun the order must no longer do so.
    pub fn is_withdrawn(&self, now: TimerTime) -> bool {
        self.cancelled || self.expires <= now
    }

    /// Whether the hub has still to hear from a machine that is at `stage`.
    pub fn awaits(&self, stage: &OrderStage, now: TimerTime) -> bool {
        match stage {
            OrderStage::Waiting => !self.is_withdrawn(now),
            OrderStage::Sent => true,
            OrderStage::Answered { .. } => false,
        }
    }

    /// Roughly what it takes in the log, and in each checkpoint.
    pub fn bytes(&self) -> i64 {
        let texts = self.instruction.len() + self.action.len() + self.by.len();
        ORDER_BYTES + texts as i64 + PART_BYTES * self.machines.len() as i64
    }
}

/// How far an order has got with one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OrderStage {
    /// It has certainly not left the hub.
    Waiting,
    /// It may have reached the machine.
    Sent,
    /// The machine has said what became of it.
    Answered {
        /// When the answer came.
        at: Timestamp,
        /// The answer.
        outcome: OrderOutcome,
    },
}

/// What became of an order on one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OrderOutcome {
    /// It was carried out, with this count if its command answers with one.
    Done(Option<u64>),
    /// It was refused, or stopped part of the way, for this reason.
    Failed(String),
    /// It was begun, and for this reason its end is not known.
    Unknown(String),
    /// It was cancelled or had run out, and was never begun.
    Withdrawn,
}

/// The orders from one hub that this node has begun.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TakenOrders {
    /// Their tokens, oldest first.
    pub tokens: VecDeque<u64>,
    /// What became of the last one, if it has ended. The hub sends no other until it knows.
    pub outcome: Option<OrderOutcome>,
}

/// One change of the [`Orders`].
#[derive(Clone, Debug)]
pub enum OrderChange {
    /// An operator has given an order.
    Given {
        /// Its number.
        id: OrderId,
        /// The order.
        order: Box<GivenOrder>,
    },
    /// An order has got further with one machine.
    Stage {
        /// The order.
        id: OrderId,
        /// The machine.
        machine: MachineName,
        /// How far it has got.
        stage: OrderStage,
    },
    /// An operator has taken an order back.
    Cancelled(OrderId),
    /// An old order leaves the listing.
    Forgotten(OrderId),
    /// This node has begun or ended an order. It shares a log frame with the order's first effect.
    Taken {
        /// The hub that gave it.
        hub: MachineName,
        /// The order's token.
        token: u64,
        /// What became of it, or `None` while it runs.
        outcome: Option<OrderOutcome>,
    },
    /// The wall clock has stepped forward. The log has this as a `Time`; a checkpoint has it so.
    ClockStep {
        /// When the step was seen.
        at: TimerTime,
        /// Its length.
        length: Period,
    },
}

impl Orders {
    /// How far the wall clock has stepped forward since `time`, or more. Messages that have arrived
    /// since then may look older than they are by this much.
    pub fn clock_steps_since(&self, time: TimerTime) -> Period {
        let later = self.clock_steps.iter().filter(|(at, _)| *at >= time);
        Period(later.fold(0, |sum: u64, (_, length)| sum.saturating_add(length.0)))
    }

    pub(crate) fn apply(&mut self, change: OrderChange) {
        match change {
            OrderChange::Given { id, order } => _ = self.given.insert(id, *order),
            OrderChange::Stage { id, machine, stage } => {
                if let Some(order) = self.given.get_mut(&id) {
                    order.machines.insert(machine, stage);
                }
            }
            OrderChange::Cancelled(id) => {
                self.given.entry(id).and_modify(|order| order.cancelled = true);
            }
            OrderChange::Forgotten(id) => _ = self.given.remove(&id),
            OrderChange::Taken { hub, token, outcome } => {
                let taken = self.taken.entry(hub).or_default();
                if taken.tokens.back() != Some(&token) {
                    taken.tokens.push_back(token);
                    taken.tokens.drain(..taken.tokens.len().saturating_sub(REMEMBERED_ORDERS));
                }
                taken.outcome = outcome;
            }
            OrderChange::ClockStep { at, length } => {
                self.clock_steps.push_back((at, length));
                // The oldest step is counted as part of the next, which errs on the safe side.
                if self.clock_steps.len() > REMEMBERED_STEPS
                    && let Some((_, oldest)) = self.clock_steps.pop_front()
                {
                    let (_, next) = &mut self.clock_steps[0];
                    next.0 = next.0.saturating_add(oldest.0);
                }
            }
        }
    }

    /// The changes that make this state out of an empty one, which is how a checkpoint holds it.
    pub(crate) fn as_changes(&self) -> impl Iterator<Item = OrderChange> {
        let Self { given, taken, clock_steps } = self;
        let given = given
            .iter()
            .map(|(id, order)| OrderChange::Given { id: *id, order: Box::new(order.clone()) });
        let taken = taken.iter().flat_map(|(hub, taken)| {
            taken.tokens.iter().map(move |token| OrderChange::Taken {
                hub: hub.clone(),
                token: *token,
                outcome: taken.outcome.clone().filter(|_| taken.tokens.back() == Some(token)),
            })
        });
        let steps = clock_steps.iter().map(|&(at, length)| OrderChange::ClockStep { at, length });
        given.chain(taken).chain(steps)
    }

    /// Roughly what `change` adds to every later checkpoint.
    pub(crate) fn growth_by(&self, change: &OrderChange) -> i64 {
        match change {
            OrderChange::Given { order, .. } => order.bytes(),
            OrderChange::Forgotten(id) => self.given.get(id).map_or(0, |order| -order.bytes()),
            OrderChange::Stage { stage: OrderStage::Answered { outcome, .. }, .. } => match outcome
            {
                OrderOutcome::Failed(text) | OrderOutcome::Unknown(text) => text.len() as i64,
                OrderOutcome::Done(_) | OrderOutcome::Withdrawn => 0,
            },
            OrderChange::Taken { .. } => PART_BYTES,
            _ => 0,
        }
    }
}
