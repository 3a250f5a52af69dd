//! Handlers that say that something they need is down.

use std::collections::BTreeMap;
use std::future;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use waypost_client::{Client, ConsumeOptions, Delivery, Handled, Message};

use super::{body, filled, orders, to_orders, within};
use crate::node::wait_until;

async fn until_reasons_are(client: &Client, expected: &[&str]) {
    loop {
        let outages = client.outages().await.unwrap();
        if outages.iter().map(|outage| outage.reason.as_deref().unwrap()).eq(expected.to_vec()) {
            return;
        }
        sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn outages_charge_nothing_and_each_group_keeps_its_order() {
    let (hq, client) = filled(0).await;
    hq.ok("queue set orders --ordered --retries 0 --retry-cycles 0");
    for number in 0..1200 {
        let mut message = Message::new((number / 6).to_string());
        message.properties_mut().group = Some((number % 6).to_string());
        drop(client.send(&to_orders(), message));
    }
    let seen = Arc::new(Mutex::new(BTreeMap::<String, Vec<(u32, u32)>>::new()));
    let (record, runs) = (seen.clone(), Arc::new(AtomicUsize::new(0)));
    let handler = move |delivery: Delivery| {
        let (record, run) = (record.clone(), runs.fetch_add(1, Ordering::SeqCst));
        async move {
            tokio::task::yield_now().await;
            if run % 200 >= 198 {
                return Handled::unavailable("no database").and_send(to_orders(), delivery.message);
            }
            let group = delivery.message.properties().group.clone().unwrap();
            let entry = (body(&delivery).parse().unwrap(), delivery.attempts);
            record.lock().unwrap().entry(group).or_default().push(entry);
            Handled::complete()
        }
    };
    let (concurrency, until_idle) = (4.try_into().unwrap(), Some(Duration::ZERO));
    let options = ConsumeOptions { concurrency, until_idle, ..ConsumeOptions::default() };
    within(client.consume(orders(), options, handler, future::pending())).await.unwrap();
    let seen: Vec<Vec<(u32, u32)>> = seen.lock().unwrap().values().cloned().collect();
    assert_eq!(seen, vec![(0..200).map(|number| (number, 1)).collect::<Vec<_>>(); 6]);
    assert_eq!(client.outages().await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_consumer_tries_one_message_after_ever_longer_pauses_until_it_works() {
    let (_hq, client) = filled(50).await;
    let (tries, is_down) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(true)));
    let shared = (tries.clone(), is_down.clone());
    let handler = move |_| {
        let mut tries = shared.0.lock().unwrap();
        tries.push(Instant::now());
        future::ready(match shared.1.load(Ordering::SeqCst) {
            true => Handled::unavailable(format!("try {}", tries.len())),
            false => Handled::complete(),
        })
    };
    let story = async {
        while tries.lock().unwrap().len() < 4 {
            sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(client.outages().await.unwrap().len(), 1);
        is_down.store(false, Ordering::SeqCst);
        until_reasons_are(&client, &[]).await;
        while client.queue(orders().queue.name).await.unwrap().messages > 0 {}
    };
    within(client.consume(orders(), ConsumeOptions::default(), handler, story)).await.unwrap();
    let tries = tries.lock().unwrap();
    for (pair, least) in tries.windows(2).zip([250, 500, 1000]) {
        assert!(pair[1] - pair[0] >= Duration::from_millis(least), "{tries:?}");
    }
}

#[tokio::test]
async fn an_outage_ends_when_its_consumer_stops_or_has_no_message_left() {
    let (_hq, client) = filled(1).await;
    let handler = async |_| Handled::unavailable("no database");
    let paused = until_reasons_are(&client, &["no database"]);
    within(client.consume(orders(), ConsumeOptions::default(), handler, paused)).await.unwrap();
    assert_eq!(client.outages().await.unwrap(), []);

    let emptied = async {
        until_reasons_are(&client, &["no database"]).await;
        while client.queue(orders().queue.name).await.unwrap().messages > 0 {
            client.purge(orders()).await.unwrap();
        }
        until_reasons_are(&client, &[]).await;
    };
    within(client.consume(orders(), ConsumeOptions::default(), handler, emptied)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_without_a_queue_is_shown_again_after_a_restart_until_it_is_dropped() {
    let (mut hq, client) = filled(0).await;
    let outage = client.outage(None);
    outage.report("no route");
    outage.report("no database");
    let is_shown = |status: serde_json::Value| {
        status["problems"][0].as_str().is_some_and(|text| text.ends_with("is down: no database"))
    };
    let status = |hq: &crate::node::Node| serde_json::from_slice(&hq.run("status --json").output);
    wait_until("it is shown", || status(&hq).is_ok_and(is_shown));
    hq.restart();
    wait_until("it is shown again", || status(&hq).is_ok_and(is_shown));
    drop(outage);
    assert_eq!(client.outages().await.unwrap(), []);
}
