//! What is known about the fate of an outgoing message.
//!
//! A message that expires or is purged on its lane becomes a dead letter. If it was ever sent and no
//! mark has come since, the receiver may have it too. The dead letter then says that its outcome is
//! unknown, because whoever resends it may double it. While an answer is on its way, the message is
//! not given up at all.

use waypost_api::Class;
use waypost_storage::Position;
use waypost_storage::state::{Progress, State};

use super::lane::{LaneSender, Phase};
use crate::cx::Cx;
use crate::messages::{self, LoadedMessage, Outcome};

/// Whether the receiver may have the message at `position`.
pub(super) fn may_have_arrived(
    position: Position,
    progress: &Progress,
    sender: Option<&LaneSender>,
) -> bool {
    let maybe_sent = match sender.map(LaneSender::phase) {
        // The log says "all" for a flowing lane. Its window knows better.
        Some(Phase::Flowing(_, flow)) => position < flow.window().next_to_send(),
        _ => progress.maybe_sent.contains(position),
    };
    maybe_sent || position < progress.doubled_below
}

/// Whether the receiver has said, or is about to say, what became of the message at `position`.
pub(super) fn is_in_flight(position: Position, sender: &LaneSender, state: &State) -> bool {
    if sender.acked().contains(position) {
        return true;
    }
    match sender.phase() {
        Phase::Flowing(_, flow) => position < flow.window().next_to_send(),
        Phase::Opening(_) | Phase::Answered(..) => {
            state.progress[&sender.id()].maybe_sent.contains(position)
        }
        Phase::Closed { .. }
        | Phase::Parked(..)
        | Phase::BackingOff { .. }
        | Phase::Failed { .. } => false,
    }
}

/// Makes a dead letter of a message on `sender`'s lane.
pub(super) fn give_up(
    sender: &mut LaneSender,
    message: LoadedMessage,
    class: Class,
    why: &str,
    cx: &mut Cx,
) {
    let progress = &cx.state().progress[&sender.id()];
    let outcome = if may_have_arrived(message.entry.position, progress, Some(sender))
        || cx.state().is_flagged(message.backlog, &message.entry)
    {
        Outcome::Unknown
    } else {
        Outcome::NotDelivered
    };
    sender.note_given_up(cx.env.now.wall);
    messages::give_up_outgoing(message, outcome, class, why, cx);
}
