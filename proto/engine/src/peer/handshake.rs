//! Which connection becomes a peer's one link.
//!
//! | the new connection's peer is | what happens |
//! |---|---|
//! | blocked, or has a replaced or revoked key | refused |
//! | showing an invitation's key to the hub | it is judged first, in [`super::enrolment`] |
//! | the same run of the node | both sides keep a direct one before a relayed one, and else the one that the lower name numbers higher |
//! | another run, with a newer key | it replaces the old link |
//! | another run | it waits, and is pinged; once it answers, the old link is: an answer means a clone, silence a restart |
//! | a run that does not follow the last one seen | it waits until it answers a ping: its hello may be a dead run's |

use bytes::Bytes;
use waypost_api::{Error, ErrorCode, Host, IncidentKind, MachineName, Transport};
use waypost_storage::Epoch;

use super::enrolment::{Awaited, remedy};
use crate::engine::{Engine, Task};
use crate::io::{Capability, LinkId};
use crate::wire::link::{Frame, Hello, LinkWord};

const PROBE_MS: u64 = 1500;
/// What a waiting connection may send meanwhile.
const KEPT_BYTES: usize = 16 << 20;

pub(super) enum Standing {
    /// Its hello has not come.
    Greeting,
    /// It has an invitation's key, and the hub has not admitted it yet.
    Applying(Waiting, Awaited),
    Waiting(Waiting),
    Active(Hello),
}

pub(super) struct Waiting {
    pub(super) hello: Hello,
    /// When it was pinged, or once it has answered, when the old link was.
    since: u64,
    /// When the old link's time to answer ends. `None` until this one has answered.
    until: Option<u64>,
    frames: Vec<Bytes>,
    bytes: usize,
}

impl Waiting {
    pub(super) fn new(hello: Hello, since: u64) -> Self {
        Self { hello, since, until: None, frames: Vec::new(), bytes: 0 }
    }

    pub(super) fn keep(&mut self, frame: Bytes) -> Result<(), Error> {
        self.bytes += frame.len() + size_of::<Bytes>();
        self.frames.push(frame);
        if self.bytes > KEPT_BYTES {
            Err(Error::new(ErrorCode::Protocol, "too much came before the link was accepted"))
        } else {
            Ok(())
        }
    }
}

/// Whether a node that has had these `runs` can be the one that was once seen as `seen`.
pub(super) fn descends(starts: u64, runs: &[Epoch], (seen_starts, seen): (u64, Epoch)) -> bool {
    runs.contains(&seen) || starts >= seen_starts.saturating_add(runs.len() as u64)
}

impl Engine {
    /// Whether both ends of `link` have `capability`. The answer is false until the link is in use,
    /// and does not change from then until it closes.
    pub fn link_has(&self, link: LinkId, capability: Capability) -> bool {
        let standing = self.peers.links.get(&link).map(|session| &session.standing);
        self.config.capabilities.contains(capability)
            && matches!(standing, Some(Standing::Active(hello))
                if hello.link.capabilities().contains(capability))
    }

    pub(super) fn greet(&mut self, link: LinkId) {
        let opened = self.peers.links[&link].opened.clone();
        let (name, here) = (&opened.peer, self.state.name().clone());
        let record = self.state.peers.get(name).cloned().unwrap_or_default();
        let has_quic = self
            .link_to(name)
            .is_some_and(|link| self.peers.links[&link].opened.transport == Transport::Quic);
        if *name == here {
            self.say_goodbye(link, true, &format!("both ends of this link are named {here}"));
        } else if record.blocked {
            self.say_goodbye(
                link,
                true,
                &format!("{here} has blocked {name}; there, run `waypost peer unblock {name}`"),
            );
        } else if let Some(reason) = self.link_refusal(&opened) {
            self.say_goodbye(link, true, &reason);
        } else if has_quic && opened.transport == Transport::Tcp && opened.dial.is_some() {
            self.say_goodbye(link, false, "QUIC has connected");
        } else {
            let (starts, runs, listen_port) =
                (self.state.starts, self.state.runs.clone(), self.config.listen_port);
            let frame = Frame::Hello(Hello {
                starts,
                runs,
                remembers: record.run,
                link: LinkWord::new(link.0, self.config.capabilities),
                listen_port,
            });
            self.send_frame(link, &frame);
        }
    }

