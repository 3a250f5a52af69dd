//! The list of revoked keys: signing an entry, checking one, and the file that each node keeps.

use std::collections::BTreeMap;

use rcgen::{KeyPair, SigningKey};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use waypost_api::MachineName;
use waypost_engine::io::Revocation;

use super::armor;
use crate::NodeError;
use crate::folder::Folder;

/// In a node's folder and in the authority's. It holds no secret.
pub const REVOKED_FILE: &str = "revoked";
const KIND: &str = "REVOCATIONS";

#[derive(Serialize, Deserialize)]
struct List {
    /// The network's certificate, so that a list is left behind with its network.
    authority: Vec<u8>,
    /// One for each name, in the order in which they were learnt. By that order a node tells, also
    /// after a restart, which entries a peer lacks.
    entries: Vec<Revocation>,
}

/// No certificate begins like this, so neither can pass for the other.
fn statement(name: &MachineName, below: u64) -> String {
    format!("waypost revokes the keys of {name} below generation {below}")
}

pub(super) fn sign(key: &[u8], name: MachineName, below: u64) -> Result<Revocation, NodeError> {
    let signature = KeyPair::try_from(key)?.sign(statement(&name, below).as_bytes())?.into();
    Ok(Revocation { name, below, signature })
}

/// How many of the entries, from the first on, the network's authority has signed.
pub(crate) fn count_signed(authority: &[u8], entries: &[Revocation]) -> usize {
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(authority) else { return 0 };
    let key = &certificate.public_key().subject_public_key.data;
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key);
    let is_signed = |entry: &&Revocation| {
        key.verify(statement(&entry.name, entry.below).as_bytes(), &entry.signature).is_ok()
    };
    entries.iter().take_while(is_signed).count()
}

/// Reads a list that a user has brought, and checks every entry.
pub(super) fn parse(authority: &[u8], text: &[u8]) -> Result<Vec<Revocation>, NodeError> {
    let cause = match armor::read::<List>(KIND, text) {
        Ok(list) if list.authority != authority => "it is another network's".into(),
        Ok(list) if count_signed(authority, &list.entries) == list.entries.len() => {
            return Ok(list.entries);
        }
        Ok(_) => "the network's authority has not signed it".into(),
        Err(flaw) => flaw.to_string(),
    };
    Err(NodeError::Invalid(format!(
        "cannot use the list: {cause}; copy the file `{REVOKED_FILE}` from the authority's folder"
    )))
}

pub(crate) fn load(folder: &Folder, authority: &[u8]) -> Result<Vec<Revocation>, NodeError> {
    let Some(text) = folder.read(REVOKED_FILE)? else { return Ok(Vec::new()) };
    let list: List = armor::read(KIND, text.as_bytes()).map_err(|flaw| {
        let path = folder.path().join(REVOKED_FILE);
        NodeError::Invalid(format!(
            "cannot use {}: {flaw}; copy that file from another member",
            path.display()
        ))
    })?;
    Ok(if list.authority == authority { list.entries } else { Vec::new() })
}

/// The keys that a folder's list revokes.
pub(super) struct RevokedKeys(BTreeMap<MachineName, u64>);

impl RevokedKeys {
    pub(super) fn load(folder: &Folder, authority: &[u8]) -> Result<Self, NodeError> {
        Ok(Self(load(folder, authority)?.into_iter().map(|it| (it.name, it.below)).collect()))
    }

    /// The lowest generation of `name` that is not revoked.
    pub(super) fn below(&self, name: &MachineName) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }
}

/// Adds checked entries to the folder's list, and returns those that were news to it.
pub(crate) fn add(
    folder: &Folder,
    authority: &[u8],
    mut entries: Vec<Revocation>,
) -> Result<Vec<Revocation>, NodeError> {
    if entries.is_empty() {
        return Ok(entries);
    }
    let mut all = load(folder, authority)?;
    let mut newest: BTreeMap<_, _> = all.iter().map(|it| (it.name.clone(), it.below)).collect();
    entries.retain(|entry| {
        let is_news = newest.get(&entry.name).is_none_or(|below| *below < entry.below);
        if is_news {
            newest.insert(entry.name.clone(), entry.below);
        }
        is_news
    });
    if !entries.is_empty() {
        all.extend(entries.iter().cloned());
        all.retain(|entry| newest[&entry.name] == entry.below);
        let names: String = newest.keys().map(|name| format!("  {name}\n")).collect();
        let list = List { authority: authority.to_vec(), entries: all };
        let text = format!(
            "Some or all keys of these machines are revoked, such as a used invitation's:\n{names}"
        );
        folder.write(REVOKED_FILE, &(text + &armor::write(KIND, &list)))?;
    }
    Ok(entries)
}
