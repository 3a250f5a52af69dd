//! The partial files that belong to one sender's lane. The storage keeps them across restarts.

use std::collections::BTreeMap;
use std::ops::Range;

use waypost_api::{MachineName, QueueName};
use waypost_storage::io::BodySpan;
use waypost_storage::state::{PartialBody, State};
use waypost_storage::{BodyId, BodyRef, Step};

use crate::cx::Cx;

/// How much of a partial file is read back at a time.
pub(super) const READ_BYTES: u32 = 1 << 20;

/// The partial files of all of `peer`'s lanes.
pub(super) fn of_peer<'a>(
    peer: &MachineName,
    state: &'a State,
) -> impl Iterator<Item = (BodyId, &'a PartialBody)> + use<'a> {
    let from = state.derived.sender_numbers.get(peer).copied();
    let all = state.body_files.partial().iter();
    all.filter(move |(_, partial)| Some(partial.from) == from).map(|(id, partial)| (*id, partial))
}

/// The room in `queue` that the lane's partial files have taken already.
pub(super) fn held_bytes(peer: &MachineName, lane: u32, queue: &QueueName, state: &State) -> u64 {
    let partials = of_peer(peer, state).map(|(_, partial)| partial);
    let held = partials.filter(|partial| partial.lane == lane && partial.queue == *queue);
    held.map(|partial| partial.expected.len).sum()
}

/// Deletes the lane's partial files, except those to `keep`.
pub(super) fn release_of_lane(
    peer: &MachineName,
    lane: u32,
    keep: impl Fn(BodyId) -> bool,
    cx: &mut Cx,
) {
    let of_lane = of_peer(peer, cx.state()).filter(|(_, partial)| partial.lane == lane);
    let ids: Vec<_> = of_lane.map(|(id, _)| id).filter(|id| !keep(*id)).collect();
    ids.into_iter().for_each(|id| cx.storage.release_body(id));
}

/// Deletes the partial files that are bound for `queue`.
pub(super) fn release_for_queue(queue: &QueueName, cx: &mut Cx) {
    let all = cx.state().body_files.partial().iter();
    let ids: Vec<_> = all.filter(|(_, it)| it.queue == *queue).map(|(id, _)| *id).collect();
    ids.into_iter().for_each(|id| cx.storage.release_body(id));
}

/// The bytes of partial files that an earlier run wrote, and that this run has not read back yet.
///
/// The digest of a resumed file goes on from a stored value, so it would not show damage that the
/// file took meanwhile. And once the message is acked, the sender deletes the only sound copy.
#[derive(Default)]
pub(super) struct Unverified(BTreeMap<BodyId, Range<u64>>);

impl Unverified {
    /// The end of a partial file shares a checksum with bytes that are still to come.
    const OPEN_END_BYTES: u64 = 8 << 10;

    /// All that the partial files hold at the start of a run.
    pub(super) fn at_start(state: &State) -> Self {
        let partials = state.body_files.partial().iter();
        Self(partials.map(|(id, partial)| (*id, 0..partial.synced.len)).collect())
    }

    /// Reads back what can be checked of a file that is not complete. A refusal means damage.
    pub(super) fn verify_start(&mut self, file: BodyRef, cx: &mut Cx) -> Step<()> {
        self.verify(file, Self::OPEN_END_BYTES, cx)
    }

    /// Reads back the rest, once the file is complete.
    pub(super) fn verify_rest(&mut self, file: BodyRef, cx: &mut Cx) -> Step<()> {
        self.verify(file, 0, cx)?;
        self.0.remove(&file.id);
        Ok(())
    }

    fn verify(&mut self, file: BodyRef, left_out: u64, cx: &mut Cx) -> Step<()> {
        let Some(range) = self.0.get_mut(&file.id) else { return Ok(()) };
        while range.start + left_out < range.end {
            let len = (range.end - left_out - range.start).min(READ_BYTES.into());
            cx.storage.read_body(BodySpan::within(file, range.start, len as u32))?;
            range.start += len;
        }
        Ok(())
    }
}
