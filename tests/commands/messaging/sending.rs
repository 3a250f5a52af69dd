//! `waypost send`

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;

use rustix::process::Signal;
use serde_json::json;

use crate::node::{Node, ORDERS_AT_HQ, numbers, wait_until};

#[test]
fn every_property_arrives() {
    let (shop, hq) = Node::pair();
    shop.ok("queue create receipts");
    let id = shop.send(&format!(
        "{ORDERS_AT_HQ} crates --label order --key k --priority 6 --ttl 1h --time-to-reach-queue 00:30:00 \
         --order-group g --correlation-id c --reply-to receipts --content-type text/plain --header a=b=c \
         --dead-letter-queue receipts --journal --admin-queue receipts --receipts arrived \
         --body-type 8 --app-specific 9 --extension AAE= --wait-delivered 20s"
    ));
    let message = hq.json("receive orders");
    let receipts = "net.msmq://shop/private/receipts";
    let expected = json!({
        "id": id, "from": "shop", "label": "order", "attempts": 1, "body": "crates", "key": "k",
        "priority": 6, "time_to_be_received": "1h", "time_to_reach_queue": "30m", "group": "g",
        "correlation_id": "c", "reply_to": receipts, "content_type": "text/plain",
        "headers": {"a": "b=c"}, "dead_letter_queue": "receipts", "journal": true,
        "admin_queue": receipts, "body_type": 8, "app_specific": 9, "extension_base64": "AAE=",
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&message[name], value, "{name}");
    }
    let receipt = shop.json(&format!("receive receipts --correlation-id {id} --wait 20s"));
    assert_eq!(receipt["class"], "arrived");
}

#[test]
fn a_message_that_waits_is_said_to_wait_and_why() {
    let (shop, mut hq) = Node::pair();
    let delivered = shop.run(&format!("send {ORDERS_AT_HQ} first --wait-delivered 20s"));
    assert_eq!((delivered.status, delivered.errors.as_str()), (Some(0), ""));
    // A send waits only briefly for the reason, and the second finds it known.
    shop.send("net.msmq://hq/private/ordres x");
    wait_until("hq has answered", || shop.json("outgoing")[0]["state"] == "queue_missing");
    let again = shop.run("send net.msmq://hq/private/ordres y");
    again.says(0, &["2 messages waiting", "no queue ordres"]);

    hq.kill();
    shop.run(&format!("send {ORDERS_AT_HQ} second --wait-delivered 100ms")).says(3, &["waiting"]);
    hq.start(&[]);
    assert_eq!(hq.ok("receive orders --count 2 --wait 30s"), "first\nsecond\n");
}

#[test]
fn waiting_for_delivery_fails_if_the_message_becomes_a_dead_letter() {
    let (shop, _hq) = Node::pair();
    shop.ok("outgoing pause hq");
    let line = format!("send {ORDERS_AT_HQ} --ttl 100ms --wait-delivered 20s");
    shop.feed(&line, "x").says(1, &["dead letter", "timeout"]);
    shop.feed(&format!("{line} --lines"), "x\ny\n").says(1, &["given up"]);
}

#[test]
fn a_message_that_is_discarded_or_redirected_does_not_count_as_delivered() {
    let (shop, _hq) = Node::pair();
    shop.ok("queue create orders");
    shop.ok("outgoing pause hq");
    for change in ["purge hq --discard", "redirect hq localhost"] {
        let send = shop.spawn(&format!("send {ORDERS_AT_HQ} x --wait-delivered 20s"), &[]);
        wait_until("it waits", || shop.json("outgoing")[0]["messages"] == 1);
        shop.ok(&format!("outgoing {change}"));
        send.finish().says(1, &["given up or redirected"]);
    }
}

#[test]
fn lines_are_the_same_however_the_file_was_saved() {
    let hq = Node::hq();
    for text in ["a\n\n b\rc \n", "a\n\n b\rc ", "\u{feff}a\r\n\r\n b\rc \r\n"] {
        assert_eq!(hq.feed("send orders --lines", text).exits(0), "sent 3 messages\n");
        assert_eq!(hq.ok("receive orders --all"), "a\n\n b\rc \n");
    }
    assert_eq!(hq.feed("send orders --lines", "\u{feff}").exits(0), "sent 0 messages\n");
    hq.feed("send orders --lines", b"\xff\xfea\0\n\0").says(1, &["UTF-16", "nothing was stored"]);
}

