//! Contracts: their published description, and what [`contract`](macro@crate::contract) expands to.
//!
//! `docs/contracts.md` is the format.

mod date_time;
mod description;
mod names;
mod proxy;
mod reading;
mod writing;

pub use date_time::DateTime;
pub use description::{Argument, Contract, Describer, Operation};
pub use names::{same_name, short_name};
pub use proxy::{Batch, Carrier, Proxy, Target};
pub use reading::{Slots, arguments_of, operation_of};
use serde::{Deserialize, Serialize};
pub use writing::Writer;

pub use crate::host::IntoOutcome;

/// How a call's arguments are written. A host reads both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Json,
    Postcard,
}

impl Encoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Postcard => "application/x-postcard",
        }
    }

    fn of_content_type(content_type: &str) -> Option<Self> {
        let essence = content_type.split(';').next()?.trim();
        [Self::Json, Self::Postcard]
            .into_iter()
            .find(|encoding| essence.eq_ignore_ascii_case(encoding.content_type()))
    }
}
