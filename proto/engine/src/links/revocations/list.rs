//! This node's list of revocations, and which keys it shuts out.

use std::collections::BTreeMap;

use waypost_api::MachineName;
use waypost_storage::state::State;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cx::Env;
use crate::io::{LinkId, LinkOpened, Output, Revocation, own_key_generation};

/// The verified revocations, in the order in which this node has learnt them.
///
/// Invariant: the list's digest is the XOR of the digests of each name's newest entry, so two lists
/// that shut out the same keys have the same digest, whatever their order.
#[derive(Default)]
pub(in crate::links) struct Revocations {
    history: Vec<Learnt>,
    /// The position of each name's newest entry in `history`.
    newest: BTreeMap<MachineName, usize>,
}

struct Learnt {
    entry: Revocation,
    /// The link on which the entry came, if a peer has sent it in this run.
    from: Option<LinkId>,
    /// The list's digest once it had this entry.
    digest: u64,
}

impl Revocations {
    pub(in crate::links) fn lowest_valid_generation(&self, name: &MachineName) -> u64 {
        self.newest.get(name).map_or(0, |position| self.history[*position].entry.below)
    }

    fn is_news(&self, entry: &Revocation) -> bool {
        entry.below > self.lowest_valid_generation(&entry.name)
    }

    /// Adds entries whose signatures have been checked, and returns the names of those that were news.
    pub(in crate::links) fn merge(
        &mut self,
        entries: Vec<Revocation>,
        from: Option<LinkId>,
    ) -> Vec<MachineName> {
        let mut names = Vec::new();
        for entry in entries {
            if !self.is_news(&entry) {
                continue;
            }
            let mut digest = self.digest() ^ digest_of(&entry);
            if let Some(former) = self.newest.insert(entry.name.clone(), self.history.len()) {
                digest ^= digest_of(&self.history[former].entry);
            }
            names.push(entry.name.clone());
            self.history.push(Learnt { entry, from, digest });
        }
        names
    }

    pub(super) fn digest(&self) -> u64 {
        self.history.last().map_or(0, |learnt| learnt.digest)
    }

    /// The position of the next entry that this node learns.
    pub(super) fn end(&self) -> usize {
        self.history.len()
    }

    /// Where the list ended when it had this digest, if it ever had.
    pub(super) fn position_of(&self, digest: u64) -> Option<usize> {
        let last = self.history.iter().rposition(|learnt| learnt.digest == digest);
        last.map(|last| last + 1).or((digest == 0).then_some(0))
    }

    /// The entries from `start` on, without those that are outdated or have come on `link`.
    pub(super) fn news_for(&self, link: LinkId, start: usize) -> Vec<Revocation> {
        let is_news = |(position, learnt): &(usize, &Learnt)| {
            learnt.from != Some(link) && self.newest[&learnt.entry.name] == *position
        };
        let later = (start..).zip(&self.history[start..]);
        later.filter(is_news).map(|(_, learnt)| learnt.entry.clone()).collect()
    }

    /// Why the key of `name` with this generation is no longer accepted, if it is not.
    pub(in crate::links) fn key_refusal(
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
    pub(in crate::links) fn connection_refusal(
        &self,
        opened: &LinkOpened,
        state: &State,
    ) -> Option<String> {
        let generation = if opened.needs_admission {
            own_key_generation(opened.generation)
        } else {
            opened.generation
        };
        self.key_refusal(&opened.peer, generation, state)
    }

    /// Has the signatures checked of those entries from a peer that would be news.
    pub(in crate::links) fn on_unverified(
        &self,
        link: LinkId,
        mut entries: Vec<Revocation>,
        env: &mut Env,
    ) {
        entries.retain(|entry| self.is_news(entry));
        if !entries.is_empty() {
            env.output(Output::CheckRevocations(link, entries));
        }
    }

    pub(in crate::links) fn check_invariants(&self) {
        let digests =
            self.newest.values().map(|position| digest_of(&self.history[*position].entry));
        assert_eq!(digests.fold(0, |all, one| all ^ one), self.digest());
    }
}

fn digest_of(entry: &Revocation) -> u64 {
    xxh3_64_with_seed(entry.name.as_str().as_bytes(), entry.below)
}

/// What an operator can do about a key of `name` that is no longer accepted.
pub(in crate::links) fn key_remedy(name: &MachineName) -> String {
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
        rising.merge(vec![entry("shop", 2), entry("ship", 1), entry("shop", 3)], None);
        let mut falling = Revocations::default();
        let news = falling.merge(vec![entry("shop", 3), entry("ship", 1), entry("shop", 2)], None);
        assert_eq!(news, ["shop".parse().unwrap(), "ship".parse().unwrap()]);
        assert_eq!(rising.news_for(LinkId(1), 0), [entry("ship", 1), entry("shop", 3)]);
        assert_eq!(rising.digest(), falling.digest());
        rising.check_invariants();
    }

    #[test]
    fn an_earlier_digest_tells_what_a_peer_lacks_and_its_own_entries_are_no_news_to_it() {
        let (peer, other) = (LinkId(1), LinkId(2));
        let mut list = Revocations::default();
        list.merge(vec![entry("shop", 2)], None);
        let earlier = list.digest();
        list.merge(vec![entry("ship", 1)], Some(other));
        list.merge(vec![entry("depot", 1)], Some(peer));
        assert_eq!(list.news_for(peer, list.position_of(earlier).unwrap()), [entry("ship", 1)]);
        assert_eq!(list.position_of(0), Some(0));
        assert_eq!(list.position_of(digest_of(&entry("ship", 1))), None);
    }
}
