//! Writing the state into the log, and reading it back.

use waypost_api::{Error, wire};

use super::{FactBlock, LookupKey, LookupRecord, State};
use crate::format::migration;
use crate::io::{Span, Stamp};
use crate::record::{CheckpointLayout, Payload, blob, damaged};
use crate::{LogOffset, TimerTime};

/// Tables that are further behind are rebuilt.
const REMEMBERED_STAMPS: usize = 64;

impl State {
    /// The most that the next checkpoint is likely to take.
    pub fn checkpoint_estimate(&self) -> u64 {
        let derived = &self.derived;
        let changed =
            48 * derived.dirty_entries + 64 * (self.facts.recent.len() + derived.dirty.len());
        1024 + self.bare_checkpoint_estimate() + (changed + 2 * derived.removed_entries) as u64
    }

    /// Appends the dirty pages, the new facts and then the state to `buffer`, whose first byte is
    /// at log position `base`. Returns where the state lies.
    pub fn checkpoint(&mut self, buffer: &mut Vec<u8>, base: LogOffset, nonce: u64) -> Span {
        let head = |buffer: &Vec<u8>| base + buffer.len() as u64;
        for id in std::mem::take(&mut self.derived.dirty) {
            let Some(page) =
                self.backlogs.get_mut(&id.0).and_then(|backlog| backlog.pages.get_mut(&id.1))
            else {
                continue;
            };
            self.derived.unindexed.extend(page.cache.grown.then_some(id));
            page.stored.into_iter().for_each(|old| self.usage.subtract(old));
            self.usage.add(page.store(buffer, head(buffer)));
            self.derived.list_loaded(id, page);
        }
        self.derived.dirty_entries = 0;
        self.derived.removed_entries = 0;

        let clock = self.time.clock();
        for expired in self.facts.blocks.extract_if(.., |block| block.expires <= clock) {
            self.usage.subtract(expired.span);
        }
        let recent = std::mem::take(&mut self.facts.recent);
        // Facts that never expire get their own block, so that they keep no keys alive.
        let (lasting, passing): (Vec<(LookupKey, LookupRecord)>, _) = recent
            .iter()
            .map(|(key, fact)| (*key, *fact))
            .partition(|(_, fact)| fact.expires() == TimerTime::MAX);
        for facts in [lasting, passing] {
            let Some(expires) = facts.iter().map(|(_, fact)| fact.expires()).max() else {
                continue;
            };
            let at = head(buffer);
            blob::put(buffer, at, &facts);
            let span = Span { at, len: (head(buffer) - at) as u32 };
            self.usage.add(span);
            self.facts.blocks.push(FactBlock { span, since: at, expires });
        }
        if !recent.is_empty() {
            self.facts.unindexed.push((base, recent));
        }

        let at = head(buffer);
        self.stamps.push(Stamp { position: at, nonce });
        self.stamps.drain(..self.stamps.len().saturating_sub(REMEMBERED_STAMPS));
        blob::put_with(buffer, at, |buffer| {
            self.write_sections(|section| wire::put(buffer, &section))
        });
        self.derived.checkpoint_bytes = head(buffer) - at;
        self.derived.growth = 0;
        Span { at, len: self.derived.checkpoint_bytes as u32 }
    }

    pub(super) fn restore(
        &mut self,
        span: Span,
        layout: CheckpointLayout,
        payload: Payload<'_>,
    ) -> Result<(), Error> {
        let bytes = payload.get(span).ok_or_else(|| damaged("a checkpoint", span.at))?;
        let mut state =
            blob::open_with("a checkpoint", span.at, bytes, |bytes| Self::decode(layout, bytes))?;
        if state.senders.is_empty() || state.usage.segment_bytes != self.usage.segment_bytes {
            return Err(damaged("a checkpoint", span.at));
        }
        state.index_names();
        state.derived.page_entries = self.derived.page_entries;
        state.derived.checkpoint_bytes = span.len.into();
        state.derived.message_bytes = state.backlogs.values().map(|backlog| backlog.bytes).sum();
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
