//! The settings of one client.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

/// How a [`Client`](crate::Client) connects and sends.
#[derive(Clone, Debug)]
pub struct Options {
    /// Names the program in the node's logs and listings.
    pub program: String,
    /// How long requests wait for a node that has gone away or fallen silent.
    pub patience: Duration,
    /// Once a send fails, refuse all later ones, so that what is stored is a prefix of what was
    /// sent. Transactions are not affected.
    pub in_order: bool,
    /// Confirm before the sync. A power cut can then lose what was confirmed.
    pub express: bool,
}

impl Default for Options {
    fn default() -> Self {
        let path = PathBuf::from(env::args_os().next().unwrap_or_default());
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self {
            program: format!("{name:.100}"),
            patience: Duration::from_secs(30),
            in_order: false,
            express: false,
        }
    }
}
