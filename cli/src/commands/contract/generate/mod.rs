//! Clients from contracts. `schemas` reads a contract into the `model`, and each language has a
//! file that writes the model out.

mod csharp;
pub(super) mod model;
mod rust;
mod schemas;

use self::model::Model;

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
