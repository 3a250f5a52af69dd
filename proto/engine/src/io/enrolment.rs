//! The work on keys that binds an invitation to one machine. The engine carries claims and grants
//! between a member and its hub, and only the node around the engine can read them.

use bytes::Bytes;
use waypost_api::MachineName;

use super::ids::LinkId;

/// A job on keys, which the engine gives to the node.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum EnrolmentJob {
    /// On the hub. Ends in one [`EnrolmentEvent::Judged`].
    Judge(LinkId, Applicant),
    /// On a member: store what the hub has granted. Ends in one [`EnrolmentEvent::GrantHandled`].
    StoreGrant(Bytes),
    /// On the hub: `peer` has stored the certificate of this generation for its own key, so its
    /// invitation's key is to be revoked.
    Confirm { peer: MachineName, generation: u64 },
}

/// A peer that has connected to the hub with an invitation's key.
#[derive(Debug)]
pub struct Applicant {
    /// The name in the invitation.
    pub name: MachineName,
    /// The generation of the invitation's certificate.
    pub generation: u64,
    /// The proof that the applicant holds a key of its own. A node without that capability has none.
    pub claim: Option<Bytes>,
    /// The log shows that the invitation is outdated, or that another folder has linked with it.
    pub is_too_late: bool,
}

/// The result of an [`EnrolmentJob`].
#[derive(Debug)]
pub enum EnrolmentEvent {
    /// The hub has decided about the applicant on this connection.
    Judged(LinkId, EnrolmentDecision),
    /// The member has stored what the hub granted, or has failed to.
    GrantHandled {
        /// The claim to show from now on, or `None` if the node now links with its own key.
        claim: Option<Bytes>,
    },
}

/// The hub's decision on an [`Applicant`].
#[derive(Debug, PartialEq, Eq)]
pub enum EnrolmentDecision {
    /// The applicant may link with the invitation's key.
    Admit,
    /// The applicant may link once it has handled this grant.
    Grant {
        /// What the applicant is to store.
        grant: Bytes,
        /// The grant certifies its own key, with the [`own_key_generation`].
        is_certificate: bool,
    },
    /// The invitation belongs to another folder.
    Refuse,
    /// The hub cannot read its records; the text says why.
    Undecided(String),
}

/// The generation of the certificate that replaces an invitation of this generation.
///
/// It does not depend on when the hub issues it. So a hub that was restored from a backup never
/// issues a certificate that outranks, and so locks out, one that it has forgotten.
pub fn own_key_generation(invitation: u64) -> u64 {
    invitation.saturating_add(1)
}
