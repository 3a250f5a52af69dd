//! Orders, and the answers to them.

use std::collections::BTreeMap;

use waypost_api::{MachineName, OrderId, Period, Timestamp};

use super::frozen;
use crate::units::TimerTime;
use crate::values;

frozen! {
    enum OrderChange for values::OrderChange {
        Given { id: OrderId, order: Box<GivenOrder> },
        Stage { id: OrderId, machine: MachineName, stage: OrderStage },
        Cancelled(id: OrderId),
        Forgotten(id: OrderId),
        Taken { hub: MachineName, token: u64, outcome: Option<OrderOutcome> },
        ClockStep { at: TimerTime, length: Period },
    }
}

frozen! {
    struct GivenOrder for values::GivenOrder {
        token: u64,
        instruction: String,
        action: String,
        group: Option<MachineName>,
        by: String,
        given: TimerTime,
        expires: TimerTime,
        cancelled: bool,
        machines: BTreeMap<MachineName, OrderStage>,
    }
}

frozen! {
    enum OrderStage for values::OrderStage {
        Waiting,
        Sent,
        Answered { at: Timestamp, outcome: OrderOutcome },
    }
}

frozen! {
    enum OrderOutcome for values::OrderOutcome {
        Done(count: Option<u64>),
        Failed(cause: String),
        Unknown(cause: String),
        Withdrawn,
    }
}
