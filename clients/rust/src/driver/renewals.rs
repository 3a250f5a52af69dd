//! When the leases that the program holds are renewed.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use crate::held_leases::HeldLeases;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Renewals {
    holds: Vec<(Instant, Weak<HeldLeases>)>,
    earliest: Option<Instant>,
}

impl Renewals {
    pub(super) fn add(&mut self, hold: &Arc<HeldLeases>) {
        if self.holds.len() == self.holds.capacity() {
            self.holds.retain(|(_, hold)| hold.strong_count() > 0);
            // Room for as many again, so that these sweeps stay rare.
            self.holds.reserve(self.holds.len());
        }
        let due = Instant::now() + (Duration::from(hold.period()) / 3).max(SHORTEST_PAUSE);
        self.holds.push((due, Arc::downgrade(hold)));
        self.earliest = Some(self.earliest.map_or(due, |earliest| earliest.min(due)));
    }

    pub(super) fn into_holds(self) -> impl Iterator<Item = Weak<HeldLeases>> {
        self.holds.into_iter().map(|(_, hold)| hold)
    }

    pub(super) fn earliest(&self) -> Option<Instant> {
        self.earliest
    }

    /// Those to renew now. They come due again by themselves.
    pub(super) fn take_due(&mut self) -> Vec<Arc<HeldLeases>> {
        let now = Instant::now();
        let due = self.holds.extract_if(.., |(due, _)| *due <= now);
        let due: Vec<Arc<HeldLeases>> = due.filter_map(|(_, hold)| hold.upgrade()).collect();
        self.earliest = self.holds.iter().map(|(due, _)| *due).min();
        due.iter().for_each(|hold| self.add(hold));
        due
    }
}
