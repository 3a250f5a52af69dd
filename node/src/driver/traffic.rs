//! Tells the engine what its links have cost. Meters are read when a link closes, when a local client
//! asks, and twice a minute for the questions of a hub, which only the engine sees.

use std::collections::HashMap;

use waypost_api::MachineName;
use waypost_engine::io::{Input, LinkId, Traffic};

use crate::link::{Link, Meter};

/// The meters of the open links.
#[derive(Default)]
pub(super) struct Meters(HashMap<LinkId, Account>);

struct Account {
    peer: MachineName,
    meter: Meter,
    /// What the engine has been told so far.
    told: Traffic,
}

impl Account {
    fn news(&mut self) -> Input {
        let reading = self.meter.read();
        // A QUIC reading can fall, when the connection moves from IPv6 to IPv4's shorter headers.
        let traffic = Traffic {
            sent: reading.sent.saturating_sub(self.told.sent),
            received: reading.received.saturating_sub(self.told.received),
        };
        self.told = reading;
        Input::Traffic { peer: self.peer.clone(), traffic }
    }
}

impl Meters {
    pub(super) fn open(&mut self, id: LinkId, link: &Link) {
        let peer = link.peer.name.clone();
        self.0.insert(id, Account { peer, meter: link.meter.clone(), told: Traffic::default() });
    }

    /// The link's last news, unless it has been closed before.
    pub(super) fn close(&mut self, id: LinkId) -> Option<Input> {
        Some(self.0.remove(&id)?.news())
    }

    /// What each link has sent and received since it was last read.
    pub(super) fn read_all(&mut self) -> Vec<Input> {
        self.0.values_mut().map(Account::news).collect()
    }
}
