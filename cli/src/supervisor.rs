//! Tells systemd how the node is doing. Under any other parent nothing is sent.

use std::convert::Infallible;

use waypost_node::Pulse;

#[cfg(unix)]
use self::systemd::{alive, watchdog_time};
#[cfg(unix)]
pub(crate) use self::systemd::{ready, stopping};
#[cfg(not(unix))]
use self::unsupervised::{alive, watchdog_time};
#[cfg(not(unix))]
pub(crate) use self::unsupervised::{ready, stopping};

/// Signs of life within the watchdog's time, so that one late sign does no harm.
const SIGNS_PER_PERIOD: u32 = 4;

/// Gives a sign of life for as long as the node answers.
pub(crate) async fn feed_watchdog(pulse: Pulse) -> Infallible {
    let Some(period) = watchdog_time() else { return std::future::pending().await };
    loop {
        pulse.beat().await;
        alive();
        tokio::time::sleep(period / SIGNS_PER_PERIOD).await;
    }
}

#[cfg(unix)]
mod systemd {
    use sd_notify::NotifyState;
    pub(super) use sd_notify::watchdog_enabled as watchdog_time;

    pub(crate) fn ready(status: &str) {
        tell(&[NotifyState::Ready, NotifyState::Status(status)]);
    }

    pub(super) fn alive() {
        tell(&[NotifyState::Watchdog]);
    }

    pub(crate) fn stopping() {
        tell(&[NotifyState::Stopping]);
    }

    fn tell(states: &[NotifyState<'_>]) {
        if let Err(cause) = sd_notify::notify(states) {
            tracing::warn!(%cause, "could not reach systemd");
        }
    }
}

#[cfg(not(unix))]
mod unsupervised {
    pub(super) fn watchdog_time() -> Option<std::time::Duration> {
        None
    }

    pub(crate) fn ready(_status: &str) {}

    pub(super) fn alive() {}

    pub(crate) fn stopping() {}
}
