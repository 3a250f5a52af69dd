//! Applying the changes that add and remove entries, with the counts and indexes that follow.

use std::ops::RangeInclusive;

use waypost_api::Error;

use super::State;
use super::growth::PAGE_SUMMARY_BYTES;
use super::origins::OriginRuns;
use crate::audit::{Audit, Inconsistency};
use crate::backlog::Entry;
use crate::change::Change;
use crate::ids::{BacklogId, PageId};
use crate::io::Span;
use crate::record::envelope::Parser;
use crate::record::{Payload, damaged};
use crate::units::Position;

impl State {
    /// The pages that must be loaded before `change` is applied.
    pub(crate) fn pages_for(&self, change: &Change) -> Vec<PageId> {
        let (ids, first, last) = match *change {
            Change::Put { backlog, ref entry } => (vec![backlog], entry.position, entry.position),
            Change::Remove { backlog, first, last } => (vec![backlog], first, last),
            Change::Add { backlog, first, .. } => (vec![backlog], first, first),
            Change::Copies { lane, step, first, last } => {
                (self.backlogs_for(lane, step), first, last)
            }
            _ => return Vec::new(),
        };
        let backlogs = ids.into_iter().filter_map(|id| Some((id, self.backlogs.get(&id)?)));
        backlogs.flat_map(|(id, it)| it.pages_in(first..=last).map(move |key| (id, key))).collect()
    }

    /// Applies a [`Change::Add`], whose envelopes lie in `payload`.
    pub(super) fn add(
        &mut self,
        add: &Change,
        payload: Payload<'_>,
        audit: &mut Audit,
    ) -> Result<(), Error> {
        let &Change::Add { backlog: id, first, messages, from, shift, unit, origin } = add else {
            unreachable!("the caller has matched the change");
        };
        let Some(backlog) = self.backlogs.get(&id) else {
            audit.note(Inconsistency::UnknownBacklog(id));
            return Ok(());
        };
        let (stage, arrived) = (backlog.stage(), self.time.wall);
        let mut rest = payload.get(messages).ok_or_else(|| damaged("a record", payload.at))?;
        let mut parser = Parser::default();
        let entries = first.onwards().map_while(|position| {
            let envelope = parser.parse(rest)?;
            let at = messages.end() - rest.len() as u64;
            rest = &rest[envelope.len()..];
            let origin = origin.map(|origin| origin.plus(position - first));
            let entry = Entry::new(&envelope, at, from, stage, shift);
            Some(entry.placed(position, arrived, unit, origin))
        });
        self.put(id, entries, audit);
        if rest.is_empty() { Ok(()) } else { Err(damaged("a message", messages.at)) }
    }

    pub(super) fn put(
        &mut self,
        id: BacklogId,
        entries: impl IntoIterator<Item = Entry>,
        audit: &mut Audit,
    ) {
        let epoch = self.epoch();
        let Self { backlogs, derived, usage, events, progress, body_files, inflows, .. } = self;
        let Some(backlog) = backlogs.get_mut(&id) else {
            return audit.note(Inconsistency::UnknownBacklog(id));
        };
        let bytes_before = backlog.bytes;
        let mut first_new = None;
        let mut added = SpanJoiner::default();
        let mut origins = OriginRuns::default();
        let is_queue = backlog.path().is_some();
        for entry in entries {
            if entry.position >= backlog.next[entry.position.rank()] {
                first_new.get_or_insert(entry.position);
            } else if is_queue {
                events.revised.push((id, entry.position));
            }
            let (key, page) = backlog.page_for(entry.position, derived.page_entries);
            if !page.is_loaded() {
                audit.note(Inconsistency::PageNotLoaded((id, key)));
                continue;
            }
            if page.count == 0 {
                derived.growth += PAGE_SUMMARY_BYTES;
            }
            derived.dirty_entries += if entry.extra.is_some() { 4 } else { 1 };
            derived.mark_dirty((id, key), page);
            if let Some(wake) = entry.wake()
                && page.wake.is_none_or(|old| wake < old)
            {
                derived.set_wake((id, key), page, Some(wake));
            }
            entry.spans().filter_map(|span| added.push(span)).for_each(|span| usage.add(span));
            if let Some(file) = entry.file() {
                body_files.add_reference(file);
            }
            let origin = entry.origin;
            let replaced = backlog.put(key, entry, audit);
            // An entry that is only amended keeps its origin.
            origins.push(origin.filter(|_| replaced.is_none()));
            if let Some(old) = replaced {
                if let Some(file) = old.file() {
                    body_files.remove_reference(file, audit);
                }
                // The new spans are counted first, since the old entry may be one of this batch.
                added.take().into_iter().for_each(|span| usage.add(span));
                old.spans().for_each(|span| usage.subtract(span, audit));
            }
        }
        added.take().into_iter().for_each(|span| usage.add(span));
        derived.update_totals(backlog, bytes_before, audit);
        origins.hold(inflows, derived);
        let Some(first) = first_new else { return };
        if backlog.kept_for().is_some() {
            // These messages were on disk before they were sent, so nothing waits for an fsync.
            backlog.visible = backlog.next;
            return;
        }
        events.grown.insert(id);
        // The first new message on a lane in this run begins the run's epoch there.
        if let Some(progress) = progress.get_mut(&id).filter(|progress| !progress.running) {
            progress.epochs.push((epoch, first));
            progress.running = true;
        }
    }

