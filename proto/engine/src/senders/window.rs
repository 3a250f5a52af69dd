//! The batches that one round has in flight, and the credit that limits them.

use std::collections::VecDeque;

use waypost_storage::state::Mark;
use waypost_storage::{Few, Position};

/// A message in flight uses up at least this much credit. Both nodes hold an entry for it in memory
/// however small it is, so bytes alone would not bound the memory that a backlog of tiny ones takes.
const LEAST_CREDIT_PER_MESSAGE: u64 = 256;

/// A batch that awaits its ack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct InFlight {
    /// The position of the batch's first message.
    pub(super) first: Position,
    /// The receiver's mark once it has stored the batch. It names the last message.
    pub(super) mark: Mark,
    /// The size of the batch's messages.
    pub(super) bytes: u64,
}

impl InFlight {
    /// Skipped positions count as messages, which can only make the next batch wait for an ack.
    fn credit_used(&self) -> u64 {
        let messages = self.mark.position - self.first + 1;
        self.bytes.max(messages.saturating_mul(LEAST_CREDIT_PER_MESSAGE))
    }
}

/// Invariant: the batches in flight are in rising order, do not overlap, and lie below
/// `next_to_send`. An ack names no batch, so this order alone says which messages it covers.
pub(super) struct Window {
    /// How many bytes the receiver allows in flight. Each ack brings a new figure.
    credit: u64,
    largest_body: u64,
    next_to_send: Position,
    /// The marks that the receiver will have once it has stored all batches in flight.
    marks: Few<Mark>,
    in_flight: VecDeque<InFlight>,
}

impl Window {
    /// The window that a `Go` opens. Whatever `marks` cover has been removed from the lane, so
    /// sending starts at the lane's first message.
    pub(super) fn new(credit: u64, largest_body: u64, marks: Few<Mark>) -> Self {
        Self {
            credit,
            largest_body,
            next_to_send: Position::MIN,
            marks,
            in_flight: VecDeque::new(),
        }
    }

    /// Every message below this position has been put into a batch in this round.
    pub(super) fn next_to_send(&self) -> Position {
        self.next_to_send
    }

    /// The largest message body that the receiver takes.
    pub(super) fn largest_body(&self) -> u64 {
        self.largest_body
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn bytes_in_flight(&self) -> u64 {
        self.in_flight.iter().map(|batch| batch.bytes).sum()
    }

    /// Zero also if more is in flight than the credit allows, as after the receiver has lowered it.
    pub(super) fn credit_left(&self) -> u64 {
        self.in_flight.iter().map(InFlight::credit_used).fold(self.credit, u64::saturating_sub)
    }

    /// Claims a planned batch's messages. They count as in flight from now on, so they cannot expire
    /// or be purged while they are being read.
    pub(super) fn claim(&mut self, batch: &InFlight) {
        assert!(batch.first >= self.next_to_send, "a round sends no message twice");
        self.next_to_send = batch.mark.position + 1;
    }

    /// Gives back the claimed messages from `position` on, which could not be read.
    pub(super) fn unclaim_from(&mut self, position: Position) {
        assert!(self.is_past_all_in_flight(position), "a message that has left stays claimed");
        self.next_to_send = position;
    }

    /// Puts a claimed batch in flight. Returns where the receiver's mark must stand before it stores
    /// this batch, by which the receiver notices a batch that is missing or repeated.
    pub(super) fn send(&mut self, batch: InFlight) -> Option<Position> {
        assert!(self.is_past_all_in_flight(batch.first), "batches leave in order");
        assert!(batch.mark.position < self.next_to_send, "a batch is claimed before it leaves");
        self.in_flight.push_back(batch);
        batch.mark.supersede_in(&mut self.marks).map(|previous| previous.position)
    }

    /// Takes an ack, and returns the batch that it covers. An ack too many changes nothing.
    pub(super) fn on_ack(&mut self, credit: u64) -> Option<InFlight> {
        let batch = self.in_flight.pop_front()?;
        self.credit = credit;
        Some(batch)
    }

    fn is_past_all_in_flight(&self, position: Position) -> bool {
        self.in_flight.back().is_none_or(|last| last.mark.position < position)
    }
}

#[cfg(test)]
mod tests {
    use waypost_storage::Epoch;

    use super::*;

    /// A batch of 1,000 bytes for each position.
    fn batch(epoch: u64, first: u64, last: u64) -> InFlight {
        let mark = Mark { epoch: Epoch(epoch), position: Position(last), id_digest: 0 };
        InFlight { first: Position(first), mark, bytes: 1000 * (last + 1 - first) }
    }

    fn send(window: &mut Window, batch: InFlight) -> Option<Position> {
        window.claim(&batch);
        window.send(batch)
    }

    #[test]
    fn acks_cover_the_batches_in_order_and_renew_the_credit() {
        let mut window = Window::new(10_000, 0, Few::new());
        send(&mut window, batch(1, 1, 3));
        send(&mut window, batch(1, 4, 9));
        assert_eq!(window.credit_left(), 1000);
        assert_eq!(window.on_ack(5000), Some(batch(1, 1, 3)));
        assert_eq!(window.credit_left(), 0, "6,000 bytes are still in flight");
        assert_eq!(window.on_ack(700), Some(batch(1, 4, 9)));
        assert_eq!(window.on_ack(9999), None);
        assert_eq!(window.credit_left(), 700);
    }

    #[test]
    fn tiny_messages_use_more_credit_than_their_bytes() {
        let mut window = Window::new(1000, 0, Few::new());
        send(&mut window, InFlight { bytes: 90, ..batch(1, 1, 3) });
        assert_eq!((window.bytes_in_flight(), window.credit_left()), (90, 1000 - 3 * 256));
    }

    #[test]
    fn each_batch_names_the_mark_before_it_in_its_own_epoch() {
        let mut window = Window::new(1000, 0, [batch(1, 1, 2).mark].into());
        assert_eq!(send(&mut window, batch(1, 3, 4)), Some(Position(2)));
        assert_eq!(send(&mut window, batch(1, 7, 7)), Some(Position(4)));
        assert_eq!(send(&mut window, batch(2, 8, 8)), None);
    }

    #[test]
    fn messages_that_could_not_be_read_can_be_claimed_again() {
        let mut window = Window::new(1000, 0, Few::new());
        window.claim(&batch(1, 1, 5));
        assert_eq!(window.next_to_send(), Position(6));
        window.unclaim_from(Position(3));
        window.send(batch(1, 1, 2));
        assert_eq!(send(&mut window, batch(1, 3, 5)), Some(Position(2)));
    }

    #[test]
    #[should_panic(expected = "no message twice")]
    fn sending_a_message_twice_stops_the_node() {
        let mut window = Window::new(1000, 0, Few::new());
        send(&mut window, batch(1, 1, 3));
        send(&mut window, batch(1, 3, 4));
    }
}
