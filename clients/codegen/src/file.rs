//! Saving generated source without overwriting what a person has written.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::ensure;

/// Stands near the top of every generated file, within `HEAD_BYTES`.
pub(crate) const MARK: &str = "Written by `waypost contract generate`.";

const HEAD_BYTES: u64 = 1024;

/// Replaces only a file that is empty, or was generated too.
pub fn save(source: &str, path: &Path) -> anyhow::Result<()> {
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
