//! Reads everything that is live, leaves out what is damaged, and counts the rest afresh.

use std::collections::BTreeSet;

use waypost_api::History;

use super::{DamagedLog, Salvage};
use crate::backlog::{Backlog, Entry};
use crate::change::Change;
use crate::ids::{BacklogId, PageId};
use crate::io::Span;
use crate::record::blob::{self, LookupRecords};
use crate::record::envelope::Envelope;
use crate::tuning::Tuning;
use crate::units::Position;
use crate::values::{CopyStep, Usage};

/// Messages that lie side by side are read together, up to this many of them.
const READ_TOGETHER: usize = 256;

/// The messages that one backlog has lost.
#[derive(Default)]
struct Losses {
    count: u64,
    first: Option<Entry>,
    last: Entry,
    senders: BTreeSet<String>,
    histories: u64,
}

impl Salvage {
    /// Reads every live page, message and block, and counts afresh. Call it after the last frame.
    pub fn verify(&mut self, log: &mut dyn DamagedLog) {
        self.state.drop_orphans();
        self.gap_search.begin(&self.state);
        let counted_before = self.state.usage.clone();
        let mut usage = Usage::new(counted_before.segment_bytes);
        let mut counts_hold = true;
        for backlog in self.state.backlogs.keys().copied().collect::<Vec<_>>() {
            counts_hold &= self.verify_backlog(backlog, &mut usage, log);
        }
        counts_hold &= self.gap_search.finish(&mut self.state);
        counts_hold &= self.recount_body_files(log);
        self.verify_lookup_blocks(&mut usage, log);
        self.state.pages().filter_map(|(_, page)| page.stored).for_each(|span| usage.add(span));
        if self.findings.damage.is_empty() && (!counts_hold || usage != counted_before) {
            self.note("the store's counts of messages and bytes are wrong".to_owned());
        }
        if self.findings.damage.is_empty()
            && let Some(found) = self.audit.first()
        {
            self.note(format!("the log contradicts itself ({found})"));
        }
        self.state.replace_usage(usage);
        self.findings.salvaged = self.loose.len() as u64;
    }

    /// Returns whether its counts were right.
    fn verify_backlog(
        &mut self,
        id: BacklogId,
        usage: &mut Usage,
        log: &mut dyn DamagedLog,
    ) -> bool {
        let keys: Vec<Position> = self.state.backlogs[&id].pages.keys().copied().collect();
        let mut counted = Backlog::new(self.state.backlogs[&id].place.clone());
        let mut losses = Losses::default();
        for key in keys {
            for entry in self.verify_page((id, key), &mut losses, log) {
                self.loose.remove(&entry.message.at);
                entry.spans().for_each(|span| usage.add(span));
                counted.count_in(&entry);
                self.gap_search.find(&entry);
            }
            self.state.evict_pages(Tuning::default().cached_pages, None);
        }
        if counted.kept_for().is_none() {
            self.findings.messages += counted.count;
            self.findings.lost += losses.count;
        }
        self.report_losses(id, losses, log);
        self.state.replace_counts(id, counted)
    }

    /// Returns the entries that stay.
    fn verify_page(
        &mut self,
        id: PageId,
        losses: &mut Losses,
        log: &mut dyn DamagedLog,
    ) -> Vec<Entry> {
        if self.load(id, log).is_err() {
            // It was read when its checkpoint was, so the disk gives different answers.
            self.note(format!(
                "the index of {} could be read once, and not again",
                self.name_of(id.0)
            ));
            self.findings.lost += self.state.page(id).map_or(0, |page| page.count.into());
            self.state.drop_page(id);
        }
        let entries: Vec<Entry> =
            self.state.page(id).into_iter().flat_map(|page| page.entries()).cloned().collect();
        let is_small = |entry: &Entry| entry.message.len < 64 << 10;
        let adjoins =
            |a: &Entry, b: &Entry| a.message.end() == b.message.at && is_small(a) && is_small(b);
        let mut staying = Vec::with_capacity(entries.len());
        for run in entries.chunk_by(adjoins).flat_map(|run| run.chunks(READ_TOGETHER)) {
            let len = run.iter().map(|entry| entry.message.len).sum();
            let mut bytes = log.read(Span { at: run[0].message.at, len });
            for entry in run {
                let bytes = bytes.split_to(entry.message.len as usize);
                if Envelope::open(&bytes).is_some_and(|found| found.belongs_to(entry))
                    && self.keeps_body(entry, log)
                {
                    staying.push(self.with_sound_history(id.0, entry.clone(), losses, log));
                } else {
                    if entry.file().is_some() {
                        // A message whose file is damaged must not count again as a loose one.
                        self.loose.remove(&entry.message.at);
                    }
                    self.leave_out(id.0, entry, losses);
                }
            }
        }
        staying
    }

    fn with_sound_history(
        &mut self,
        backlog: BacklogId,
        mut entry: Entry,
        losses: &mut Losses,
        log: &mut dyn DamagedLog,
    ) -> Entry {
        let Some(span) = entry.extra().history else { return entry };
        if blob::open::<History>("a history", span.at, &log.read(span)).is_err() {
            self.note_bad_bytes(span.at..span.end());
            losses.histories += 1;
            entry.extra_mut().history = None;
            self.apply(Change::Put { backlog, entry: entry.clone() });
        }
        entry
    }

    fn leave_out(&mut self, backlog: BacklogId, entry: &Entry, losses: &mut Losses) {
        self.note_bad_bytes(entry.message.at..entry.message.end());
        let (first, last) = (entry.position, entry.position);
        self.apply(match self.kept_for(backlog) {
            Some(lane) => Change::Copies { lane, step: CopyStep::Evict, first, last },
            None => Change::Remove { backlog, first, last },
        });
        losses.count += 1;
        losses.first.get_or_insert_with(|| entry.clone());
        losses.last = entry.clone();

        losses.senders.insert(self.state.sender_name(entry.from).to_string());
    }

    fn report_losses(&mut self, backlog: BacklogId, losses: Losses, log: &dyn DamagedLog) {
        let name = self.name_of(backlog);
        let Losses { count, first, last, senders, histories } = losses;
        if let Some(first) = first {
            self.note(format!(
                "{name} has damaged or missing messages, {count} in all, from {}: numbers {} to {}, \
                 stored from {} to {}, sent by {}",
                log.describe(first.message.at),
                first.position.number(),
                last.position.number(),
                first.arrived,
                last.arrived,
                Vec::from_iter(senders).join(", ")
            ));
        }
        if histories > 0 {
            self.note(format!(
                "{name} has messages with damaged histories, {histories} in all; they stay without"
            ));
        }
    }

    fn verify_lookup_blocks(&mut self, usage: &mut Usage, log: &mut dyn DamagedLog) {
        let mut intact = Vec::new();
        for block in self.state.lookup_records.blocks.clone() {
            let span = block.span;
            if blob::open::<LookupRecords>("keys", span.at, &log.read(span)).is_ok() {
                usage.add(span);
                intact.push(block);
            } else {
                self.note_bad_bytes(span.at..span.end());
                self.apply(Change::KeysLost);
                self.note(format!(
                    "idempotency keys or old marks at {} are damaged or missing; a message that is \
                     sent again may be stored twice",
                    log.describe(span.at)
                ));
            }
        }
        self.state.replace_lookup_blocks(intact);
    }
}
