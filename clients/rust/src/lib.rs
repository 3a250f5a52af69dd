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
mod call;
mod client;
mod connection;
mod consumer;
mod driver;
mod error;
mod lease;
pub mod location;
mod manage;
mod outbox;
mod pace;
mod peek;
mod receiver;
mod transaction;

pub use answer::{PendingSend, PendingSettle};
pub use call::Pending;
pub use client::{Client, Options};
pub use consumer::{ConsumeOptions, Handled};
pub use error::{Error, Result};
pub use lease::{Lease, Received};
pub use peek::Browser;
pub use receiver::{ReceiveOptions, Receiver};
pub use transaction::Transaction;
pub use waypost_proto::api::{self, Delivery, Filter, QueueSettings, Sent, Verdict};
pub use waypost_proto::{
    Address, Class, Cursor, Destination, Error as Refusal, ErrorCode, Host, MachineName, Message,
    MessageId, Period, Priority, Properties, QueueName, QueuePath, Receipts, Subqueue, Timestamp,
};

/// Locks a mutex whose data stays valid even if a thread panicked while it held it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
