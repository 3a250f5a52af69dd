//! Clusters of real Waypost nodes, with outages on demand, for an application's tests.
//!
//! The nodes run the real store in temporary folders and real QUIC on loopback. They need no root,
//! and any number of clusters can run at once.
#![cfg_attr(doctest, doc = include_str!("../../../docs/testing.md"))]
mod cluster;
mod network;
mod outages;
mod ports;
mod waiting;
mod wires;

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cluster::Cluster;
pub use ports::HeldPort;
pub use waypost_client::{self as client, Client, Message};
pub use waypost_node::{self as node, NodeOptions};
pub use wires::Conditions;

/// The result of the kit's methods. A test can return it, and use `?` on any error.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// What went wrong, in words. `Debug` shows the same words, since that is what a failed test prints.
pub struct Error(String);

impl<Cause: std::error::Error> From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self(cause.to_string())
    }
}

impl From<Error> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: Error) -> Self {
        error.0.into()
    }
}

impl From<Error> for Box<dyn std::error::Error> {
    fn from(error: Error) -> Self {
        error.0.into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A test that has panicked must still be able to drop its cluster.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
