//! A signal that comes during work which has to be finished.

use std::pin::pin;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use waypost_client::Options;

use crate::outcome::notice;
use crate::progress;

/// Work that is not stuck has ended by then, and nothing needs explaining.
const QUIET_WAIT: Duration = Duration::from_secs(1);

pub(crate) enum Awaited {
    /// Only they tell what was stored.
    Confirmations,
    /// Only a message that the reader has taken is removed.
    Reader,
}

/// Awaits `work` even after a signal, and says so.
pub(crate) async fn see_through<T>(
    work: impl Future<Output = T>,
    awaited: Awaited,
    stop: &CancellationToken,
) -> T {
    let mut work = pin!(work);
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(QUIET_WAIT).await;
    };
    tokio::select! {
        biased;
        result = &mut work => return result,
        () = overdue => {}
    }
    let text = match awaited {
        Awaited::Confirmations => format!(
            "waiting for the node to confirm what was already sent, for at most about {} s if it \
             stays away; a second signal stops at once, without saying what was stored",
            Options::default().patience.as_secs()
        ),
        Awaited::Reader => "waiting until the messages at hand are read; a second signal \
                            stops at once, and they are delivered again"
            .to_owned(),
    };
    progress::suspend(|| notice(text));
    work.await
}
