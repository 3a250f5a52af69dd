//! The parts of a node that outlive any one engine.

use std::sync::Arc;

use tokio::sync::mpsc;
use waypost_engine::io::{Config, EnrolmentEvent, Input, LinkId, Revocation, RevocationSource};

use super::identity_worker::IdentityWorker;
use super::reload::Reloads;
use crate::folder::Folder;
use crate::handle::{Event, Handle, Joined};
use crate::link::Links;
use crate::store::StoreOptions;
use crate::trust::{Granted, revocations};
use crate::{Clock, NodeError};

pub(crate) struct NodeParts {
    pub(crate) node: Handle,
    pub(crate) events: mpsc::UnboundedReceiver<Event>,
    pub(crate) links: Arc<Links>,
    pub(crate) folder: Arc<Folder>,
    pub(crate) identity_worker: IdentityWorker,
    pub(crate) clock: Clock,
    /// What the next engine starts with. It follows each change of the identity or the settings.
    pub(crate) config: Config,
    pub(crate) reloads: Reloads,
    pub(crate) store_options: StoreOptions,
}

impl NodeParts {
    /// The next engine, and every link from now on, has the new identity.
    pub(super) fn adopt(&mut self, joined: Joined) {
        self.config.name = joined.tls.member.name.clone();
        self.config.inviter = joined.inviter;
        self.config.invited_terms = joined.invited_terms;
        self.config.claim = joined.claim;
        self.config.revocations = joined.revocations;
        self.config.certificate_end = joined.tls.certificate_end;
        tracing::info!(name = %self.config.name, "joined a network");
        self.node.standing.set_tls(joined.tls);
    }

    /// Every link from now on uses what the hub has granted. Returns what a running engine must hear.
    pub(super) fn take_grant(&mut self, granted: Result<Granted, NodeError>) -> Input {
        match granted {
            Ok(Granted::OwnKey(tls)) => {
                if self.config.claim.take().is_some() {
                    self.node.standing.set_tls(*tls);
                }
            }
            Ok(Granted::Claim(claim)) => self.config.claim = Some(claim),
            Err(cause) => tracing::warn!(%cause, "could not store what the hub has granted"),
        }
        Input::Enrolment(EnrolmentEvent::GrantHandled { claim: self.config.claim.clone() })
    }

    /// Accepts the entries up to the first whose signature is wrong. The rest are not checked, so a
    /// forger costs the node one signature check for each frame.
    pub(super) fn check_revocations(
        &mut self,
        link: LinkId,
        mut entries: Vec<Revocation>,
    ) -> Input {
        let tls = self.node.standing.tls();
        entries.truncate(revocations::count_signed(&tls.authority, &entries));
        if !entries.is_empty() {
            self.identity_worker.save_revocations(entries.clone());
        }
        self.revoke(entries, RevocationSource::Peer(link))
    }

    /// Returns the input for the running engine, and keeps the entries for later engines too.
    pub(super) fn revoke(&mut self, entries: Vec<Revocation>, source: RevocationSource) -> Input {
        self.config.revocations.extend(entries.iter().cloned());
        Input::Revocations(entries, source)
    }
}
