//! A sender keeps each message until its receiver has finished with it, and sends again what that
//! machine loses. No test here runs a command on the sender to bring that about.

use std::fs;

use serde_json::Value;

use super::backups::rot;
use crate::node::{Node, ORDERS_AT_HQ, noise, numbers, wait_until};

fn deliver(sender: &Node, to: &str, lines: impl Into<Vec<u8>>) {
    sender.feed(&format!("send {to} --lines --wait-delivered 30s"), lines).exits(0);
}

/// Waits until `orders` holds `count` messages, and returns them.
fn orders(receiver: &Node, count: u64) -> Vec<Value> {
    wait_until("all are in the queue", || receiver.count("orders", "messages") == count);
    let lines = receiver.ok("peek orders --all --json");
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn fields<'a>(messages: &'a [Value], field: &str) -> Vec<&'a str> {
    messages.iter().map(|message| message[field].as_str().unwrap()).collect()
}

fn is_flagged(message: &Value) -> bool {
    message["possibly_doubled"] == true
}

fn losses(node: &Node) -> Vec<String> {
    let status = node.json("status");
    let incidents = status["incidents"].as_array().unwrap().iter();
    incidents.filter(|it| it["kind"] == "data_lost").map(|it| it["text"].to_string()).collect()
}

fn start_with_orders(node: &mut Node, options: &[&str]) {
    node.start(options);
    node.ok("queue create orders");
}

#[test]
fn a_wiped_receiver_gets_back_what_it_had_not_finished() {
    let (mut shop, mut hq) = Node::pair();
    hq.ok("queue set orders --retries 0 --retry-cycles 0");
    deliver(&shop, ORDERS_AT_HQ, numbers(6));
    let before = orders(&hq, 6);
    assert!(!before.iter().any(is_flagged));
    // The first becomes a poison message, which is not finished, and the next two are.
    hq.ok(&format!("move orders orders;poison --id {}", fields(&before, "id")[0]));
    assert_eq!(hq.ok("receive orders --count 2"), "2\n3\n");
    wait_until("the sender knows", || shop.copies("kept") == 4);
    shop.restart();

    hq.wipe();
    start_with_orders(&mut hq, &[]);
    let after = orders(&hq, 4);
    assert_eq!(fields(&after, "body"), ["1", "4", "5", "6"]);
    assert_eq!(fields(&after, "id"), [0, 3, 4, 5].map(|at| fields(&before, "id")[at]));
    assert!(after.iter().all(is_flagged));
    assert_eq!(losses(&shop), [""; 0]);

    let script = "echo $(cat) $WAYPOST_POSSIBLY_DOUBLED";
    deliver(&shop, ORDERS_AT_HQ, "7\n");
    let seen = hq.spawn("run orders --until-idle 0 -- sh -c", &[script]).finish().exits(0);
    assert_eq!(seen, "1 1\n4 1\n5 1\n6 1\n7\n");
    wait_until("the copies are gone", || shop.copies("kept") == 0);
    assert_eq!(shop.copies("resent_total"), 4);
}

#[test]
fn a_restored_receiver_gets_what_came_after_its_backup_and_flags_what_it_revives() {
    let (shop, mut hq) = Node::pair();
    deliver(&shop, ORDERS_AT_HQ, "saved\n");
    hq.ok("backup saved");
    deliver(&shop, ORDERS_AT_HQ, "finished\nunfinished\n");
    assert_eq!(hq.ok("receive orders --count 2"), "saved\nfinished\n");
    wait_until("the sender knows", || shop.copies("kept") == 1);
    hq.send("orders invoice --key 17");

    hq.lose_disk();
    hq.ok("restore saved");
    hq.start(&[]);
    orders(&hq, 2);
    // The key was used after the backup, so the node cannot tell that this is a repeat.
    hq.send("orders invoice --key 17");
    let after = orders(&hq, 3);
    assert_eq!(fields(&after, "body"), ["saved", "unfinished", "invoice"]);
    assert!(after.iter().all(is_flagged), "{after:?}");
    assert_eq!(losses(&shop), [""; 0]);
}

