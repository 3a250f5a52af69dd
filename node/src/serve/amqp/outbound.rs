//! Messages to the client: credit becomes takes, and outcomes become verdicts.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Buf;
use fe2o3_amqp_types::definitions::{LinkError, Role};
use fe2o3_amqp_types::messaging::{DeliveryState, Modified, Rejected, Released};
use fe2o3_amqp_types::performatives::{Disposition, Flow};
use tokio::time::Instant;
use waypost_api::{
    Address, Delivery, Error, ErrorCode, LeaseId, Period, Reply, Take, Verdict, limits,
};

use super::fault::{Fault, fault, refusal};
use super::message;
use super::peer::{LinkId, Peer, session_on};
use super::postponed::refused_for_room;
use super::requests::{Awaited, Batch, Requests};
use super::session::{Credit, Departure, Link};
use super::suspects::Suspects;
use crate::serve::budget::Share;

/// No more is taken for a connection that holds this many messages, or has this much to write.
const HELD_MESSAGES: usize = 65_536;
const WAITING_BYTES: usize = 32 << 20;
/// Nor for a session that has this much to write.
const SESSION_WAITING_BYTES: usize = 2 << 20;
const LONGEST_WAIT: Period = Period::seconds(3600);

pub(super) struct Outbound {
    queue: Address,
    /// The client takes each message as settled.
    settled: bool,
    /// The verdict on a message that the client settles without an outcome.
    fallback: Option<Verdict>,
    largest_bytes: Option<u64>,
    delivery_count: u32,
    credit: u32,
    /// The client wants what is there now, and no more.
    drain: bool,
    take: Option<OpenTake>,
    suspects: Suspects,
    /// On a `settled` link, how many messages wait for their removal to reach the disk.
    being_removed: usize,
    /// Then they wait here, in case the client has withdrawn its credit meanwhile.
    removed: VecDeque<Departure>,
}

struct OpenTake {
    request: u64,
    /// An empty answer says that the queue is empty.
    drains: bool,
    cancelled: bool,
}

impl Outbound {
    pub(super) fn new(
        queue: Address,
        settled: bool,
        fallback: Option<Verdict>,
        largest_bytes: Option<u64>,
    ) -> Self {
        let (delivery_count, credit, drain, take, suspects, removed) = Default::default();
        Self {
            queue,
            settled,
            fallback,
            largest_bytes,
            delivery_count,
            credit,
            drain,
            take,
            suspects,
            being_removed: 0,
            removed,
        }
    }

    pub(super) fn note_credit(&mut self, handle: u32, flow: &Flow, of: &mut Requests) -> Credit {
        if let Some(credit) = flow.link_credit {
            let on_the_way = self.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
            self.credit = credit.saturating_sub(on_the_way);
        }
        self.drain = flow.drain;
        if self.drain || self.credit == 0 {
            self.stop_taking(of);
        }
        self.credit(handle)
    }

    pub(super) fn stop_taking(&mut self, requests: &mut Requests) {
        if let Some(take) = self.take.as_mut().filter(|take| !take.cancelled && !take.drains) {
            take.cancelled = true;
            requests.cancel(take.request);
        }
    }

    fn credit(&self, handle: u32) -> Credit {
        let Self { delivery_count, credit, drain, .. } = *self;
        Credit { handle, delivery_count, credit, drain }
    }

    fn use_credit(&mut self) {
        self.credit -= 1;
        self.delivery_count = self.delivery_count.wrapping_add(1);
    }

    /// The removed messages that the link has credit for.
    fn send_removed(&mut self) -> Vec<Departure> {
        let count = self.removed.len().min(self.credit as usize);
        (0..count).for_each(|_| self.use_credit());
        self.removed.drain(..count).collect()
    }

    fn end_drain(&mut self, handle: u32) -> Credit {
        self.delivery_count = self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
        let credit = self.credit(handle);
        self.drain = false;
        credit
    }

    fn ask(&mut self, id: LinkId, requests: &mut Requests) {
        let take = Take {
            max: self.credit.min(limits::BATCH_MESSAGES),
            wait: if self.drain { Period::ZERO } else { LONGEST_WAIT },
            // AMQP has no leases to renew: a message is held for as long as the link lives.
            lease: Period::MAX,
            ..Take::one(self.queue.clone())
        };
        let request = requests.take(id, take);
        self.take = Some(OpenTake { request, drains: self.drain, cancelled: false });
    }
}

