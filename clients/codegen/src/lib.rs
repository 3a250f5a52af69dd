//! Generates the source of a client from a service's contract, for `waypost contract generate`.
//!
//! `schemas` reads a contract into the [`model`], and each language has a file that writes the
//! model out.

mod csharp;
mod file;
pub mod model;
mod rust;
mod schemas;

pub use csharp::source as csharp_source;
pub use file::save;
pub use rust::source as rust_source;
