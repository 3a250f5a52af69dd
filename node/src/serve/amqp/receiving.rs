//! Messages from the client. Each is `accepted` only once the engine has it on disk.

use bytes::Bytes;
use fe2o3_amqp_types::definitions::{AmqpError, Role};
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Rejected};
use fe2o3_amqp_types::performatives::{Disposition, Transfer};
use waypost_api::{Committed, Destination};
use waypost_engine::io::Now;

use super::fault::{Fault, fault, no_topics, refusal};
use super::inbound::Assembly;
use super::message;
use super::requests::Requests;
use super::sessions::Sessions;
use super::timers::Timeline;
use super::transfers::Arrival;

/// Turns one connection's transfers into sends.
pub(super) struct Receiving {
    largest_message_bytes: usize,
    /// The time of the latest read from the socket.
    now: Now,
    timeline: Timeline,
}

impl Receiving {
    pub(super) fn new(largest_message_bytes: usize, now: Now) -> Self {
        Self { largest_message_bytes, now, timeline: Timeline::new(now) }
    }

    /// All messages of one read count as sent at this time.
    pub(super) fn note_read(&mut self, now: Now) {
        self.now = now;
    }

    pub(super) fn on_transfer(
        &mut self,
        channel: u16,
        transfer: &Transfer,
        piece: Bytes,
        sessions: &mut Sessions,
        requests: &mut Requests,
    ) -> Result<(), Fault> {
        let id = (channel, transfer.handle.0);
        match sessions.add_frame(id, transfer, piece, self.largest_message_bytes)? {
            Assembly::Incomplete => Ok(()),
            Assembly::Aborted => sessions.grant_credit(id),
            Assembly::LinkError(error) => sessions.refuse_link(id, error, requests),
            Assembly::Whole(arrival, payload) => {
                let submitted =
                    payload.and_then(|payload| self.submit(arrival, &payload, sessions, requests));
                let Err(error) = submitted else { return Ok(()) };
                reject(arrival, error, sessions, requests)?;
                sessions.grant_credit(id)
            }
        }
    }

    /// Adds a whole message to the commit that is being gathered. An error refuses only this message.
    fn submit(
        &mut self,
        arrival: Arrival,
        payload: &Bytes,
        sessions: &mut Sessions,
        requests: &mut Requests,
    ) -> Result<(), Fault> {
        let link = sessions.inbound(arrival.link).expect("the link has just assembled the message");
        let read = message::read(payload, self.now.wall)?;
        let to = match link.destination() {
            Some(to) => to,
            None => &destination(&read)?,
        };
        let due = read.delivery_time.map(|time| self.timeline.steady_at(time, self.now));
        requests.store(to, read.message, due, payload.len(), arrival);
        link.note_submitted();
        Ok(())
    }
}

/// Tells the client what became of the messages of a commit that is on disk. One frame accepts
/// each range of consecutive messages.
pub(super) fn on_stored(
    arrivals: &[Arrival],
    committed: &Committed,
    sessions: &mut Sessions,
    requests: &mut Requests,
) -> Result<(), Fault> {
    let outcomes: Vec<_> = arrivals.iter().zip(committed.outcomes().map(Result::err)).collect();
    let ranges = outcomes.chunk_by(|(earlier, refused), (later, next_refused)| {
        (earlier.link, earlier.settled) == (later.link, later.settled)
            && earlier.delivery_id.checked_add(1) == Some(later.delivery_id)
            && refused.is_none()
            && next_refused.is_none()
    });
    for range in ranges {
        let (first, refused) = &range[0];
        let Some(link) = sessions.inbound(first.link) else { continue };
        link.note_answered(range.len() as u32);
        match refused {
            Some(error) => reject(**first, refusal(error.clone()), sessions, requests)?,
            None if first.settled => {}
            None => answer(**first, range.len() as u32, Accepted {}.into(), sessions)?,
        }
        sessions.grant_credit(first.link)?;
    }
    Ok(())
}

fn reject(
    arrival: Arrival,
    error: Fault,
    sessions: &mut Sessions,
    requests: &mut Requests,
) -> Result<(), Fault> {
    if arrival.settled {
        // The client expects no disposition, so only a detach can tell it of the refusal.
        return sessions.refuse_link(arrival.link, error, requests);
    }
    answer(arrival, 1, Rejected { error: Some(error) }.into(), sessions)
}

fn answer(
    first: Arrival,
    count: u32,
    state: DeliveryState,
    sessions: &mut Sessions,
) -> Result<(), Fault> {
    let disposition = Disposition {
        role: Role::Receiver,
        first: first.delivery_id,
        last: Some(first.delivery_id + (count - 1)),
        settled: true,
        state: Some(state),
        batchable: false,
    };
    sessions.writer.put(first.link.0, &disposition)
}

fn destination(read: &message::Read) -> Result<Destination, Fault> {
    if read.to_is_topic {
        return Err(no_topics());
    }
    let cause = "neither the link nor the message has an address; set one";
    read.to.as_ref().ok_or_else(|| fault(AmqpError::InvalidField, cause))?.parse().map_err(refusal)
}
