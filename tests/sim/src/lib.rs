//! A deterministic simulator: the real engine and the real store, on a virtual clock, network and
//! disk. One seed gives one run, exactly.
//!
//! ```
//! use waypost_sim::{World, days};
//!
//! let mut world = World::seeded();
//! let (ship, shore) = world.pair("ship", "shore");
//! world.create_queue(shore, "orders");
//! world.cut_link(ship, shore);
//! world.send(ship, "orders@shore", "40 crates");
//! world.run_for(days(1));
//! world.power_cycle(ship);
//! world.heal_link(ship, shore);
//! world.run_until_delivered();
//! assert_eq!(world.drain(shore, "orders"), ["40 crates"]);
//! ```
//!
//! [`World`]'s methods panic when they cannot do what they say; those named `try_*` return errors.

#![expect(missing_docs, reason = "the simulator is public only for this workspace's tests")]

mod bodies;
mod clients;
mod disk;
mod faults;
mod kept;
mod machine;
mod network;
pub mod parsers;
pub mod seeded;
mod story;
mod tables;
mod workers;
mod world;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use clients::{Client, Ticket};
pub use disk::{Operation, SimDisk};
pub use faults::Snapshot;
pub use kept::is_flagged;
pub use machine::{Node, Setup};
pub use story::{address, bodies, destination, show_logs};
pub use tables::SimTables;
use waypost_api::Period;
pub use world::World;

pub const fn millis(count: u64) -> Period {
    Period(count)
}

pub const fn seconds(count: u64) -> Period {
    Period::seconds(count)
}

pub const fn minutes(count: u64) -> Period {
    seconds(count * 60)
}

pub const fn hours(count: u64) -> Period {
    minutes(count * 60)
}

pub const fn days(count: u64) -> Period {
    hours(count * 24)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// True once in `times`, on average.
fn one_in(random: &mut fastrand::Rng, times: u32) -> bool {
    random.u32(..times) == 0
}
