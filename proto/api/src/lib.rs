//! What programs, interfaces and nodes agree on: names, addresses, messages, commands, replies and
//! errors, and how these are framed on a socket.
//!
//! Commands and replies travel as postcard, which has no field tags. So a released layout never
//! changes, and an enum grows only by variants at its end.

mod address;
mod bodies;
mod command;
mod commit;
pub mod contract;
mod delivery;
mod error;
mod fleet;
mod ids;
mod kept;
pub mod limits;
pub mod location;
mod message;
mod names;
#[cfg(feature = "openapi")]
mod openapi;
mod orders;
mod origins;
mod outages;
mod problems;
mod rate;
mod remote_json;
mod reports;
mod settings;
mod terms;
pub mod text;
mod time;
#[cfg(feature = "toml")]
pub mod toml_text;
pub mod trace;
mod views;
pub mod wire;
mod written;

pub use address::{Address, Destination, Host, QueuePath};
pub use bodies::{BodyRange, UploadCommit, UploadId};
pub use command::*;
pub use commit::*;
pub use delivery::*;
pub use error::{Error, ErrorCode};
pub use fleet::*;
pub use ids::{Cursor, LeaseId, MessageId, SessionId};
pub use kept::{FinishCounts, KeptView, Whereabouts};
pub use message::{Class, Message, Priority, Properties, Receipts};
pub use names::{MachineName, QueueName, Subqueue};
pub use orders::*;
pub use origins::{Feed, Origins};
pub use outages::{DetachedOutage, OutageReport, OutageView};
pub use problems::*;
pub use rate::Rate;
pub use reports::*;
pub use settings::*;
pub use terms::*;
pub use time::{Period, Timestamp};
pub use views::*;
pub use written::*;

/// The UDP and TCP port on which nodes listen for each other.
pub const PEER_PORT: u16 = 18010;
