//! The keys that the network's authority has revoked, which members pass on to each other.
//!
//! Each entry has its own signature, and only ever raises a name's lowest valid key generation. So
//! lists merge in any order, and an old copy of one cannot let a key back in. The node around the
//! engine checks the signatures and stores the list.

use std::collections::BTreeMap;

use waypost_api::MachineName;
use waypost_storage::state::State;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::connections::Connections;
use crate::cx::Env;
use crate::io::{LinkId, LinkOpened, Output, Revocation, own_key_generation};
use crate::wire::link::Frame;

/// This many entries fit in a frame, even with the longest names.
const ENTRIES_PER_FRAME: usize = 1000;

/// The newest verified revocation for each name.
///
/// Invariant: `digest` is the XOR of the digests of all entries, so their order does not matter.
#[derive(Default)]
pub(super) struct Revocations {
    entries: BTreeMap<MachineName, Revocation>,
    digest: u64,
}

impl Revocations {
    pub(super) fn lowest_valid_generation(&self, name: &MachineName) -> u64 {
        self.entries.get(name).map_or(0, |entry| entry.below)
    }

    fn is_news(&self, entry: &Revocation) -> bool {
        entry.below > self.lowest_valid_generation(&entry.name)
    }

    /// Adds entries whose signatures have been checked, and returns those that were news.
    pub(super) fn merge(&mut self, entries: Vec<Revocation>) -> Vec<Revocation> {
        let mut news = Vec::new();
        for entry in entries {
            if !self.is_news(&entry) {
                continue;
            }
            if let Some(former) = self.entries.insert(entry.name.clone(), entry.clone()) {
                self.digest ^= digest_of(&former);
            }
            self.digest ^= digest_of(&entry);
            news.push(entry);
        }
        news
    }

    /// Why the key of `name` with this generation is no longer accepted, if it is not.
    pub(super) fn key_refusal(
        &self,
        name: &MachineName,
        generation: u64,
        state: &State,
    ) -> Option<String> {
        let newest_seen = state.peers.get(name).map_or(0, |record| record.generation);
        let fate = if generation < self.lowest_valid_generation(name) {
            "revoked"
        } else if generation < newest_seen {
            "replaced by a newer one"
        } else {
            return None;
        };
        Some(format!("this key of {name} has been {fate}; {}", key_remedy(name)))
    }

    /// Why a connection's key is not accepted, if it is not.
    ///
    /// An applicant is measured by the key that it could be granted. A member that was restored from
    /// a backup may hold its own key but not yet the certificate, so its used invitation must still
    /// get as far as being judged.
    pub(super) fn connection_refusal(&self, opened: &LinkOpened, state: &State) -> Option<String> {
        let generation = if opened.needs_admission {
            own_key_generation(opened.generation)
        } else {
            opened.generation
        };
        self.key_refusal(&opened.peer, generation, state)
    }

    /// Starts the comparison of lists. Both ends of a new link do this.
    pub(super) fn send_digest(&self, link: LinkId, connections: &mut Connections) {
        connections.send(link, &Frame::RevokedDigest(self.digest));
    }

    /// Sends the whole list if the peer's differs.
    pub(super) fn on_digest(&self, link: LinkId, digest: u64, connections: &mut Connections) {
        if digest != self.digest {
            let all: Vec<Revocation> = self.entries.values().cloned().collect();
            send_revocations(link, &all, connections);
        }
    }

    /// Has the signatures checked of those entries from a peer that would be news.
    pub(super) fn on_unverified(&self, mut entries: Vec<Revocation>, env: &mut Env) {
        entries.retain(|entry| self.is_news(entry));
        if !entries.is_empty() {
            env.output(Output::CheckRevocations(entries));
        }
    }

    pub(super) fn check_invariants(&self) {
        let digest = self.entries.values().fold(0, |digest, entry| digest ^ digest_of(entry));
        assert_eq!(digest, self.digest);
    }
}

fn digest_of(entry: &Revocation) -> u64 {
    xxh3_64_with_seed(entry.name.as_str().as_bytes(), entry.below)
}

pub(super) fn send_revocations(link: LinkId, entries: &[Revocation], to: &mut Connections) {
    for chunk in entries.chunks(ENTRIES_PER_FRAME) {
        to.send(link, &Frame::Revoked(chunk.to_vec()));
    }
}

/// What an operator can do about a key of `name` that is no longer accepted.
pub(super) fn key_remedy(name: &MachineName) -> String {
    format!(
        "an invitation admits one machine. If this is the real {name}, wiped or restored from a \
         backup older than its own key, run `waypost invite {name} --replace` on the hub and join \
         with that file; any other machine needs an invitation under another name"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, below: u64) -> Revocation {
        Revocation { name: name.parse().unwrap(), below, signature: Default::default() }
    }

    #[test]
    fn lists_merge_in_any_order_and_an_old_entry_is_no_news() {
        let mut rising = Revocations::default();
        rising.merge(vec![entry("shop", 2), entry("ship", 1), entry("shop", 3)]);
        let mut falling = Revocations::default();
        let news = falling.merge(vec![entry("shop", 3), entry("ship", 1), entry("shop", 2)]);
        assert_eq!(news, [entry("shop", 3), entry("ship", 1)]);
        assert_eq!((&rising.entries, rising.digest), (&falling.entries, falling.digest));
        rising.check_invariants();
    }
}
