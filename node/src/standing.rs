//! What both the links and the interfaces must know about the node: who it is, and whether it is
//! in service. Only the driver changes these.

use std::sync::Arc;

use tokio::sync::watch;

use crate::trust::Tls;

pub(crate) struct Standing {
    tls: watch::Sender<Arc<Tls>>,
    outage: watch::Sender<Option<String>>,
}

impl Standing {
    pub(crate) fn new(tls: Tls) -> Self {
        Self { tls: watch::Sender::new(Arc::new(tls)), outage: watch::Sender::new(None) }
    }

    /// The node's current certificate and key.
    pub(crate) fn tls(&self) -> Arc<Tls> {
        self.tls.borrow().clone()
    }

    pub(crate) fn set_tls(&self, tls: Tls) {
        self.tls.send_replace(Arc::new(tls));
    }

    /// Why there is no engine just now.
    pub(crate) fn outage(&self) -> Option<String> {
        self.outage.borrow().clone()
    }

    pub(crate) fn set_outage(&self, cause: Option<String>) {
        self.outage.send_replace(cause);
    }
}
