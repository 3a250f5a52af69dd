//! Carries out the engine's enrolment jobs, which read and write the node's key files.

use waypost_api::IncidentKind;
use waypost_engine::io::{Admission, EnrolmentEvent, EnrolmentJob, Input};

use super::Driver;
use super::run::{Report, Run};
use crate::NodeError;
use crate::handle::Event;
use crate::trust::{Granted, Member, Registry, store_grant};

impl Run<'_> {
    pub(super) fn enrol(&self, job: EnrolmentJob) {
        match job {
            EnrolmentJob::Judge(link, applicant) => self.with_registry(
                move |registry| registry.judge(&applicant),
                move |judged| {
                    let admission = judged.unwrap_or_else(|cause| {
                        tracing::error!(%cause, "cannot tell whether an invitation has been used");
                        Admission::Undecided(format!("the hub cannot check invitations: {cause}"))
                    });
                    Report::Input(Input::Enrolment(EnrolmentEvent::Judged(link, admission)))
                },
            ),
            EnrolmentJob::Confirm { peer, generation } => {
                self.confirm_own_key(Member { name: peer, generation, own_key: None });
            }
            EnrolmentJob::StoreGrant(grant) => {
                // An event, not a report: the new key must outlast this engine.
                let node = self.driver.node.clone();
                let store =
                    move |folder: &_| node.tell(Event::Granted(store_grant(folder, &grant)));
                self.driver.keeper.add(store);
            }
        }
    }

    /// If this fails, the member's next link brings it about again.
    pub(super) fn confirm_own_key(&self, member: Member) {
        self.with_registry(
            move |registry| registry.confirm(&member),
            |revoked| {
                Report::Revoked(revoked.unwrap_or_else(|cause| {
                    tracing::warn!(%cause, "could not revoke the key of a used invitation");
                    Vec::new()
                }))
            },
        );
    }

    fn with_registry<T>(
        &self,
        work: impl FnOnce(&mut Registry<'_>) -> Result<T, NodeError> + Send + 'static,
        report: impl FnOnce(Result<T, NodeError>) -> Report + Send + 'static,
    ) {
        let reports = self.reports.clone();
        self.driver.keeper.add(move |folder| {
            let result = Registry::of(folder).and_then(|mut registry| {
                let result = work(&mut registry);
                if let Some(text) = registry.incident() {
                    let incident = Input::Incident { kind: IncidentKind::Clone, text };
                    let _ = reports.send(Report::Input(incident));
                }
                result
            });
            let _ = reports.send(report(result));
        });
    }
}

impl Driver {
    /// Every link from now on uses what the hub has granted. Returns what a running engine must hear.
    pub(super) fn take_grant(&mut self, granted: Result<Granted, NodeError>) -> Input {
        match granted {
            Ok(Granted::OwnKey(tls)) => {
                if self.config.claim.take().is_some() {
                    self.node.set_tls(*tls);
                }
            }
            Ok(Granted::Claim(claim)) => self.config.claim = Some(claim),
            Err(cause) => tracing::warn!(%cause, "could not store what the hub has granted"),
        }
        Input::Enrolment(EnrolmentEvent::GrantHandled { claim: self.config.claim.clone() })
    }
}
