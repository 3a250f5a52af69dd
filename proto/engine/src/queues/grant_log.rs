//! Recording ordered grants in the log, so that order survives a restart.
//!
//! A restart loses all leases, but their consumers go on working. If the new run handed out a
//! group's next message meanwhile, two consumers would work on one group at once. So an ordered
//! grant is recorded before its consumer sees the messages, and the end of each of its leases is
//! recorded too. What is left at the next start becomes a fence.

use waypost_api::{Caller, Delivery, LeaseId, Period, Reply};
use waypost_storage::Purpose;
use waypost_storage::record::Change;
use waypost_storage::state::OrderedGrant;

use super::leases::Grant;
use crate::cx::{Asker, Cx, Event};
use crate::messages::ENTRY_CHANGE_BYTES;

/// What one lease of an ordered grant adds to the log and to a checkpoint, at most.
const RECORDED_LEASE_BYTES: u64 = 24;

/// Records a new ordered grant, whose leases last for `period`.
///
/// The record is garbage once its leases end, so it may use the disk space reserved for removals.
/// Beyond that it is left out, since a full disk must not keep a queue from being drained.
pub(super) fn record_grant(grant: &Grant, period: Period, cx: &mut Cx) {
    let bytes = ENTRY_CHANGE_BYTES + RECORDED_LEASE_BYTES * grant.delivered() as u64;
    if !cx.storage.disk_has_room(bytes, Purpose::Drain) {
        return;
    }
    let terms = grant.terms();
    let mut groups = Vec::with_capacity(grant.delivered());
    groups.extend(grant.open_leases().map(|(_, message)| Some(message.group)));
    let recorded = OrderedGrant {
        backlog: terms.backlog,
        lease: period,
        reconnects: !terms.detached && matches!(terms.consumer.caller, Caller::Local(_)),
        groups,
    };
    cx.storage.record(Change::OrderedGrant { first: grant.first().0, grant: recorded });
}

/// Answers a take or a peek. If its grant was recorded, the answer waits until that record is safe.
///
/// For a program on this machine the record needs no fsync. Once written, it survives a crash of
/// the node's process, and a power cut ends the program too. Any other consumer may outlive a power
/// cut here, so its answer waits for the fsync.
pub(super) fn reply_once_recorded(
    asker: Asker,
    caller: &Caller,
    deliveries: Vec<Delivery>,
    cx: &mut Cx,
) {
    let first_lease = deliveries.first().and_then(|first| first.lease);
    let result = Ok(Reply::Messages(deliveries));
    if !first_lease.is_some_and(|first| is_recorded(first, cx)) {
        cx.env.reply(asker, result);
    } else if matches!(caller, Caller::Local(_)) {
        cx.storage.after_write(Event::Reply { asker, result });
    } else {
        cx.reply_after_sync(asker, result);
    }
}

fn is_recorded(grant: LeaseId, cx: &Cx) -> bool {
    cx.state().ordered_grants.0.contains_key(&grant.0)
}

/// Records the ends of ordered leases, joining consecutive ones into one record.
///
/// Invariant: nothing is pending between two calls into the queues.
#[derive(Default)]
pub(super) enum GrantLog {
    /// Every ended lease is recorded.
    #[default]
    UpToDate,
    /// These leases have ended, and [`GrantLog::flush`] must follow.
    Pending { grant: LeaseId, from: LeaseId, count: u32 },
    /// The node is stopping. The leases that it takes back stay in the log, because their consumers
    /// are still at work.
    Closed,
}

impl GrantLog {
    /// Notes the end of `lease`, which belongs to the ordered grant `of_grant`.
    pub(super) fn note_ended(&mut self, of_grant: LeaseId, lease: LeaseId, cx: &mut Cx) {
        match self {
            Self::Closed => {}
            Self::Pending { grant, from, count }
                if *grant == of_grant && from.0 + u64::from(*count) == lease.0 =>
            {
                *count += 1;
            }
            Self::Pending { .. } | Self::UpToDate => {
                self.flush(cx);
                *self = Self::Pending { grant: of_grant, from: lease, count: 1 };
            }
        }
    }

    /// Records the pending ends, unless their grant was left out of the log for lack of space.
    pub(super) fn flush(&mut self, cx: &mut Cx) {
        let Self::Pending { grant, from, count } = *self else { return };
        *self = Self::UpToDate;
        if is_recorded(grant, cx) {
            cx.storage.record(Change::OrderedLeasesEnded { from: from.0, count });
        }
    }

    pub(super) fn close(&mut self) {
        self.check_invariants();
        *self = Self::Closed;
    }

    pub(super) fn check_invariants(&self) {
        assert!(!matches!(self, Self::Pending { .. }), "ended leases are flushed at once");
    }
}
