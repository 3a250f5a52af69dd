//! Looking at messages without taking them: peeks, and finding a message by its id.

use bytes::Bytes;
use waypost_api::{Cursor, Delivery, Filter, MessageId, Peek};
use waypost_storage::backlog::{BacklogId, PageId, Place, text_hash};
use waypost_storage::{Position, Probe, Stall, Step};

use super::delivery_batch::DeliveryBatch;
use super::matching::Matching;
use crate::cx::Cx;
use crate::io::Memory;

/// The keys of the pages of a backlog that may match a look-up, in order. There are none for a
/// filter that is not a look-up.
pub(crate) fn pages_matching(
    backlog: BacklogId,
    filter: &Filter,
    cx: &mut Cx,
) -> Step<Vec<Position>> {
    let probe = match filter {
        Filter::Id(id) => Probe::IdBlock(id.block()),
        Filter::CorrelationId(text) => Probe::Correlation(text_hash(text)),
        Filter::LookupId(position) => {
            let key = cx.state().backlogs[&backlog].page_of(Position(*position));
            return Ok(key.into_iter().collect());
        }
        Filter::Any | Filter::Label(_) => return Ok(Vec::new()),
    };
    Ok(cx.storage.pages_with(probe, Some(backlog))?.into_iter().map(|(_, key)| key).collect())
}

/// The messages that `peek` asks for. `backlogs` must be in rising order.
///
/// The peek's cursor is moved past messages that do not match, so that a search by label that has
/// to wait for the disk goes on where it stopped.
pub(crate) fn peek(backlogs: &[BacklogId], peek: &mut Peek, cx: &mut Cx) -> Step<Vec<Delivery>> {
    let Peek { ref filter, body_limit, skip_leased, ref mut after, max, .. } = *peek;
    let found = DeliveryBatch::new(max, cx.env.memory);
    let is_listing = !filter.is_look_up() && (max > 1 || *filter != Filter::Any);
    let mut search = Search { filter, body_limit, skip_leased, is_listing, after, found };
    let ended = backlogs.iter().try_for_each(|backlog| search.scan_backlog(*backlog, cx));
    search.found.finish(ended)
}

/// Every copy of a message, without its body, in `backlogs` or else anywhere on this node.
pub(crate) fn locate(
    id: MessageId,
    backlogs: Option<&[BacklogId]>,
    cx: &mut Cx,
) -> Step<Vec<Delivery>> {
    let only = match backlogs {
        Some([only]) => Some(*only),
        _ => None,
    };
    let mut pages = cx.storage.pages_with(Probe::IdBlock(id.block()), only)?;
    pages.retain(|(backlog, _)| backlogs.is_none_or(|backlogs| backlogs.contains(backlog)));
    let mut search = Search {
        filter: &Filter::Id(id),
        body_limit: Some(0),
        skip_leased: false,
        is_listing: false,
        after: &mut None,
        // An operator's action must find every copy even when memory is short. There are no bodies.
        found: DeliveryBatch::new(u32::MAX, Memory::Ample),
    };
    // Every page is requested before any is waited for, so that the reads share one disk round.
    let mut must_wait = false;
    for page in pages {
        let mut from = Position::MIN;
        match cx.storage.load(page).and_then(|()| search.scan_page(page, &mut from, cx)) {
            Err(Stall::Wait) => must_wait = true,
            other => other?,
        }
    }
    if must_wait { Err(Stall::Wait) } else { search.found.finish(Ok(())) }
}

/// One peek or look-up in progress.
struct Search<'a> {
    filter: &'a Filter,
    body_limit: Option<u32>,
    skip_leased: bool,
    /// Whether the search is likely to read many messages in a row.
    is_listing: bool,
    /// The search starts behind this message.
    after: &'a mut Option<Cursor>,
    found: DeliveryBatch,
}

impl Search<'_> {
    fn scan_backlog(&mut self, backlog: BacklogId, cx: &mut Cx) -> Step<()> {
        let mut from = match *self.after {
            Some(after) if after.backlog > backlog.0 => return Ok(()),
            Some(after) if after.backlog == backlog.0 => Position(after.position.saturating_add(1)),
            _ => Position::MIN,
        };
        let mut indexed_pages = pages_matching(backlog, self.filter, cx)?.into_iter();
        while !self.found.is_full() {
            let next = if self.filter.is_look_up() {
                indexed_pages.next()
            } else {
                cx.storage.load_from(backlog, from)?
            };
            let Some(key) = next else { break };
            cx.storage.load((backlog, key))?;
            if let Err(stall) = self.scan_page((backlog, key), &mut from, cx) {
                // A listing should not come short only because its messages are not in memory.
                if self.is_listing {
                    cx.storage.read_ahead(backlog, from, usize::MAX);
                }
                return Err(stall);
            }
            from = from.max(cx.state().backlogs[&backlog].pages[&key].last + 1);
        }
        Ok(())
    }

    /// Scans a loaded page. `from` is moved to each message that is read, so after a stall it says
    /// where the search stopped.
    fn scan_page(&mut self, (id, key): PageId, from: &mut Position, cx: &mut Cx) -> Step<()> {
        let mut reader = cx.storage.reader();
        let backlog = &reader.state.backlogs[&id];
        let correlation = self.filter.correlation();
        for entry in backlog.pages[&key].entries_from(*from) {
            if self.found.is_full() || !backlog.is_visible(entry.position) {
                break;
            }
            if self.skip_leased && entry.leased || !self.filter.may_match(entry, correlation) {
                continue;
            }
            *from = entry.position;
            let cut_off = entry.body_len.saturating_sub(self.body_limit.unwrap_or(u32::MAX));
            self.found.make_room(entry.message.len - cut_off)?;
            let mut delivery = reader.delivery(id, entry)?;
            if !self.filter.matches(&delivery) {
                if self.found.is_empty() && !self.filter.is_look_up() {
                    *self.after = Some(Cursor { backlog: id.0, position: entry.position.0 });
                }
                continue;
            }
            if let Some(limit) = self.body_limit.filter(|limit| delivery.size > u64::from(*limit)) {
                // A copy, because a slice would keep the whole body in memory.
                let body = &mut delivery.message.body;
                *body = Bytes::copy_from_slice(&body[..limit as usize]);
            }
            if let Place::Lane(lane) = &backlog.place {
                delivery.history.get_or_insert_default().destination.get_or_insert(lane.address());
            }
            self.found.push(delivery);
        }
        Ok(())
    }
}
