//! Keeps the certificates of the open links. TLS checks a peer only when it connects, so after a
//! reload they are checked again, against the site's new authorities and revocation lists.

use std::collections::HashMap;
use std::sync::Arc;

use waypost_api::MachineName;
use waypost_engine::io::LinkId;

use super::report::{Report, Reports};
use crate::link::Link;
use crate::link::pump::Arrival;
use crate::tasks::blocking;
use crate::trust::{Chain, Tls};

#[derive(Clone, Default)]
pub(super) struct PeerChains(HashMap<LinkId, (MachineName, Chain)>);

impl PeerChains {
    pub(super) fn open(&mut self, id: LinkId, link: &Link) {
        self.0.insert(id, (link.peer.name.clone(), link.chain.clone()));
    }

    pub(super) fn close(&mut self, id: LinkId) {
        self.0.remove(&id);
    }

    /// Reports each link whose peer `tls` refuses as closed. A hub has thousands of signatures to
    /// check, so this runs off the driver's task.
    pub(super) async fn close_refused(self, tls: Arc<Tls>, reports: Reports) {
        blocking(move || {
            for (id, (peer, chain)) in self.0 {
                if let Err(cause) = tls.check_again(&chain) {
                    let cause = format!("its certificate is no longer accepted: {cause}");
                    tracing::warn!("closing the link to {peer}: {cause}");
                    let _ = reports.send(Report::Link(id, Arrival::Closed(cause)));
                }
            }
        })
        .await
    }
}
