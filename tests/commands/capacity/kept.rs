//! Kept copies at full size. Run these with `--release`.
//!
//! `WAYPOST_TEST_DIVISOR=100` runs them with a hundredth of the messages, for a quick trial.
#![cfg(target_os = "linux")]

use std::collections::HashMap;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;

use super::scale::peak_memory_bytes;
use crate::node::{Node, ORDERS_AT_HQ};

const MIB: u64 = 1 << 20;

fn scaled(count: u64) -> u64 {
    count / env::var("WAYPOST_TEST_DIVISOR").map_or(1, |divisor| divisor.parse().unwrap())
}

/// Like `wait_until`, for work that takes minutes and must not be slowed by the asking.
fn wait_long(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(600);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(200));
    }
}

/// Sends the numbers below `count`, each as `width` digits, and waits until `hq` has stored them.
fn deliver(shop: &Node, count: u64, width: usize) {
    let mut send = shop.spawn(&format!("send {ORDERS_AT_HQ} --lines"), &[]);
    let mut input = BufWriter::new(send.0.stdin.take().unwrap());
    (0..count).for_each(|number| writeln!(input, "{number:0width$}").unwrap());
    drop(input);
    send.finish().exits(0);
    wait_long("all are delivered", || shop.json("status")["outgoing"] == 0);
}

/// Starts the wiped `hq`, and returns how long it takes until it holds `count` orders again.
fn refill(hq: &mut Node, count: u64) -> Duration {
    let begun = Instant::now();
    hq.start(&[]);
    hq.ok("queue create orders");
    wait_long("all are back", || hq.count("orders", "messages") >= count);
    begun.elapsed()
}

#[test]
#[ignore = "runs 101 nodes, and takes minutes and 10 GB of disk"]
fn a_hundred_shops_give_a_million_orders_back_to_a_hub_that_has_lost_its_folder() {
    const SHOPS: u64 = 100;
    let each = scaled(1_000_000) / SHOPS;
    let mut hq = Node::hq();
    let shops: Vec<Node> = (0..SHOPS).map(|number| hq.invite(&format!("shop{number}"))).collect();
    shops.iter().for_each(|shop| deliver(shop, each, 256));
    assert_eq!(hq.count("orders", "messages"), SHOPS * each);

    hq.kill();
    hq.wipe();
    let took = refill(&mut hq, SHOPS * each);
    let peak = peak_memory_bytes(hq.pid()).unwrap() / MIB;
    let mut receive = hq.spawn("receive orders --all --json", &[]);
    let mut received: HashMap<String, u64> = HashMap::new();
    for line in BufReader::new(receive.0.stdout.take().unwrap()).lines() {
        let order: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let next = received.entry(order["from"].to_string()).or_default();
        assert_eq!(order["body"].as_str().unwrap().parse(), Ok(*next));
        assert_eq!(order["possibly_doubled"], true);
        *next += 1;
    }
    receive.finish().exits(0);
    assert_eq!(received.into_values().collect::<Vec<_>>(), [each; SHOPS as usize]);
    for shop in &shops {
        wait_long("the copies are gone", || shop.copies("kept") == 0);
        assert_eq!([shop.copies("resent_total"), shop.copies("lost_total")], [each, 0]);
    }
    println!("{} orders were back {took:.1?} after the start; hub: {peak} MiB", SHOPS * each);
}

#[test]
#[ignore = "takes minutes and 4 GB of disk"]
fn ten_million_unfinished_messages_behind_a_poison_message_take_under_64_mib() {
    let count = scaled(10_000_000);
    let (mut shop, mut hq) = Node::pair();
    fs::write(shop.data().join("waypost.toml"), "keep_size = '8 GiB'").unwrap();
    shop.restart();
    let mut peaks = Vec::new();
    let mut measure = |step: &str, shop: &Node, hq: &Node| {
        let [sender, receiver] = [shop, hq].map(|node| peak_memory_bytes(node.pid()).unwrap());
        println!("{step}: sender {} MiB, receiver {} MiB", sender / MIB, receiver / MIB);
        peaks.extend([sender, receiver]);
    };
    let poison = shop.send(&format!("{ORDERS_AT_HQ} poison --wait-delivered 30s"));
    let set_aside = format!("move orders orders;poison --id {poison}");
    hq.ok(&set_aside);
    deliver(&shop, count, 64);
    assert_eq!([shop.copies("kept"), shop.copies("unprotected")], [count + 1, 0]);
    measure("delivered", &shop, &hq);

    shop.restart();
    hq.wipe();
    let took = refill(&mut hq, count + 1);
    hq.ok(&set_aside);
    measure(&format!("sent again in {took:.1?}"), &shop, &hq);

    shop.restart();
    hq.restart();
    let mut receive = hq.spawn("receive orders --all", &[]);
    let lines = BufReader::new(receive.0.stdout.take().unwrap()).lines();
    assert!(lines.map(|line| line.unwrap().parse::<u64>().unwrap()).eq(0..count));
    receive.finish().exits(0);
    wait_long("only the poison message is kept", || shop.copies("kept") == 1);
    measure("finished", &shop, &hq);
    assert_eq!(shop.json(&format!("trace {poison}"))[0]["whereabouts"], "stored");
    assert!(peaks.iter().all(|peak| *peak < 64 * MIB));
}
