//! Who is a member: the network's authority, each machine's identity, and invitations.

mod admission;
mod armor;
mod authority;
mod certificates;
pub(crate) mod claims;
mod identity;
mod invitation;
mod invited;
mod keys;
mod managed;
mod own_key;
pub(crate) mod pem;
pub(crate) mod revocations;
mod site;
mod tls;

pub(crate) use admission::Registry;
pub(crate) use certificates::host_name;
pub(crate) use identity::{FolderOrigin, Identity, note_first_link};
pub use invitation::Invitation;
pub(crate) use invitation::invited_terms;
pub(crate) use invited::{INVITED_INCOMPLETE, invited_machines};
pub use keys::Keys;
pub(crate) use keys::carry_out;
pub(crate) use managed::invited_managers;
pub(crate) use own_key::{Granted, claim, store_grant};
pub use revocations::REVOKED_FILE;
pub use site::SiteTrust;
pub(crate) use tls::{Chain, Member, Tls, provider};

use crate::NodeError;

pub(crate) fn random<const BYTES: usize>() -> Result<[u8; BYTES], NodeError> {
    let mut bytes = [0; BYTES];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
        .map_err(|_| NodeError::Failed("the system gives no random numbers".into()))?;
    Ok(bytes)
}
