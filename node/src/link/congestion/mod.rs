//! Congestion control for QUIC that tells random loss from congestion.
//!
//! Cubic takes every loss for congestion, and so leaves most of a lossy link unused. This
//! controller runs quinn's Cubic and keeps its window between two bounds, which come from the
//! measured delivery rate and round trip (see [`path`]). On a clean link Cubic stays in charge, so
//! the connection shares the link as TCP does.
//!
//! The window is the only lever: quinn paces at 1.25 windows per smoothed round trip, whatever the
//! controller reports as its rate.

mod ceiling;
mod delivery;
mod path;
mod round;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn_proto::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::{AckFrequencyConfig, RttEstimator, TransportConfig};

use self::path::Path;

/// How long the peer may hold an ack back to cover a second packet; quinn lowers it to the round
/// trip. With the default of 25 ms, every packet on a link below 500 kbit/s costs an ack of its own.
const MAX_ACK_DELAY: Duration = Duration::from_millis(200);

/// Sets the congestion controller, and the ack frequency that goes with it.
pub(super) fn configure(transport: &mut TransportConfig) {
    let mut acks = AckFrequencyConfig::default();
    acks.max_ack_delay(Some(MAX_ACK_DELAY));
    transport.ack_frequency_config(Some(acks)).congestion_controller_factory(Arc::new(Factory));
}

struct Factory;

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let cubic = Arc::new(CubicConfig::default()).build(now, mtu);
        let path = Path::new(now, mtu.into(), cubic.initial_window());
        Box::new(BoundedCubic { cubic, path })
    }
}

struct BoundedCubic {
    cubic: Box<dyn Controller>,
    path: Path,
}

impl Controller for BoundedCubic {
    fn on_ack(
        &mut self,
        now: Instant,
        sent: Instant,
        bytes: u64,
        app_limited: bool,
        rtt: &RttEstimator,
    ) {
        // Cubic must not grow a window that is not in use, since no loss would ever correct it.
        let is_unused = app_limited || self.cubic.window() > self.path.upper_bound();
        self.cubic.on_ack(now, sent, bytes, is_unused, rtt);
        self.path.on_ack(sent, bytes);
    }

    fn on_end_acks(
        &mut self,
        now: Instant,
        in_flight: u64,
        app_limited: bool,
        largest_acked: Option<u64>,
    ) {
        self.cubic.on_end_acks(now, in_flight, app_limited, largest_acked);
        self.path.on_end_acks(now, in_flight, self.window());
    }

    fn on_congestion_event(
        &mut self,
        now: Instant,
        sent: Instant,
        is_persistent: bool,
        lost_bytes: u64,
    ) {
        self.cubic.on_congestion_event(now, sent, is_persistent, lost_bytes);
        if is_persistent {
            // After an outage the path may be another one.
            self.path = Path::new(now, self.path.mtu, self.initial_window());
        } else if lost_bytes == 0 {
            // This is how quinn reports an ECN mark.
            self.path.on_congestion_mark();
        } else {
            self.path.on_loss(sent, lost_bytes);
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
        self.path.mtu = mtu.into();
    }

    fn window(&self) -> u64 {
        self.cubic.window().clamp(self.path.lower_bound(), self.path.upper_bound())
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), path: self.path.clone() })
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