    pub(super) fn shut_out(&mut self, name: &MachineName) {
        let reason = format!(
            "{} has blocked {name}; there, run `waypost peer unblock {name}`",
            self.state.name()
        );
        self.say_goodbye_to(name, true, &reason);
    }

    pub(super) fn on_hello(&mut self, link: LinkId, hello: Hello) {
        let opened = &self.peers.links[&link].opened;
        let Some((old, session)) =
            self.link_to(&opened.peer).map(|old| (old, &self.peers.links[&old]))
        else {
            let seen = self.state.peers.get(&opened.peer).and_then(|record| record.run);
            let follows = seen.is_none_or(|seen| descends(hello.starts, &hello.runs, seen));
            return if follows { self.adopt(link, hello) } else { self.keep_waiting(link, hello) };
        };
        let Standing::Active(old_hello) = &session.standing else { return };
        if opened.generation != session.opened.generation {
            let (winner, loser) = if opened.generation > session.opened.generation {
                (true, old)
            } else {
                (false, link)
            };
            let reason =
                format!("this key has been replaced by a newer one; {}", remedy(&opened.peer));
            self.say_goodbye(loser, true, &reason);
            return if winner {
                self.adopt(link, hello)
            };
        }
        if hello.runs.last() == old_hello.runs.last() {
            let [is_relayed, was_relayed] =
                [opened, &session.opened].map(|opened| opened.transport == Transport::Relay);
            let is_newer = if is_relayed != was_relayed {
                was_relayed
            } else if *self.state.name() < opened.peer {
                link > old
            } else {
                hello.link.number() > old_hello.link.number()
            };
            self.say_goodbye(
                if is_newer { old } else { link },
                false,
                "another connection has taken its place",
            );
            return if is_newer {
                self.adopt(link, hello)
            };
        }
        self.keep_waiting(link, hello);
    }

    fn keep_waiting(&mut self, link: LinkId, hello: Hello) {
        let since = self.now.steady;
        if let Some(session) = self.peers.links.get_mut(&link) {
            session.standing = Standing::Waiting(Waiting::new(hello, since));
        }
        self.ping(link);
    }

    /// A waiting connection has answered a ping that was sent at `sent_at`. So it is not one that
    /// an ended run left behind, and the old link has to prove itself.
    pub(super) fn probe_old_link(&mut self, link: LinkId, sent_at: u64) {
        let Some(old) = self.link_to(&self.peers.links[&link].opened.peer) else {
            return self.end_waiting(link, Self::adopt);
        };
        let now = self.now.steady;
        let until = now + PROBE_MS + 3 * self.peers.links[&old].channel.round_trip.unwrap_or(0);
        match self.peers.links.get_mut(&link).map(|session| &mut session.standing) {
            Some(Standing::Waiting(waiting))
                if waiting.until.is_none() && waiting.since <= sent_at =>
            {
                (waiting.since, waiting.until) = (now, Some(until));
            }
            _ => return,
        }
        if let Some(session) = self.peers.links.get_mut(&old) {
            session.probed_at = Some(now);
        }
        self.ping(old);
        self.schedule.at(until, Task::Liveness(link));
    }

    /// The connections of `name` that wait for the old one to prove dead, oldest first.
    /// With each, since when the old link is being probed for it.
    fn waiting(&self, name: &MachineName) -> Vec<(LinkId, Option<u64>)> {
        let of_peer = self.peers.links.iter().filter(|(_, session)| session.opened.peer == *name);
        of_peer
            .filter_map(|(link, session)| {
                if let Standing::Waiting(waiting) = &session.standing {
                    Some((*link, waiting.until.map(|_| waiting.since)))
                } else {
                    None
                }
            })
            .collect()
    }

    /// The peer on `link` has answered a ping that was sent at `sent_at`.
    pub(super) fn on_sign_of_life(&mut self, link: LinkId, sent_at: u64) {
        // Most pongs answer a routine ping, and a hub must not search its links for each.
        if self.peers.links[&link].probed_at.is_none_or(|probed_at| sent_at > probed_at) {
            return;
        }
        let first = self.peers.links[&link].opened.clone();
        for (clone, _) in self
            .waiting(&first.peer)
            .into_iter()
            .filter(|(_, since)| since.is_some_and(|since| since <= sent_at))
        {
            let (name, second) = (&first.peer, self.peers.links[&clone].opened.remote.ip());
            let text = format!(
                "two running nodes are both {name}, at {} and {second}; the second is held back with its messages until it \
                 gets its own identity (`waypost invite`, then `waypost join --clone FILE` there)",
                first.remote.ip()
            );
            self.say_goodbye(clone, true, &text);
            self.report(IncidentKind::Clone, text);
        }
    }

