//! Tracing a message: where its copies are on this node, and why each is still there.

use waypost_api::{Address, Caller, MessageId, Sighting, Whereabouts};
use waypost_storage::Step;
use waypost_storage::backlog::{BacklogId, Place};

use super::outgoing;
use crate::cx::Cx;
use crate::links::Links;
use crate::queues::Queues;
use crate::senders::Senders;
use crate::{access, directory, messages};

/// The copies of message `id` that `caller` may see.
pub(crate) fn trace(
    caller: &Caller,
    id: MessageId,
    queues: &Queues,
    senders: &Senders,
    links: &Links,
    cx: &mut Cx,
) -> Step<Vec<(Sighting, Whereabouts)>> {
    let copies = messages::locate(id, None, cx)?;
    let sightings = copies.into_iter().map(|message| {
        let backlog = BacklogId(message.backlog);
        match &cx.state().backlogs[&backlog].place {
            Place::Lane(key) => {
                let why = outgoing::wait_reason(backlog, senders, links, cx).to_string();
                (
                    Sighting { place: key.address(), outgoing: true, why, message },
                    Whereabouts::Outgoing,
                )
            }
            Place::Kept(lane) => {
                let key = directory::lane_key(*lane, cx.state());
                let why = format!(
                    "{} has stored it and not finished with it, so a copy is kept here",
                    key.host
                );
                (
                    Sighting { place: key.address(), outgoing: false, why, message },
                    Whereabouts::Stored,
                )
            }
            Place::Queue(path) => {
                let place = Address { host: cx.state().name().clone().into(), queue: path.clone() };
                let why = queues.why_queued(&message, cx);
                (Sighting { place, outgoing: false, why, message }, Whereabouts::Queued)
            }
        }
    });
    let may_see = |(sighting, _): &(Sighting, _)| {
        access::may_receive(caller, &sighting.place.queue.name, cx).is_ok()
    };
    Ok(sightings.filter(may_see).collect())
}
