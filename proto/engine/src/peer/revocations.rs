//! The keys that the authority has revoked, which members pass on to each other.
//!
//! Each entry is signed by itself and only ever raises a name's lowest good generation. So lists
//! merge in any order, and an old copy of one cannot let a key back in. The node around the engine
//! checks the signatures and keeps the list.

use std::collections::BTreeMap;

use waypost_api::{LaneState, MachineName, Problem};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::enrolment::remedy;
use super::handshake::Standing;
use super::session::Session;
use crate::engine::Engine;
use crate::io::{LinkId, LinkOpened, Output, Revocation, own_key_generation};
use crate::wire::link::Frame;

/// With the longest names, these still fit in a frame.
const ENTRIES_PER_FRAME: usize = 1000;

#[derive(Default)]
pub(super) struct Revocations {
    entries: BTreeMap<MachineName, Revocation>,
    /// Of all entries, whatever their order.
    digest: u64,
}

fn digest(entry: &Revocation) -> u64 {
    xxh3_64_with_seed(entry.name.as_str().as_bytes(), entry.below)
}

impl Revocations {
    fn below(&self, name: &MachineName) -> u64 {
        self.entries.get(name).map_or(0, |entry| entry.below)
    }
}

impl Engine {
    /// Why this key of `name` is no longer let in.
    pub(super) fn key_refusal(&self, name: &MachineName, generation: u64) -> Option<String> {
        let newest = self.state.peers.get(name).map_or(0, |record| record.generation);
        let fate = match generation {
            _ if generation < self.peers.revocations.below(name) => "revoked",
            _ if generation < newest => "replaced by a newer one",
            _ => return None,
        };
        Some(format!("this key of {name} has been {fate}; {}", remedy(name)))
    }

    /// Why this connection is not let in. A member that was restored from a backup may hold its own
    /// key and not yet the certificate, so a used invitation still gets as far as being judged.
    pub(super) fn link_refusal(&self, opened: &LinkOpened) -> Option<String> {
        let LinkOpened { generation, needs_admission, .. } = *opened;
        let best = if needs_admission { own_key_generation(generation) } else { generation };
        self.key_refusal(&opened.peer, best)
    }

    /// Takes entries whose signatures hold.
    pub(crate) fn revoke(&mut self, mut entries: Vec<Revocation>) {
        let known = &mut self.peers.revocations;
        entries.retain(|entry| {
            let is_news = entry.below > known.below(&entry.name);
            if is_news {
                let former = known.entries.insert(entry.name.clone(), entry.clone());
                known.digest ^= digest(entry) ^ former.as_ref().map_or(0, digest);
            }
            is_news
        });
        if entries.is_empty() {
            return;
        }
        for link in self.peers.links.keys().copied().collect::<Vec<_>>() {
            let Some(Session { opened, standing, .. }) = self.peers.links.get(&link) else {
                continue;
            };
            match self.link_refusal(opened) {
                Some(reason) => {
                    tracing::warn!("closing the link to {}: its key is revoked", opened.peer);
                    self.say_goodbye(link, true, &reason);
                }
                // A claim must be the first frame after the hello. The digests are compared later.
                None if matches!(standing, Standing::Greeting) => {}
                None => self.send_revocations(link, &entries),
            }
        }
        // A machine that has just joined shows itself by the revocation of its invitation's key.
        if entries.iter().any(|entry| self.is_here(&entry.name.clone().into())) {
            self.ask_about_own_aliases();
        }
    }

    fn send_revocations(&mut self, link: LinkId, entries: &[Revocation]) {
        for some in entries.chunks(ENTRIES_PER_FRAME) {
            self.send_frame(link, &Frame::Revoked(some.to_vec()));
        }
    }

    /// Both sides of a new link do this.
    pub(super) fn compare_revocations(&mut self, link: LinkId) {
        self.send_frame(link, &Frame::RevokedDigest(self.peers.revocations.digest));
    }

    pub(super) fn on_revoked_digest(&mut self, link: LinkId, digest: u64) {
        if digest != self.peers.revocations.digest {
            let all: Vec<_> = self.peers.revocations.entries.values().cloned().collect();
            self.send_revocations(link, &all);
        }
    }

    pub(super) fn on_revoked(&mut self, mut entries: Vec<Revocation>) {
        entries.retain(|entry| entry.below > self.peers.revocations.below(&entry.name));
        if !entries.is_empty() {
            self.outputs.push_back(Output::CheckRevocations(entries));
        }
    }

    /// A machine that its hub shuts out receives nothing, even if it has nothing to send.
    pub(crate) fn membership_problem(&self) -> Option<Problem> {
        let (hub, _) = self.config.inviter.as_ref()?;
        let reason = self.why_unlinked(hub)?;
        (reason.state() == LaneState::Untrusted)
            .then(|| Problem::ShutOut { hub: hub.clone(), reason })
    }

    /// A site's certificates end, and every link with them.
    pub(crate) fn certificate_problem(&self) -> Option<Problem> {
        const WARNING_MS: u64 = 30 * 86_400_000;
        let end = self.config.certificate_end.filter(|end| end.0 < self.now.wall.0 + WARNING_MS)?;
        Some(match end > self.now.wall {
            true => Problem::CertificateEnding { at: end },
            false => Problem::CertificateEnded { at: end },
        })
    }
}
