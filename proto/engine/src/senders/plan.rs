//! Choosing the messages of a lane's next batch. Planning reads only the index, and changes nothing.

use std::ops::ControlFlow;

use waypost_api::limits;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::Progress;
use waypost_storage::{Epoch, Position, Step, TimerTime};

use super::survey::EnvelopesGo;
use super::unit::{self, Unit};
use crate::cx::Storage;
use crate::wire::link::{BatchLimit, UNANNOUNCED_BYTES};

/// What limits a batch.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// What the link has room for.
    pub(super) limit: BatchLimit,
    /// What the receiver has room for.
    pub(super) credit_left: u64,
    /// The largest message body that the receiver takes.
    pub(super) largest_body: u64,
    /// The unit that the receiver has agreed to take, whatever the credit.
    pub(super) announced: Option<Unit>,
    /// The timer clock. Expired messages are not sent.
    pub(super) clock: TimerTime,
    /// A unit with more bytes than this in the log, or with a body file, travels as a transfer. `None`
    /// if the peer takes no transfers.
    pub(super) transfer_above: Option<u64>,
}

impl Bounds {
    /// How the envelopes of `unit` travel, if the unit takes a transfer.
    fn transfer_of(&self, unit: Unit) -> Option<EnvelopesGo> {
        if unit.bytes_in_log() > self.transfer_above? {
            return Some(EnvelopesGo::Staged);
        }
        (unit.file_bytes > 0).then_some(EnvelopesGo::InBatch)
    }
}

/// Whole units of one epoch, since a batch moves one mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PlannedBatch {
    pub(super) units: Unit,
    pub(super) epoch: Epoch,
}

/// What a lane should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// Nothing can be sent now.
    Nothing,
    /// The next unit is more than the receiver has agreed to, so the receiver must be asked.
    Announce(Unit),
    /// These messages can go.
    Send(PlannedBatch),
    /// This unit can go once its files have.
    Transfer(PlannedBatch, EnvelopesGo),
    /// The next unit has a body file of this size, which is too large for a peer that takes no transfers.
    PeerTooOld(u64),
}

/// Plans the batch that starts at or after `from`.
pub(super) fn next_batch(
    lane: BacklogId,
    from: Position,
    bounds: Bounds,
    storage: &mut Storage,
) -> Step<Plan> {
    let progress = storage.state().progress[&lane].clone();
    let mut planner = Planner::new(bounds, &progress, storage.state().epoch());
    let visited = unit::visit_from(lane, from, storage, |unit| planner.offer(unit));
    match planner.plan {
        Plan::Nothing => visited.map(|()| Plan::Nothing),
        // What has been found need not wait for an index page further on.
        plan => Ok(plan),
    }
}

