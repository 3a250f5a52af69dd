//! `waypost._native`: the Rust client, as the Python package in `python/waypost` needs it.
//!
//! Two rules keep the two runtimes apart.
//!
//! - No thread of this crate ever calls Python. Python's threads poll an `Operation` and pull a
//!   consumer's jobs, so the interpreter can exit at any moment.
//! - Whatever refers to a connection is a `ProcessLocal`, which the child of a fork can neither use
//!   nor drop.

mod arguments;
mod client;
mod consumer;
mod delivery;
mod errors;
mod lease;
mod operation;
mod outgoing;
mod process;
mod relay;
mod transaction;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arguments::{duration_text, machines_json},
        client::{Client, Confirmation, connect, default_data},
        consumer::{Consumer, Job},
        delivery::Delivery,
        lease::Lease,
        operation::Operation,
        outgoing::{Outgoing, Sent},
        relay::next_events,
        transaction::Transaction,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::relay::capture_log();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
