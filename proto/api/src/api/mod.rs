//! Every command that a node takes, and what it answers. The interfaces only translate these.
//!
//! They travel as postcard, which has no field tags: add variants at the end of an enum.

mod command;
mod commit;
mod delivery;
pub mod limits;
mod problems;
mod reports;
mod settings;
mod views;
mod written;

pub use command::*;
pub use commit::*;
pub use delivery::*;
pub use problems::*;
pub use reports::*;
pub use settings::*;
pub use views::*;
pub use written::*;