/// Grows a batch, a unit at a time.
struct Planner<'a> {
    bounds: Bounds,
    progress: &'a Progress,
    running_epoch: Epoch,
    /// Where the epoch of the batch's first unit ends.
    epoch_end: Position,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn new(bounds: Bounds, progress: &'a Progress, running_epoch: Epoch) -> Self {
        Self { bounds, progress, running_epoch, epoch_end: Position::MIN, plan: Plan::Nothing }
    }

    /// Adds the lane's next unit to the batch, or breaks if the batch ends before it.
    fn offer(&mut self, unit: Unit) -> ControlFlow<()> {
        // The timers remove an expired unit, and that wakes the lane.
        if unit.expires <= self.bounds.clock {
            return ControlFlow::Break(());
        }
        let Plan::Send(batch) = self.plan else { return self.start_with(unit) };
        let units = batch.units.joined(unit);
        let fits = units.need.bytes <= self.bounds.limit.bytes
            && self.receiver_takes(units.need.bytes, unit)
            && self.bounds.transfer_of(unit).is_none();
        if !fits || unit.first >= self.epoch_end {
            return ControlFlow::Break(());
        }
        self.plan = Plan::Send(PlannedBatch { units, ..batch });
        ControlFlow::Continue(())
    }

    fn start_with(&mut self, unit: Unit) -> ControlFlow<()> {
        let Bounds { limit, announced, largest_body, .. } = self.bounds;
        let transfer = self.bounds.transfer_of(unit);
        if transfer.is_none() && unit.largest_file > limits::WHOLE_BODY_BYTES {
            self.plan = Plan::PeerTooOld(unit.largest_file);
            return ControlFlow::Break(());
        }
        if unit.need.bytes > limit.bytes && !limit.may_exceed {
            return ControlFlow::Break(());
        }
        // A transfer's offer asks for room by itself, so it needs no credit.
        let is_agreed = match transfer {
            Some(_) => unit.need.largest_body <= largest_body,
            None => self.receiver_takes(unit.need.bytes, unit),
        };
        if !is_agreed && announced != Some(unit) {
            self.plan = Plan::Announce(unit);
            return ControlFlow::Break(());
        }
        let mut epoch = self.running_epoch;
        if let Some((of_unit, range)) = self.progress.ranges().find(|(_, at)| unit.first < at.end) {
            epoch = of_unit;
            self.epoch_end = range.end;
        }
        let batch = PlannedBatch { units: unit, epoch };
        if let Some(envelopes_go) = transfer {
            self.plan = Plan::Transfer(batch, envelopes_go);
            return ControlFlow::Break(());
        }
        self.plan = Plan::Send(batch);
        ControlFlow::Continue(())
    }

    /// Whether a batch of `bytes` that ends with `unit` may be sent without being announced.
    fn receiver_takes(&self, bytes: u64, unit: Unit) -> bool {
        bytes <= self.bounds.credit_left.min(UNANNOUNCED_BYTES)
            && unit.need.largest_body <= self.bounds.largest_body
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::link::Need;

    const ROOMY: Bounds = Bounds {
        limit: BatchLimit { bytes: 1000, may_exceed: true },
        credit_left: 5000,
        largest_body: 9000,
        announced: None,
        clock: TimerTime(50),
        transfer_above: None,
    };

    fn unit(position: u64, bytes: u64) -> Unit {
        Unit {
            first: Position(position),
            last: Position(position),
            need: Need { bytes, largest_body: bytes },
            file_bytes: 0,
            largest_file: 0,
            count: 1,
            last_id_digest: 0,
            expires: TimerTime::MAX,
            any_has_reached: false,
        }
    }

    /// Plans on a lane whose second epoch begins at position 10.
    fn plan(bounds: Bounds, units: &[Unit]) -> Plan {
        let epochs = vec![(Epoch(1), Position(1)), (Epoch(2), Position(10))].into();
        let progress = Progress { epochs, ..Progress::default() };
        let mut planner = Planner::new(bounds, &progress, Epoch(2));
        _ = units.iter().try_for_each(|unit| planner.offer(*unit));
        planner.plan
    }

    fn send(units: Unit) -> Plan {
        Plan::Send(PlannedBatch { units, epoch: Epoch(1) })
    }

    #[test]
    fn a_batch_ends_at_the_links_limit_or_the_credit() {
        let units = [unit(1, 400), unit(2, 400), unit(3, 400)];
        assert_eq!(plan(ROOMY, &units), send(units[0].joined(units[1])));
        assert_eq!(plan(Bounds { credit_left: 799, ..ROOMY }, &units), send(units[0]));
    }

    #[test]
    fn a_batch_ends_with_its_epoch_and_before_an_expired_unit() {
        assert_eq!(plan(ROOMY, &[unit(9, 1), unit(10, 1)]), send(unit(9, 1)));
        let expired = Unit { expires: ROOMY.clock, ..unit(2, 1) };
        assert_eq!(plan(ROOMY, &[unit(1, 1), expired, unit(3, 1)]), send(unit(1, 1)));
    }

    #[test]
    fn a_unit_over_the_links_limit_goes_alone_when_the_link_allows() {
        let units = [unit(1, 2000), unit(2, 1)];
        assert_eq!(plan(ROOMY, &units), send(units[0]));
        let limit = BatchLimit { may_exceed: false, ..ROOMY.limit };
        assert_eq!(plan(Bounds { limit, ..ROOMY }, &units), Plan::Nothing);
    }

    #[test]
    fn a_unit_over_the_credit_is_announced_first() {
        let large = unit(1, 6000);
        assert_eq!(plan(ROOMY, &[large]), Plan::Announce(large));
        assert_eq!(plan(Bounds { announced: Some(large), ..ROOMY }, &[large]), send(large));
    }

    #[test]
    fn a_large_unit_or_one_with_a_file_goes_alone_as_a_transfer() {
        let bounds = Bounds { transfer_above: Some(100), ..ROOMY };
        let transfer = |units, go| Plan::Transfer(PlannedBatch { units, epoch: Epoch(1) }, go);
        let large = unit(2, 6000);
        assert_eq!(plan(bounds, &[large, unit(3, 1)]), transfer(large, EnvelopesGo::Staged));
        let with_file = Unit { file_bytes: 5950, largest_file: 5950, ..large };
        assert_eq!(plan(bounds, &[with_file]), transfer(with_file, EnvelopesGo::InBatch));
        assert_eq!(plan(bounds, &[unit(1, 1), unit(2, 101)]), send(unit(1, 1)));
    }

    #[test]
    fn a_file_too_large_to_send_whole_waits_for_a_peer_that_takes_transfers() {
        let bytes = limits::WHOLE_BODY_BYTES + 1;
        let huge = Unit { file_bytes: bytes, largest_file: bytes, ..unit(1, bytes) };
        assert_eq!(plan(ROOMY, &[huge]), Plan::PeerTooOld(bytes));
    }
}
