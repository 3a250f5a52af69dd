//! Runs the manual's page on a hub whose disk has died, once for each way to get its identity back.

use std::fs;
use std::path::Path;

use crate::messaging::manual::run_examples;
use crate::node::{Node, ORDERS_AT_HQ, numbers, wait_until};

/// The text under `heading`, up to the next heading.
fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let rest = page.split_once(&format!("# {heading}\n")).expect(heading).1;
    rest.split("\n#").next().unwrap()
}

/// `hq` and `shop` are linked, and `way` is the heading of the second step.
fn follow_the_page(mut hq: Node, shop: &Node, way: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/lost-hub.md");
    let page = fs::read_to_string(&path).unwrap().replace("hq.example.com", &hq.listen);
    let run = |heading, hq: &mut Node| run_examples(&path, section(&page, heading), hq, shop);
    run("Before it happens", &mut hq);
    shop.feed(&format!("send {ORDERS_AT_HQ} --lines --wait-delivered 30s"), numbers(100)).exits(0);

    hq.kill();
    hq.lose_disk();
    shop.send(&format!("{ORDERS_AT_HQ} 101"));
    for heading in [way, "3. Create the queues", "4. Check"] {
        run(heading, &mut hq);
    }
    assert_eq!(hq.ok("receive orders --count 101 --wait 30s"), numbers(101));
    wait_until("all is finished", || shop.copies("kept") == 0);
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[test]
fn from_a_backup() {
    let (shop, hq) = Node::pair();
    follow_the_page(hq, &shop, "From a backup");
}

#[test]
fn from_the_identity_file() {
    let (shop, hq) = Node::pair();
    follow_the_page(hq, &shop, "From the identity file");
}

#[test]
fn from_the_networks_key() {
    let (shop, mut hq) = Node::pair();
    hq.kill();
    hq.ok(&format!("authority export network-key --via {}", hq.listen));
    hq.start(&[]);
    follow_the_page(hq, &shop, "From the network's key");
}

#[test]
fn from_nothing() {
    let (shop, hq) = Node::pair();
    follow_the_page(hq, &shop, "From nothing");
}