#[test]
fn the_sender_fills_the_gap_that_a_repair_leaves() {
    let (shop, mut hq) = Node::pair();
    for body in ["first\n", "rotten\n", "last\n"] {
        deliver(&shop, ORDERS_AT_HQ, body);
    }
    // A clean stop writes a checkpoint, so that the damage is to the one message alone.
    hq.stop();
    rot(&hq.data());
    hq.ok("check --repair");
    hq.start(&[]);
    let after = orders(&hq, 3);
    assert_eq!(fields(&after, "body"), ["first", "last", "rotten"]);
    assert!(is_flagged(&after[2]));
}

#[test]
fn a_replaced_machine_gets_what_its_predecessor_held_large_bodies_too() {
    let hq = Node::hq();
    let mut depot = hq.invite("depot");
    depot.ok("queue create orders");
    let (to, large) = ("net.msmq://depot/private/orders", noise(3 << 20));
    hq.feed(&format!("send {to} --wait-delivered 30s"), large.clone()).exits(0);
    deliver(&hq, to, numbers(2));

    depot.lose_disk();
    let invitation = depot.path("replacement");
    hq.ok(&format!("invite depot --replace --via {} --out {invitation}", hq.listen));
    start_with_orders(&mut depot, &["--invite", &invitation]);
    wait_until("all are in the queue", || depot.count("orders", "messages") == 3);
    assert_eq!(hq.body_files().len(), 1);
    assert!(depot.run("receive orders").output == large);
    assert_eq!(depot.ok("receive orders --all"), numbers(2));
    wait_until("the sender's file is deleted", || hq.body_files().is_empty());
}

#[test]
fn copies_give_way_beyond_keep_size_and_both_machines_report_their_loss() {
    let (mut shop, mut hq) = Node::pair();
    fs::write(shop.data().join("waypost.toml"), "keep_size = '25 kB'").unwrap();
    shop.restart();
    let lines: String = (1..=5).map(|number| format!("{number:010000}\n")).collect();
    deliver(&shop, ORDERS_AT_HQ, lines);
    wait_until("three have given way", || shop.copies("unprotected") == 3);
    assert_eq!(shop.json("status")["problem_counts"]["unprotected"], 1);

    hq.wipe();
    start_with_orders(&mut hq, &[]);
    let after = orders(&hq, 2);
    assert_eq!(fields(&after, "body"), [4, 5].map(|number| format!("{number:010000}")));
    for node in [&shop, &hq] {
        wait_until("the loss is reported", || !losses(node).is_empty());
        assert!(
            matches!(&losses(node)[..], [loss] if loss.contains("has lost 3 of")),
            "{:?}",
            losses(node)
        );
    }
    assert_eq!(shop.copies("lost_total"), 3);
}

#[test]
fn an_operator_forgets_what_a_machine_that_is_gone_had_not_finished_with() {
    let (mut shop, mut hq) = Node::pair();
    fs::write(shop.data().join("waypost.toml"), "keep_size = '100 kB'").unwrap();
    shop.restart();
    deliver(&shop, ORDERS_AT_HQ, numbers(5000));
    wait_until("some have given way", || shop.copies("unprotected") > 0);
    hq.kill();
    shop.restart();
    shop.send(&format!("{ORDERS_AT_HQ} waits"));
    assert!(shop.copies("kept") > 0);

    shop.ok("outgoing forget hq");
    shop.restart();
    assert_eq!([shop.copies("kept"), shop.copies("unprotected")], [0, 0]);
    assert!(shop.json("status")["problem_counts"]["unprotected"].is_null());
    assert_eq!(shop.ok("outgoing peek hq"), "waits");
}

#[test]
fn a_node_that_keeps_nothing_on_purpose_is_healthy() {
    let (mut shop, _hq) = Node::pair();
    fs::write(shop.data().join("waypost.toml"), "keep_size = 'none'").unwrap();
    shop.restart();
    deliver(&shop, ORDERS_AT_HQ, numbers(3));
    assert_eq!([shop.copies("kept"), shop.copies("unprotected")], [0, 3]);
    shop.ok("status --check");
}