/// `None` for a state that decides nothing.
pub(super) fn verdict_of(state: &DeliveryState) -> Option<Verdict> {
    Some(match state {
        DeliveryState::Accepted(_) => Verdict::Complete,
        DeliveryState::Released(_) => Verdict::Release,
        DeliveryState::Modified(Modified { undeliverable_here: Some(true), .. }) => {
            Verdict::Poison { error: "an AMQP consumer called it undeliverable".into() }
        }
        DeliveryState::Modified(Modified { delivery_failed: Some(true), .. }) => {
            Verdict::Fail { error: "an AMQP consumer gave it back as failed".into() }
        }
        DeliveryState::Modified(_) => Verdict::Release,
        DeliveryState::Rejected(Rejected { error }) => {
            let text = error.as_ref().and_then(|error| error.description.as_deref());
            let text = text.unwrap_or("an AMQP consumer rejected it");
            Verdict::Poison { error: text[..text.floor_char_boundary(limits::ERROR_BYTES)].into() }
        }
        _ => return None,
    })
}

impl Peer {
    pub(super) fn transmit(&mut self) -> Result<(), Fault> {
        self.sessions.values_mut().try_for_each(|session| session.transmit(&mut self.writer))
    }

    pub(super) fn ask_for_messages(&mut self) {
        let held: usize = self.sessions.values().map(|session| session.held()).sum();
        let may_hold = held + self.postponed.count() < HELD_MESSAGES;
        let (may_write, now) = (self.may_write(), Instant::now());
        for (channel, session) in &mut self.sessions {
            let (mut removed, mut drained) = (Vec::new(), Vec::new());
            for (handle, link) in &mut session.links {
                let Link::Outbound(link) = link else { continue };
                link.suspects.end_pause_if_due(now);
                removed.extend(link.send_removed());
                if link.take.is_some() || link.being_removed > 0 {
                    continue;
                }
                if link.credit == 0 || link.suspects.paused_until().is_some() || !may_hold {
                    drained.extend(link.drain.then(|| link.end_drain(*handle)));
                } else if may_write && session.waiting_bytes < SESSION_WAITING_BYTES {
                    link.ask((*channel, *handle), &mut self.requests);
                }
            }
            removed.into_iter().for_each(|departure| session.queue_message(departure));
            drained.into_iter().for_each(|credit| session.queue_flow(credit));
        }
    }

