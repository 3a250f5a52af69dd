//! SIGHUP, which asks the node to reload its settings.

use std::convert::Infallible;
use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use waypost_node::Reloader;

/// The process's SIGHUPs. Windows has none.
pub(crate) struct Hangups {
    #[cfg(unix)]
    signals: Signal,
}

impl Hangups {
    /// From now on SIGHUP does not end the process. One that comes during the start is kept.
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            #[cfg(unix)]
            signals: signal(SignalKind::hangup())?,
        })
    }

    /// Signals that come during a reload cause one more.
    pub(crate) async fn reload_at_each(mut self, node: Reloader) -> Infallible {
        while self.next().await.is_some() {
            node.reload("SIGHUP").await;
        }
        std::future::pending().await
    }

    #[cfg(unix)]
    async fn next(&mut self) -> Option<()> {
        self.signals.recv().await
    }

    #[cfg(not(unix))]
    async fn next(&mut self) -> Option<()> {
        None
    }
}
