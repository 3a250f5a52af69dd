//! Looking at messages without taking them: peeks, and finding a message by its id.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use waypost_api::{Cursor, Delivery, Filter, MessageId, Peek, limits};
use waypost_storage::backlog::{BacklogId, PageId, Place, text_hash};
use waypost_storage::io::BodySpan;
use waypost_storage::{Position, Probe, Stall, Step};

use super::delivery_batch::DeliveryBatch;
use super::file_bodies::FileBodies;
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
    if let Filter::LookupId(position) = filter {
        let key = cx.state().backlogs[&backlog].page_of(Position(*position));
        return Ok(key.into_iter().collect());
    }
    let Some(probe) = probe_for(filter) else { return Ok(Vec::new()) };
    Ok(cx.storage.pages_with(probe, Some(backlog))?.into_iter().map(|(_, key)| key).collect())
}

/// What to ask the look-up tables for, if they can help with `filter`.
fn probe_for(filter: &Filter) -> Option<Probe> {
    match filter {
        Filter::Id(id) => Some(Probe::IdBlock(id.block())),
        Filter::CorrelationId(text) => Some(Probe::Correlation(text_hash(text))),
        Filter::LookupId(_) | Filter::Any | Filter::Label(_) => None,
    }
}

/// The messages that `peek` asks for. `backlogs` must be in rising order.
///
/// The peek's cursor is moved past messages that do not match, so that a search by label that has
/// to wait for the disk goes on where it stopped.
pub(crate) fn peek(
    backlogs: &[BacklogId],
    peek: &mut Peek,
    files: FileBodies,
    cx: &mut Cx,
) -> Step<Vec<Delivery>> {
    let Peek { ref filter, body_limit, skip_leased, ref mut after, max, .. } = *peek;
    // A search starts again after each wait. So one question to the tables covers all backlogs.
    let probe = probe_for(filter).filter(|_| backlogs.len() > 1);
    let pages = probe.map(|probe| cx.storage.pages_with(probe, None)).transpose()?;
    let found = DeliveryBatch::new(max, cx.env.memory);
    let is_listing = !filter.is_look_up() && (max > 1 || *filter != Filter::Any);
    let mut search = Search {
        filter,
        body_limit,
        files,
        skip_leased,
        is_listing,
        sees_unsynced: false,
        after,
        found,
        unread: Vec::new(),
    };
    let ended =
        backlogs.iter().try_for_each(|backlog| search.scan_backlog(*backlog, pages.as_ref(), cx));
    let deliveries = search.found.finish(ended)?;
    with_file_bodies(deliveries, &search.unread, cx)
}

/// Reads the `unread` bodies into their deliveries. All are requested before any is waited for, so
/// that a listing does not come short. The answer ends before a body that cannot be read.
fn with_file_bodies(
    mut deliveries: Vec<Delivery>,
    unread: &[(usize, BodySpan)],
    cx: &mut Cx,
) -> Step<Vec<Delivery>> {
    let waiting = unread.iter().filter(|(_, part)| cx.storage.prefetch_body(*part).is_err());
    if waiting.count() > 0 {
        return Err(Stall::Wait);
    }
    // Messages can share a file, whose bytes the storage hands out only once.
    let mut bodies = BTreeMap::new();
    for (_, part) in unread {
        bodies.entry(*part).or_insert_with(|| cx.storage.read_body(*part));
    }
    for (index, part) in unread {
        match &bodies[part] {
            Ok(body) => deliveries[*index].message.body = body.clone(),
            Err(Stall::Refused(error)) if *index == 0 => return Err(error.clone().into()),
            Err(_) => {
                deliveries.truncate(*index);
                break;
            }
        }
    }
    Ok(deliveries)
}

/// Every copy of a message, without its body, in `backlogs` or else anywhere on this node.
pub(crate) fn locate(
    id: MessageId,
    backlogs: Option<&[BacklogId]>,
    cx: &mut Cx,
) -> Step<Vec<Delivery>> {
    find_copies(id, backlogs, false, cx)
}

/// Like [`locate`] on the whole node, with the copies that are not on disk yet. So it does not miss
/// a message that has just been moved.
pub(crate) fn locate_recorded(id: MessageId, cx: &mut Cx) -> Step<Vec<Delivery>> {
    find_copies(id, None, true, cx)
}

fn find_copies(
    id: MessageId,
    backlogs: Option<&[BacklogId]>,
    sees_unsynced: bool,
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
        files: FileBodies::LeftOut,
        unread: Vec::new(),
        skip_leased: false,
        is_listing: false,
        sees_unsynced,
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
    files: FileBodies,
    skip_leased: bool,
    /// Whether the search is likely to read many messages in a row.
    is_listing: bool,
    sees_unsynced: bool,
    /// The search starts behind this message.
    after: &'a mut Option<Cursor>,
    found: DeliveryBatch,
    /// The bodies that are still to be read from files, each with its delivery's index in `found`.
    unread: Vec<(usize, BodySpan)>,
}

impl Search<'_> {
    /// `matching` has the pages of all backlogs that may match, if those have been looked up.
    fn scan_backlog(
        &mut self,
        backlog: BacklogId,
        matching: Option<&BTreeSet<PageId>>,
        cx: &mut Cx,
    ) -> Step<()> {
        let mut from = match *self.after {
            Some(after) if after.backlog > backlog.0 => return Ok(()),
            Some(after) if after.backlog == backlog.0 => Position(after.position.saturating_add(1)),
            _ => Position::MIN,
        };
        let own = (backlog, Position::MIN)..=(backlog, Position::MAX);
        let keys = match matching {
            Some(pages) => pages.range(own).map(|(_, key)| *key).collect(),
            None => pages_matching(backlog, self.filter, cx)?,
        };
        let mut indexed_pages = keys.into_iter();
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
            if self.found.is_full() || !(self.sees_unsynced || backlog.is_visible(entry.position)) {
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
            if let Some(part) = self.files.part_to_read(delivery.id, entry, self.body_limit)? {
                // While a long read goes on, the storage would drop the bodies that were read before.
                if part.len as usize > limits::BATCH_BYTES && !self.unread.is_empty() {
                    self.found.close();
                    break;
                }
                self.found.make_room(part.len)?;
                self.found.count(part.len.into());
                self.unread.push((self.found.len(), part));
            }
            if let Some(limit) = self.body_limit.filter(|limit| entry.body_len > *limit) {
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
