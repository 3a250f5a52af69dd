//! Building lost index pages again, from the changes that made them.

use std::collections::BTreeMap;
use std::ops::Range;

use waypost_api::{Error, Timestamp};

use super::frames::entries_of;
use super::{DamagedLog, Salvage};
use crate::backlog::{Entry, Page};
use crate::change::Change;
use crate::ids::{BacklogId, PageId};
use crate::io::FRAME_HEADER_BYTES;
use crate::record::{Payload, page};
use crate::units::{LogOffset, Position};
use crate::values::CopyStep;

/// What the frames that are left say about the lost pages' positions.
#[derive(Default)]
struct Evidence {
    entries: BTreeMap<(BacklogId, Position), Entry>,
    /// The stretches of the log that lie in no intact frame.
    unframed: Vec<Range<LogOffset>>,
}

/// The lost pages of one backlog.
struct Tally {
    /// Where the first of them was stored.
    first: LogOffset,
    /// How many messages they held.
    held: u64,
    /// How many messages were found for them.
    found: u64,
}

impl Salvage {
    pub(super) fn load(&mut self, id: PageId, log: &mut dyn DamagedLog) -> Result<(), Error> {
        match self.state.span_to_load(id) {
            Some(span) => self.state.load_page(id, span, &log.read(span)),
            None => Ok(()),
        }
    }

    /// Called when the checkpoint at `at` has been restored. All its pages can be loaded afterwards.
    pub(super) fn rebuild_damaged_pages(&mut self, at: LogOffset, log: &mut dyn DamagedLog) {
        let is_damaged = |(_, page): &(PageId, &Page)| {
            page.stored.is_some_and(|span| page::decode(span, &log.read(span)).is_err())
        };
        let lost: BTreeMap<PageId, Page> =
            self.state.pages().filter(is_damaged).map(|(id, page)| (id, page.clone())).collect();
        if lost.is_empty() {
            return;
        }
        let mut evidence = self.gather_evidence(&lost, at, log);
        lost.keys().for_each(|id| self.state.drop_page(*id));

        let mut tallies: BTreeMap<BacklogId, Tally> = BTreeMap::new();
        for (&(backlog, key), page) in &lost {
            let stored = page.stored.unwrap_or_default();
            self.note_bad_bytes(stored.at..stored.end());
            if self.kept_for(backlog).is_some() {
                let (name, place) = (self.name_of(backlog), log.describe(stored.at));
                self.note(format!("part of the index of {name} is damaged, from {place}"));
                continue;
            }
            page.gone(key).for_each(|position| drop(evidence.entries.remove(&(backlog, position))));
            let positions = (backlog, key)..=(backlog, page.last.max(key));
            // What lies before a lane's epochs has been delivered, and could not be numbered.
            let epochs = self.state.progress.get(&backlog).and_then(|lane| lane.epochs.first());
            let undelivered = epochs.map_or(Position::MIN, |(_, first)| *first);
            let mut found = 0;
            for (_, entry) in
                evidence.entries.extract_if(positions, |(_, at), _| *at >= undelivered)
            {
                found += 1;
                let put = Change::Put { backlog, entry };
                drop(self.replay(put, Payload::EMPTY, log));
            }
            if found < u64::from(page.count) {
                for stretch in &evidence.unframed {
                    let (from, to) = page.reach;
                    self.gather_loose_between(stretch.start.max(from)..stretch.end.min(to), log);
                }
            }
            let tally =
                tallies.entry(backlog).or_insert(Tally { first: stored.at, held: 0, found: 0 });
            tally.held += u64::from(page.count);
            tally.found += found;
        }
        for (backlog, Tally { first, held, found }) in tallies {
            self.findings.lost += held.saturating_sub(found);
            self.has_revived |= found > held;
            let extent = match found.cmp(&held) {
                std::cmp::Ordering::Less => {
                    format!("{} of its {held} messages are not found", held - found)
                }
                std::cmp::Ordering::Equal => format!("all its {held} messages are found again"),
                std::cmp::Ordering::Greater => {
                    format!("{} settled messages may come again", found - held)
                }
            };
            let (name, place) = (self.name_of(backlog), log.describe(first));
            self.note(format!(
                "part of the index of {name} is damaged or missing, from {place}: {extent}"
            ));
        }
    }

    fn gather_evidence(
        &self,
        lost: &BTreeMap<PageId, Page>,
        end: LogOffset,
        log: &mut dyn DamagedLog,
    ) -> Evidence {
        let is_lost = |backlog: BacklogId, position: Position| {
            let page = lost.range((backlog, Position::MIN)..=(backlog, position)).next_back();
            page.is_some_and(|(_, page)| position <= page.last)
        };
        let mut evidence = Evidence::default();
        let mut time = Timestamp::default();
        let mut framed_to = LogOffset::MIN;
        log.frames_below(end, &mut |at, bytes| {
            let payload = Payload { at: at + FRAME_HEADER_BYTES, bytes };
            evidence.unframed.extend((framed_to < at).then_some(framed_to..at));
            framed_to = payload.at + bytes.len() as u64;
            for change in payload.changes().map_while(Result::ok) {
                let (backlog, entries) = match change {
                    Change::Put { backlog, entry } => (backlog, vec![entry]),
                    Change::Add { backlog, .. } => {
                        let Some(known) = self.state.backlogs.get(&backlog) else { continue };
                        (backlog, entries_of(&change, payload, known.stage(), time))
                    }
                    Change::Remove { backlog, first, last }
                    | Change::Copies {
                        lane: backlog,
                        step: CopyStep::Keep | CopyStep::Forgo,
                        first,
                        last,
                    } if first <= last => {
                        let removed = (backlog, first)..=(backlog, last);
                        evidence.entries.extract_if(removed, |_, _| true).for_each(drop);
                        continue;
                    }
                    Change::Time(now) => {
                        time = now.wall;
                        continue;
                    }
                    _ => continue,
                };
                let wanted = entries.into_iter().filter(|entry| is_lost(backlog, entry.position));
                evidence.entries.extend(wanted.map(|entry| ((backlog, entry.position), entry)));
            }
        });
        evidence.unframed.push(framed_to..end);
        evidence
    }
}
