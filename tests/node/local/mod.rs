//! One node on its machine: its settings, its socket, its store, and what holds it up.

mod bugs;
mod faulty_disk;
mod settings;
mod socket;
mod stalls;
mod store;
