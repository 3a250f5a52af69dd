//! Bad input gets one line with cause and remedy, and nothing is lost.

use std::fs;

use crate::node::Node;

#[test]
fn a_bad_address_is_named_without_a_node() {
    let node = Node::new("hq");
    node.run("send net.msmq://hq/orders x").says(2, &["public queue", "/private/"]);
    node.run("receive a+b").says(2, &["forbidden character"]);
    node.run("address http://hq/orders").says(1, &["another scheme", "net.msmq://"]);
    node.spawn("address", &["a\x1b[2J\nb"]).finish().says(1, &["\\u{1b}"]);
}

#[test]
fn a_node_that_is_not_running_is_named_with_the_command_that_starts_it() {
    let mut hq = Node::new("hq");
    hq.run("status").says(1, &["not running", "waypost serve"]);
    hq.start(&[]);
    hq.kill();
    hq.run("send orders x").says(1, &["not running", "waypost serve"]);
}

#[test]
fn a_missing_local_queue_is_refused_with_the_command_that_creates_it() {
    let hq = Node::hq();
    for line in ["send ordres x", "receive ordres", "peek ordres", "run ordres -- true"] {
        hq.run(line).says(1, &["ordres", "queue create"]);
    }
}

#[test]
fn a_message_over_the_limit_is_refused_even_from_endless_input() {
    let hq = Node::hq();
    hq.run("send orders --file /dev/zero").says(1, &["limit", "64.0 MiB"]);
    hq.run("send orders --file /dev/zero --lines").says(1, &["limit", "nothing was stored"]);
    hq.run("send orders --file missing").says(1, &["cannot read missing"]);
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[test]
fn a_damaged_invitation_is_refused() {
    let (hq, shop) = (Node::hq(), Node::new("shop"));
    hq.ok(&format!("invite shop --via {} --out invitation", hq.listen));
    let text = hq.read("invitation");
    fs::write(shop.path("invitation"), &text[..text.len() / 2]).unwrap();
    shop.run("serve --listen 127.0.0.1:0 --invite invitation").says(1, &["invitation"]);
}

#[test]
fn a_second_node_on_one_folder_is_refused_and_the_first_goes_on() {
    let hq = Node::hq();
    hq.run("serve --listen 127.0.0.1:0").says(1, &["another", hq.data().to_str().unwrap()]);
    hq.send("orders x");
}

#[test]
fn an_empty_label_takes_no_message() {
    let hq = Node::hq();
    hq.send("orders x --label kept");
    hq.run("receive orders --all --label=").says(2, &["--label", "every message"]);
    assert_eq!(hq.count("orders", "messages"), 1);
}

#[test]
fn values_out_of_range_are_wrong_calls() {
    let hq = Node::hq();
    hq.run("send orders x --priority 8").says(2, &["0 to 7"]);
    hq.run("send orders x --ttl soon").says(2, &["--ttl", "90s"]);
    hq.run("send orders x --ttl 1s --delay 2s").says(2, &["expire before"]);
    hq.run("queue set orders --quota 0").says(2, &["quota of 0"]);
    hq.run("queue create net.msmq://shop/private/orders").says(1, &["its own machine"]);
    hq.run("queue delete orders;poison").says(1, &["subqueue"]);
    hq.run("receive orders --all --count 2").exits(2);
    assert_eq!(hq.count("orders", "messages"), 0);
}
