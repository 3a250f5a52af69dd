//! Carries out the engine's enrolment jobs, which read and write the node's key files.

use waypost_api::IncidentKind;
use waypost_engine::io::{
    EnrolmentDecision, EnrolmentEvent, EnrolmentJob, Input, RevocationSource,
};

use super::parts::NodeParts;
use super::report::{Report, Reports};
use crate::NodeError;
use crate::handle::Event;
use crate::trust::{Member, Registry, store_grant};

pub(super) fn start_job(parts: &NodeParts, reports: &Reports, job: EnrolmentJob) {
    match job {
        EnrolmentJob::Judge(link, applicant) => with_registry(
            parts,
            reports,
            move |registry| registry.decide(&applicant),
            move |decided| {
                let admission = decided.unwrap_or_else(|cause| {
                    tracing::error!(%cause, "cannot tell whether an invitation has been used");
                    EnrolmentDecision::Undecided(format!(
                        "the hub cannot check invitations: {cause}"
                    ))
                });
                Report::Input(Input::Enrolment(EnrolmentEvent::Judged(link, admission)))
            },
        ),
        EnrolmentJob::Confirm { peer, generation } => {
            confirm_own_key(parts, reports, Member { name: peer, generation, own_key: None });
        }
        EnrolmentJob::StoreGrant(grant) => {
            // An event, not a report: the new key must outlast this engine.
            let node = parts.node.clone();
            let store = move |folder: &_| node.tell(Event::Granted(store_grant(folder, &grant)));
            parts.identity_worker.add(store);
        }
    }
}

/// Revokes the invitation of a member that has linked with its own key. If this fails, it is tried
/// again at the member's next link.
pub(super) fn confirm_own_key(parts: &NodeParts, reports: &Reports, member: Member) {
    with_registry(
        parts,
        reports,
        move |registry| registry.confirm(&member),
        |revoked| {
            let revoked = revoked.unwrap_or_else(|cause| {
                tracing::warn!(%cause, "could not revoke the key of a used invitation");
                Vec::new()
            });
            Report::Revoked(revoked, RevocationSource::Enrolment)
        },
    );
}

fn with_registry<T>(
    parts: &NodeParts,
    reports: &Reports,
    work: impl FnOnce(&mut Registry<'_>) -> Result<T, NodeError> + Send + 'static,
    report: impl FnOnce(Result<T, NodeError>) -> Report + Send + 'static,
) {
    let reports = reports.clone();
    parts.identity_worker.add(move |folder| {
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
