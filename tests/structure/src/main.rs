//! Checks the directions in which crates and modules depend on each other.
//!
//! `cargo run -p waypost-structure -- FOLDER...` checks the crates in those folders, and without
//! an argument all of [`CHECKED`]. The tests do the same in CI.
//!
//! # The rules
//!
//! 1. **No cycle among the parts of a module**, at any depth. A module's parts are its child
//!    modules, each with everything below it, and the code in the module's own file. So a
//!    `mod.rs` may use its children or be used by them, but not both. A name counts for the module
//!    that defines it, whichever re-export it is reached through. Re-exporting a child's name is
//!    not a use, and `#[cfg(test)]` items are left out.
//! 2. **A crate depends only on the crates that [`MAY_USE`] lists for it.** Its tests may use any.
//! 3. In a crate that defines `Engine`: **there is one `impl Engine`, no other module names
//!    `Engine`, and the [`ENGINE_PARTS`] do not use each other.**
//!
//! The check reads names and not types, so it does not see which module a method call lands in.

mod modules;
mod rules;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use crate::modules::Modules;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The folders of the crates that CI checks.
const CHECKED: &[&str] = &[
    "proto/api",
    "proto/storage",
    "proto/engine",
    "node",
    "clients/rust",
    "clients/macros",
    "clients/postgres",
    "clients/codegen",
    "clients/python",
    "tests/kit",
];

/// Each crate, and the workspace's crates that it may depend on.
const MAY_USE: &[(&str, &[&str])] = &[
    ("waypost-api", &[]),
    ("waypost-storage", &["waypost-api"]),
    ("waypost-engine", &["waypost-api", "waypost-storage"]),
    ("waypost-node", &["waypost-api", "waypost-storage", "waypost-engine"]),
    ("waypost-macros", &[]),
    ("waypost-client", &["waypost-api", "waypost-macros"]),
    ("waypost-postgres", &["waypost-api", "waypost-client"]),
    ("waypost-codegen", &["waypost-api"]),
    ("waypost-python", &["waypost-client"]),
    ("waypost-testkit", &["waypost-api", "waypost-engine", "waypost-node", "waypost-client"]),
];

/// The engine's modules that reach each other only through `Engine`.
const ENGINE_PARTS: &[&str] = &["clients", "fleet", "links", "queues", "receivers", "senders"];

/// Describes each way in which the crate in `folder` breaks a rule.
fn check(folder: &Path) -> anyhow::Result<Vec<String>> {
    let manifest = folder.join("Cargo.toml");
    let manifest = std::fs::read_to_string(&manifest)
        .with_context(|| format!("cannot read {}", manifest.display()))?;
    let modules = Modules::read(&folder.join("src"))?;
    let uses = modules.uses();
    let mut violations = rules::cycles(&uses);
    violations.extend(rules::wrong_dependencies(&manifest.parse()?, MAY_USE));
    violations.extend(rules::engine_violations(&modules, &uses, ENGINE_PARTS));
    Ok(violations)
}

fn checked_folders() -> Vec<PathBuf> {
    CHECKED.iter().map(|folder| Path::new(REPOSITORY).join(folder)).collect()
}

fn main() -> anyhow::Result<ExitCode> {
    let named: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let mut status = ExitCode::SUCCESS;
    for folder in if named.is_empty() { checked_folders() } else { named } {
        for violation in check(&folder)? {
            println!("{}: {violation}", folder.display());
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
