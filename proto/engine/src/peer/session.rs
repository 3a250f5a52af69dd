//! One connection to a peer: its frames, its liveness and its end.

use std::collections::BTreeMap;

use bytes::Bytes;
use waypost_api::text::one_line;
use waypost_api::wire::malformed;
use waypost_api::{DialFailure, Error, MachineName, Transport};

use super::channel::Channel;
use super::enrolment::ClaimProgress;
use super::handshake::Standing;
use crate::engine::{Engine, Task};
use crate::io::{ClientId, LinkId, LinkOpened, Output, TunnelId};
use crate::lane::{Inbound, Slots};
use crate::wire::link::Frame;

/// Also keeps a NAT's mapping alive.
const PING_MS: u64 = 5000;
/// A link is dead after this long, plus ten round trips, without a frame.
const SILENCE_MS: u64 = 20_000;
/// A link that lasted this long has proved its address, so the back-off starts over.
const PROVEN_MS: u64 = 2000;

pub(crate) struct Session {
    pub(crate) opened: LinkOpened,
    pub(crate) channel: Channel,
    pub(crate) inbound: waypost_storage::Map<u32, Inbound>,
    pub(crate) slots: Slots,
    pub(super) standing: Standing,
    pub(super) claim: ClaimProgress,
    /// The peer's clients, by their numbers there.
    pub(super) guests: BTreeMap<u64, ClientId>,
    pub(super) opened_at: u64,
    /// When another run of the peer last made this link prove itself.
    pub(super) probed_at: Option<u64>,
    heard_at: u64,
    pinged_at: u64,
}

impl Engine {
    pub(crate) fn on_link_opened(&mut self, link: LinkId, opened: LinkOpened) {
        opened.dial.iter().for_each(|dial| drop(self.peers.dials.remove(dial)));
        let (now, (channel, inbound, guests)) = (self.now.steady, Default::default());
        let session = Session {
            opened,
            channel,
            inbound,
            slots: Slots::default(),
            standing: Standing::Greeting,
            claim: ClaimProgress::default(),
            guests,
            opened_at: now,
            probed_at: None,
            heard_at: now,
            pinged_at: now,
        };
        self.peers.links.insert(link, session);
        self.schedule.at(now + PING_MS, Task::Liveness(link));
        self.greet(link);
    }

    pub(crate) fn on_link_frame(&mut self, link: LinkId, bytes: Bytes) {
        let Some(session) = self.peers.links.get_mut(&link) else { return };
        session.heard_at = self.now.steady;
        if bytes.is_empty() {
            return;
        }
        if let Err(error) = self.on_frame(link, bytes) {
            self.turn_away(link, &error);
        }
    }

    pub(super) fn turn_away(&mut self, link: LinkId, error: &Error) {
        if let Some(session) = self.peers.links.get(&link) {
            tracing::warn!(
                "closing the link to {} at {}: {error}",
                session.opened.peer,
                session.opened.remote
            );
        }
        self.say_goodbye(link, true, &error.message);
    }

    fn on_frame(&mut self, link: LinkId, bytes: Bytes) -> Result<(), Error> {
        let (frame, rest): (Frame, _) = postcard::take_from_bytes(&bytes).map_err(malformed)?;
        if !rest.is_empty() && !matches!(frame, Frame::Part { .. }) {
            return Err(malformed("bytes follow its end"));
        }
        self.judge_at_first_frame(link, &frame);
        let Some(session) = self.peers.links.get_mut(&link) else { return Ok(()) };
        match (frame, &mut session.standing) {
            (Frame::Goodbye { refused, reason }, _) => {
                let reason = one_line(&reason);
                self.drop_link(
                    link,
                    if refused {
                        DialFailure::Untrusted(reason)
                    } else {
                        DialFailure::NoAnswer(reason)
                    },
                );
            }
            (Frame::Hello(hello), Standing::Greeting) if !hello.runs.is_empty() => {
                self.begin_link(link, hello)
            }
            (Frame::Hello(_), _) | (_, Standing::Greeting) => {
                return Err(malformed("a link begins with one hello"));
            }
            (Frame::Ping(nonce), _) => self.send_frame(link, &Frame::Pong(nonce)),
            (Frame::Pong(sent_at), Standing::Waiting(_)) => self.probe_old_link(link, sent_at),
            (Frame::Enrolment(step), _) => self.on_enrolment_frame(link, step)?,
            // Held back, a pong would give a false round trip.
            (Frame::Pong(_), Standing::Applying(..)) => {}
            (_, Standing::Waiting(waiting) | Standing::Applying(waiting, _)) => {
                waiting.keep(bytes)?
            }
            (Frame::Pong(sent_at), _) => {
                session.channel.measured(self.now.steady.saturating_sub(sent_at));
                self.on_sign_of_life(link, sent_at);
            }
            (Frame::Part { channel, last }, _) => {
                self.on_part(link, channel, last, bytes.slice_ref(rest))?
            }
            (Frame::Clock(theirs), _) => {
                session.channel.clocks.on_reading(theirs, self.time.clock())
            }
            (Frame::Received(total), _) => self.on_received(link, total),
            (Frame::Open { lane, round, queue, epochs, need }, _) => {
                self.on_open(link, lane, round, queue, epochs, need)?
            }
            (Frame::Opened { lane, round, marks, answer }, _) => {
                self.on_opened(link, lane, round, marks, answer)
            }
            (Frame::Stored { lane, round, credit }, _) => self.on_stored(link, lane, round, credit),
            (Frame::Reopen { lane, round }, _) => self.on_reopen(link, lane, round),
            (Frame::Close { lane }, _) => self.on_close(link, lane),
            (Frame::Tunnel { number, to }, _) => self.on_tunnel(TunnelId { link, number }, to)?,
            (Frame::Piece { number, piece }, _) => {
                self.on_piece(TunnelId { link, number }, piece)?
            }
            (Frame::Where(name), _) => self.on_where(link, name),
            (Frame::There { name, address }, _) => self.on_there(link, &name, address),
            (Frame::RevokedDigest(digest), _) => self.on_revoked_digest(link, digest),
            (Frame::Revoked(entries), _) => self.on_revoked(entries),
        }
        Ok(())
    }

