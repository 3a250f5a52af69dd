//! Notices a QUIC link that is up but loses too much to be of use.

use std::time::Duration;

use quinn::{Connection, ConnectionStats};
use waypost_proto::MachineName;

const CHECK_PAUSE: Duration = Duration::from_secs(5);
const SAMPLE_PACKETS: u64 = 100;
const HEAVY_LOSS_PERCENT: u64 = 25;

/// Reports when the trouble begins, and `None` when it ends. Never returns.
pub(super) async fn watch(
    connection: Option<&Connection>,
    peer: &MachineName,
    report: impl Fn(Option<String>),
) {
    let Some(connection) = connection else { return std::future::pending().await };
    let mut sample_start = connection.stats().path;
    let mut checks = [connection.stats(); 3];
    let (mut is_lossy, mut was_troubled) = (false, false);
    loop {
        tokio::time::sleep(CHECK_PAUSE).await;
        let now = connection.stats();
        let sent = now.path.sent_packets - sample_start.sent_packets;
        if sent >= SAMPLE_PACKETS {
            let lost = now.path.lost_packets - sample_start.lost_packets;
            (is_lossy, sample_start) = (100 * lost >= HEAVY_LOSS_PERCENT * sent, now.path);
        }
        let is_troubled = is_lossy || is_unheard(&checks, &now);
        if is_troubled != was_troubled {
            report(is_troubled.then(|| {
                format!(
                    "the link to {peer} is up, but loses much of what this node sends; if the \
                     network is sound, set `segmentation_offload = false` in this node's settings"
                )
            }));
        }
        (checks, was_troubled) = ([checks[1], checks[2], now], is_troubled);
    }
}

/// The peer is there, but for two checks has acknowledged nothing, so QUIC counts no loss either.
fn is_unheard([earliest, earlier, _]: &[ConnectionStats; 3], now: &ConnectionStats) -> bool {
    now.frame_tx.stream > earliest.frame_tx.stream
        && now.udp_rx.datagrams > earlier.udp_rx.datagrams
        && now.frame_rx.acks == earlier.frame_rx.acks
}
