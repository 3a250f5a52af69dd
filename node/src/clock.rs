//! The time that a node sees.

use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::Instant;
use waypost_api::{Period, Timestamp};
use waypost_engine::io::Now;
use waypost_storage::SteadyTime;

/// The system's time, which a test can move. Clones share their moves.
#[derive(Clone, Debug)]
pub struct Clock {
    origin: Instant,
    offsets: watch::Sender<Offsets>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Offsets {
    wall_ms: i64,
    steady_ms: u64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { origin: Instant::now(), offsets: watch::Sender::default() }
    }
}

impl Clock {
    /// Reads the wall clock and the steady clock together.
    pub fn now(&self) -> Now {
        let offsets = *self.offsets.borrow();
        Now {
            wall: Timestamp(system_ms().saturating_add_signed(offsets.wall_ms)),
            steady: SteadyTime(self.origin.elapsed().as_millis() as u64 + offsets.steady_ms),
            asleep: Period(crate::platform::time_asleep().as_millis() as u64),
        }
    }

    /// Lets `time` pass at once: leases, delays and time-outs run out as they would have.
    pub fn advance(&self, time: Duration) {
        let step_ms = Period::from(time).0;
        self.offsets.send_modify(|offsets| {
            offsets.wall_ms = offsets.wall_ms.saturating_add_unsigned(step_ms);
            offsets.steady_ms += step_ms;
        });
    }

    /// Sets the date, as an operator or a flat battery does. No time passes.
    pub fn set_wall(&self, wall: Timestamp) {
        self.offsets.send_modify(|offsets| offsets.wall_ms = wall.0 as i64 - system_ms() as i64);
    }

    /// When [`Now::steady`] reaches `steady`, unless the clock is moved first.
    pub(crate) fn instant(&self, steady: SteadyTime) -> Instant {
        self.origin
            + Duration::from_millis(steady.0.saturating_sub(self.offsets.borrow().steady_ms))
    }

    pub(crate) fn moves(&self) -> watch::Receiver<Offsets> {
        self.offsets.subscribe()
    }
}

fn system_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
