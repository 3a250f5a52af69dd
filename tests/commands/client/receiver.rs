use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use waypost_client::api::{Take, limits};
use waypost_client::{ErrorCode, Message, Period, ReceiveOptions};

use super::{LONG, body, filled, orders, to_orders, within};

#[tokio::test]
async fn prefetch_is_bounded_and_close_releases_it_uncharged() {
    let (hq, client) = filled(1000).await;
    let mut receiver =
        client.receiver(orders(), ReceiveOptions { prefetch: 40, ..Default::default() });
    for number in 1..=101 {
        let message = receiver.next().await.unwrap();
        assert_eq!(body(&message), number.to_string());
        message.complete();
    }
    let leased = client.queue(orders().queue.name).await.unwrap().leased;
    assert!(leased <= 40, "{leased}");
    receiver.close().await;
    assert_eq!(hq.count("orders", "ready"), 899);
    let next = client.receive(&orders(), Duration::ZERO).await.unwrap().unwrap();
    assert_eq!((body(&next).as_str(), next.attempts, next.alone), ("102", 1, false));
}

#[tokio::test]
async fn a_failed_message_comes_again_before_those_that_were_prefetched() {
    let (_hq, client) = filled(100).await;
    let mut receiver = client.receiver(orders(), ReceiveOptions::default());
    let mut seen = Vec::new();
    while let Some(message) = receiver.next_within(Duration::ZERO).await.unwrap() {
        seen.push(body(&message).parse::<u32>().unwrap());
        if seen.len() == 30 {
            message.fail("not yet")
        } else {
            message.complete()
        };
    }
    assert_eq!(seen, (1..=30).chain(30..=100).collect::<Vec<_>>());
}

#[tokio::test]
async fn cancelled_waits_lose_and_charge_nothing() {
    let (_hq, client) = filled(0).await;
    let mut receiver = client.receiver(orders(), ReceiveOptions::default());
    assert!(receiver.next().now_or_never().is_none());
    assert!(within(receiver.next_within(Duration::from_millis(10))).await.unwrap().is_none());

    let queue = orders();
    let mut abandoned = Box::pin(client.receive(&queue, LONG));
    assert!((&mut abandoned).now_or_never().is_none());
    client.send(&to_orders(), Message::new("a")).await.unwrap();
    assert!(receiver.next().now_or_never().is_none());
    drop(abandoned);
    assert_eq!(within(receiver.next()).await.unwrap().attempts, 1);
}

#[tokio::test]
async fn a_lease_is_renewed_while_the_message_is_held() {
    let (_hq, client) = filled(1).await;
    let options = ReceiveOptions { lease: Period::seconds(4), ..Default::default() };
    let message = client.receiver(orders(), options).next().await.unwrap();
    assert!(client.receive(&orders(), Duration::from_secs(5)).await.unwrap().is_none());
    message.complete().await.unwrap();
}

#[tokio::test]
async fn after_a_restart_old_leases_are_lost_and_prefetched_messages_are_not_doubled() {
    let (mut hq, client) = filled(100).await;
    let mut receiver = client.receiver(orders(), ReceiveOptions::default());
    for _ in 0..10 {
        receiver.next().await.unwrap().complete();
    }
    let held = receiver.next().await.unwrap();
    client.flush().await;
    hq.restart();
    client.status().await.unwrap();
    assert_eq!(held.complete().await.unwrap_err().code(), Some(ErrorCode::LeaseLost));
    for number in 11..=100 {
        let message = within(receiver.next()).await.unwrap();
        assert_eq!(body(&message), number.to_string());
        message.complete().await.unwrap();
    }
}

#[tokio::test]
async fn one_client_keeps_working_while_more_receives_wait_than_it_takes() {
    let (_hq, client) = filled(0).await;
    let take = || client.take(Take { wait: Period::MAX, ..Take::one(orders()) });
    let mut waiting: FuturesUnordered<_> =
        (0..=limits::OPEN_REQUESTS / 2).map(|_| take()).collect();
    assert_eq!(within(waiting.next()).await.unwrap().unwrap_err().code(), Some(ErrorCode::Busy));
    within(client.send(&to_orders(), Message::new("A"))).await.unwrap();
    assert_eq!(body(&within(waiting.next()).await.unwrap().unwrap()[0]), "A");
}
