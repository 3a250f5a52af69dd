//! Guests: programs on other machines that read this machine's queues through a link. Each guest is
//! served as a client of its own.

use std::collections::BTreeMap;

use crate::io::{ClientId, LinkId};

pub(super) const GUESTS_PER_LINK: usize = 1024;
/// Set in each guest's id. The node numbers its own clients below this.
const GUEST_BIT: u64 = 1 << 63;

/// The client id of each guest, by its link and its number on its own machine.
#[derive(Default)]
pub(super) struct Guests {
    by_link: BTreeMap<LinkId, BTreeMap<u64, ClientId>>,
    admitted: u64,
}

impl Guests {
    pub(super) fn get(&self, link: LinkId, number: u64) -> Option<ClientId> {
        self.by_link.get(&link)?.get(&number).copied()
    }

    /// Gives a new guest its id, unless the link has too many.
    pub(super) fn admit(&mut self, link: LinkId, number: u64) -> Option<ClientId> {
        let guests = self.by_link.entry(link).or_default();
        if guests.len() >= GUESTS_PER_LINK {
            return None;
        }
        self.admitted += 1;
        let id = ClientId(GUEST_BIT | self.admitted);
        guests.insert(number, id);
        Some(id)
    }

    pub(super) fn remove(&mut self, link: LinkId, number: u64) -> Option<ClientId> {
        self.by_link.get_mut(&link)?.remove(&number)
    }

    pub(super) fn remove_all(&mut self, link: LinkId) -> Vec<ClientId> {
        self.by_link.remove(&link).unwrap_or_default().into_values().collect()
    }
}
