//! Who belongs to a network: invitations, certificates and revocations.

mod enrolling;
mod invitations;
mod joining;
mod revoking;
mod site;
mod trust;
