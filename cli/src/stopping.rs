//! A signal that comes while sends are unanswered.

use std::pin::pin;
use std::time::Duration;

use indicatif::ProgressBar;
use tokio_util::sync::CancellationToken;
use waypost_client::Options;

use crate::outcome::notice;

/// A node that runs has answered by then, and nothing needs explaining.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Awaits `sending` even after a signal, since only the answers tell what was stored, and says so.
pub(super) async fn see_through<T>(
    sending: impl Future<Output = T>,
    stop: &CancellationToken,
    progress: &ProgressBar,
) -> T {
    let mut sending = pin!(sending);
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(QUIET_WAIT).await;
    };
    tokio::select! {
        biased;
        result = &mut sending => return result,
        () = overdue => {}
    }
    let patience = Options::default().patience.as_secs();
    progress.suspend(|| {
        notice(format!(
            "waiting for the node to confirm what was already sent, for at most about {patience} s \
             if it stays away; a second signal stops at once, without saying what was stored"
        ));
    });
    sending.await
}
