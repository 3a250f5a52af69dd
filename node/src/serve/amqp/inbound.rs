//! Messages from the client. Each is `accepted` only once the engine has it on disk.

use bytes::{Bytes, BytesMut};
use fe2o3_amqp_types::definitions::{AmqpError, LinkError, Role};
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Rejected};
use fe2o3_amqp_types::performatives::{Disposition, Transfer};
use waypost_api::{Committed, Destination, limits};

use super::fault::{Fault, fault, no_topics, refusal, unsupported};
use super::message;
use super::peer::{LinkId, Peer, session_on, unattached};
use super::requests::Arrival;
use super::session::{Credit, Link};

/// Messages that a link may have on their way to the disk.
const CREDIT: u32 = 8192;

pub(super) struct Inbound {
    /// Without one, each message names its own.
    to: Option<Destination>,
    delivery_count: u32,
    credit: u32,
    unanswered: u32,
    partial: Option<Partial>,
}

/// A message whose frames are arriving.
struct Partial {
    arrival: Arrival,
    refusal: Option<Fault>,
    payload: BytesMut,
}

impl Inbound {
    pub(super) fn new(to: Option<Destination>, delivery_count: u32) -> Self {
        Self { to, delivery_count, credit: 0, unanswered: 0, partial: None }
    }

    pub(super) fn credit(&self, handle: u32) -> Credit {
        Credit { handle, delivery_count: self.delivery_count, credit: self.credit, drain: false }
    }

    pub(super) fn partial_bytes(&self) -> usize {
        self.partial.as_ref().map_or(0, |partial| partial.payload.len())
    }

    fn begin(&mut self, link: LinkId, transfer: &Transfer) -> Result<Partial, Fault> {
        let no_id = || fault(AmqpError::InvalidField, "a first transfer needs a delivery id");
        let no_credit = || fault(LinkError::TransferLimitExceeded, "the link has no credit left");
        let delivery_id = transfer.delivery_id.ok_or_else(no_id)?;
        self.credit = self.credit.checked_sub(1).ok_or_else(no_credit)?;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        let refusal = if transfer.message_format.is_some_and(|format| format != 0) {
            Some(unsupported("only the standard message format is supported"))
        } else if matches!(transfer.state, Some(DeliveryState::TransactionalState(_))) {
            Some(unsupported("AMQP transactions are not supported"))
        } else {
            None
        };
        let arrival = Arrival { link, delivery_id, settled: false };
        Ok(Partial { arrival, refusal, payload: BytesMut::new() })
    }
}

impl Peer {
    pub(super) fn largest_message_bytes(&self) -> usize {
        self.welcome.max_message_bytes as usize + limits::PROPERTIES_BYTES
    }

    pub(super) fn on_transfer(
        &mut self,
        channel: u16,
        transfer: &Transfer,
        piece: Bytes,
    ) -> Result<(), Fault> {
        let (id, largest) = ((channel, transfer.handle.0), self.largest_message_bytes());
        let session = session_on(&mut self.sessions, channel)?;
        session.next_incoming_id = session.next_incoming_id.wrapping_add(1);
        let link = match session.links.get_mut(&id.1) {
            Some(Link::Inbound(link)) => link,
            Some(Link::Detached) => return Ok(()),
            Some(Link::Outbound(_)) | None => return Err(unattached(id.1)),
        };
        self.partial_bytes -= link.partial_bytes();
        let mut partial = match link.partial.take().map_or_else(|| link.begin(id, transfer), Ok) {
            Ok(partial) => partial,
            Err(error) => return self.refuse_link(id, error),
        };
        partial.arrival.settled |= transfer.settled == Some(true);
        if transfer.aborted {
            return self.grant_credit(id);
        }
        let bytes = partial.payload.len() + piece.len();
        if partial.refusal.is_none() {
            partial.refusal = excess(bytes, self.partial_bytes, largest);
        }
        let payload = if partial.refusal.is_some() {
            partial.payload = BytesMut::new();
            Bytes::new()
        } else if transfer.more || !partial.payload.is_empty() {
            partial.payload.extend_from_slice(&piece);
            if transfer.more { Bytes::new() } else { partial.payload.split().freeze() }
        } else {
            piece
        };
        if transfer.more {
            self.partial_bytes += partial.payload.len();
            link.partial = Some(partial);
            return Ok(());
        }
        let read = partial.refusal.map_or_else(|| message::read(&payload, self.now.wall), Err);
        let stored = read.and_then(|read| {
            let to = match &link.to {
                Some(to) => to,
                None => &destination(&read)?,
            };
            let due = read.delivery_time.map(|time| self.timeline.steady_at(time, self.now));
            self.requests.store(to, read.message, due, payload.len(), partial.arrival);
            link.unanswered += 1;
            Ok(())
        });
        stored.or_else(|error| {
            self.reject(partial.arrival, error)?;
            self.grant_credit(id)
        })
    }

