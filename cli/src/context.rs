//! What every command is given.

use std::path::PathBuf;

use anyhow::Context as _;

pub(crate) struct Context {
    data: Option<PathBuf>,
}

impl Context {
    pub(crate) fn new(data: Option<PathBuf>) -> Self {
        Self { data }
    }

    /// The node's folder.
    pub(crate) fn data(&self) -> anyhow::Result<PathBuf> {
        self.data.clone().context("name the node's folder with --data")
    }
}
