//! Choosing and reading the messages for one take.

use waypost_api::{Delivery, Filter, Subqueue, Take};
use waypost_storage::backlog::{Backlog, BacklogId};
use waypost_storage::state::State;
use waypost_storage::{BodyReader, Position, Reader, Stall, Step, TimerTime};

use super::consumption::Consumption;
use super::delivery_order::{Group, PositionSet, Skipped, TakeOrder};
use super::retry::path_of;
use crate::cx::Cx;
use crate::messages::{self, DeliveryBatch, FileBodies, Matching};

/// Why a search has stopped, other than for the disk.
pub(super) enum SearchEnd {
    /// The batch is full, or there is nothing more for it.
    Done,
    /// The next message was being tried when the node stopped. That attempt must be counted before
    /// the search goes on.
    Interrupted(Position),
}

/// How looking through one page ended.
enum PageEnd {
    /// Nothing is left in the page but these messages of busy groups.
    Exhausted(Skipped),
    Stopped(SearchEnd),
}

/// One take's way through a backlog.
pub(super) struct Search<'a> {
    filter: &'a Filter,
    files: FileBodies,
    backlog: BacklogId,
    order: TakeOrder,
    clock: TimerTime,
    batch: DeliveryBatch,
    /// The page or entry that the search last needed.
    reached: Position,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        take: &'a Take,
        files: FileBodies,
        backlog: BacklogId,
        order: TakeOrder,
        cx: &Cx,
    ) -> Self {
        Self {
            filter: &take.filter,
            files,
            backlog,
            order,
            clock: cx.storage.clock(),
            batch: DeliveryBatch::new(take.max, cx.env.memory),
            reached: Position::MIN,
        }
    }

    /// Adds messages to the batch.
    pub(super) fn run(&mut self, consumption: &mut Consumption, cx: &mut Cx) -> Step<SearchEnd> {
        if self.filter.is_look_up() { self.look_up(cx) } else { self.follow_order(consumption, cx) }
    }

    /// Returns the messages found. `outcome` counts only if there are none. A search in order that
    /// has to wait for the disk also asks for the messages that follow.
    pub(super) fn finish(self, outcome: Step<()>, cx: &mut Cx) -> Step<Vec<Delivery>> {
        if matches!(outcome, Err(Stall::Wait))
            && !self.filter.is_look_up()
            && cx.storage.accepts_reads()
        {
            cx.storage.read_ahead(self.backlog, self.reached, usize::MAX);
        }
        self.batch.finish(outcome)
    }

    /// A message that is asked for by its id is given even if its group is busy.
    fn look_up(&mut self, cx: &mut Cx) -> Step<SearchEnd> {
        for key in messages::pages_matching(self.backlog, self.filter, cx)? {
            cx.storage.load((self.backlog, key))?;
            let unwanted = &mut PositionSet::default();
            if let PageEnd::Stopped(end) =
                self.look_through(key, unwanted, |_| false, cx.storage.readers())?
            {
                return Ok(end);
            }
        }
        Ok(SearchEnd::Done)
    }

    fn follow_order(&mut self, consumption: &mut Consumption, cx: &mut Cx) -> Step<SearchEnd> {
        let id = self.backlog;
        let label = if let Filter::Label(label) = self.filter { Some(label) } else { None };
        let (cursor, held) = consumption.order.cursor(label);
        let is_ordered = self.order == TakeOrder::Ordered;
        if !is_ordered {
            cursor.unpark_all();
        }
        consumption.was_found_faulted = !cx.state().backlogs[&id].faults.is_empty();
        if consumption.was_found_faulted {
            return Ok(SearchEnd::Done);
        }
        let retry_id = if is_ordered { self.retry_subqueue(cx.state()) } else { None };
        let is_busy = |group, retry: Option<&Backlog>| is_ordered && held.is_busy(group, retry);
        while !self.batch.is_full() {
            let pages = &cx.state().backlogs[&id].pages;
            let retry = retry_id.map(|retry| &cx.state().backlogs[&retry]);
            let Some(key) = cursor.next_page(pages, |group| is_busy(group, retry)) else { break };
            let Some(page) = pages.get(&key) else {
                cursor.finish_page(key, Skipped::new());
                continue;
            };
            // A page that holds one busy group is parked without being read from the disk.
            if let Some(group) = page.only_group.filter(|group| is_busy(*group, retry)) {
                cursor.finish_page(key, Skipped::from([(group, page.count - page.cache.leased)]));
                continue;
            }
            self.reached = key;
            cx.storage.load((id, key))?;
            let (reader, bodies) = cx.storage.readers();
            let retry = retry_id.map(|retry| &reader.state.backlogs[&retry]);
            let is_busy = |group| is_busy(group, retry);
            match self.look_through(key, &mut cursor.unwanted, is_busy, (reader, bodies))? {
                PageEnd::Exhausted(skipped) => cursor.finish_page(key, skipped),
                PageEnd::Stopped(end) => return Ok(end),
            }
        }
        Ok(SearchEnd::Done)
    }

    /// The `;retry` whose messages hold back their groups here. Only a queue itself has one.
    fn retry_subqueue(&self, state: &State) -> Option<BacklogId> {
        let path = path_of(self.backlog, state);
        if path.subqueue.is_some() {
            return None;
        }
        state.backlog_of(&path.sibling(Subqueue::retry()))
    }

    /// Adds the free, matching messages of the loaded page `key` to the batch.
    ///
    /// Two kinds of message do not share a batch. A *suspect* was among several that a consumer held
    /// when it died, and goes alone so that the next death can be blamed on one message. A message
    /// that is marked as being tried but is not leased was in work when the node stopped.
    fn look_through(
        &mut self,
        key: Position,
        unwanted: &mut PositionSet,
        is_busy: impl Fn(Group) -> bool,
        (mut reader, mut bodies): (Reader<'_>, BodyReader<'_>),
    ) -> Step<PageEnd> {
        let backlog = &reader.state.backlogs[&self.backlog];
        let page = &backlog.pages[&key];
        let correlation = self.filter.correlation();
        let mut skipped = Skipped::new();
        let first = page.entries().front().map_or(key, |entry| entry.position);
        let entries = page.entries_from(unwanted.skip(first));
        for entry in entries.take_while(|entry| backlog.is_visible(entry.position)) {
            if entry.leased
                || !self.filter.may_match(entry, correlation)
                || entry.has_expired(self.clock)
                || unwanted.contains(entry.position)
            {
                continue;
            }
            if is_busy(entry.group) {
                *skipped.entry(entry.group).or_default() += 1;
                continue;
            }
            let extra = entry.extra();
            let was_interrupted = extra.trying && !self.filter.is_look_up();
            let must_be_first = extra.suspect || was_interrupted;
            if self.batch.is_full() || (must_be_first && !self.batch.is_empty()) {
                return Ok(PageEnd::Stopped(SearchEnd::Done));
            }
            if was_interrupted {
                return Ok(PageEnd::Stopped(SearchEnd::Interrupted(entry.position)));
            }
            self.reached = entry.position;
            self.batch.make_room(entry.message.len)?;
            let mut delivery = reader.delivery(self.backlog, entry)?;
            if !self.filter.matches(&delivery) {
                unwanted.insert(entry.position);
                continue;
            }
            if let Some(whole) = self.files.part_to_read(delivery.id, entry, None)? {
                self.batch.make_room(whole.len)?;
                delivery.message.body = bodies.read(whole)?;
            }
            // A body that is left out counts too, since its consumer must read it within the lease.
            self.batch.count(delivery.size - delivery.message.body.len() as u64);
            self.batch.push(Delivery { alone: extra.suspect, ..delivery });
            if extra.suspect {
                self.batch.close();
            }
        }
        Ok(PageEnd::Exhausted(skipped))
    }
}
