//! The timing of one direction of a link: its rate, its queue and its delay.

use std::time::{Duration, Instant};

/// A router's usual buffer holds one round trip's worth, and at least this.
const SHORTEST_QUEUE: Duration = Duration::from_millis(100);

/// The same in both directions.
#[derive(Clone, Copy)]
pub struct Shape {
    pub round_trip: Duration,
    /// The share of packets that are lost at random.
    pub loss: f64,
    pub bytes_per_second: f64,
}

impl Shape {
    pub const fn new(round_trip_ms: u64, loss_percent: f64, kbit: u32) -> Self {
        Self {
            round_trip: Duration::from_millis(round_trip_ms),
            loss: loss_percent / 100.0,
            bytes_per_second: kbit as f64 * 125.0,
        }
    }

    /// What the link can carry in one direction.
    pub fn bytes_in(&self, time: Duration) -> f64 {
        self.bytes_per_second * time.as_secs_f64()
    }
}

pub struct Wire {
    busy_until: Instant,
    random: fastrand::Rng,
}

impl Wire {
    pub fn new(now: Instant) -> Self {
        Self { busy_until: now, random: fastrand::Rng::new() }
    }

    /// When an IP packet that is sent `now` arrives, unless the queue is full or it is lost. A lost
    /// packet has used the link, as on a radio.
    pub fn arrival(&mut self, shape: &Shape, now: Instant, bytes: usize) -> Option<Instant> {
        if self.busy_until > now + shape.round_trip.max(SHORTEST_QUEUE) {
            return None;
        }
        let sending = Duration::from_secs_f64(bytes as f64 / shape.bytes_per_second);
        self.busy_until = self.busy_until.max(now) + sending;
        (self.random.f64() >= shape.loss).then(|| self.busy_until + shape.round_trip / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_the_links_rate_and_one_buffer() {
        let (now, shape) = (Instant::now(), Shape::new(100, 0.0, 50_000));
        let mut wire = Wire::new(now);
        let arrivals: Vec<_> = (0..1000).filter_map(|_| wire.arrival(&shape, now, 1250)).collect();
        assert_eq!(arrivals[0] - now, Duration::from_micros(50_200));
        assert_eq!(arrivals[100] - arrivals[0], Duration::from_millis(20));
        assert_eq!(arrivals.len(), 501);
    }

    #[test]
    fn loses_its_share_of_packets() {
        let (now, shape) = (Instant::now(), Shape::new(100, 10.0, 50_000));
        let mut wire = Wire { busy_until: now, random: fastrand::Rng::with_seed(1) };
        let arrived = (0..10_000).filter_map(|_| wire.arrival(&shape, now, 40)).count();
        assert!((8_900..9_100).contains(&arrived), "{arrived}");
    }
}
