//! Keeping marks: for each sender, lane and epoch, the last message that this node has stored.
//!
//! A mark is never forgotten, because a sender that is restored from a copy may ask about any of its
//! old epochs. The latest marks of each lane stay in memory, and older ones spill to the lookup
//! tables on disk.

use waypost_api::MachineName;
use waypost_storage::record::Change;
use waypost_storage::state::{LookupKey, LookupRecord, Mark, Sender, State};
use waypost_storage::{Epoch, Step};

use crate::cx::Cx;

/// The epoch's mark, if it is among the lane's latest.
pub(super) fn in_memory(from: Sender, lane: u32, epoch: Epoch, state: &State) -> Option<Mark> {
    let marks = state.marks.get(&(from, lane))?;
    marks.latest.iter().find(|mark| mark.epoch == epoch).copied()
}

/// The epoch's mark, wherever it is kept. `None` means that nothing of the epoch was ever stored.
pub(super) fn find(peer: &MachineName, lane: u32, epoch: Epoch, cx: &mut Cx) -> Step<Option<Mark>> {
    let state = cx.state();
    let Some(from) = state.derived.sender_numbers.get(peer).copied() else { return Ok(None) };
    if let Some(mark) = in_memory(from, lane, epoch, state) {
        return Ok(Some(mark));
    }
    if !state.marks.get(&(from, lane)).is_some_and(|marks| marks.spilled) {
        return Ok(None);
    }
    match cx.storage.look_up(&spilled_key(from, lane, epoch))? {
        Some(LookupRecord::Mark(mark)) => Ok(Some(mark)),
        _ => Ok(None),
    }
}

/// Records a batch's mark, and spills the lane's oldest mark if there are too many in memory.
pub(super) fn record(from: Sender, lane: u32, mark: Mark, cx: &mut Cx) {
    cx.storage.record(Change::Mark { from, lane, mark });
    let latest = &cx.state().marks[&(from, lane)].latest;
    if latest.len() > cx.env.config.tuning.remembered_epochs {
        let oldest = latest[0];
        let key = spilled_key(from, lane, oldest.epoch);
        cx.storage.record(Change::LookupRecord { key, record: LookupRecord::Mark(oldest) });
        cx.storage.record(Change::MarkSpilled { from, lane, epoch: oldest.epoch });
    }
}

/// The key is stored, so its form never changes.
fn spilled_key(from: Sender, lane: u32, epoch: Epoch) -> LookupKey {
    LookupKey::of(&("mark", from, lane, epoch))
}
