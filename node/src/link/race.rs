//! Keeps a TCP dial from shaking hands while the QUIC dial beside it is getting through.
//!
//! TCP starts 0.3 s after QUIC, which on a slow link is before any answer can have come. But TCP
//! takes a round trip to connect, and by then QUIC's first answer is due, or nearly. If it comes, TCP
//! stands by instead of spending several kB on TLS. It stands by only for a few round trips, since
//! some firewalls pass the start of a QUIC handshake and nothing more.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use waypost_api::MachineName;

/// After QUIC's first answer, a link takes about four round trips more to come up.
const STAND_BY_ROUND_TRIPS: u32 = 8;
const LONGEST_STAND_BY: Duration = Duration::from_secs(10);
/// QUIC's first answer is awaited until this many of TCP's round trips after QUIC began.
const ANSWER_ROUND_TRIPS: u32 = 2;
const LONGEST_WAIT_FOR_ANSWER: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
enum Progress {
    Unanswered { began: Instant },
    Answered { round_trip: Duration },
    Connected { round_trip: Duration },
}

/// The latest QUIC dial to each peer.
#[derive(Default)]
pub(super) struct Races(Mutex<HashMap<MachineName, watch::Receiver<Progress>>>);

impl Races {
    /// Notes that a QUIC dial to `peer` begins. It lasts until the result is dropped.
    pub(super) fn lead(&self, peer: &MachineName) -> Lead {
        let began = Instant::now();
        let (progress, watcher) = watch::channel(Progress::Unanswered { began });
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(peer.clone(), watcher);
        Lead { progress, began }
    }

    /// The QUIC dial to `peer`, if one is under way.
    pub(super) fn follow(&self, peer: &MachineName) -> Option<Follower> {
        let dials = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_under_way = |watcher: &&watch::Receiver<Progress>| watcher.has_changed().is_ok();
        dials.get(peer).filter(is_under_way).cloned().map(Follower)
    }
}

/// A QUIC dial's side of the race.
pub(super) struct Lead {
    progress: watch::Sender<Progress>,
    began: Instant,
}

impl Lead {
    pub(super) fn on_answered(&self) {
        self.progress.send_replace(Progress::Answered { round_trip: self.began.elapsed() });
    }

    pub(super) fn on_connected(&self) {
        self.progress.send_modify(|progress| {
            if let Progress::Answered { round_trip } = *progress {
                *progress = Progress::Connected { round_trip };
            }
        });
    }
}

/// A TCP dial's side of the race.
#[derive(Clone)]
pub(super) struct Follower(watch::Receiver<Progress>);

impl Follower {
    /// Stands by while QUIC is likely to connect. If it has, returns the time within which its link
    /// should be up. `connecting_took` is how long TCP needed to connect.
    pub(super) async fn stand_by(self, connecting_took: Duration) -> Option<Duration> {
        let Self(mut watcher) = self;
        let progress = *watcher.borrow_and_update();
        if let Progress::Unanswered { began } = progress {
            let due = began + (connecting_took * ANSWER_ROUND_TRIPS).min(LONGEST_WAIT_FOR_ANSWER);
            timeout_at(due, watcher.changed()).await.ok()?.ok()?;
        }
        let progress = *watcher.borrow();
        let (Progress::Answered { round_trip } | Progress::Connected { round_trip }) = progress
        else {
            return None;
        };
        let patience = (round_trip * STAND_BY_ROUND_TRIPS).min(LONGEST_STAND_BY);
        let connected = watcher.wait_for(|progress| matches!(progress, Progress::Connected { .. }));
        matches!(timeout(patience, connected).await, Ok(Ok(_))).then_some(patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn race() -> (Lead, Follower) {
        let (races, peer) = (Races::default(), "hq".parse().expect("a name"));
        let lead = races.lead(&peer);
        (lead, races.follow(&peer).expect("QUIC is under way"))
    }

    #[tokio::test]
    async fn tcp_gives_way_to_quic_whose_answer_comes_a_moment_later() {
        let (lead, follower) = race();
        let quic = async {
            tokio::task::yield_now().await;
            lead.on_answered();
            lead.on_connected();
        };
        let (gave_way, ()) = tokio::join!(follower.stand_by(LONGEST_WAIT_FOR_ANSWER), quic);
        assert!(gave_way.is_some());
    }

    #[tokio::test]
    async fn tcp_goes_on_if_quic_gets_no_answer_or_no_further() {
        let (lead, follower) = race();
        assert_eq!(follower.clone().stand_by(Duration::ZERO).await, None);
        lead.on_answered();
        assert_eq!(follower.stand_by(Duration::ZERO).await, None);
    }
}
