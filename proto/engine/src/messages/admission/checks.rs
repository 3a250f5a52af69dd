//! One check for each limit.

use waypost_api::{MachineName, QueueName, limits};
use waypost_storage::Claim;

use super::obstacle::Obstacle;
use crate::cx::Cx;
use crate::directory::{self, Target};

/// The largest transaction that a node takes from another, even without a quota. Body files do not count.
pub(crate) const LARGEST_TRANSACTION_BYTES: u64 = 2 * limits::COMMIT_BYTES as u64;

/// Checks that `queue` exists and that its list of senders allows `peer`.
pub(crate) fn check_sender(peer: &MachineName, queue: &QueueName, cx: &Cx) -> Result<(), Obstacle> {
    let settings = &directory::queue(queue, cx).map_err(Obstacle::QueueMissing)?.settings;
    if settings.allow_send.allows(peer) {
        Ok(())
    } else {
        Err(Obstacle::Forbidden { peer: peer.clone(), queue: queue.clone() })
    }
}

pub(super) fn check_body(bytes: u64, limit: u64) -> Result<(), Obstacle> {
    if bytes > limit { Err(Obstacle::BodyTooLarge { bytes, limit }) } else { Ok(()) }
}

/// Checks that a message or transaction of `bytes` would fit if the node held nothing else.
/// Of those bytes, `in_log` do not lie in body files.
pub(super) fn check_could_ever_fit(
    queue: &QueueName,
    bytes: u64,
    in_log: u64,
    cx: &Cx,
) -> Result<(), Obstacle> {
    let quota = cx.state().queues[queue].settings.quota_bytes;
    let limit =
        quota.unwrap_or(u64::MAX).min(LARGEST_TRANSACTION_BYTES.saturating_add(bytes - in_log));
    if bytes > limit {
        return Err(Obstacle::OverWholeQuota { queue: queue.clone(), bytes, limit });
    }
    match cx.env.config.max_store_bytes {
        Some(limit) if bytes > limit && !queue.is_system() => {
            Err(Obstacle::OverWholeStore { bytes, limit })
        }
        _ => Ok(()),
    }
}

/// Checks that the quota of a local queue leaves room for `bytes` more.
pub(crate) fn check_quota(queue: &QueueName, bytes: u64, cx: &Cx) -> Result<(), Obstacle> {
    check_claim_on_quota(queue, Claim::New(bytes), cx)
}

/// Checks that the quota of a local queue allows `claim`.
pub(super) fn check_claim_on_quota(
    queue: &QueueName,
    claim: Claim,
    cx: &Cx,
) -> Result<(), Obstacle> {
    let (bytes, left) = match claim {
        Claim::New(bytes) => (bytes, directory::quota_left(queue, cx.state())),
        Claim::Begun(bytes) => (bytes, directory::quota_left_by_messages(queue, cx.state())),
    };
    match left {
        Some(left) if left < bytes => Err(Obstacle::QueueFull(queue.clone())),
        _ => Ok(()),
    }
}

/// Checks that the limit of `target` leaves room for `bytes` more.
pub(crate) fn check_room(target: &Target, bytes: u64, cx: &Cx) -> Result<(), Obstacle> {
    match room_left(target, cx) {
        Some(left) if left < bytes => Err(Obstacle::full(target)),
        _ => Ok(()),
    }
}

/// The bytes left under a queue's quota, or under `max_outgoing_size` for another machine. `None`
/// means that there is no limit.
pub(super) fn room_left(target: &Target, cx: &Cx) -> Option<u64> {
    match target {
        Target::Queue(name) => directory::quota_left(name, cx.state()),
        Target::Lane { host, .. } => {
            let limit = cx.env.config.max_outgoing_bytes?;
            let waiting = cx.state().derived.outgoing_bytes.get(host).copied().unwrap_or(0);
            // Dead letters and resends may have taken the backlog over its limit.
            Some(limit.saturating_sub(waiting))
        }
    }
}
