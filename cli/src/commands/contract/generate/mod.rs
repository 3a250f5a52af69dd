//! Clients from contracts. `schemas` reads a contract into the `model`, and each language has a
//! file that writes the model out.

mod csharp;
pub(super) mod model;
mod rust;
mod schemas;

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::ensure;

use self::model::Model;

/// Stands near the top of every generated file, within `HEAD_BYTES`.
const MARK: &str = "Written by `waypost contract generate`.";
const HEAD_BYTES: u64 = 1024;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Language {
    Rust,
    Csharp,
}

impl Language {
    pub(super) fn generate(self, model: &Model) -> anyhow::Result<String> {
        match self {
            Self::Rust => rust::source(model),
            Self::Csharp => csharp::source(model),
        }
    }
}

/// Replaces only a file that is empty, or was generated too.
pub(super) fn save(source: &str, path: &Path) -> anyhow::Result<()> {
    if path.is_file() {
        let mut head = Vec::new();
        File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        ensure!(
            head.is_empty() || String::from_utf8_lossy(&head).contains(MARK),
            "it is there and was not generated; delete it, or name another file"
        );
    }
    Ok(fs::write(path, source)?)
}
