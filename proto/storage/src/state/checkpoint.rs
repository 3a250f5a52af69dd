//! Writing the state into the log, and reading it back.

use waypost_api::{Error, wire};

use super::{DIRTY_ENTRY_BYTES, State};
use crate::audit::Audit;
use crate::change::CheckpointLayout;
use crate::format::migration;
use crate::io::{Span, Stamp};
use crate::record::blob::{self, LookupRecords};
use crate::record::{Payload, damaged, page};
use crate::units::{LogOffset, TimerTime};
use crate::values::{LookupBlock, UnindexedRecords};

/// Look-up tables that are more checkpoints behind than this are rebuilt.
const REMEMBERED_STAMPS: usize = 64;

impl State {
    /// The most that the next checkpoint is likely to take.
    pub(crate) fn checkpoint_estimate(&self) -> u64 {
        let derived = &self.derived;
        let records_and_pages = self.lookup_records.recent.len() + derived.dirty.len();
        1024 + self.bare_checkpoint_estimate()
            + DIRTY_ENTRY_BYTES * derived.dirty_entries as u64
            + (64 * records_and_pages + 2 * derived.removed_entries) as u64
    }

    /// Appends the dirty pages, the new look-up records and then the state to `buffer`, whose first
    /// byte is at offset `base`. Returns where the state lies.
    pub(crate) fn checkpoint(
        &mut self,
        buffer: &mut Vec<u8>,
        base: LogOffset,
        nonce: u64,
        audit: &mut Audit,
    ) -> Span {
        self.store_dirty_pages(buffer, base, audit);
        self.store_lookup_records(buffer, base, audit);
        let at = base + buffer.len() as u64;
        self.stamps.push(Stamp { position: at, nonce });
        self.stamps.drain(..self.stamps.len().saturating_sub(REMEMBERED_STAMPS));
        blob::put_with(buffer, at, |buffer| {
            self.write_sections(|section| wire::put(buffer, &section))
        });
        self.derived.checkpoint_bytes = base + buffer.len() as u64 - at;
        self.derived.growth = 0;
        self.derived.checkpoint_body_files = self.body_files.len();
        Span { at, len: self.derived.checkpoint_bytes as u32 }
    }

    fn store_dirty_pages(&mut self, buffer: &mut Vec<u8>, base: LogOffset, audit: &mut Audit) {
        for id @ (backlog, key) in std::mem::take(&mut self.derived.dirty) {
            // A repair may have dropped the page.
            let backlog = self.backlogs.get_mut(&backlog);
            let Some(page) = backlog.and_then(|backlog| backlog.pages.get_mut(&key)) else {
                continue;
            };
            if page.cache.grown {
                self.derived.unindexed.insert(id);
            }
            if let Some(old) = page.stored {
                self.usage.subtract(old, audit);
            }
            let span = page::encode(page.entries(), buffer, base + buffer.len() as u64);
            page.mark_stored(span);
            self.usage.add(span);
            self.derived.list_loaded(id, page);
        }
        self.derived.dirty_entries = 0;
        self.derived.removed_entries = 0;
    }

    /// Drops the expired blocks, and writes the recent records as new ones.
    fn store_lookup_records(&mut self, buffer: &mut Vec<u8>, base: LogOffset, audit: &mut Audit) {
        let (store, clock) = (&mut self.lookup_records, self.time.clock());
        for expired in store.blocks.extract_if(.., |block| block.expires <= clock) {
            self.usage.subtract(expired.span, audit);
        }
        let recent = std::mem::take(&mut store.recent);
        // Records that never expire get their own block, so that they keep no expired keys alive.
        let (lasting, expiring): (LookupRecords, _) = recent
            .iter()
            .map(|(key, record)| (*key, *record))
            .partition(|(_, record)| record.expires() == TimerTime::MAX);
        for mut records in [lasting, expiring] {
            records.sort_unstable_by_key(|(key, _)| *key);
            let Some(expires) = records.iter().map(|(_, record)| record.expires()).max() else {
                continue;
            };
            let start = buffer.len();
            let at = base + start as u64;
            blob::put(buffer, at, &records);
            let span = Span { at, len: (buffer.len() - start) as u32 };
            self.usage.add(span);
            store.blocks.push(LookupBlock { span, since: at, expires });
        }
        if !recent.is_empty() {
            store.unindexed.push(UnindexedRecords { written_at: base, records: recent });
        }
    }

    /// Replaces the state with the checkpoint at `span`.
    pub(super) fn restore(
        &mut self,
        span: Span,
        layout: CheckpointLayout,
        payload: Payload<'_>,
    ) -> Result<(), Error> {
        let bytes = payload.get(span).ok_or_else(|| damaged("a checkpoint", span.at))?;
        let mut state =
            blob::open_with("a checkpoint", span.at, bytes, |bytes| Self::decode(layout, bytes))?;
        let makes_sense = !state.senders.is_empty()
            && state.usage.segment_bytes == self.usage.segment_bytes
            && state.pages().all(|(_, page)| page.stored.is_some());
        if !makes_sense {
            return Err(damaged("a checkpoint", span.at));
        }
        state.derived.rebuild_indexes(&state.senders, &state.backlogs);
        state.derived.page_entries = self.derived.page_entries;
        state.derived.checkpoint_bytes = span.len.into();
        state.derived.checkpoint_body_files = state.body_files.len();
        state.derived.wakes =
            state.pages().filter_map(|(id, page)| Some((page.wake?, id))).collect();
        *self = state;
        Ok(())
    }

    fn decode(layout: CheckpointLayout, mut bytes: &[u8]) -> Result<Self, Error> {
        let mut state = Self::default();
        match layout {
            CheckpointLayout::Format1 => {
                migration::checkpoint(bytes)?.for_each(|section| state.read_section(section));
            }
            CheckpointLayout::Sections => {
                while !bytes.is_empty() {
                    let (section, rest) =
                        postcard::take_from_bytes(bytes).map_err(wire::malformed)?;
                    state.read_section(section);
                    bytes = rest;
                }
            }
        }
        Ok(state)
    }
}
