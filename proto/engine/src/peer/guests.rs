//! Serving other machines' programs, each as a client of its own.

use waypost_api::{Caller, Command, Error, ErrorCode, Reply};

use crate::engine::{Asker, Engine};
use crate::io::{ClientId, LinkId};
use crate::wire::link::Parcel;

const GUESTS_PER_LINK: usize = 1024;

impl Engine {
    pub(super) fn on_guest_request(
        &mut self,
        link: LinkId,
        number: u64,
        id: u64,
        command: Command,
    ) {
        let Some(session) = self.peers.links.get_mut(&link) else { return };
        let client = match session.guests.get(&number) {
            Some(client) => *client,
            None if session.guests.len() >= GUESTS_PER_LINK => {
                let text = format!(
                    "{GUESTS_PER_LINK} programs on one machine already read from {}; close some",
                    self.state.name()
                );
                return self.answer_guest(link, id, Err(Error::new(ErrorCode::Busy, text)));
            }
            None => {
                self.peers.guests_met += 1;
                let (client, peer) =
                    (ClientId(1 << 63 | self.peers.guests_met), session.opened.peer.clone());
                session.guests.insert(number, client);
                self.open_client(client, Caller::Machine(peer), Some(link));
                client
            }
        };
        self.on_request(Asker { client, id }, command);
    }

    pub(super) fn on_hangup(&mut self, link: LinkId, number: u64) {
        if let Some(client) =
            self.peers.links.get_mut(&link).and_then(|session| session.guests.remove(&number))
        {
            self.close_client(client);
        }
    }

    pub(crate) fn answer_guest(&mut self, link: LinkId, id: u64, result: Result<Reply, Error>) {
        self.send_parcel(link, &Parcel::Response { id, result });
    }
}
