//! Messages to the client: credit becomes takes, and outcomes become verdicts.

use std::sync::Arc;

use fe2o3_amqp_types::definitions::{LinkError, Role};
use fe2o3_amqp_types::messaging::Released;
use fe2o3_amqp_types::performatives::Disposition;
use tokio::time::Instant;
use waypost_api::MachineName;
use waypost_api::{Delivery, Error, ErrorCode, LeaseId, Reply, Verdict};

use super::fault::{Fault, fault, refusal};
use super::message;
use super::outbound::{Capacity, verdict_of};
use super::postponed::{Postponed, refused_for_room};
use super::requests::{Awaited, Batch, Requests};
use super::session::Link;
use super::sessions::Sessions;
use super::transfers::{Departure, LinkId};
use crate::Clock;
use crate::handle::Answer;

/// No more is taken for a connection that holds this many messages, or has this much to write.
const HELD_MESSAGES: usize = 65_536;
const WAITING_BYTES: usize = 32 << 20;
/// Nor for a session that has this much to write.
const SESSION_WAITING_BYTES: usize = 2 << 20;

/// Takes messages for one connection's receiving links, and passes their verdicts on.
pub(super) struct Delivering {
    /// This node's name.
    machine: MachineName,
    clock: Clock,
    postponed: Postponed,
}

impl Delivering {
    pub(super) fn new(machine: MachineName, clock: Clock) -> Self {
        Self { machine, clock, postponed: Postponed::default() }
    }

    pub(super) fn repeat_postponed_verdicts(&mut self, requests: &mut Requests) {
        for settle in self.postponed.take_due(Instant::now()) {
            requests.settle(settle.lease, settle.verdict);
        }
    }

    pub(super) fn ask_for_messages(&self, sessions: &mut Sessions, requests: &mut Requests) {
        let may_hold = sessions.held_messages() + self.postponed.count() < HELD_MESSAGES;
        let may_write = sessions.waiting_bytes() < WAITING_BYTES;
        let now = Instant::now();
        for (channel, session) in sessions.iter_mut() {
            let capacity = if !may_hold {
                Capacity::TooManyHeld
            } else if may_write && session.waiting_bytes < SESSION_WAITING_BYTES {
                Capacity::Available
            } else {
                Capacity::WriteBacklog
            };
            let mut removed = Vec::new();
            let mut drained = Vec::new();
            for (handle, link) in &mut session.links {
                let Link::Outbound(link) = link else { continue };
                link.suspects.end_pause_if_due(now);
                removed.extend(link.send_removed());
                drained.extend(link.ask_if_due((*channel, *handle), capacity, requests));
            }
            removed.into_iter().for_each(|departure| session.queue_message(departure));
            drained.into_iter().for_each(|credit| session.queue_flow(credit));
        }
    }

    /// When there is work to do even if nothing arrives.
    pub(super) fn next_deadline(&self, sessions: &Sessions) -> Option<Instant> {
        let pause_ends = sessions.receivers().filter_map(|link| link.suspects.paused_until());
        pause_ends.chain(self.postponed.retry_at()).min()
    }

    /// Queues the messages that a take has brought, and releases those that its link cannot send.
    pub(super) fn on_taken(
        &self,
        id: LinkId,
        answer: Answer,
        sessions: &mut Sessions,
        requests: &mut Requests,
    ) -> Result<(), Fault> {
        let Answer { response, share } = answer;
        let take = sessions.outbound(id).and_then(|link| link.finish_take(response.id));
        let deliveries = match response.result {
            Ok(Reply::Messages(deliveries)) => deliveries,
            Err(error) if error.code != ErrorCode::QueueFaulted && take.is_some() => {
                return sessions.refuse_link(id, refusal(error), requests);
            }
            _ => Vec::new(),
        };
        if deliveries.is_empty()
            && let Some(take) = &take
            && let Some(credit) =
                sessions.outbound(id).and_then(|link| link.on_queue_empty(take, id.1))
        {
            sessions.on(id.0)?.queue_flow(credit);
        }
        // Many links may have asked while there was room.
        let is_wanted = take.is_some() && sessions.waiting_bytes() < WAITING_BYTES;
        let share = share.map(Arc::new);
        let now = self.clock.now().wall;
        for delivery in &deliveries {
            let Some(lease) = delivery.lease else { continue };
            let is_delivered = is_wanted && {
                let payload = message::write(delivery, &self.machine, now)?;
                let _share = share.clone();
                let departure = Departure { handle: id.1, lease, settled: false, payload, _share };
                deliver(id, departure, delivery, sessions, requests)?
            };
            if !is_delivered {
                requests.settle(lease, Verdict::Release);
            }
        }
        Ok(())
    }

