//! Replaying a log that has gaps.

use std::ops::Range;

use waypost_api::{MachineName, Timestamp};

use super::{DamagedLog, Salvage, pieces};
use crate::backlog::{Backlog, Entry, Stage};
use crate::change::Change;
use crate::ids::{Epoch, Sender};
use crate::io::{FRAME_HEADER_BYTES, Span};
use crate::record::Payload;
use crate::record::envelope::Envelope;
use crate::tuning::Tuning;
use crate::units::LogOffset;

/// No node has met more machines; a higher number is damage.
const MOST_SENDERS: u32 = 1 << 20;

/// The entries that an `Add` makes. Past a damaged message it goes on only where that one's
/// length leads to the next, as otherwise the later ones' positions are not known.
pub(super) fn entries_of(
    add: &Change,
    payload: Payload<'_>,
    stage: Stage,
    now: Timestamp,
) -> Vec<Entry> {
    let &Change::Add { first, messages, from, shift, unit, origin, .. } = add else {
        return Vec::new();
    };
    let mut rest = payload.get(messages).unwrap_or_default();
    let entries = first.onwards().map_while(|position| {
        let at = messages.end() - rest.len() as u64;
        let entry = match Envelope::open(rest) {
            Some(envelope) => Entry::new(&envelope, at, from, stage, shift),
            None => {
                let (length, after): (u32, &[u8]) = postcard::take_from_bytes(rest).ok()?;
                let next = after.get(length as usize..)?;
                if !next.is_empty() {
                    Envelope::open(next)?;
                }
                // It is counted as lost with the other damaged messages.
                let message = Span { at, len: (rest.len() - next.len()) as u32 };
                Entry { message, from, ..Entry::default() }
            }
        };
        rest = &rest[entry.message.len as usize..];
        Some(entry.placed(position, now, unit, origin.map(|origin| origin.plus(position - first))))
    });
    entries.collect()
}

impl Salvage {
    /// Whether recovery can start at this frame.
    pub fn is_checkpoint(payload: &[u8]) -> bool {
        let mut changes = Payload { at: LogOffset::MIN, bytes: payload }.changes();
        changes.any(|change| matches!(change, Ok(Change::Checkpoint { .. })))
    }

    /// Applies the intact frame whose header is at `at`.
    pub fn frame(&mut self, at: LogOffset, payload: &[u8], log: &mut dyn DamagedLog) {
        let payload = Payload { at: at + FRAME_HEADER_BYTES, bytes: payload };
        for change in payload.changes() {
            let is_checkpoint = matches!(change, Ok(Change::Checkpoint { .. }));
            match change.and_then(|change| self.replay(change, payload, log)) {
                Ok(()) if is_checkpoint => self.rebuild_damaged_pages(at, log),
                Ok(()) => {}
                Err(_) => {
                    self.note(format!("the frame at {} makes no sense", log.describe(at)));
                    self.has_gaps = true;
                    self.gather_loose(payload);
                }
            }
        }
    }

    /// Saves what it can from a stretch that begins where a frame should, and holds no intact one.
    pub fn gap(&mut self, stretch: Range<LogOffset>, log: &mut dyn DamagedLog) {
        let (length, place) = (stretch.end - stretch.start, log.describe(stretch.start));
        let known = Some(self.state.time.wall).filter(|time| *time != Timestamp::default());
        let when = known.map_or(String::new(), |time| format!(", written after {time},"));
        self.note(format!(
            "{length} bytes of the log from {place}{when} are damaged or missing. Messages stored in \
             them may be lost, messages settled in them may come again, and settings changed in them \
             may be undone"
        ));
        self.has_gaps = true;
        self.note_bad_bytes(stretch.clone());
        if let Some(span) = pieces(stretch.start + FRAME_HEADER_BYTES..stretch.end).next() {
            let bytes = log.read(span);
            let payload = Payload { at: span.at, bytes: &bytes };
            let is_content = |change: &Change| !matches!(change, Change::Data { len: 0 });
            for change in payload.changes().map_while(Result::ok).take_while(is_content) {
                self.apply_if_harmless(change, payload, log);
            }
        }
        self.gather_loose_between(stretch, log);
    }

    /// Any part of `change` may be damaged, so it is applied only if it adds something that fits.
    fn apply_if_harmless(
        &mut self,
        change: Change,
        payload: Payload<'_>,
        log: &mut dyn DamagedLog,
    ) {
        let state = &self.state;
        match &change {
            Change::Started { .. } if state.senders.is_empty() => self.apply(change),
            Change::SenderMet(_) if !state.senders.is_empty() => self.apply(change),
            Change::QueueSet { name, .. } if !state.queues.contains_key(name) => self.apply(change),
            Change::BacklogOpened { backlog, .. } if backlog.0 == state.next_backlog => {
                self.apply(change)
            }
            &Change::Add { backlog, first, from, .. }
                if (from.0 as usize) < state.senders.len() =>
            {
                let follows = |known: &&Backlog| known.next[first.rank()] == first;
                let Some(known) = state.backlogs.get(&backlog).filter(follows) else { return };
                for entry in entries_of(&change, payload, known.stage(), state.time.wall) {
                    drop(self.replay(Change::Put { backlog, entry }, payload, log));
                }
            }
            _ => {}
        }
    }

    /// Like recovery, but what the change builds on may have been lost in a gap.
    pub(super) fn replay(
        &mut self,
        change: Change,
        payload: Payload<'_>,
        log: &mut dyn DamagedLog,
    ) -> Result<(), waypost_api::Error> {
        match change {
            Change::Add { backlog, messages: span, from, .. }
            | Change::Put { backlog, entry: Entry { message: span, from, .. } } => {
                self.name_senders_through(from);
                if !self.state.backlogs.contains_key(&backlog) {
                    self.gather_loose_between(span.at..span.end(), log);
                }
            }
            Change::Mark { from, .. } => self.name_senders_through(from),
            Change::SenderMet(_) => self.name_senders_through(Sender::LOCAL),
            Change::Arrival { .. } if self.has_gaps => self.gap_search.notice(&change, &self.state),
            _ => {}
        }
        for id in self.state.pages_for(&change) {
            self.load(id, log)?;
        }
        self.state.apply(change, payload, &mut self.audit)?;
        self.state.evict_pages(Tuning::default().cached_pages, None);
        self.state.discard_events();
        Ok(())
    }

    /// Gives names to the senders whose own were lost.
    pub(super) fn name_senders_through(&mut self, last: Sender) {
        for number in self.state.senders.len() as u32..=last.0.min(MOST_SENDERS) {
            let name: MachineName = format!("unknown-{number}").parse().expect("a valid name");
            self.apply(match number {
                0 => Change::Started { name, epoch: Epoch::default() },
                _ => Change::SenderMet(name),
            });
        }
    }
}
