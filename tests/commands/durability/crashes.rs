//! Nodes and consumers that are killed.

use std::io::Write;
use std::thread;
use std::time::Duration;

use crate::node::{Node, ORDERS_AT_HQ, wait_until};

#[test]
fn a_backlog_arrives_once_and_in_order_while_both_nodes_are_killed_at_random() {
    const MESSAGES: usize = 200_000;
    const ROUNDS: usize = 10;
    let seed = std::env::var("WAYPOST_SEED").map_or(2, |seed| seed.parse().unwrap());
    println!("WAYPOST_SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let lines: Vec<String> = (0..MESSAGES).map(|number| format!("{number:0100}\n")).collect();
    let (mut shop, mut hq) = Node::pair();
    hq.kill();

    let mut send = shop.spawn(&format!("send {ORDERS_AT_HQ} --lines"), &[]);
    let mut input = send.0.stdin.take().unwrap();
    for (round, part) in lines.chunks(MESSAGES / ROUNDS).enumerate() {
        // The first rounds build a backlog. In the others, it drains while more is sent.
        let is_connected = round >= ROUNDS / 2;
        if round == ROUNDS / 2 {
            hq.start(&[]);
        }
        let before = if is_connected { hq.count("orders", "messages") } else { 0 };
        thread::scope(|scope| {
            scope.spawn(|| input.write_all(part.concat().as_bytes()).unwrap());
            if is_connected {
                wait_until("more has arrived", || hq.count("orders", "messages") > before);
            } else {
                // A command that has not connected yet does not wait for its node.
                wait_until("sending has begun", || shop.json("status")["outgoing"] != 0);
            }
            thread::sleep(Duration::from_millis(random.u64(..60)));
            if is_connected && round % 2 == 1 { hq.restart() } else { shop.restart() }
        });
    }
    drop(input);
    assert_eq!(send.finish().exits(0), format!("sent {MESSAGES} messages\n"));

    wait_until("all has left", || shop.json("outgoing").as_array().unwrap().is_empty());
    hq.restart();
    let received = hq.ok("receive orders --all");
    assert_eq!(received.lines().count(), MESSAGES);
    assert!(received == lines.concat(), "the messages are changed or out of order");
    hq.restart();
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[test]
fn a_message_that_kills_its_consumer_is_poisoned_once_and_the_rest_flow() {
    let mut hq = Node::hq();
    hq.ok("queue set orders --retries 2 --retry-cycles 0");
    hq.feed("send orders --lines", "a\nb\nc\nbad\nd\ne\nf\n").exits(0);
    let handler = r#"body=$(cat); echo "$body $WAYPOST_ATTEMPTS" >> seen; [ "$body" != bad ] || kill -9 $PPID"#;

    let mut deaths = 0;
    while hq.spawn("run orders --until-idle 0 -- sh -c", &[handler]).finish().status.is_none() {
        deaths += 1;
        assert!(deaths <= 4, "{}", hq.read("seen"));
        wait_until("the node has noticed", || hq.count("orders", "leased") == 0);
        // A change is answered once all before it is on disk.
        hq.ok(&format!("queue set orders --label {deaths}"));
        hq.restart();
    }

    let seen = hq.read("seen");
    let (bad, good): (Vec<&str>, Vec<&str>) =
        seen.lines().partition(|line| line.starts_with("bad"));
    assert!(bad.ends_with(&["bad 1", "bad 2", "bad 3"]), "{seen}");
    for body in ["a", "b", "c", "d", "e", "f"] {
        assert!(good.contains(&format!("{body} 1").as_str()), "{seen}");
    }
    assert!(good.iter().all(|line| line.ends_with(" 1")), "another was charged: {seen}");
    hq.restart();
    assert_eq!(hq.ok("peek orders;poison --all"), "bad\n");
    assert_eq!(hq.count("orders", "messages"), 0);
}
