//! Why a message is not admitted, and how that is put to a program here or to another node.

use bytesize::ByteSize;
use waypost_api::text::argument;
use waypost_api::{Error, ErrorCode, Host, LaneState, MachineName, QueueName};

use crate::cx::Cx;
use crate::directory::Target;
use crate::wire::link::Answer;

/// The limit that keeps a message out.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// The queue does not exist, or is being deleted.
    QueueMissing(Error),
    /// The queue's list of senders lacks this machine.
    Forbidden { peer: MachineName, queue: QueueName },
    /// The body is over `max_message_size`.
    BodyTooLarge { bytes: u64, limit: u64 },
    /// The message or transaction would not fit even into the empty queue.
    OverWholeQuota { queue: QueueName, bytes: u64, limit: u64 },
    /// The message or transaction would not fit even into the empty node.
    OverWholeStore { bytes: u64, limit: u64 },
    /// The queue's quota is used up.
    QueueFull(QueueName),
    /// The messages that wait for this machine are at `max_outgoing_size`.
    OutgoingFull(Host),
    /// The node's messages are at `max_store_size`.
    StoreFull,
    /// The storage has refused to reserve space, for the reason given.
    NoSpace(Error),
}

impl Obstacle {
    /// The obstacle of a target whose own limit is used up.
    pub(super) fn full(target: &Target) -> Self {
        match target {
            Target::Queue(name) => Self::QueueFull(name.clone()),
            Target::Lane { host, .. } => Self::OutgoingFull(host.clone()),
        }
    }

    /// The refusal for a program on this machine.
    pub(crate) fn into_send_error(self, cx: &Cx) -> Error {
        match self {
            Self::BodyTooLarge { bytes, limit } => {
                let limit = ByteSize(limit);
                let text = format!(
                    "a message of {bytes} bytes is over the limit of {limit}; split it, or raise max_message_size"
                );
                Error::new(ErrorCode::TooLarge, text)
            }
            Self::QueueFull(queue) => {
                let arriving = note_on_arriving(&queue, cx);
                no_room(
                    &format!("queue {queue}"),
                    &format!("receive from it, or raise its quota{arriving}"),
                )
            }
            other => other.into_error(cx),
        }
    }

    /// The refusal for an operator who moves or resends messages.
    pub(super) fn into_move_error(self, cx: &Cx) -> Error {
        match self {
            Self::QueueFull(queue) => {
                let arriving = note_on_arriving(&queue, cx);
                let text =
                    format!("queue {queue} is full; receive from it, or raise its quota{arriving}");
                Error::new(ErrorCode::QueueFull, text)
            }
            other => other.into_error(cx),
        }
    }

    /// The answer to another node's lane. The lane waits for an obstacle that can pass, and makes
    /// dead letters of messages that can never fit.
    pub(super) fn into_answer(self, cx: &Cx) -> Answer {
        let waits_in = self.lane_state();
        let reason = self.into_error(cx).message;
        match waits_in {
            Some(state) => Answer::Wait { state, reason },
            None => Answer::Never { reason },
        }
    }

    /// The state in which a lane waits for the obstacle to pass, unless waiting cannot help.
    fn lane_state(&self) -> Option<LaneState> {
        match self {
            Self::QueueMissing(_) => Some(LaneState::QueueMissing),
            Self::Forbidden { .. } => Some(LaneState::Forbidden),
            Self::QueueFull(_) | Self::OutgoingFull(_) => Some(LaneState::QueueFull),
            Self::StoreFull | Self::NoSpace(_) => Some(LaneState::DiskFull),
            Self::BodyTooLarge { .. }
            | Self::OverWholeQuota { .. }
            | Self::OverWholeStore { .. } => None,
        }
    }

    /// The general wording. It names this machine, because it may be read on another.
    fn into_error(self, cx: &Cx) -> Error {
        let here = cx.state().name();
        match self {
            Self::QueueMissing(error) | Self::NoSpace(error) => error,
            Self::StoreFull => cx.storage.store_full(),
            Self::Forbidden { peer, queue } => {
                let typed = argument(queue.as_str());
                let text = format!(
                    "{peer} may not send to queue {queue} on {here}; there, run `waypost queue set {typed} --add-sender {peer}`"
                );
                Error::new(ErrorCode::Forbidden, text)
            }
            Self::BodyTooLarge { bytes, limit } => too_large(format!(
                "a message of {bytes} bytes is over {here}'s limit of {}",
                ByteSize(limit)
            )),
            Self::OverWholeQuota { queue, bytes, limit } => too_large(format!(
                "a message or transaction of {bytes} bytes is over the whole quota of queue {queue} on {here}, {}",
                ByteSize(limit)
            )),
            Self::OverWholeStore { bytes, limit } => too_large(format!(
                "a message or transaction of {bytes} bytes is over {here}'s limit for all its messages, {}",
                ByteSize(limit)
            )),
            Self::QueueFull(queue) => {
                let typed = argument(queue.as_str());
                let arriving = note_on_arriving(&queue, cx);
                let text = format!(
                    "queue {queue} on {here} is full; receive from it, or raise its quota there with `waypost queue set {typed} --quota SIZE`{arriving}"
                );
                Error::new(ErrorCode::QueueFull, text)
            }
            Self::OutgoingFull(host) => no_room(
                &format!("the backlog for {host}"),
                "see `waypost outgoing`, or raise max_outgoing_size",
            ),
        }
    }
}

/// The end of a sentence about a full queue, if partial files take some of its quota. They show in no
/// count, so the queue can look empty.
fn note_on_arriving(queue: &QueueName, cx: &Cx) -> String {
    match cx.state().body_files.partial_bytes(queue) {
        0 => String::new(),
        bytes => format!("; large messages on their way take {} of the quota", ByteSize(bytes)),
    }
}

fn too_large(text: String) -> Error {
    Error::new(ErrorCode::TooLarge, text)
}

fn no_room(place: &str, remedy: &str) -> Error {
    let text = format!("{place} has no room for the message, which was not stored; {remedy}");
    Error::new(ErrorCode::QueueFull, text)
}
