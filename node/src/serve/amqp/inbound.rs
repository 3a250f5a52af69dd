//! A link on which the client sends: its credit, and the message whose frames are arriving.

use bytes::{Bytes, BytesMut};
use fe2o3_amqp_types::definitions::{AmqpError, LinkError};
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::Transfer;
use waypost_api::{Destination, limits};

use super::fault::{Fault, fault, unsupported};
use super::transfers::{Arrival, Credit, LinkId};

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

/// What one transfer frame has led to.
pub(super) enum Assembly {
    /// More frames of the message are to come, or the link is detached and ignores them.
    Incomplete,
    /// The client has given the message up.
    Aborted,
    /// The last frame has come. The result is the encoded message, or why it is refused.
    Whole(Arrival, Result<Bytes, Fault>),
    /// The client has broken the link's rules, so the link must be detached.
    LinkError(Fault),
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

    pub(super) fn destination(&self) -> Option<&Destination> {
        self.to.as_ref()
    }

    /// A message has gone to the engine, and uses up credit until the engine answers.
    pub(super) fn note_submitted(&mut self) {
        self.unanswered += 1;
    }

    pub(super) fn note_answered(&mut self, count: u32) {
        self.unanswered -= count;
    }

    /// Tops the credit up once half of it is used. Returns what the client must then be told.
    pub(super) fn replenish_credit(&mut self, handle: u32) -> Option<Credit> {
        if self.credit + self.unanswered > CREDIT / 2 {
            return None;
        }
        self.credit = CREDIT - self.unanswered - u32::from(self.partial.is_some());
        Some(self.credit(handle))
    }

    /// Adds a frame's `piece` to the message that is arriving. The unfinished messages of the
    /// connection's other links hold `other_bytes`.
    pub(super) fn add_frame(
        &mut self,
        id: LinkId,
        transfer: &Transfer,
        piece: Bytes,
        other_bytes: usize,
        largest_bytes: usize,
    ) -> Assembly {
        let mut partial = match self.partial.take().map_or_else(|| self.begin(id, transfer), Ok) {
            Ok(partial) => partial,
            Err(error) => return Assembly::LinkError(error),
        };
        partial.arrival.settled |= transfer.settled == Some(true);
        if transfer.aborted {
            return Assembly::Aborted;
        }
        if partial.refusal.is_none() {
            let bytes = partial.payload.len() + piece.len();
            partial.refusal = excess(bytes, other_bytes, largest_bytes);
        }
        if partial.refusal.is_some() {
            // The frames of a refused message are read to the end, but not kept.
            partial.payload = BytesMut::new();
        } else if !transfer.more && partial.payload.is_empty() {
            // A message in one frame is not copied.
            return Assembly::Whole(partial.arrival, Ok(piece));
        } else {
            partial.payload.extend_from_slice(&piece);
        }
        if transfer.more {
            self.partial = Some(partial);
            return Assembly::Incomplete;
        }
        let payload = partial.payload.freeze();
        Assembly::Whole(partial.arrival, partial.refusal.map_or(Ok(payload), Err))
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

/// Why a message cannot grow to `bytes` while others hold `other_bytes`.
fn excess(bytes: usize, other_bytes: usize, largest: usize) -> Option<Fault> {
    if bytes > largest {
        let remedy = if largest as u64 > limits::LARGEST_MESSAGE_BYTES {
            "AMQP carries no more, so send it over HTTP or with `waypost send --file`"
        } else {
            "raise max_message_size"
        };
        let cause = format!("the message is over {largest} bytes; {remedy}");
        Some(fault(LinkError::MessageSizeExceeded, cause))
    } else if bytes + other_bytes > 2 * largest {
        let cause = "too many large messages are arriving at once; send one after another";
        Some(fault(AmqpError::ResourceLimitExceeded, cause))
    } else {
        None
    }
}
