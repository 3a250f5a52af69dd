//! The second phase of an evacuation: copying the victims' live data to the end of the log.

use std::collections::BTreeMap;

use super::damage::DamagedSegments;
use super::measuring::{bytes_of_copy, cost_of_record};
use super::victims::Victims;
use crate::backlog::Entry;
use crate::change::Change;
use crate::ids::{BacklogId, PageId};
use crate::io::Span;
use crate::parts::env::Env;
use crate::parts::log::Log;
use crate::parts::reserve::Purpose;
use crate::parts::space::Space;
use crate::record::blob::{self, LookupRecords};
use crate::schedule::{Stall, Step};
use crate::units::LogOffset;

/// How often the pages are listed again for messages that have moved during the copying.
const FURTHER_PASSES: u32 = 3;

/// The copies made so far. Work that stalls is repeated from the start of its page, and skips the
/// entries that no longer point into a victim.
pub(super) struct Copying {
    /// Where each span went, so that a shared body is copied once.
    copies: BTreeMap<Span, Span>,
    /// The log's end when the last further pass began.
    pass_began: Option<LogOffset>,
    passes_left: u32,
}

impl Copying {
    pub(super) fn new() -> Self {
        Self { copies: BTreeMap::new(), pass_began: None, passes_left: FURTHER_PASSES }
    }

    /// Returns whether the pages are to be gone through again.
    ///
    /// A message that is retried, journalled or moved during a pass can land in a page that the pass
    /// has left behind. One such message keeps a whole segment, so another pass follows unless the
    /// log has stood still.
    pub(super) fn begin_further_pass(&mut self, victims: &Victims, log: &Log) -> bool {
        let is_needed = self.passes_left > 0
            && self.pass_began.is_none_or(|began| began < log.head())
            && victims.iter().any(|victim| log.state().usage.live_bytes(victim) > 0);
        if is_needed {
            self.passes_left -= 1;
            self.pass_began = Some(log.head());
        }
        is_needed
    }

    fn lacks_copy(&self, span: Span, victims: &Victims) -> bool {
        victims.must_move(span) && !self.copies.contains_key(&span)
    }

    /// Moves a loaded page, and all that its entries point to, out of the victims.
    pub(super) fn copy_page(
        &mut self,
        id: PageId,
        victims: &Victims,
        damaged: &mut DamagedSegments,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<()> {
        let Some(page) = log.state().page(id) else { return Ok(()) };
        let page_must_move = page.stored.is_some_and(|span| victims.must_move(span));
        let must_move = |entry: &&Entry| entry.spans().any(|span| victims.must_move(span));
        let entries: Vec<Entry> = page.entries().iter().filter(must_move).cloned().collect();
        let (backlog, _) = id;
        for (index, entry) in entries.iter().enumerate() {
            match self.copy_data(entry, victims, damaged, space, log, env) {
                Ok(true) => self.point_to_copies(backlog, entry.clone(), log),
                Ok(false) => {}
                Err(stall) => {
                    let spans = entries[index..].iter().flat_map(Entry::spans);
                    let mut reader = log.reader();
                    for span in spans.filter(|span| self.lacks_copy(*span, victims)) {
                        reader.prefetch(span);
                    }
                    return Err(stall);
                }
            }
        }
        if page_must_move {
            claim_space(0, space, log, env)?;
            log.state_mut().mark_page_dirty(id);
        }
        Ok(())
    }

    /// Copies the entry's message and history as far as they lack a copy, and claims the space for
    /// the entry's record. Returns false if either is damaged.
    fn copy_data(
        &mut self,
        entry: &Entry,
        victims: &Victims,
        damaged: &mut DamagedSegments,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<bool> {
        let message_from = Some(entry.message).filter(|span| self.lacks_copy(*span, victims));
        let history_from = entry.extra().history.filter(|span| self.lacks_copy(*span, victims));
        // Both are requested before either stalls, so that one batch of reads brings them.
        let message = message_from.map(|_| log.reader().envelope(entry)).transpose();
        let history = history_from.map(|_| log.reader().stored_history(entry)).transpose();
        let Some(message) = damaged.unless_damaged(entry.message, message, log)? else {
            return Ok(false);
        };
        let history_span = history_from.unwrap_or_default();
        let Some(history) = damaged.unless_damaged(history_span, history, log)? else {
            return Ok(false);
        };
        let copied: u64 = message_from.into_iter().chain(history_from).map(bytes_of_copy).sum();
        claim_space(copied + cost_of_record(entry).bytes, space, log, env)?;
        if let Some((_, bytes)) = message {
            let copy = log.append_data(|buffer| buffer.extend_from_slice(&bytes));
            self.copies.insert(entry.message, copy);
        }
        if let Some(history) = history.flatten() {
            self.copies.insert(history_span, log.append_blob(&*history));
        }
        Ok(true)
    }

    fn point_to_copies(&self, backlog: BacklogId, mut entry: Entry, log: &mut Log) {
        let history = entry.extra.as_mut().and_then(|extra| extra.history.as_mut());
        for span in std::iter::once(&mut entry.message).chain(history) {
            if let Some(copy) = self.copies.get(span) {
                *span = *copy;
            }
        }
        log.record(Change::Put { backlog, entry });
    }
}

/// Moves the blocks of look-up records out of the victims.
pub(super) fn copy_lookup_blocks(
    victims: &Victims,
    damaged: &mut DamagedSegments,
    space: &mut Space,
    log: &mut Log,
    env: &mut Env,
) -> Step<()> {
    let spans = log.state().lookup_records.blocks.iter().map(|block| block.span);
    for from in spans.filter(|span| victims.must_move(*span)).collect::<Vec<_>>() {
        let read = log
            .reader()
            .bytes(from)
            .and_then(|bytes| Ok(blob::open::<LookupRecords>("a block of keys", from.at, &bytes)?));
        let Some(records) = damaged.unless_damaged(from, read, log)? else { continue };
        claim_space(from.len.into(), space, log, env)?;
        let to = log.append_blob(&records);
        log.record(Change::LookupBlockMoved { from, to });
    }
    Ok(())
}

/// Takes `bytes` of the space that the evacuation has set aside.
fn claim_space(bytes: u64, space: &mut Space, log: &Log, env: &mut Env) -> Step<()> {
    // Dirty entries count against the free space until a checkpoint has stored them.
    let has_many_dirty = log.state().derived.dirty_entries >= env.config.tuning.checkpoint_entries;
    if has_many_dirty && space.checkpoint_fits(log) || log.is_backed_up() {
        return Err(Stall::Wait);
    }
    space.try_reserve(bytes, Purpose::Reclaim, log, env)?;
    space.note_copied(bytes);
    Ok(())
}