    pub(super) fn ping(&mut self, link: LinkId) {
        if let Some(session) = self.peers.links.get_mut(&link) {
            session.pinged_at = self.now.steady;
            self.send_frame(link, &Frame::Ping(self.now.steady));
        }
    }

    pub(crate) fn check_link(&mut self, link: LinkId) {
        self.check_waiting(link);
        let (Some(session), now) = (self.peers.links.get(&link), self.now.steady) else { return };
        let patience = SILENCE_MS + 10 * session.channel.round_trip.unwrap_or(1000);
        // A node that was itself suspended or starved has not been listening.
        let has_listened = now <= session.pinged_at + 2 * PING_MS;
        if now >= session.heard_at + patience && has_listened {
            return self.say_goodbye(
                link,
                false,
                &format!("nothing was heard for {} s", (now - session.heard_at) / 1000),
            );
        }
        let next =
            if now >= session.pinged_at + PING_MS { now } else { session.pinged_at } + PING_MS;
        if next == now + PING_MS && !matches!(session.standing, Standing::Greeting) {
            self.ping(link);
        } else if let Some(session) = self.peers.links.get_mut(&link) {
            session.pinged_at = next - PING_MS;
        }
        self.schedule.at(next, Task::Liveness(link));
    }

    pub(crate) fn on_link_closed(&mut self, link: LinkId, cause: String) {
        self.end_session(link, DialFailure::NoAnswer(one_line(&cause)));
    }

    pub(super) fn say_goodbye(&mut self, link: LinkId, refused: bool, reason: &str) {
        self.send_frame(link, &Frame::Goodbye { refused, reason: reason.into() });
        let reason = reason.to_owned();
        self.drop_link(
            link,
            if refused { DialFailure::Untrusted(reason) } else { DialFailure::NoAnswer(reason) },
        );
    }

    pub(super) fn say_goodbye_to(&mut self, name: &MachineName, refused: bool, reason: &str) {
        let links = self.peers.links.iter().filter(|(_, session)| session.opened.peer == *name);
        for link in links.map(|(link, _)| *link).collect::<Vec<_>>() {
            self.say_goodbye(link, refused, reason);
        }
    }

    pub(crate) fn close_links(&mut self) {
        let reason = format!("{} has stopped", self.state.name());
        while let Some(link) = self.peers.links.keys().next().copied() {
            self.say_goodbye(link, false, &reason);
        }
    }

    fn drop_link(&mut self, link: LinkId, why: DialFailure) {
        self.flush_link(link);
        self.outputs.push_back(Output::CloseLink { link });
        self.end_session(link, why);
    }

    fn end_session(&mut self, link: LinkId, why: DialFailure) {
        let Some(session) = self.peers.links.remove(&link) else { return };
        let name = session.opened.peer;
        session.inbound.keys().for_each(|lane| self.on_close(link, *lane));
        session.guests.values().for_each(|guest| self.close_client(*guest));
        self.fail_calls(link, &name);
        self.end_tunnels(link, &name);
        if self.link_to(&name) != Some(link) {
            if let Some(dial) = session.opened.dial {
                self.end_dial(&name, dial, Some(why));
            }
            return;
        }
        let now = self.now;
        let peer = self.peer(&name);
        (peer.link, peer.since) = (None, Some(now.wall));
        self.review_hub(&name);
        self.state
            .lanes_to(&name.clone().into(), None)
            .into_iter()
            .for_each(|lane| self.end_round(lane));
        if let DialFailure::NoAnswer(cause) = &why {
            tracing::info!("the link to {name} is down: {cause}");
        }
        self.clear_failures(&name, now.steady >= session.opened_at + PROVEN_MS);
        // Only a refusal says anything about the next try.
        let refusal = matches!(why, DialFailure::Untrusted(_)).then_some(why);
        if session.opened.transport != Transport::Quic {
            self.count_failure(&name, session.opened.transport, refusal.clone());
        }
        self.count_failure(&name, Transport::Quic, refusal);
        self.adopt_waiting(&name);
        self.schedule.now(Task::Peer(name));
    }
}
