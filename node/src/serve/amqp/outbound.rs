//! A link on which the client receives: its credit, and the take that the credit has led to.

use std::collections::VecDeque;

use bytes::Buf;
use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::messaging::{DeliveryState, Modified, Rejected};
use fe2o3_amqp_types::performatives::Flow;
use tokio::time::Instant;
use waypost_api::{Address, Delivery, Period, Take, Verdict, limits};

use super::requests::Requests;
use super::suspects::Suspects;
use super::transfers::{Credit, Departure, LinkId};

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
    pub(super) suspects: Suspects,
    /// On a `settled` link, how many messages wait for their removal to reach the disk.
    being_removed: usize,
    /// Messages whose removal is on disk. They wait here if the client has withdrawn its credit meanwhile.
    removed: VecDeque<Departure>,
}

/// What a connection can take on at the moment.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Capacity {
    Available,
    /// Too much waits to be written. That passes as soon as the client reads.
    WriteBacklog,
    /// The client holds too many unsettled messages, so it gets no more until it settles some.
    TooManyHeld,
}

pub(super) struct OpenTake {
    request: u64,
    /// An empty answer says that the queue is empty.
    drains: bool,
    cancelled: bool,
}

impl Outbound {
    pub(super) fn new(
        queue: Address,
        settle_mode: SenderSettleMode,
        fallback: Option<Verdict>,
        largest_bytes: Option<u64>,
    ) -> Self {
        Self {
            queue,
            settled: settle_mode == SenderSettleMode::Settled,
            fallback,
            largest_bytes,
            delivery_count: 0,
            credit: 0,
            drain: false,
            take: None,
            suspects: Suspects::default(),
            being_removed: 0,
            removed: VecDeque::new(),
        }
    }

    pub(super) fn note_credit(
        &mut self,
        handle: u32,
        flow: &Flow,
        requests: &mut Requests,
    ) -> Credit {
        if let Some(credit) = flow.link_credit {
            let on_the_way = self.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
            self.credit = credit.saturating_sub(on_the_way);
        }
        self.drain = flow.drain;
        if self.drain || self.credit == 0 {
            self.stop_taking(requests);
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
    pub(super) fn send_removed(&mut self) -> Vec<Departure> {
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

    /// Sends a take if the link has credit and none is open. If the client has asked for a drain and
    /// the link can take nothing, returns the flow that ends the drain.
    pub(super) fn ask_if_due(
        &mut self,
        id: LinkId,
        capacity: Capacity,
        requests: &mut Requests,
    ) -> Option<Credit> {
        if self.take.is_some() || self.being_removed > 0 {
            return None;
        }
        let is_paused = self.suspects.paused_until().is_some();
        if self.credit == 0 || is_paused || capacity == Capacity::TooManyHeld {
            return self.drain.then(|| self.end_drain(id.1));
        }
        if capacity == Capacity::Available {
            self.ask(id, requests);
        }
        None
    }

    /// Notes that the engine has answered `request`. `None` if that take was not this link's: the
    /// client may have given the handle to a newer link meanwhile.
    pub(super) fn finish_take(&mut self, request: u64) -> Option<OpenTake> {
        self.take.take_if(|take| take.request == request)
    }

    /// After `take` has found no message: returns the flow that ends a drain, if it was for one.
    pub(super) fn on_queue_empty(&mut self, take: &OpenTake, handle: u32) -> Option<Credit> {
        (take.drains && self.drain).then(|| self.end_drain(handle))
    }

    pub(super) fn has_credit(&self) -> bool {
        self.credit as usize > self.being_removed
    }

    /// The link's `max-message-size`, if `departure` is over it.
    pub(super) fn exceeded_limit(&self, departure: &Departure) -> Option<u64> {
        self.largest_bytes.filter(|limit| departure.payload.remaining() as u64 > *limit)
    }

    /// Takes on a leased message. Returns it if it can be sent now; on a `settled` link it must first
    /// be removed from its queue.
    pub(super) fn accept(
        &mut self,
        id: LinkId,
        departure: Departure,
        delivery: &Delivery,
        requests: &mut Requests,
    ) -> Option<Departure> {
        if self.settled {
            self.being_removed += 1;
            requests.remove_before_sending(id, Departure { settled: true, ..departure });
            return None;
        }
        self.use_credit();
        if delivery.alone {
            self.suspects.delivered(departure.lease, Instant::now());
        }
        Some(departure)
    }

    /// The engine has answered a removal. `removed` is `None` if it refused.
    pub(super) fn finish_removal(&mut self, removed: Option<Departure>) {
        self.being_removed -= 1;
        self.removed.extend(removed);
    }

    /// The verdict on a message that the client settles without an outcome.
    pub(super) fn fallback_verdict(&self) -> Verdict {
        let error = || "an AMQP consumer settled it without an outcome".into();
        self.fallback.clone().unwrap_or_else(|| Verdict::Fail { error: error() })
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
