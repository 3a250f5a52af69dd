//! Tells when the round trip of a QUIC connection has changed.
//!
//! The engine's pings wait behind the messages on the link's stream, so on a full link only QUIC
//! knows how long the path is.

use std::sync::atomic::{AtomicU64, Ordering};

use quinn::Connection;
use waypost_api::Period;

/// A change is news if it exceeds this many milliseconds, plus an eighth of the round trip.
const LEAST_CHANGE_MS: u64 = 5;

pub(super) struct RoundTripGauge {
    connection: Option<Connection>,
    reported_ms: AtomicU64,
}

impl RoundTripGauge {
    /// Without a connection, as on TCP, there is never any news.
    pub(super) fn new(connection: Option<Connection>) -> Self {
        Self { connection, reported_ms: AtomicU64::new(u64::MAX) }
    }

    /// The round trip, at the first call and whenever it has changed since it was last returned.
    pub(super) fn news(&self) -> Option<Period> {
        let current = self.connection.as_ref()?.rtt().as_millis() as u64;
        let change = current.abs_diff(self.reported_ms.load(Ordering::Relaxed));
        (change > LEAST_CHANGE_MS + current / 8).then(|| {
            self.reported_ms.store(current, Ordering::Relaxed);
            Period(current)
        })
    }
}
