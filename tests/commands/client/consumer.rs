use std::collections::BTreeMap;
use std::future;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Barrier, mpsc};
use waypost_client::api::Take;
use waypost_client::{Client, ConsumeOptions, Delivery, Handled, Message};

use super::{LONG, body, filled, orders, to_orders, within};
use crate::node::wait_until;

fn until_idle(concurrency: u16) -> ConsumeOptions {
    let concurrency = concurrency.try_into().unwrap();
    ConsumeOptions { concurrency, until_idle: Some(Duration::ZERO), ..Default::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_run_side_by_side_and_each_keeps_its_order_through_failures() {
    let (hq, client) = filled(0).await;
    hq.ok("queue set orders --ordered");
    for number in 0..900 {
        let mut message = Message::new((number / 3).to_string());
        message.properties_mut().group = Some((number % 3).to_string());
        drop(client.send(&to_orders(), message));
    }
    let seen = Arc::new(Mutex::new(BTreeMap::<String, Vec<u32>>::new()));
    let (record, all_three) = (seen.clone(), Arc::new(Barrier::new(3)));
    let handler = move |delivery: Delivery| {
        let (record, all_three) = (record.clone(), all_three.clone());
        async move {
            let number: u32 = body(&delivery).parse().unwrap();
            if number == 150 {
                all_three.wait().await;
            }
            tokio::task::yield_now().await;
            if number % 40 == 7 && delivery.attempts == 1 {
                return Handled::fail("not yet");
            }
            assert_eq!(delivery.attempts, if number % 40 == 7 { 2 } else { 1 });
            let group = delivery.message.properties().group.clone().unwrap();
            record.lock().unwrap().entry(group).or_default().push(number);
            Handled::complete()
        }
    };
    within(client.consume(orders(), until_idle(8), handler, future::pending())).await.unwrap();
    let seen: Vec<Vec<u32>> = seen.lock().unwrap().values().cloned().collect();
    assert_eq!(seen, vec![(0..300).collect::<Vec<_>>(); 3]);
}

#[tokio::test]
async fn a_slow_handler_does_not_keep_an_idle_consumer_from_fetching() {
    let (_hq, client) = filled(1).await;
    let both = Arc::new(Barrier::new(2));
    let handler = move |_| {
        let both = both.clone();
        async move {
            both.wait().await;
            Handled::complete()
        }
    };
    let send_late = async {
        loop {
            let queue = client.queue(orders().queue.name).await.unwrap();
            if (queue.leased, queue.waiting_consumers) == (1, 1) {
                break client.send(&to_orders(), Message::new("late")).await;
            }
        }
    };
    let consuming = client.consume(orders(), until_idle(2), handler, future::pending());
    within(async { tokio::try_join!(consuming, send_late) }).await.unwrap();
    assert_eq!(client.queue(orders().queue.name).await.unwrap().messages, 0);
}

#[tokio::test]
async fn a_handlers_sends_commit_with_its_settle_and_a_panic_fails_only_its_message() {
    let (hq, client) = filled(500).await;
    hq.ok("queue set orders --retries 0 --retry-cycles 0");
    hq.ok("queue create invoices");
    let handler = async |delivery: Delivery| {
        assert_ne!(body(&delivery), "13", "unlucky");
        let to = if body(&delivery) == "14" { "missing" } else { "invoices" };
        Handled::complete().and_send(to.parse().unwrap(), delivery.message)
    };
    within(client.consume(orders(), until_idle(4), handler, future::pending())).await.unwrap();
    assert_eq!([hq.count("invoices", "messages"), hq.count("orders", "messages")], [498, 0]);
    let poison = hq.ok("peek orders;poison --table");
    assert!(poison.contains("unlucky") && poison.contains("missing"), "{poison}");
}

#[tokio::test]
async fn a_full_queue_holds_a_handlers_sends_back_without_charging_its_message() {
    let (hq, client) = filled(3).await;
    hq.ok("queue set orders --retries 0 --retry-cycles 0");
    hq.ok("queue create invoices --quota 1KiB");
    let handler = async |_| {
        Handled::complete().and_send("invoices".parse().unwrap(), Message::new(vec![0; 600]))
    };
    let drain = async {
        for _ in 0..3 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let invoice = client.receive(&"invoices".parse().unwrap(), LONG).await.unwrap();
            invoice.unwrap().complete().await.unwrap();
        }
    };
    within(client.consume(orders(), ConsumeOptions::default(), handler, drain)).await.unwrap();
    assert_eq!([hq.count("orders", "poison"), hq.count("orders", "messages")], [0, 0]);
}

#[tokio::test]
async fn messages_that_a_dead_consumer_held_are_handled_one_at_a_time() {
    let (hq, client) = filled(40).await;
    let dead = Client::connect(hq.data()).await.unwrap();
    let held = dead.take(Take { max: 10, ..Take::one(orders()) }).await.unwrap();
    dead.close().await;
    drop(held);
    wait_until("the node has noticed", || hq.count("orders", "leased") == 0);

    let (running, (report, mut seen)) = (Arc::new(AtomicUsize::new(0)), mpsc::unbounded_channel());
    let handler = move |delivery: Delivery| {
        let (running, report) = (running.clone(), report.clone());
        async move {
            running.fetch_add(1, Ordering::SeqCst);
            tokio::time::sleep(Duration::from_millis(5)).await;
            report.send((delivery.alone, running.fetch_sub(1, Ordering::SeqCst))).unwrap();
            Handled::complete()
        }
    };
    within(client.consume(orders(), until_idle(8), handler, future::pending())).await.unwrap();
    let seen: Vec<(bool, usize)> = std::iter::from_fn(|| seen.try_recv().ok()).collect();
    assert_eq!(seen[..10], [(true, 1); 10]);
    assert!(seen.len() == 40 && seen[10..].iter().any(|(_, running)| *running > 1), "{seen:?}");
}

#[tokio::test]
async fn a_consumer_rides_out_a_restart() {
    let (mut hq, client) = filled(0).await;
    let (report, mut seen) = mpsc::unbounded_channel();
    let handler = move |delivery: Delivery| {
        report.send(body(&delivery)).unwrap();
        future::ready(Handled::complete())
    };
    let story = async {
        for text in ["before", "after"] {
            client.send(&to_orders(), Message::new(text)).await.unwrap();
            assert_eq!(seen.recv().await.unwrap(), text);
            while client.queue(orders().queue.name).await.unwrap().messages > 0 {}
            client.flush().await;
            hq.restart();
        }
    };
    within(client.consume(orders(), ConsumeOptions::default(), handler, story)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_restart_a_group_is_free_once_its_earlier_consumer_has_finished() {
    let (mut hq, first) = filled(2).await;
    hq.ok("queue set orders --ordered");
    let at_work = first.take(Take::one(orders())).await.unwrap();
    hq.restart();

    // Only a renewal can keep the group for longer than the node's grace of 10 s.
    let second = Client::connect(hq.data()).await.unwrap();
    within(async {
        loop {
            let now = second.status().await.unwrap().now;
            let queue = second.queue(orders().queue.name).await.unwrap();
            if queue.blockers[0].until.unwrap().0 > now.0 + 20_000 {
                break;
            }
        }
    })
    .await;
    assert!(second.take(Take::one(orders())).await.unwrap().is_empty());

    drop(at_work);
    let again = second.receive(&orders(), LONG).await.unwrap().unwrap();
    assert_eq!(body(&again), "1");
}