    pub(super) fn check_waiting(&mut self, link: LinkId) {
        let Some(super::Session { standing: Standing::Waiting(waiting), opened, .. }) =
            self.peers.links.get(&link)
        else {
            return;
        };
        let Some(until) = waiting.until else { return };
        if self.now.steady < until {
            return self.schedule.at(until, Task::Liveness(link));
        }
        let name = opened.peer.clone();
        match self.link_to(&name) {
            Some(old) => self.say_goodbye(old, false, &format!("{name} has restarted")),
            None => self.adopt_waiting(&name),
        }
    }

    /// The link to `name` has changed, so the connections that wait are looked at again.
    pub(super) fn adopt_waiting(&mut self, name: &MachineName) {
        for (link, _) in self.waiting(name).into_iter().rev() {
            self.end_waiting(link, Self::on_hello);
        }
    }

    pub(super) fn end_waiting(&mut self, link: LinkId, decide: fn(&mut Self, LinkId, Hello)) {
        let session = self.peers.links.get_mut(&link);
        let standing =
            session.map(|session| std::mem::replace(&mut session.standing, Standing::Greeting));
        if let Some(Standing::Waiting(waiting) | Standing::Applying(waiting, _)) = standing {
            decide(self, link, waiting.hello);
            waiting.frames.into_iter().for_each(|frame| self.on_link_frame(link, frame));
        }
    }

    fn adopt(&mut self, link: LinkId, hello: Hello) {
        let Some(opened) = self.peers.links.get(&link).map(|session| session.opened.clone()) else {
            return;
        };
        let (name, here) = (&opened.peer, self.state.name().clone());
        // Closing the old link may have let a waiting connection in.
        if self.link_to(name).is_some() {
            return self.on_hello(link, hello);
        }
        let record = self.state.peers.get(name).cloned().unwrap_or_default();
        if record.blocked || self.key_refusal(name, opened.generation).is_some() {
            return self.greet(link);
        }
        let advice =
            "messages that it had received may be missing, and those it had settled may come again";
        if record.run.is_some_and(|seen| !descends(hello.starts, &hello.runs, seen)) {
            let text = format!(
                "{name} is not the node that was last connected: it was wiped, put back from a copy, cloned or replaced; {advice}"
            );
            self.report(IncidentKind::Rollback, text);
        }
        if hello.remembers.is_some_and(|seen| !descends(self.state.starts, &self.state.runs, seen))
        {
            let text = format!(
                "{name} knew another run of {here}: this node was wiped, put back from a copy, cloned or replaced; {advice}"
            );
            self.report(IncidentKind::Rollback, text);
        }
        let called_from =
            std::net::SocketAddr::new(opened.remote.ip().to_canonical(), hello.listen_port)
                .to_string()
                .parse::<Host>()
                .ok();
        let seen_at = match opened.dial {
            _ if opened.transport == Transport::Relay => None,
            Some(_) => self.peer(name).hint_tried(opened.transport),
            None => called_from,
        };
        self.change_peer(name, |record| {
            record.generation = opened.generation;
            record.run = hello.runs.last().map(|epoch| (hello.starts, *epoch));
            record.seen_at = seen_at.or(record.seen_at.take());
        });
        if let Some(session) = self.peers.links.get_mut(&link) {
            session.standing = Standing::Active(hello);
        }
        let now = self.now.wall;
        let peer = self.peer(name);
        (peer.link, peer.since) = (Some(link), Some(now));
        opened.dial.into_iter().for_each(|dial| self.end_dial(name, dial, None));
        self.clear_failures(name, false);
        tracing::info!("linked to {name} at {} over {}", opened.remote, opened.transport);
        self.review_hub(name);
        self.drop_alias_of_member(name);
        if record.inviter {
            self.ask_about_own_aliases();
        }
        self.schedule.now(Task::Peer(name.clone()));
        self.compare_revocations(link);
        self.ping(link);
        self.state
            .lanes_to(&name.clone().into(), None)
            .into_iter()
            .for_each(|lane| self.wake_lane(lane));
        self.send_calls(name, link);
        // Those that waited without a link to be held against have one now.
        self.adopt_waiting(name);
    }
}
