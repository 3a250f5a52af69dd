//! One node on its machine: its settings, its socket, its store, and what holds it up.

mod settings;
mod socket;
mod stalls;
mod store;
