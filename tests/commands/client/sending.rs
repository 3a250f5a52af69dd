use std::time::Duration;

use waypost_client::{ErrorCode, Message};

use super::{body, filled, orders, to_orders, within};
use crate::node::numbers;

#[tokio::test]
async fn sends_are_stored_in_call_order_however_they_are_awaited() {
    let (hq, client) = filled(0).await;
    let send = |number: u32| client.send(&to_orders(), Message::new(number.to_string()));
    let mut sends: Vec<_> = (1..=20_000).map(send).collect();
    let last = sends.pop().unwrap().await.unwrap();
    drop(sends);
    assert_eq!(body(&client.peek_by_id(&orders(), last.id).await.unwrap().unwrap()), "20000");
    assert!(hq.ok("receive orders --all") == numbers(20_000));
}

#[tokio::test]
async fn a_refusal_touches_no_other_send_of_its_commit() {
    let (hq, client) = filled(0).await;
    let oversize = Message::new(vec![0; client.max_message_bytes() as usize + 1]);
    let results = tokio::join!(
        client.send(&to_orders(), Message::new("a")),
        client.send(&"missing".parse().unwrap(), Message::new("x")),
        client.send(&to_orders(), oversize),
        client.send(&to_orders(), Message::new("b")),
    );
    assert_eq!(results.1.unwrap_err().code(), Some(ErrorCode::QueueNotFound));
    assert_eq!(results.2.unwrap_err().code(), Some(ErrorCode::TooLarge));
    assert_eq!(hq.ok("receive orders --all"), "a\nb\n");
}

#[tokio::test]
async fn a_sender_that_runs_ahead_is_held_back_and_in_the_end_refused() {
    let (hq, client) = filled(0).await;
    hq.freeze();
    let message = Message::new(vec![0; 16 << 20]);
    drop(client.send(&to_orders(), message.clone()));
    assert!(tokio::time::timeout(Duration::from_millis(50), client.ready()).await.is_err());
    let sends: Vec<_> = (0..32).map(|_| client.send(&to_orders(), message.clone())).collect();
    let last = within(sends.into_iter().next_back().unwrap()).await;
    assert_eq!(last.unwrap_err().code(), Some(ErrorCode::Busy));
}

#[tokio::test]
async fn close_finishes_what_was_sent_and_refuses_more() {
    let (hq, client) = filled(0).await;
    drop(client.send(&to_orders(), Message::new("a")));
    within(client.clone().close()).await;
    assert!(client.send(&to_orders(), Message::new("b")).await.is_err());
    assert!(client.status().await.is_err());
    assert_eq!(hq.ok("receive orders --all"), "a\n");
}

#[tokio::test]
async fn a_transaction_takes_effect_whole_or_returns_its_messages() {
    let (hq, client) = filled(1).await;
    hq.ok("queue create invoices");
    let begin = async |to: &str, attempt: u32| {
        let order = client.receive(&orders(), super::LONG).await.unwrap().unwrap();
        assert_eq!(order.attempts, attempt);
        let mut transaction = client.transaction();
        transaction.send(&"invoices".parse().unwrap(), Message::new("invoice")).unwrap();
        transaction.send(&to.parse().unwrap(), Message::new("copy")).unwrap();
        transaction.complete(order);
        transaction
    };
    begin("invoices", 1).await.abort().await;
    drop(begin("invoices", 1).await);
    let refused = begin("missing", 2).await.commit().await;
    assert_eq!(refused.unwrap_err().code(), Some(ErrorCode::QueueNotFound));
    assert_eq!(hq.count("invoices", "messages"), 0);

    assert_eq!(begin("invoices", 3).await.commit().await.unwrap().len(), 2);
    assert_eq!(hq.ok("receive invoices --all"), "invoice\ncopy\n");
    assert_eq!(hq.count("orders", "messages"), 0);
}
