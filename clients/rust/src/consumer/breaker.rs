//! A consumer's circuit breaker, which is open while something that its handler needs is down.

use tokio::sync::watch;

use crate::Outage;

/// While it is open, no handler starts except for one trial after each back-off. Only a trial closes
/// it, since a handler that began before the outage proves nothing by succeeding.
pub(super) struct Breaker {
    outage: Outage,
    is_open: watch::Sender<bool>,
}

impl Breaker {
    pub(super) fn new(outage: Outage) -> Self {
        Self { outage, is_open: watch::Sender::new(false) }
    }

    pub(super) fn is_open(&self) -> bool {
        *self.is_open.borrow()
    }

    /// Ends once the breaker is open.
    pub(super) async fn opened(&self) {
        // This fails only without a sender, and `self` holds that.
        let _ = self.is_open.subscribe().wait_for(|is_open| *is_open).await;
    }

    // Both change the outage under the channel's lock, so that the node shows it exactly while the
    // breaker is open.

    pub(super) fn open(&self, reason: &str) {
        self.is_open.send_modify(|is_open| {
            *is_open = true;
            self.outage.report(reason);
        });
    }

    pub(super) fn close(&self) {
        self.is_open.send_modify(|is_open| {
            *is_open = false;
            self.outage.end();
        });
    }

    pub(super) async fn back_off(&self) {
        self.outage.back_off().await;
    }
}
