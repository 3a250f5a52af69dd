//! What the service and the client share.

use waypost_client::{Call, DateTime, Outcome};

/// Takes messages, whether or not it runs when they are sent.
#[waypost_client::contract]
pub trait LockService {
    /// Appends the text to log.txt, with the times when it was received and sent.
    async fn send_lock_message(&self, call: &Call, msg: String, send_date: DateTime) -> Outcome;

    /// Prints the text.
    async fn send_to_output_window(&self, msg: String, send_date: DateTime);
}
