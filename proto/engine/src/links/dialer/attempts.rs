//! The tries to reach one peer on each transport: which is due when, and why they have failed.

use std::ops::{Index, IndexMut};

use waypost_api::{DialFailure, Host, MachineName, Period, Transport, WaitReason};
use waypost_storage::SteadyTime;

use super::backoff::Backoff;
use crate::io::DialId;

/// In the order of preference.
pub(super) const TRANSPORTS: [Transport; 3] = [Transport::Quic, Transport::Tcp, Transport::Relay];
/// How long QUIC is tried alone, before TCP is tried beside it.
const TCP_AFTER: Period = Period(300);
/// How long the direct transports are tried alone, before a hub is asked to relay.
const RELAY_AFTER: Period = Period::seconds(2);

/// The tries on one transport.
#[derive(Default)]
pub(super) struct Attempt {
    /// The try under way. It lasts until its connection is accepted or closed.
    pub(super) dial: Option<DialId>,
    /// Where the last try was made.
    pub(super) address: Option<Host>,
    /// Why the last try failed, while that is still worth showing.
    pub(super) failure: Option<DialFailure>,
    pub(super) backoff: Backoff,
}

impl Attempt {
    fn has_failed(&self) -> bool {
        self.backoff.failures() > 0
    }

    fn cause_of_silence(&self) -> Option<String> {
        match &self.failure {
            Some(DialFailure::NoAnswer(cause)) => Some(cause.clone()),
            _ => None,
        }
    }
}

/// The tries to reach one peer, indexed by transport.
#[derive(Default)]
pub(super) struct Attempts {
    quic: Attempt,
    tcp: Attempt,
    relay: Attempt,
}

impl Attempts {
    /// When `transport` is to be tried next. Returns `None` while a try is under way on it, or while
    /// a better transport has not been tried.
    pub(super) fn next_try(&self, transport: Transport, longest: Period) -> Option<SteadyTime> {
        let attempt = &self[transport];
        if attempt.dial.is_some() {
            return None;
        }
        let after_backoff = attempt.backoff.next_try(longest);
        let head_start = match transport {
            Transport::Quic => return Some(after_backoff),
            Transport::Tcp if self.quic.has_failed() => return Some(after_backoff),
            Transport::Relay if self.quic.has_failed() && self.tcp.has_failed() => {
                return Some(after_backoff);
            }
            Transport::Tcp => TCP_AFTER,
            Transport::Relay => RELAY_AFTER,
        };
        let quic_was_tried = self.quic.dial.is_some() || self.quic.has_failed();
        quic_was_tried.then(|| after_backoff.max(self.quic.backoff.last_activity() + head_start))
    }

    /// The transport on which `dial` is under way.
    pub(super) fn transport_of(&self, dial: DialId) -> Option<Transport> {
        TRANSPORTS.into_iter().find(|transport| self[*transport].dial == Some(dial))
    }

    /// Forgets why earlier tries failed. The back-off stays.
    pub(super) fn forget_causes(&mut self) {
        for transport in TRANSPORTS {
            self[transport].failure = None;
        }
    }

    pub(super) fn reset_backoff(&mut self) {
        for transport in TRANSPORTS {
            self[transport].backoff.reset();
        }
    }

    /// Explains why there is no link to `peer`. A definite failure says more than silence does.
    pub(super) fn wait_reason(&self, peer: MachineName) -> WaitReason {
        if let Some(DialFailure::Untrusted(cause)) = &self.relay.failure {
            return WaitReason::RelayedLinkRefused { peer, cause: cause.clone() };
        }
        let most_telling = [&self.quic, &self.tcp]
            .into_iter()
            .filter_map(|attempt| Some((attempt, attempt.failure.as_ref()?)))
            .min_by_key(|(_, failure)| matches!(failure, DialFailure::NoAnswer(_)));
        let Some((attempt, failure)) = most_telling else { return WaitReason::Connecting { peer } };
        let address = attempt.address.clone();
        let relay = self.relay.cause_of_silence();
        match failure.clone() {
            DialFailure::Unresolved(cause) => {
                WaitReason::Unresolved { peer, address, cause, relay }
            }
            DialFailure::Untrusted(cause) => WaitReason::LinkRefused { peer, address, cause },
            DialFailure::WrongName(found) => WaitReason::WrongMachine { peer, address, found },
            DialFailure::NoAnswer(_) => {
                let udp = self.quic.cause_of_silence();
                let tcp = self.tcp.cause_of_silence();
                WaitReason::NoAnswer { peer, address, udp, tcp, relay }
            }
        }
    }
}

impl Index<Transport> for Attempts {
    type Output = Attempt;

    fn index(&self, transport: Transport) -> &Attempt {
        match transport {
            Transport::Quic => &self.quic,
            Transport::Tcp => &self.tcp,
            Transport::Relay => &self.relay,
        }
    }
}

impl IndexMut<Transport> for Attempts {
    fn index_mut(&mut self, transport: Transport) -> &mut Attempt {
        match transport {
            Transport::Quic => &mut self.quic,
            Transport::Tcp => &mut self.tcp,
            Transport::Relay => &mut self.relay,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_tries(attempts: &Attempts) -> [Option<u64>; 3] {
        TRANSPORTS.map(|transport| attempts.next_try(transport, Period(4000)).map(|at| at.0))
    }

    #[test]
    fn each_fallback_waits_until_the_better_transports_have_had_their_chance() {
        let mut attempts = Attempts::default();
        assert_eq!(next_tries(&attempts), [Some(0), None, None]);
        attempts.quic.dial = Some(DialId(1));
        attempts.quic.backoff.record_try(SteadyTime(1000));
        assert_eq!(next_tries(&attempts), [None, Some(1300), Some(3000)]);
        attempts.quic.dial = None;
        attempts.quic.backoff.record_failure(SteadyTime(1100), 100);
        assert_eq!(next_tries(&attempts), [Some(1300), Some(0), Some(3100)]);
        attempts.tcp.backoff.record_failure(SteadyTime(1200), 100);
        assert_eq!(next_tries(&attempts), [Some(1300), Some(1400), Some(0)]);
    }

    #[test]
    fn a_refusal_is_shown_before_silence() {
        let mut attempts = Attempts::default();
        attempts.quic.failure = Some(DialFailure::NoAnswer("timed out".into()));
        attempts.tcp.failure = Some(DialFailure::Untrusted("blocked".into()));
        let reason = attempts.wait_reason("shop".parse().unwrap());
        assert!(matches!(reason, WaitReason::LinkRefused { cause, .. } if cause == "blocked"));
    }
}
