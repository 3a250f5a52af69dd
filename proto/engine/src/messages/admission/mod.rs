//! Admission: whether a new message may be stored. Every limit is checked here and nowhere else.
//!
//! | limit | local send | forwarded batch | receipt | move or resend |
//! |---|---|---|---|---|
//! | the queue's list of senders | | yes | if another machine asked for it | |
//! | `max_message_size` | yes | yes | | |
//! | the queue's quota | yes | yes | yes | yes |
//! | `max_outgoing_size` | yes | | yes | |
//! | `max_store_size` | yes | yes | | |
//!
//! A check that fails returns an [`Obstacle`], which each caller words for its own audience.

mod allowances;
mod checks;
mod obstacle;

use waypost_api::{Error, MachineName, QueueName, limits};
use waypost_storage::{Stall, Step};

pub(crate) use self::allowances::Allowances;
pub(super) use self::checks::{check_quota, check_room, check_sender};
use self::obstacle::Obstacle;
use crate::cx::Cx;
use crate::directory;
use crate::wire::link::{Answer, Need};

/// Refuses a local send whose body is over `max_message_size`. A commit checks the other limits
/// with [`Allowances`], because its messages use them up together.
pub(crate) fn check_body_size(bytes: u64, cx: &Cx) -> Result<(), Error> {
    let limit = cx.env.config.max_message_bytes.min(limits::LARGEST_MESSAGE_BYTES);
    checks::check_body(bytes, limit).map_err(|obstacle| obstacle.into_send_error(cx))
}

/// Checks that a stored message of `bytes` may be moved or resent into a local queue.
pub(crate) fn admit_move(queue: &QueueName, bytes: u64, cx: &Cx) -> Result<(), Error> {
    check_quota(queue, bytes, cx).map_err(|obstacle| obstacle.into_move_error(cx))
}

/// Decides whether `peer` may forward to `queue` now, starting with what it `need`s.
pub(crate) fn admit_forwarded(
    peer: &MachineName,
    queue: &QueueName,
    need: Need,
    cx: &mut Cx,
) -> Step<Answer> {
    // A dead letter that comes back is taken whatever its size.
    let largest_body = if queue.is_system() {
        limits::LARGEST_MESSAGE_BYTES
    } else {
        cx.env.config.max_message_bytes
    };
    // What can never fit is found before what does not fit now, or the lane would wait for ever.
    let checked = check_sender(peer, queue, cx)
        .and_then(|()| checks::check_body(need.largest_body, largest_body))
        .and_then(|()| checks::check_could_ever_fit(queue, need.bytes, cx))
        .and_then(|()| check_quota(queue, need.bytes.max(1), cx));
    if let Err(obstacle) = checked {
        return Ok(obstacle.into_answer(cx));
    }
    let reserved = cx.storage.reserve_space_to_forward(queue, need.bytes, need.largest_body);
    Ok(match Stall::split_refusal(reserved)? {
        Ok(()) => Answer::Go { credit: credit(queue, cx), largest_body },
        Err(full) => Obstacle::NoSpace(full).into_answer(cx),
    })
}

/// How many unacknowledged bytes a lane may have in flight to `queue`.
pub(crate) fn credit(queue: &QueueName, cx: &Cx) -> u64 {
    let limits = [directory::quota_left(queue, cx.state()), cx.storage.left_to_forward(queue)];
    limits.into_iter().flatten().fold(cx.env.config.tuning.lane_credit, u64::min)
}