    /// When `advance` is due even if nothing else happens.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let pause_ends = self.receivers().filter_map(|link| link.suspects.paused_until());
        pause_ends.chain(self.postponed.retry_at()).min()
    }

    /// The client has gone without closing, and the engine will treat what it holds as held by a
    /// consumer that died. This first gives back what cannot have been the cause.
    pub(super) fn release_unseen(&mut self) {
        let unsent = self.sessions.values().flat_map(|session| session.unsent());
        let behind = self.receivers().flat_map(|link| link.suspects.behind_the_oldest());
        for lease in unsent.chain(behind).collect::<Vec<_>>() {
            self.requests.settle(lease, Verdict::Release);
        }
    }

    fn receivers(&self) -> impl Iterator<Item = &Outbound> {
        let links = self.sessions.values().flat_map(|session| session.links.values());
        links.filter_map(|link| if let Link::Outbound(link) = link { Some(&**link) } else { None })
    }

    fn may_write(&self) -> bool {
        self.sessions.values().map(|session| session.waiting_bytes).sum::<usize>() < WAITING_BYTES
    }

    pub(super) fn on_taken(
        &mut self,
        id: LinkId,
        request: u64,
        result: Result<Reply, Error>,
        share: Option<Share>,
    ) -> Result<(), Fault> {
        // The handle may belong to a newer link by now.
        let take = self.outbound(id).and_then(|link| link.take.take_if(|it| it.request == request));
        let deliveries = match result {
            Ok(Reply::Messages(deliveries)) => deliveries,
            Err(error) if error.code != ErrorCode::QueueFaulted && take.is_some() => {
                return self.refuse_link(id, refusal(error));
            }
            _ => Vec::new(),
        };
        if deliveries.is_empty()
            && take.as_ref().is_some_and(|take| take.drains)
            && let Some(link) = self.outbound(id).filter(|link| link.drain)
        {
            let credit = link.end_drain(id.1);
            session_on(&mut self.sessions, id.0)?.queue_flow(credit);
        }
        // Many links may have asked while there was room.
        let is_wanted = take.is_some() && self.may_write();
        let (share, now) = (share.map(Arc::new), self.clock.now().wall);
        for delivery in &deliveries {
            let Some(lease) = delivery.lease else { continue };
            let is_delivered = is_wanted && {
                let payload = message::write(delivery, &self.welcome.machine, now)?;
                let _share = share.clone();
                let departure = Departure { handle: id.1, lease, settled: false, payload, _share };
                self.deliver(id, departure, delivery)?
            };
            if !is_delivered {
                self.requests.settle(lease, Verdict::Release);
            }
        }
        Ok(())
    }

    /// Returns whether the link could take it.
    fn deliver(
        &mut self,
        id: LinkId,
        departure: Departure,
        delivery: &Delivery,
    ) -> Result<bool, Fault> {
        let has_credit = |link: &&mut Outbound| link.credit as usize > link.being_removed;
        let Some(link) = self.outbound(id).filter(has_credit) else { return Ok(false) };
        let bytes = departure.payload.remaining() as u64;
        if let Some(limit) = link.largest_bytes.filter(|limit| bytes > *limit) {
            let cause = format!(
                "message {} is over this link's max-message-size of {limit}; raise that, or move \
                 the message",
                delivery.id
            );
            self.refuse_link(id, fault(LinkError::MessageSizeExceeded, cause))?;
            return Ok(false);
        }
        if link.settled {
            link.being_removed += 1;
            self.requests.remove_before_sending(id, Departure { settled: true, ..departure });
            return Ok(true);
        }
        link.use_credit();
        if delivery.alone {
            link.suspects.delivered(departure.lease, Instant::now());
        }
        session_on(&mut self.sessions, id.0)?.queue_message(departure);
        Ok(true)
    }

    pub(super) fn on_disposition(&mut self, channel: u16, told: Disposition) -> Result<(), Fault> {
        let session = session_on(&mut self.sessions, channel)?;
        let verdict = told.state.as_ref().and_then(verdict_of);
        if told.role == Role::Sender || verdict.is_none() && !told.settled {
            return Ok(());
        }
        let (first, last) = (told.first, told.last.unwrap_or(told.first));
        // Delivery ids wrap around.
        let ranges =
            if first <= last { vec![first..=last] } else { vec![first..=u32::MAX, 0..=last] };
        for range in ranges {
            for (delivery_id, (handle, lease)) in session.unsettled.extract_if(range, |_, _| true) {
                let Some(Link::Outbound(link)) = session.links.get_mut(&handle) else { continue };
                link.suspects.settled(lease);
                let verdict = verdict.clone().or_else(|| link.fallback.clone());
                let error = || "an AMQP consumer settled it without an outcome".into();
                self.requests
                    .settle(lease, verdict.unwrap_or_else(|| Verdict::Fail { error: error() }));
                if let Some(state) = told.state.clone().filter(|_| !told.settled) {
                    self.requests.confirm(Awaited { channel, delivery_id, lease, state });
                }
            }
        }
        Ok(())
    }

    pub(super) fn on_settled(
        &mut self,
        Batch { awaited, removals, failures, .. }: Batch,
        mut refused: Vec<(LeaseId, Error)>,
    ) -> Result<(), Fault> {
        let mut without_room = refused_for_room(failures, &refused);
        refused.sort_by_key(|(lease, _)| *lease);
        let is_refused = |lease| refused.binary_search_by_key(&lease, |(lease, _)| *lease).is_ok();
        for (id, departure) in removals {
            let Some(link) = self.outbound(id) else { continue };
            link.being_removed -= 1;
            link.removed.extend((!is_refused(departure.lease)).then_some(departure));
        }
        for Awaited { channel, delivery_id, lease, state } in awaited {
            // The client is told below that this message is released, so that must be true.
            if without_room.remove(&lease).is_some() {
                self.requests.settle(lease, Verdict::Release);
            }
            let disposition = Disposition {
                role: Role::Sender,
                first: delivery_id,
                last: None,
                settled: true,
                state: Some(if is_refused(lease) { Released {}.into() } else { state }),
                batchable: false,
            };
            self.writer.put(channel, &disposition)?;
        }
        self.postponed.add(without_room.into_values(), Instant::now());
        // A dead letter has no `;poison` to go to, and must not stay leased for good.
        for (lease, error) in refused.into_iter().filter(|(_, why)| why.code == ErrorCode::Invalid)
        {
            self.requests.settle(lease, Verdict::Fail { error: error.message });
        }
        Ok(())
    }

    pub(super) fn outbound(&mut self, (channel, handle): LinkId) -> Option<&mut Outbound> {
        match self.sessions.get_mut(&channel)?.links.get_mut(&handle)? {
            Link::Outbound(link) => Some(link),
            _ => None,
        }
    }
}
