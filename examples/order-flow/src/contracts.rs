//! What the three machines say to each other.

use waypost_client::{Call, Outcome};

#[waypost_client::data_contract]
pub(crate) struct Order {
    pub(crate) number: u32,
    pub(crate) item: String,
    pub(crate) count: u32,
}

/// Headquarters prices an order. The answer goes to the call's reply queue.
#[waypost_client::contract]
pub(crate) trait Orders {
    async fn place(&self, call: &Call, order: Order) -> Outcome;
}

/// The warehouse ships an order, and tells the call's reply queue.
#[waypost_client::contract]
pub(crate) trait Picks {
    async fn pick(&self, call: &Call, order: Order, total_cents: u64) -> Outcome;
}

/// The shop learns what became of an order.
#[waypost_client::contract]
pub(crate) trait Replies {
    async fn shipped(&self, number: u32, total_cents: u64) -> Outcome;
    async fn refused(&self, number: u32, reason: String) -> Outcome;
}
