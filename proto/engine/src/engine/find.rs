//! Looking at messages without taking them: peeks, look-ups and traces.

use waypost_api::{Address, Cursor, Delivery, Filter, MessageId, Peek, Sighting, limits};
use waypost_storage::backlog::{BacklogId, Entry, PageId, Place, text_hash};
use waypost_storage::rows::Probe;

use super::{Engine, Stall, Step};
use crate::io::ClientId;

/// Matching a [`Filter`] against entries and messages.
pub(crate) trait Matching {
    fn may_match(&self, entry: &Entry, correlation: Option<u32>) -> bool;
    fn correlation(&self) -> Option<u32>;
    fn matches(&self, delivery: &Delivery) -> bool;
    fn is_look_up(&self) -> bool;
}

impl Matching for Filter {
    /// False if the entry alone shows that its message does not match.
    fn may_match(&self, entry: &Entry, correlation: Option<u32>) -> bool {
        match self {
            Self::Any | Self::Label(_) => true,
            Self::Id(id) => entry.tag == id.tag(),
            Self::CorrelationId(_) => entry.extra().correlation == correlation,
            Self::LookupId(position) => entry.position == *position,
        }
    }

    fn correlation(&self) -> Option<u32> {
        if let Self::CorrelationId(text) = self { Some(text_hash(text)) } else { None }
    }

    fn matches(&self, delivery: &Delivery) -> bool {
        match self {
            Self::Any | Self::LookupId(_) => true,
            Self::Id(id) => delivery.id == *id,
            Self::CorrelationId(text) => {
                delivery.message.properties().correlation_id.as_ref() == Some(text)
            }
            Self::Label(text) => delivery.message.properties().label.contains(text),
        }
    }

    fn is_look_up(&self) -> bool {
        !matches!(self, Self::Any | Self::Label(_))
    }
}

/// An answer being filled.
pub(crate) struct Haul {
    pub(crate) deliveries: Vec<Delivery>,
    max: usize,
    bytes: usize,
    /// The answer must stay small, because the node is short of memory.
    stays_small: bool,
}

impl Haul {
    /// Waits if the answer may not grow by a message of `bytes` just now. Ask before reading the
    /// message, since the read is what takes the memory.
    pub(crate) fn make_room(&self, bytes: u32) -> Step<()> {
        let is_too_large = self.stays_small && self.bytes + bytes as usize >= limits::SMALL_BYTES;
        if is_too_large { Err(Stall::Wait) } else { Ok(()) }
    }

    pub(crate) fn push(&mut self, delivery: Delivery) {
        self.bytes += 64 + delivery.weight();
        self.deliveries.push(delivery);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.deliveries.len() >= self.max || self.bytes >= limits::BATCH_BYTES
    }

    /// Takes nothing more.
    pub(crate) fn close(&mut self) {
        self.max = 0;
    }

    /// What was gathered before a wait or a failure is still worth handing out.
    pub(crate) fn finish(self, gathering: Step<()>) -> Step<Vec<Delivery>> {
        match gathering {
            Err(stall) if self.deliveries.is_empty() => Err(stall),
            _ => Ok(self.deliveries),
        }
    }
}

/// What a look at pages is for.
struct Search<'a> {
    filter: &'a Filter,
    body_limit: Option<u32>,
    skip_leased: bool,
    /// Moves past what does not match, so that a search by label goes on where it had to wait.
    after: &'a mut Option<Cursor>,
    haul: Haul,
}

impl Engine {
    pub(crate) fn new_haul(&self, max: u32) -> Haul {
        let max = max.min(limits::BATCH_MESSAGES) as usize;
        Haul { deliveries: Vec::new(), max, bytes: 0, stays_small: self.is_short_of_memory }
    }

    /// The pages of a backlog that may match a look-up, in order.
    pub(crate) fn pages_matching(&mut self, backlog: BacklogId, filter: &Filter) -> Step<Vec<u64>> {
        let probe = match filter {
            Filter::Id(id) => Probe::IdBlock(id.block()),
            Filter::CorrelationId(text) => Probe::Correlation(text_hash(text)),
            Filter::LookupId(position) => {
                return Ok(self.state.backlogs[&backlog].page_of(*position).into_iter().collect());
            }
            Filter::Any | Filter::Label(_) => return Ok(Vec::new()),
        };
        Ok(self.pages_with(probe, Some(backlog))?.into_iter().map(|(_, key)| key).collect())
    }

    /// `backlogs` are in rising order.
    pub(crate) fn peek(&mut self, backlogs: &[BacklogId], peek: &mut Peek) -> Step<Vec<Delivery>> {
        let Peek { ref filter, body_limit, skip_leased, ref mut after, max, .. } = *peek;
        let mut search =
            Search { filter, body_limit, skip_leased, after, haul: self.new_haul(max) };
        let gathering =
            backlogs.iter().try_for_each(|backlog| self.peek_backlog(*backlog, &mut search));
        search.haul.finish(gathering)
    }

