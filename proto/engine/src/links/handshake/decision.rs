//! The handshake's decision table: what becomes of a connection whose hello has arrived.
//!
//! Both ends decide by themselves, and must keep the same connection. So the table uses only facts
//! that both know.

use waypost_api::Transport;
use waypost_storage::Epoch;

use crate::wire::link::Hello;

/// What the table needs to know about one of two connections to the same peer.
#[derive(Clone, Copy)]
pub(super) struct Contender {
    /// The generation of the peer's key.
    pub(super) generation: u64,
    /// The epoch of the peer's run.
    pub(super) run: Option<Epoch>,
    pub(super) transport: Transport,
    /// The number that the node with the lower name has given the connection.
    pub(super) number: u64,
}

/// What becomes of a new connection.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// The connection becomes the peer's first link.
    Accept,
    /// The connection waits until pings have shown which of the peer's runs are alive.
    Probe,
    /// The existing link is closed, and the connection takes its place.
    Replace(Loss),
    /// The connection is closed.
    Reject(Loss),
}

/// Why one of two connections loses.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Loss {
    /// The other connection has a newer key.
    OlderKey,
    /// Both connections lead to the same run, as when both nodes dial at once.
    Duplicate,
}

/// Decides on a connection to a peer that has no link. `last_seen` is the peer's count of starts and
/// its epoch when it was last linked.
pub(super) fn decide_alone(hello: &Hello, last_seen: Option<(u64, Epoch)>) -> Decision {
    // A hello that does not follow the last run seen may be a late one from a run that has ended.
    // Accepting it at once would report a rollback that never happened.
    if follows(hello.starts, &hello.runs, last_seen) { Decision::Accept } else { Decision::Probe }
}

/// Decides on the connection `new` to a peer that has the link `old`.
pub(super) fn decide_between(new: Contender, old: Contender) -> Decision {
    if new.generation > old.generation {
        return Decision::Replace(Loss::OlderKey);
    }
    if new.generation < old.generation {
        return Decision::Reject(Loss::OlderKey);
    }
    if new.run != old.run {
        return Decision::Probe;
    }
    let rank = |contender: Contender| (contender.transport != Transport::Relay, contender.number);
    if rank(new) > rank(old) {
        Decision::Replace(Loss::Duplicate)
    } else {
        Decision::Reject(Loss::Duplicate)
    }
}

/// Whether a node that has started `starts` times, with `runs` as its latest epochs, can be the node
/// that was `last_seen`. A node lists only its latest epochs, so one that has started too often since
/// then gets the benefit of the doubt.
pub(super) fn follows(starts: u64, runs: &[Epoch], last_seen: Option<(u64, Epoch)>) -> bool {
    last_seen.is_none_or(|(seen_starts, seen_epoch)| {
        runs.contains(&seen_epoch) || starts >= seen_starts.saturating_add(runs.len() as u64)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::Capabilities;
    use crate::wire::link::LinkWord;

    const OLD: Contender =
        Contender { generation: 2, run: Some(Epoch(7)), transport: Transport::Quic, number: 10 };

    /// Decides on a node that has started ten times, and lists the epochs 8, 9 and 10.
    fn alone(last_seen: Option<(u64, Epoch)>) -> Decision {
        let hello = Hello {
            starts: 10,
            runs: [8, 9, 10].map(Epoch).into(),
            remembers: None,
            link: LinkWord::new(1, Capabilities::NONE),
            listen_port: 1,
        };
        decide_alone(&hello, last_seen)
    }

    #[test]
    fn a_new_peer_or_a_later_run_is_accepted() {
        assert_eq!(alone(None), Decision::Accept);
        assert_eq!(alone(Some((9, Epoch(9)))), Decision::Accept);
        assert_eq!(alone(Some((7, Epoch(7)))), Decision::Accept, "too long ago to be listed");
    }

    #[test]
    fn a_run_that_does_not_follow_the_last_one_seen_is_probed() {
        for seen_starts in [8, 11, u64::MAX] {
            assert_eq!(alone(Some((seen_starts, Epoch(99)))), Decision::Probe);
        }
    }

    #[test]
    fn the_newer_key_wins_whatever_else_differs() {
        let newer = Contender {
            generation: 3,
            run: Some(Epoch(8)),
            transport: Transport::Relay,
            number: 1,
        };
        assert_eq!(decide_between(newer, OLD), Decision::Replace(Loss::OlderKey));
        assert_eq!(decide_between(OLD, newer), Decision::Reject(Loss::OlderKey));
    }

    #[test]
    fn another_run_with_the_same_key_is_probed() {
        assert_eq!(decide_between(Contender { run: Some(Epoch(8)), ..OLD }, OLD), Decision::Probe);
    }

    #[test]
    fn within_one_run_a_direct_connection_beats_a_relayed_one() {
        let relayed = Contender { transport: Transport::Relay, number: 11, ..OLD };
        assert_eq!(decide_between(relayed, OLD), Decision::Reject(Loss::Duplicate));
        assert_eq!(decide_between(OLD, relayed), Decision::Replace(Loss::Duplicate));
    }

    #[test]
    fn otherwise_the_higher_number_wins_in_either_order_of_arrival() {
        let later = Contender { transport: Transport::Tcp, number: 11, ..OLD };
        assert_eq!(decide_between(later, OLD), Decision::Replace(Loss::Duplicate));
        assert_eq!(decide_between(OLD, later), Decision::Reject(Loss::Duplicate));
    }
}
