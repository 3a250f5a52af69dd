//! Sending a message anew with fresh timers writes its body again. The copies of a send to many
//! share one body, and must go on sharing one.

use std::collections::BTreeMap;

use waypost_storage::backlog::{BacklogId, Entry};
use waypost_storage::io::Span;

use crate::engine::{Engine, Stall, Step};

/// Smaller messages cost less to write again than to look up.
const LEAST_BYTES: u32 = 1024;
const MOST_REMEMBERED: usize = 16_384;

/// For each message that one job has written again, by its old log position, the latest entry that
/// points to the new copy. Only an entry keeps the copy alive, and follows it when it is moved.
#[derive(Default)]
pub(super) struct Resealed(BTreeMap<u64, Holder>);

#[derive(Clone, Copy)]
struct Holder {
    backlog: BacklogId,
    position: u64,
}

impl Resealed {
    pub(super) fn note(&mut self, old: Span, backlog: BacklogId, position: u64) {
        if old.len >= LEAST_BYTES {
            self.0.insert(old.at, Holder { backlog, position });
        }
        if self.0.len() > MOST_REMEMBERED {
            self.0.pop_first();
        }
    }

    /// The entry that holds the new copy of `old`, unless it has been delivered or cannot be read.
    pub(super) fn holder(&self, engine: &mut Engine, old: &Entry) -> Step<Option<Entry>> {
        let holder = self.0.get(&old.message.at);
        let Some(holder) = holder.filter(|at| engine.state.backlogs.contains_key(&at.backlog))
        else {
            return Ok(None);
        };
        let entry = Stall::sift(engine.entry(holder.backlog, holder.position))?;
        Ok(entry.ok().flatten().filter(|entry| entry.tag == old.tag))
    }
}
