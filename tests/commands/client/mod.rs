//! The Rust client.

mod consumer;
mod large;
mod outages;
mod receiver;
mod reconnecting;
mod sending;

use std::time::Duration;

use waypost_client::{Address, Client, Delivery, Destination, Message};

use crate::node::Node;

const LONG: Duration = Duration::from_secs(30);

fn orders() -> Address {
    "orders".parse().unwrap()
}

fn to_orders() -> Destination {
    orders().into()
}

fn body(delivery: &Delivery) -> String {
    String::from_utf8(delivery.message.body.to_vec()).unwrap()
}

/// `hq` with the messages `1` to `count` in `orders`, and a client.
async fn filled(count: u32) -> (Node, Client) {
    let hq = Node::hq();
    let client = Client::connect(hq.data()).await.unwrap();
    let messages = (1..=count).map(|number| Message::new(number.to_string())).collect();
    assert!(client.send_batch(&to_orders(), messages).await.iter().all(Result::is_ok));
    (hq, client)
}

async fn within<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(LONG, work).await.expect("it took too long")
}
