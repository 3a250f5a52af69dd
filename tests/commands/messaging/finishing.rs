//! A sender tells stored from finished: `send --wait-finished`, `trace` and `outgoing`.

use std::io::Write;

use waypost_client::api::limits::AWAITED_MESSAGES;

use crate::node::{Node, ORDERS_AT_HQ, numbers, wait_until};

#[test]
fn a_message_is_stored_until_its_receiver_has_finished_with_it() {
    let (mut shop, hq) = Node::pair();
    let id = shop.send(&format!("{ORDERS_AT_HQ} crates --wait-delivered 30s"));
    shop.restart();
    let found = &shop.json(&format!("trace {id}"))[0];
    assert_eq!([&found["whereabouts"], &found["place"]], ["stored", ORDERS_AT_HQ]);
    assert_eq!(hq.json(&format!("trace {id}"))[0]["whereabouts"], "queued");
    let listed = shop.ok("outgoing");
    assert!(listed.starts_with("nothing waits\n") && listed.contains(ORDERS_AT_HQ), "{listed}");
    assert_eq!(shop.ok("outgoing --json"), "[]\n");

    hq.ok("receive orders");
    wait_until("it is finished", || shop.run(&format!("trace {id}")).status == Some(3));
    assert_eq!(shop.ok("outgoing"), "nothing waits\n");
}

#[test]
fn a_wait_ends_when_the_last_line_is_finished_also_after_a_restart() {
    let (mut shop, hq) = Node::pair();
    let count = AWAITED_MESSAGES as u32 + 1;
    let mut send = shop.spawn(&format!("send {ORDERS_AT_HQ} --lines --wait-finished 60s"), &[]);
    send.0.stdin.take().unwrap().write_all(numbers(count).as_bytes()).unwrap();
    hq.ok(&format!("receive orders --count {} --wait 30s", count - 1));
    wait_until("one is left", || shop.ok("outgoing --json") == "[]\n" && shop.copies("kept") == 1);
    shop.restart();
    assert!(send.0.try_wait().unwrap().is_none());
    hq.ok("receive orders");
    send.finish().exits(0);
}

#[test]
fn a_wait_that_runs_out_says_how_far_the_message_has_got() {
    let (shop, hq) = Node::pair();
    hq.run("send orders local --wait-finished 50ms").says(3, &["1 message", "not finished"]);
    let send = format!("send {ORDERS_AT_HQ} crates --key 17");
    shop.ok(&format!("{send} --wait-delivered 30s"));
    let repeated = shop.run(&format!("{send} --wait-finished 50ms"));
    repeated.exits(3);
    assert!(repeated.errors.contains("delivered, and not finished"), "{}", repeated.errors);
    shop.ok("outgoing pause hq");
    shop.run(&format!("send {ORDERS_AT_HQ} later --wait-finished 50ms")).says(3, &["paused"]);
}

#[test]
fn a_message_that_is_rejected_or_discarded_fails_the_wait() {
    let (shop, hq) = Node::pair();
    hq.ok("queue set orders --retries 0 --retry-cycles 0 --on-error reject");
    let send = format!("send {ORDERS_AT_HQ} crates --wait-finished 60s");
    let rejected = shop.spawn(&send, &[]);
    wait_until("it has arrived", || hq.count("orders", "messages") == 1);
    hq.ok("run orders --until-idle 0 -- false");
    rejected.finish().says(1, &["dead letter"]);

    shop.ok("outgoing pause hq");
    let discarded = shop.spawn(&send, &[]);
    wait_until("it waits", || shop.json("status")["outgoing"] == 1);
    shop.ok("outgoing purge hq --discard");
    discarded.finish().says(1, &["given up"]);
}
