//! Telling a dead connection from a quiet one with few packets, and measuring the round trip.
//!
//! | the connection | what is sent |
//! |---|---|
//! | awaits an answer, or receives a long frame | a ping every 5 s |
//! | is idle | a ping after 17 s of silence, by the end that dialled |
//! | is idle and metered | a heartbeat after about 26 s of silence, by each end in turn |
//!
//! A ping and its pong take three packets with the transport's ack, and a heartbeat takes two. Either
//! keeps a NAT's mapping alive. An end that misses the other's sign of life begins to ping, and only
//! unanswered pings end a connection.

use waypost_api::Period;
use waypost_storage::SteadyTime;

/// The time between the pings of a busy connection, and the longest between two checks of any.
const CHECK_INTERVAL: Period = Period::seconds(5);
/// Below the 20 s after which the most forgetful NATs drop a mapping.
const IDLE_PING_AFTER: Period = Period::seconds(17);
/// The end that was called may be outside a NAT that forgets after 30 s, so it has the shorter wait.
/// The difference also settles which end begins.
const CALLED_HEARTBEAT_AFTER: Period = Period::seconds(25);
const CALLER_HEARTBEAT_AFTER: Period = Period::seconds(27);
/// How late, beyond a round trip, the other end's sign of life may be before this end pings.
const GRACE: Period = Period::seconds(2);
/// A connection is dead when pings have been unanswered for this long, plus ten round trips.
const ANSWER_LIMIT: Period = Period::seconds(15);
/// Less of a tunnel's data than this, such as a relayed link's signs of life, delays no ping.
const DELAYING_BYTES: u64 = 1 << 10;
/// Stands in for the round trip until it has been measured.
const ASSUMED_ROUND_TRIP: Period = Period::seconds(1);

/// Which end of the connection this node is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Caller,
    Called,
}

/// How closely a connection is watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    /// This node waits for the peer, as for the ack of a batch.
    Busy,
    Idle,
    /// Idle, and both ends know the link to be metered.
    Metered,
}

/// A frame that shows the peer that this node is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    Ping,
    Heartbeat,
}

/// When one connection last heard from its peer, and what it has sent to hear more.
pub(super) struct Liveness {
    role: Role,
    heard_at: SteadyTime,
    pinged_at: SteadyTime,
    checked_at: SteadyTime,
    /// When the first ping since the peer was last heard was sent.
    unanswered_since: Option<SteadyTime>,
    /// When this end sent a heartbeat, if it has heard nothing since.
    heartbeat_at: Option<SteadyTime>,
    /// The peer is sending bytes that draw no prompt answer. Its own pings queue behind those, so it
    /// depends on this end's.
    owes_ping: bool,
    /// The data of tunnels that has come since the last check.
    tunnel_bytes: u64,
    round_trip: Option<Period>,
}

impl Liveness {
    pub(super) fn new(role: Role, now: SteadyTime) -> Self {
        Self {
            role,
            heard_at: now,
            pinged_at: now,
            checked_at: now,
            unanswered_since: None,
            heartbeat_at: None,
            owes_ping: false,
            tunnel_bytes: 0,
            round_trip: None,
        }
    }

    pub(super) fn on_heard(&mut self, now: SteadyTime) {
        self.heard_at = now;
        self.unanswered_since = None;
        self.heartbeat_at = None;
    }

    /// Some bytes of a long frame have come.
    pub(super) fn on_unfinished_frame(&mut self) {
        self.owes_ping = true;
    }

    /// A piece of a tunnel has come, in a frame of `bytes`.
    pub(super) fn on_tunnel_piece(&mut self, bytes: u64) {
        self.tunnel_bytes += bytes;
        self.owes_ping |= self.tunnel_bytes >= DELAYING_BYTES;
    }

    pub(super) fn on_pinged(&mut self, now: SteadyTime) {
        self.pinged_at = now;
        self.unanswered_since.get_or_insert(now);
        self.owes_ping = false;
    }

    pub(super) fn round_trip(&self) -> Option<Period> {
        self.round_trip
    }

    /// Takes a shorter round trip at once. A longer one may be only queueing, and is followed slowly.
    pub(super) fn on_round_trip(&mut self, sample: Period) {
        self.round_trip = Some(match self.round_trip {
            Some(old) if old < sample => Period(old.0 + (sample.0 - old.0) / 8),
            _ => sample,
        });
    }

    /// Returns the sign that must be sent now, if any. The error is how long the peer has been silent,
    /// when that is long enough to give the connection up.
    pub(super) fn check(&mut self, watch: Watch, now: SteadyTime) -> Result<Option<Sign>, Period> {
        // A node that has missed its own checks was suspended or starved, and has not been listening.
        let has_listened = now <= self.checked_at + CHECK_INTERVAL + CHECK_INTERVAL;
        self.checked_at = now;
        self.tunnel_bytes = 0;
        let limit = Period(ANSWER_LIMIT.0 + 10 * self.expected_round_trip().0);
        if has_listened && self.unanswered_since.is_some_and(|since| now > since + limit) {
            return Err(now.since(self.heard_at));
        }
        let (sign, due) = self.next_sign(watch);
        if now < due {
            return Ok(None);
        }
        match sign {
            Sign::Ping => self.on_pinged(now),
            Sign::Heartbeat => self.heartbeat_at = Some(now),
        }
        Ok(Some(sign))
    }

