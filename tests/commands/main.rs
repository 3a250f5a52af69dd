//! The `waypost` program and the Rust client, against real node processes.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod capacity;
mod client;
mod durability;
mod http;
mod messaging;
mod node;
mod operating;
mod services;
