//! Notices a QUIC link that is up but loses too much to be of use.

use std::time::Duration;

use quinn::{Connection, ConnectionStats};
use waypost_api::MachineName;

const CHECK_PAUSE: Duration = Duration::from_secs(5);
/// Fewer lost packets may be chance.
const TELLING_LOSSES: u64 = 10;
const HEAVY_LOSS_PERCENT: u64 = 33;

/// Reports when the trouble begins, and `None` when it ends. Never returns.
pub(super) async fn watch(
    connection: Option<&Connection>,
    peer: &MachineName,
    report: impl Fn(Option<String>),
) {
    let Some(connection) = connection else { return std::future::pending().await };
    let mut checks = [connection.stats(); 3];
    let mut was_troubled = false;
    loop {
        tokio::time::sleep(CHECK_PAUSE).await;
        let now = connection.stats();
        let is_troubled = is_lossy(&checks[0], &now) || is_unheard(&checks, &now);
        if is_troubled != was_troubled {
            report(is_troubled.then(|| {
                format!(
                    "the link to {peer} is up, but loses much of what this node sends; if the \
                     network is sound, set `segmentation_offload = false` in this node's settings"
                )
            }));
        }
        checks = [checks[1], checks[2], now];
        was_troubled = is_troubled;
    }
}

fn is_lossy(before: &ConnectionStats, now: &ConnectionStats) -> bool {
    let sent = now.path.sent_packets - before.path.sent_packets;
    let lost = now.path.lost_packets - before.path.lost_packets;
    lost >= TELLING_LOSSES && 100 * lost >= HEAVY_LOSS_PERCENT * sent
}

/// The peer is there, but for two checks has acknowledged nothing, so QUIC counts no loss either.
/// Every new acknowledgment would have moved the estimate of the round trip.
fn is_unheard([earliest, earlier, _]: &[ConnectionStats; 3], now: &ConnectionStats) -> bool {
    earlier.frame_tx.stream > earliest.frame_tx.stream
        && now.udp_rx.datagrams > earlier.udp_rx.datagrams
        && now.path.rtt == earliest.path.rtt
}
