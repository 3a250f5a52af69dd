//! Carries out the engine's enrolment jobs, which read and write the node's key files.

use waypost_api::IncidentKind;
use waypost_engine::io::{
    Applicant, EnrolmentDecision, EnrolmentEvent, EnrolmentJob, Input, LinkId, RevocationSource,
};

use super::identity_worker::Batch;
use super::parts::NodeParts;
use super::report::{Report, Reports};
use crate::NodeError;
use crate::folder::Folder;
use crate::handle::Event;
use crate::trust::{Member, Registry, store_grant};

/// One engine's enrolment jobs that wait for the identity worker.
pub(super) struct Enrolments {
    reports: Reports,
    applicants: Batch<(LinkId, Applicant)>,
    enrolled: Batch<Member>,
}

impl Enrolments {
    pub(super) fn new(reports: Reports) -> Self {
        Self { reports, applicants: Batch::default(), enrolled: Batch::default() }
    }

    pub(super) fn start_job(&self, parts: &NodeParts, job: EnrolmentJob) {
        match job {
            EnrolmentJob::Judge(link, applicant) => {
                let reports = self.reports.clone();
                let job = move |folder: &_, applicants| judge(folder, applicants, &reports);
                parts.identity_worker.add_to_batch(&self.applicants, [(link, applicant)], job);
            }
            EnrolmentJob::Confirm { peer, generation } => {
                self.confirm_own_key(parts, Member { name: peer, generation, own_key: None });
            }
            EnrolmentJob::StoreGrant(grant) => {
                // An event, not a report: the new key must outlast this engine.
                let node = parts.node.clone();
                let store =
                    move |folder: &_| node.tell(Event::Granted(store_grant(folder, &grant)));
                parts.identity_worker.add(store);
            }
        }
    }

    /// Revokes the invitation of a member that has linked with its own key. If this fails, it is
    /// tried again at the member's next link.
    pub(super) fn confirm_own_key(&self, parts: &NodeParts, member: Member) {
        let reports = self.reports.clone();
        parts.identity_worker.add_to_batch(&self.enrolled, [member], move |folder, members| {
            match with_registry(folder, &reports, |registry| registry.confirm(members)) {
                Ok(revoked) => {
                    let _ = reports.send(Report::Revoked(revoked, RevocationSource::Enrolment));
                }
                Err(cause) => {
                    tracing::warn!(%cause, "could not revoke the key of a used invitation")
                }
            }
        });
    }
}

fn judge(folder: &Folder, waiting: Vec<(LinkId, Applicant)>, reports: &Reports) {
    let (links, applicants): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
    let decided = with_registry(folder, reports, |registry| Ok(registry.decide(&applicants)));
    let decisions = decided.unwrap_or_else(|cause| {
        tracing::error!(%cause, "cannot tell whether an invitation has been used");
        let text = format!("the hub cannot check invitations: {cause}");
        links.iter().map(|_| EnrolmentDecision::Undecided(text.clone())).collect()
    });
    for (link, decision) in links.into_iter().zip(decisions) {
        let judged = Input::Enrolment(EnrolmentEvent::Judged(link, decision));
        let _ = reports.send(Report::Input(judged));
    }
}

fn with_registry<T>(
    folder: &Folder,
    reports: &Reports,
    work: impl FnOnce(&mut Registry<'_>) -> Result<T, NodeError>,
) -> Result<T, NodeError> {
    let mut registry = Registry::of(folder)?;
    let result = work(&mut registry);
    for text in registry.incidents() {
        let _ = reports.send(Report::Input(Input::Incident { kind: IncidentKind::Clone, text }));
    }
    result
}
