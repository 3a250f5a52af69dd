//! What commands do differently at a terminal, which util-linux's `script` provides.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::process::{Command, Stdio};

use crate::node::{Ended, Node, ORDERS_AT_HQ, PROGRAM, Process, numbers, wait_until};

/// `line` is read by a shell. All that the terminal shows is in the result's output.
fn at_terminal(node: &Node, line: &str, typed: &str) -> Ended {
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &format!("\"$PROGRAM\" {line}"), "/dev/null"]);
    script.env("PROGRAM", PROGRAM).env("WAYPOST_DATA", node.data()).current_dir(&node.folder);
    script.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = Process(script.spawn().unwrap());
    let mut keyboard = process.0.stdin.take().unwrap();
    keyboard.write_all(typed.as_bytes()).unwrap();
    process.finish()
}

#[track_caller]
fn assert_asks(node: &Node, line: &str, question: &str) {
    let shown = at_terminal(node, line, "\n").exits(1);
    assert!(shown.contains(question) && shown.contains("nothing was changed"), "{shown}");
}

#[test]
fn a_purge_or_a_delete_asks_with_all_that_would_go() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(3)).exits(0);
    hq.send("orders later --delay 1h");
    let (bad, id) = (hq.send("orders bad"), hq.send("orders last"));
    hq.ok(&format!("move orders orders;poison --id {bad}"));

    assert_asks(&hq, "queue purge orders", "5 messages now in orders (including 1 in ;delayed)");
    assert_asks(&hq, "queue purge 'orders;poison'", "1 message now in orders;poison for good");
    assert_asks(&hq, "queue delete orders", "6 messages (including 1 in ;delayed, 1 in ;poison)");
    assert_asks(&hq, &format!("delete orders --id {id},{id}"), "Delete 1 message from orders");

    let shown = at_terminal(&hq, "queue purge orders", " Yes\n").exits(0);
    assert!(shown.contains("purged 5 messages"), "{shown}");
    let shown = at_terminal(&hq, "queue delete orders --yes", "").exits(0);
    assert!(shown.contains("deleted orders with 1 message") && !shown.contains('?'), "{shown}");
}

#[test]
fn an_outgoing_purge_counts_every_priority_under_an_alias() {
    let mut shop = Node::new("shop");
    shop.start(&[]);
    shop.ok("peer set hq 127.0.0.1:1");
    shop.ok("peer alias office hq");
    shop.send(&format!("{ORDERS_AT_HQ} usual"));
    shop.send(&format!("{ORDERS_AT_HQ} urgent --priority 7"));
    assert_asks(&shop, "outgoing purge office --discard", "Delete 2 messages waiting for office");
    assert_asks(&shop, "outgoing purge hq/orders", "Make dead letters of 2 messages");
    assert_eq!(shop.json("status")["outgoing"], 2);
}

#[test]
fn a_restore_asks_before_it_replaces_a_node() {
    let mut hq = Node::hq();
    hq.ok("backup copy");
    hq.feed("send orders --lines", numbers(2)).exits(0);
    hq.kill();
    assert_asks(&hq, "restore copy --replace", "its 2 intact messages");
    hq.start(&[]);
    assert_eq!(hq.count("orders", "messages"), 2);
}

#[test]
fn what_a_sender_wrote_cannot_steer_the_terminal() {
    let hq = Node::hq();
    for _ in 0..2 {
        let mut send = hq.spawn("send orders --label", &["\u{9b}2J"]);
        send.0.stdin.take().unwrap().write_all(b"seen\x1b]0;title\x07\xff").unwrap();
        send.finish().exits(0);
    }
    let trace = format!("trace {} --json", hq.json("peek orders")["id"]);
    for line in ["peek orders", "peek orders --json", &trace, "receive orders --all"] {
        let shown = String::from_utf8(at_terminal(&hq, line, "").output).unwrap();
        assert!(shown.contains(r"seen\u001b]0;") || shown.contains(r"\u009b2J"), "{shown}");
        assert!(!shown.contains(['\u{9b}', '\x07']), "{line}: {shown:?}");
    }
    wait_until("both are removed", || hq.count("orders", "messages") == 0);
}
