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
use waypost_storage::{Claim, Stall, Step};

pub(crate) use self::allowances::Allowances;
pub(crate) use self::checks::LARGEST_TRANSACTION_BYTES;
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

/// Like [`check_body_size`], for a body that goes into a file.
pub(crate) fn check_upload_size(bytes: u64, cx: &Cx) -> Result<(), Error> {
    let limit = cx.env.config.max_message_bytes.min(waypost_storage::Content::MAX_LEN);
    checks::check_body(bytes, limit).map_err(|obstacle| obstacle.into_send_error(cx))
}

/// Checks that a stored message of `bytes` may be moved or resent into a local queue.
pub(crate) fn admit_move(queue: &QueueName, bytes: u64, cx: &Cx) -> Result<(), Error> {
    check_quota(queue, bytes, cx).map_err(|obstacle| obstacle.into_move_error(cx))
}

/// The room that forwarded messages ask for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Room {
    pub(crate) need: Need,
    /// How much of that goes into the log. The rest lies in body files, which take their own space.
    pub(crate) in_log: u64,
    /// How much of it counts against the limits already, as the lane's partial files.
    pub(crate) held: u64,
}

impl Room {
    fn claim(self) -> Claim {
        // A full queue makes even a lane wait that has announced nothing, but not if the lane's own
        // partial files are what fills it.
        let more = self.need.bytes.max(1).saturating_sub(self.held);
        let has_its_files = self.held > 0 && (1..=self.in_log).contains(&more);
        if has_its_files { Claim::Begun(self.need.bytes) } else { Claim::New(more) }
    }
}

/// Decides whether `peer` may forward to `queue` now, starting with what takes `room`.
pub(crate) fn admit_forwarded(
    peer: &MachineName,
    queue: &QueueName,
    room: Room,
    cx: &mut Cx,
) -> Step<Answer> {
    let Room { need, in_log, .. } = room;
    let claim = room.claim();
    let mut largest_body = cx.env.config.max_message_bytes;
    if queue.is_system() {
        // A dead letter that comes back is taken, even if the limit has been lowered since it left.
        largest_body = largest_body.max(limits::LARGEST_MESSAGE_BYTES);
    }
    // What can never fit is found before what does not fit now, or the lane would wait for ever.
    let checked = check_sender(peer, queue, cx)
        .and_then(|()| checks::check_body(need.largest_body, largest_body))
        .and_then(|()| checks::check_could_ever_fit(queue, need.bytes, in_log, cx))
        .and_then(|()| checks::check_claim_on_quota(queue, claim, cx));
    if let Err(obstacle) = checked {
        return Ok(obstacle.into_answer(cx));
    }
    let reserved = cx.storage.reserve_space_to_forward(queue, claim, in_log, need.largest_body);
    Ok(match Stall::split_refusal(reserved)? {
        Ok(()) => Answer::Go { credit: credit(queue, 1, cx), largest_body },
        Err(full) => Obstacle::NoSpace(full).into_answer(cx),
    })
}

/// How many unacknowledged bytes a lane may have in flight to `queue`. Where there is room, a long
/// link gets `widening` times the usual.
pub(crate) fn credit(queue: &QueueName, widening: u64, cx: &Cx) -> u64 {
    let limits = [directory::quota_left(queue, cx.state()), cx.storage.left_to_forward(queue)];
    limits.into_iter().flatten().fold(widening * cx.env.config.tuning.lane_credit, u64::min)
}