    /// When to check again. An idle connection is checked too, since it may have become busy.
    pub(super) fn next_check(&self, watch: Watch) -> SteadyTime {
        let (_, due) = self.next_sign(watch);
        due.min(self.checked_at + CHECK_INTERVAL)
    }

    fn next_sign(&self, watch: Watch) -> (Sign, SteadyTime) {
        if watch == Watch::Busy || self.unanswered_since.is_some() || self.owes_ping {
            return (Sign::Ping, self.pinged_at + CHECK_INTERVAL);
        }
        let lateness = Period(GRACE.0 + self.expected_round_trip().0);
        match (watch, self.role, self.heartbeat_at) {
            (Watch::Metered, _, Some(own)) => (Sign::Ping, own + CALLER_HEARTBEAT_AFTER + lateness),
            (Watch::Metered, Role::Caller, None) => {
                (Sign::Heartbeat, self.heard_at + CALLER_HEARTBEAT_AFTER)
            }
            (Watch::Metered, Role::Called, None) => {
                (Sign::Heartbeat, self.heard_at + CALLED_HEARTBEAT_AFTER)
            }
            (_, Role::Caller, _) => (Sign::Ping, self.heard_at + IDLE_PING_AFTER),
            (_, Role::Called, _) => (Sign::Ping, self.heard_at + IDLE_PING_AFTER + lateness),
        }
    }

    fn expected_round_trip(&self) -> Period {
        self.round_trip.unwrap_or(ASSUMED_ROUND_TRIP)
    }
}

#[cfg(test)]
mod tests {
    use super::Sign::{Heartbeat, Ping};
    use super::*;

    fn connection(role: Role) -> Liveness {
        let mut liveness = Liveness::new(role, SteadyTime(0));
        liveness.on_round_trip(Period(100));
        liveness
    }

    /// The first two signs that a silent peer is sent and when it is given up, in whole seconds.
    fn in_silence(mut liveness: Liveness, watch: Watch) -> (Vec<(u64, Sign)>, u64) {
        let mut signs = Vec::new();
        loop {
            let now = liveness.next_check(watch);
            match liveness.check(watch, now) {
                Ok(sign) => signs.extend(sign.map(|sign| (now.0 / 1000, sign))),
                Err(silence) => return (signs[..2].to_vec(), silence.0 / 1000),
            }
        }
    }

    #[test]
    fn the_less_a_connection_has_to_do_the_later_it_asks() {
        let cases = [
            (Watch::Busy, Role::Called, [(5, Ping), (10, Ping)], 25),
            (Watch::Idle, Role::Caller, [(17, Ping), (22, Ping)], 37),
            (Watch::Idle, Role::Called, [(19, Ping), (24, Ping)], 39),
            (Watch::Metered, Role::Called, [(25, Heartbeat), (54, Ping)], 74),
            (Watch::Metered, Role::Caller, [(27, Heartbeat), (56, Ping)], 76),
        ];
        for (watch, role, signs, dead_at) in cases {
            assert_eq!(in_silence(connection(role), watch), (signs.to_vec(), dead_at));
        }
    }

    #[test]
    fn the_sender_of_a_long_frame_is_pinged() {
        let mut liveness = connection(Role::Called);
        liveness.on_heard(SteadyTime(4000));
        liveness.on_unfinished_frame();
        assert_eq!(liveness.check(Watch::Metered, SteadyTime(5000)), Ok(Some(Ping)));
    }

    #[test]
    fn a_busy_tunnel_draws_a_ping_and_an_idle_one_does_not() {
        let signs = [40, 4000].map(|bytes| {
            let mut liveness = connection(Role::Called);
            liveness.on_tunnel_piece(bytes);
            liveness.check(Watch::Metered, SteadyTime(5000))
        });
        assert_eq!(signs, [Ok(None), Ok(Some(Ping))]);
    }

    #[test]
    fn silence_is_fatal_only_while_this_node_has_been_listening() {
        let mut liveness = connection(Role::Caller);
        liveness.on_pinged(SteadyTime(0));
        assert_eq!(liveness.check(Watch::Busy, SteadyTime(60_000)), Ok(Some(Ping)));
        assert_eq!(liveness.check(Watch::Busy, SteadyTime(65_000)), Err(Period(65_000)));
    }

    #[test]
    fn the_round_trip_rises_slowly_and_falls_at_once() {
        let mut liveness = connection(Role::Caller);
        let estimates = [100, 900, 50].map(|sample| {
            liveness.on_round_trip(Period(sample));
            liveness.round_trip().unwrap().0
        });
        assert_eq!(estimates, [100, 200, 50]);
    }
}
