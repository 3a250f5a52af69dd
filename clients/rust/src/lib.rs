//! Sends and receives messages through the Waypost node on this machine.
//!
//! ```no_run
//! use waypost_client::{Client, Message, ReceiveOptions, location};
//!
//! # async fn example() -> Result<(), waypost_client::Error> {
//! let client = Client::connect(location::default_data()).await?;
//! client.send(&"net.msmq://hq/private/orders".parse()?, Message::new("40 crates")).await?;
//!
//! let mut replies = client.receiver("replies".parse()?, ReceiveOptions::default());
//! let reply = replies.next().await?;
//! println!("{} says {:?}", reply.from, reply.message.body);
//! reply.complete().await?;
//! # Ok(()) }
//! ```

mod answer;
pub mod blocking;
mod client;
pub mod configuration;
mod connection;
mod consumer;
pub mod contract;
mod driver;
mod error;
mod fleet;
mod held_leases;
mod host;
mod large;
mod lease;
pub mod location;
mod manage;
mod options;
mod outage;
mod outbox;
mod peek;
mod pending;
mod prefetch;
mod receiver;
mod relaying;
mod request;
mod shared;
pub mod signals;
mod trace;
mod transaction;

pub use answer::{PendingSend, PendingSettle};
pub use client::Client;
pub use configuration::{Configuration, Endpoint};
pub use consumer::{ConsumeOptions, Handled};
pub use contract::DateTime;
pub use contract::call::{Call, Outcome, Poison, Unavailable};
pub use error::{Error, Result};
pub use host::{Service, ServiceHost};
pub use large::{BodyReader, BodySource};
pub use lease::{Lease, Received};
pub use options::Options;
pub use outage::Outage;
pub use peek::Browser;
pub use pending::Pending;
pub use prefetch::ReceiveOptions;
pub use receiver::Receiver;
pub use trace::TraceContext;
pub use transaction::Transaction;
pub use waypost_api as api;
pub use waypost_api::{
    Address, Class, Cursor, Destination, Error as Refusal, ErrorCode, Host, MachineName, Message,
    MessageId, Period, Priority, Properties, QueueName, QueuePath, Receipts, Subqueue, Timestamp,
};
pub use waypost_api::{Delivery, Filter, QueueSettings, Sent, Verdict};
pub use waypost_macros::{contract, data_contract};
pub use {schemars, serde, serde_json};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust-client.md")]
struct Manual;

/// Locks a mutex whose data stays valid even if a thread panicked while it held it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