    /// Answers each run of stored messages with one frame.
    pub(super) fn on_stored(
        &mut self,
        arrivals: &[Arrival],
        committed: &Committed,
    ) -> Result<(), Fault> {
        let outcomes: Vec<_> = arrivals.iter().zip(committed.outcomes().map(Result::err)).collect();
        let runs = outcomes.chunk_by(|(earlier, refused), (later, next_refused)| {
            (earlier.link, earlier.settled) == (later.link, later.settled)
                && earlier.delivery_id.checked_add(1) == Some(later.delivery_id)
                && refused.is_none()
                && next_refused.is_none()
        });
        for run in runs {
            let (first, refused) = &run[0];
            let Some(link) = self.inbound(first.link) else { continue };
            link.unanswered -= run.len() as u32;
            match refused {
                Some(error) => self.reject(**first, refusal(error.clone()))?,
                None if first.settled => {}
                None => self.answer(**first, run.len() as u32, Accepted {}.into())?,
            }
            self.grant_credit(first.link)?;
        }
        Ok(())
    }

    fn reject(&mut self, arrival: Arrival, error: Fault) -> Result<(), Fault> {
        if arrival.settled {
            // The only way left to say that a message was not stored.
            return self.refuse_link(arrival.link, error);
        }
        self.answer(arrival, 1, Rejected { error: Some(error) }.into())
    }

    fn answer(&mut self, first: Arrival, count: u32, state: DeliveryState) -> Result<(), Fault> {
        let disposition = Disposition {
            role: Role::Receiver,
            first: first.delivery_id,
            last: Some(first.delivery_id + (count - 1)),
            settled: true,
            state: Some(state),
            batchable: false,
        };
        self.writer.put(first.link.0, &disposition)
    }

    pub(super) fn grant_credit(&mut self, id: LinkId) -> Result<(), Fault> {
        let Some(link) = self.inbound(id) else { return Ok(()) };
        if link.credit + link.unanswered > CREDIT / 2 {
            return Ok(());
        }
        link.credit = CREDIT - link.unanswered - u32::from(link.partial.is_some());
        let credit = link.credit(id.1);
        session_on(&mut self.sessions, id.0)?.put_flow(Some(credit), &mut self.writer)
    }

    fn inbound(&mut self, (channel, handle): LinkId) -> Option<&mut Inbound> {
        match self.sessions.get_mut(&channel)?.links.get_mut(&handle)? {
            Link::Inbound(link) => Some(link),
            _ => None,
        }
    }
}

/// Why a message cannot grow to `bytes` while others hold `other_bytes`.
fn excess(bytes: usize, other_bytes: usize, largest: usize) -> Option<Fault> {
    if bytes > largest {
        let cause = format!("the message is over {largest} bytes; raise max_message_size");
        Some(fault(LinkError::MessageSizeExceeded, cause))
    } else if bytes + other_bytes > 2 * largest {
        let cause = "too many large messages are arriving at once; send one after another";
        Some(fault(AmqpError::ResourceLimitExceeded, cause))
    } else {
        None
    }
}

fn destination(read: &message::Read) -> Result<Destination, Fault> {
    if read.to_is_topic {
        return Err(no_topics());
    }
    let cause = "neither the link nor the message has an address; set one";
    read.to.as_ref().ok_or_else(|| fault(AmqpError::InvalidField, cause))?.parse().map_err(refusal)
}