#[test]
fn a_line_is_sent_without_waiting_for_the_next_and_a_signal_says_what_was_stored() {
    let hq = Node::hq();
    let mut send = hq.spawn("send orders --lines", &[]);
    let mut input = send.0.stdin.take().unwrap();
    input.write_all(b"first\nunfinished").unwrap();
    assert_eq!(hq.ok("receive orders --wait 20s"), "first");
    send.signal(Signal::TERM);
    send.finish().says(1, &["line 1 was stored; line 2 and those after it were not"]);
}

#[test]
fn a_signal_while_the_node_is_dead_says_what_is_waited_for_and_a_second_one_stops() {
    let mut hq = Node::hq();
    let mut send = hq.spawn("send orders --lines", &[]);
    let mut input = send.0.stdin.take().unwrap();
    input.write_all(b"first\n").unwrap();
    assert_eq!(hq.ok("receive orders --wait 20s"), "first");
    hq.kill();
    // It calls again only when it has a line that is unanswered.
    std::fs::remove_file(hq.path("data/waypost.sock")).unwrap();
    let socket = UnixListener::bind(hq.path("data/waypost.sock")).unwrap();
    socket.set_nonblocking(true).unwrap();
    input.write_all(b"second\n").unwrap();
    wait_until("it calls again", || socket.accept().is_ok());

    send.signal(Signal::TERM);
    let mut said = String::new();
    BufReader::new(send.0.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert!(said.contains("waiting for the node") && said.contains("30 s"), "{said}");
    send.signal(Signal::INT);
    send.finish().exits(1);
}

#[test]
fn a_repeated_header_is_refused_by_name() {
    let hq = Node::hq();
    hq.run("send orders x --header till=1 --header shop=2 --header till=3")
        .says(2, &["--header till", "twice"]);
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[test]
fn a_refusal_says_which_lines_were_stored_and_a_key_makes_the_rerun_safe() {
    let hq = Node::hq();
    hq.ok("queue set orders --quota 400KiB");
    // Short lines that would still fit follow the long one that does not.
    let text = format!("{}{}\n{}", numbers(3000), "x".repeat(390 << 10), numbers(5000));
    let refused = hq.feed("send orders --lines --key day1", text.clone());
    refused
        .says(1, &["lines 1 to 3000 were stored; line 3001 and those after it were not", "quota"]);
    assert_eq!(hq.count("orders", "messages"), 3000);

    hq.ok("queue set orders --quota none");
    let rerun = hq.feed("send orders --lines --key day1 --json", text.clone());
    assert_eq!(rerun.exits(0), "{\"sent\":5001,\"duplicates\":3000}\n");
    assert!(hq.ok("receive orders --all") == text);
}

#[test]
fn a_transaction_stores_all_lines_or_none() {
    let hq = Node::hq();
    hq.ok("queue set orders --quota 10KiB");
    let line = "send orders --lines --transaction";
    hq.feed(line, numbers(5000)).says(1, &["nothing was stored"]);
    hq.feed(line, numbers(5)).exits(0);
    assert_eq!(hq.ok("receive orders --all"), numbers(5));
}

#[test]
fn a_group_gets_a_copy_on_each_machine_and_outgoing_shows_who_is_behind() {
    let (shop, hq) = Node::pair();
    shop.ok("queue create orders");
    hq.ok("group set tills shop");
    hq.ok("group add tills hq");
    assert_eq!(hq.json("group list"), json!([{"name": "tills", "members": ["hq", "shop"]}]));
    for to in [ORDERS_AT_HQ, "orders;poison"] {
        hq.run(&format!("send --group tills {to} prices")).says(2, &["only a queue's name"]);
    }
    hq.ok("outgoing pause shop");
    hq.run("send --group tills orders prices").says(0, &["shop", "paused"]);
    assert_eq!(hq.json("outgoing --group tills")[0]["to"], "net.msmq://shop/private/orders");

    hq.ok("outgoing resume shop");
    wait_until("none is behind", || hq.json("outgoing --group tills") == json!([]));
    assert_eq!([hq.ok("receive orders"), shop.ok("receive orders")], ["prices", "prices"]);
    hq.ok("group remove tills hq");
    hq.ok("group delete tills");
    hq.run("send --group tills orders prices").says(1, &["tills"]);
}

#[test]
fn repeated_lines_that_were_given_up_do_not_pass_for_delivered() {
    let (shop, _hq) = Node::pair();
    let send = format!("send {ORDERS_AT_HQ} --lines --key monday");
    shop.ok("outgoing pause hq");
    shop.feed(&send, "1\n2\n").exits(0);
    shop.ok("outgoing purge hq");
    shop.ok("outgoing resume hq");
    shop.feed(&format!("{send} --wait-delivered 5s"), "1\n2\n").says(1, &["dead letter"]);
}