    /// Removes the entries at `positions`, and shows each to `removed`.
    pub(super) fn remove(
        &mut self,
        id: BacklogId,
        positions: RangeInclusive<Position>,
        audit: &mut Audit,
        mut removed: impl FnMut(&Entry),
    ) {
        let Self { backlogs, derived, usage, events, body_files, inflows, .. } = self;
        let Some(backlog) = backlogs.get_mut(&id) else {
            return audit.note(Inconsistency::UnknownBacklog(id));
        };
        let bytes_before = backlog.bytes;
        let mut released = SpanJoiner::default();
        let mut origins = OriginRuns::default();
        let mut next = backlog.page_from(*positions.start());
        while let Some(key) = next.filter(|key| key <= positions.end()) {
            let is_loaded = backlog.pages[&key].is_loaded();
            next = backlog.pages.range(key..).nth(1).map(|(key, _)| *key);
            if !is_loaded {
                audit.note(Inconsistency::PageNotLoaded((id, key)));
                continue;
            }
            let needs_rewrite = backlog.remove(key, positions.clone(), audit, |entry, audit| {
                derived.removed_entries += 1;
                origins.push(entry.origin);
                removed(entry);
                for span in entry.spans().filter_map(|span| released.push(span)) {
                    usage.subtract(span, audit);
                }
                if let Some(file) = entry.file() {
                    body_files.remove_reference(file, audit);
                }
                if entry.extra().original_position.is_some() {
                    events.retries_ended.push((id, entry.group));
                }
            });
            let page = backlog.pages.get_mut(&key).expect("it was there just now");
            if page.count == 0 {
                derived.set_wake((id, key), page, None);
                derived.dirty.remove(&(id, key));
                if let Some(span) = page.stored {
                    derived.unindexed.remove(&(id, key));
                    usage.subtract(span, audit);
                }
                backlog.pages.remove(&key);
                derived.growth -= PAGE_SUMMARY_BYTES;
            } else if needs_rewrite {
                derived.mark_dirty((id, key), page);
            }
        }
        if let Some(span) = released.take() {
            usage.subtract(span, audit);
        }
        derived.update_totals(backlog, bytes_before, audit);
        events.shrunk.insert(id);
        origins.release(inflows, derived, |inflow| _ = events.finished.insert(inflow));
    }
}

/// Joins adjacent spans, so that a batch of messages changes the usage in one step.
#[derive(Default)]
struct SpanJoiner(Option<Span>);

impl SpanJoiner {
    /// Adds `span`. If it does not adjoin the spans before, those are returned.
    fn push(&mut self, span: Span) -> Option<Span> {
        if let Some(joined) = &mut self.0
            && joined.end() == span.at
            && let Some(len) = joined.len.checked_add(span.len)
        {
            joined.len = len;
            return None;
        }
        self.0.replace(span)
    }

    fn take(&mut self) -> Option<Span> {
        self.0.take()
    }
}
