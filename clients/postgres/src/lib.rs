//! The two bridges between a Waypost node and PostgreSQL.
//!
//! The [`Inbox`] moves a queue into a table, and the [`Outbox`] sends the rows of one. The node and
//! the database share no transaction, so each bridge commits on one side first, together with a
//! record that lets it finish the other side after a crash. Their modules say how.

mod bridge;
mod database;
mod error;
mod inbox;
mod outbox;
mod schema;
mod table;

pub use bridge::Target;
pub use database::{Database, Password};
pub use error::Error;
pub use inbox::Inbox;
pub use outbox::Outbox;
pub use table::Table;
