//! Contracts: their published description, and what [`contract`](macro@crate::contract) expands to.
//!
//! `docs/contracts.md` is the format.

pub(crate) mod call;
mod date_time;
mod description;
mod proxy;
mod reading;
mod writing;

pub use call::IntoOutcome;
pub use date_time::DateTime;
pub use description::Describer;
pub use proxy::{Batch, Carrier, Proxy, Target};
pub use reading::{Slots, arguments_of, operation_of};
pub use waypost_api::contract::{Argument, Contract, Encoding, Operation, same_name, short_name};
pub use writing::Writer;