    /// Finishes the verdicts of a commit that is on disk, except for those that the engine `refused`.
    pub(super) fn on_settled(
        &mut self,
        Batch { awaited, removals, failures, .. }: Batch,
        mut refused: Vec<(LeaseId, Error)>,
        sessions: &mut Sessions,
        requests: &mut Requests,
    ) -> Result<(), Fault> {
        let mut without_room = refused_for_room(failures, &refused);
        refused.sort_by_key(|(lease, _)| *lease);
        let is_refused = |lease| refused.binary_search_by_key(&lease, |(lease, _)| *lease).is_ok();
        for (id, departure) in removals {
            let Some(link) = sessions.outbound(id) else { continue };
            link.finish_removal((!is_refused(departure.lease)).then_some(departure));
        }
        for Awaited { channel, delivery_id, lease, state } in awaited {
            // The client is told below that this message is released, so that must be true.
            if without_room.remove(&lease).is_some() {
                requests.settle(lease, Verdict::Release);
            }
            let disposition = Disposition {
                role: Role::Sender,
                first: delivery_id,
                last: None,
                settled: true,
                state: Some(if is_refused(lease) { Released {}.into() } else { state }),
                batchable: false,
            };
            sessions.writer.put(channel, &disposition)?;
        }
        self.postponed.add(without_room.into_values(), Instant::now());
        // A dead letter has no `;poison` to go to, and must not stay leased for good.
        for (lease, error) in refused.into_iter().filter(|(_, why)| why.code == ErrorCode::Invalid)
        {
            requests.settle(lease, Verdict::Fail { error: error.message });
        }
        Ok(())
    }
}

/// Returns whether the link could take the message.
fn deliver(
    id: LinkId,
    departure: Departure,
    delivery: &Delivery,
    sessions: &mut Sessions,
    requests: &mut Requests,
) -> Result<bool, Fault> {
    let Some(link) = sessions.outbound(id).filter(|link| link.has_credit()) else {
        return Ok(false);
    };
    if let Some(limit) = link.exceeded_limit(&departure) {
        let cause = format!(
            "message {} is over this link's max-message-size of {limit}; raise that, or move the \
             message",
            delivery.id
        );
        sessions.refuse_link(id, fault(LinkError::MessageSizeExceeded, cause), requests)?;
        return Ok(false);
    }
    if let Some(departure) = link.accept(id, departure, delivery, requests) {
        sessions.on(id.0)?.queue_message(departure);
    }
    Ok(true)
}

/// Turns the client's outcome for a range of messages into a verdict on each.
pub(super) fn on_disposition(
    channel: u16,
    told: Disposition,
    sessions: &mut Sessions,
    requests: &mut Requests,
) -> Result<(), Fault> {
    let session = sessions.on(channel)?;
    let verdict = told.state.as_ref().and_then(verdict_of);
    if told.role == Role::Sender || verdict.is_none() && !told.settled {
        return Ok(());
    }
    let first = told.first;
    let last = told.last.unwrap_or(told.first);
    // Delivery ids wrap around.
    let ranges = if first <= last { vec![first..=last] } else { vec![first..=u32::MAX, 0..=last] };
    for range in ranges {
        for (delivery_id, (handle, lease)) in session.unsettled.extract_if(range, |_, _| true) {
            let Some(Link::Outbound(link)) = session.links.get_mut(&handle) else { continue };
            link.suspects.settled(lease);
            requests.settle(lease, verdict.clone().unwrap_or_else(|| link.fallback_verdict()));
            if let Some(state) = told.state.clone().filter(|_| !told.settled) {
                requests.confirm(Awaited { channel, delivery_id, lease, state });
            }
        }
    }
    Ok(())
}