    fn peek_backlog(&mut self, backlog: BacklogId, search: &mut Search) -> Step<()> {
        let mut from = match *search.after {
            Some(after) if after.backlog > backlog.0 => return Ok(()),
            Some(after) if after.backlog == backlog.0 => after.position.saturating_add(1),
            _ => 0,
        };
        let mut listed = self.pages_matching(backlog, search.filter)?.into_iter();
        while !search.haul.is_full() {
            let next = if search.filter.is_look_up() {
                listed.next()
            } else {
                self.load_from(backlog, from)?
            };
            let Some(key) = next else { break };
            self.load((backlog, key))?;
            if let Err(stall) = self.peek_page((backlog, key), &mut from, search) {
                // A page of a listing should not come short only because it is not in memory.
                if !search.filter.is_look_up()
                    && (search.haul.max > 1 || *search.filter != Filter::Any)
                {
                    self.read_ahead(backlog, from, usize::MAX);
                }
                return Err(stall);
            }
            from = from.max(self.state.backlogs[&backlog].pages[&key].last + 1);
        }
        Ok(())
    }

    fn peek_page(&mut self, (id, key): PageId, from: &mut u64, search: &mut Search) -> Step<()> {
        let mut reader = self.reader();
        let (backlog, correlation) = (&reader.state.backlogs[&id], search.filter.correlation());
        for entry in backlog.pages[&key].entries_from(*from) {
            if search.haul.is_full() || !backlog.is_visible(entry.position) {
                break;
            }
            if search.skip_leased && entry.leased || !search.filter.may_match(entry, correlation) {
                continue;
            }
            *from = entry.position;
            let cut_off = entry.body_len.saturating_sub(search.body_limit.unwrap_or(u32::MAX));
            search.haul.make_room(entry.message.len - cut_off)?;
            let mut delivery = reader.delivery(id, entry)?;
            if !search.filter.matches(&delivery) {
                if search.haul.deliveries.is_empty() && !search.filter.is_look_up() {
                    *search.after = Some(Cursor { backlog: id.0, position: entry.position });
                }
                continue;
            }
            if let Some(limit) = search.body_limit.filter(|limit| delivery.size > u64::from(*limit))
            {
                delivery.message.body =
                    bytes::Bytes::copy_from_slice(&delivery.message.body[..limit as usize]);
            }
            if let Place::Lane(lane) = &backlog.place {
                delivery.history.get_or_insert_default().destination.get_or_insert(lane.address());
            }
            search.haul.push(delivery);
        }
        Ok(())
    }

    /// Every copy of a message, in `backlogs` or anywhere.
    pub(super) fn locate(
        &mut self,
        id: MessageId,
        backlogs: Option<&[BacklogId]>,
    ) -> Step<Vec<Delivery>> {
        let only =
            backlogs.and_then(|backlogs| if let [only] = backlogs { Some(*only) } else { None });
        let mut pages = self.pages_with(Probe::IdBlock(id.block()), only)?;
        pages.retain(|(backlog, _)| backlogs.is_none_or(|backlogs| backlogs.contains(backlog)));
        let (filter, after) = (&Filter::Id(id), &mut None);
        // An operator's action must find every copy, and the answer has no bodies.
        let haul = Haul { stays_small: false, ..self.new_haul(u32::MAX) };
        let mut search = Search { filter, body_limit: Some(0), skip_leased: false, after, haul };
        let mut waiting = false;
        for page in pages {
            match self.load(page).and_then(|()| self.peek_page(page, &mut 0, &mut search)) {
                Err(Stall::Wait) => waiting = true,
                other => other?,
            }
        }
        if waiting { Err(Stall::Wait) } else { Ok(search.haul.deliveries) }
    }

    pub(super) fn trace(&mut self, client: ClientId, id: MessageId) -> Step<Vec<Sighting>> {
        let sightings = self.locate(id, None)?.into_iter().map(|message| {
            let backlog = BacklogId(message.backlog);
            match &self.state.backlogs[&backlog].place {
                Place::Lane(key) => {
                    let place = key.address();
                    Sighting {
                        place,
                        outgoing: true,
                        why: self.wait_reason(backlog).to_string(),
                        message,
                    }
                }
                Place::Queue(path) => {
                    let place =
                        Address { host: self.state.name().clone().into(), queue: path.clone() };
                    Sighting { place, outgoing: false, why: self.why_queued(&message), message }
                }
            }
        });
        Ok(sightings
            .filter(|sighting| self.may_receive(client, &sighting.place.queue.name).is_ok())
            .collect())
    }
}
