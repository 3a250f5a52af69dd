//! Reading the body of a received or peeked message in pieces.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use waypost_api::{BodyRange, Command, Reply};

use crate::{Client, Delivery, Error, Pending, Result};

const PIECE_BYTES: u64 = 512 << 10;
/// The node reads one piece while the program handles another.
const PIECES_IN_FLIGHT: usize = 2;

/// Gives a body piece by piece, whether it came with its message or was left at the node.
///
/// Keep the [`Received`](crate::Received) message until the end: that keeps its lease renewed,
/// however long the reading takes.
#[derive(Debug)]
pub struct BodyReader {
    client: Client,
    /// The part that came with the message, until it is handed out.
    at_hand: Bytes,
    /// Its offset is that of the first byte which has not been asked for.
    unasked: BodyRange,
    size: u64,
    /// Oldest first, each with the length that its answer must have.
    in_flight: VecDeque<(Pending<Reply>, u32)>,
    /// Repeated to every later call, so that a body is never handed out with a gap.
    failure: Option<Error>,
}

impl Client {
    /// Reads the whole body of a message that this node has delivered or shown.
    pub fn read_body(&self, delivery: &Delivery) -> BodyReader {
        let at_hand = delivery.message.body.clone();
        BodyReader {
            client: self.clone(),
            unasked: delivery.range_from(at_hand.len() as u64),
            at_hand,
            size: delivery.size,
            in_flight: VecDeque::new(),
            failure: None,
        }
    }
}

impl BodyReader {
    /// The next piece, which the node has verified against its checksums. `None` means that the
    /// whole body has been given. Nothing is lost if this is cancelled.
    ///
    /// It waits for a node that restarts. It fails if the message has left its queue.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.ask_ahead();
        if !self.at_hand.is_empty() {
            return Ok(Some(mem::take(&mut self.at_hand)));
        }
        let Some((answer, len)) = self.in_flight.front_mut() else { return Ok(None) };
        let piece = answer.await.and_then(|reply| match reply {
            Reply::Body(piece) if piece.len() == *len as usize => Ok(Some(piece)),
            _ => Err(Error::unexpected_reply()),
        });
        self.in_flight.pop_front();
        piece.inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn ask_ahead(&mut self) {
        while self.in_flight.len() < PIECES_IN_FLIGHT && self.unasked.offset < self.size {
            let len = PIECE_BYTES.min(self.size - self.unasked.offset) as u32;
            let answer = self.client.call(Command::ReadBody(BodyRange { len, ..self.unasked }));
            self.in_flight.push_back((answer, len));
            self.unasked.offset += u64::from(len);
        }
    }
}
