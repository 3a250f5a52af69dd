//! `waypost run`

use std::fs;
use std::io::Read;

use rustix::process::Signal;

use crate::node::{Ended, Node, ORDERS_AT_HQ, PROGRAM, numbers, wait_until};

fn run_until_idle(node: &Node, options: &str, script: &str) -> Ended {
    node.spawn(&format!("run orders --until-idle 0 {options} -- sh -c"), &[script]).finish()
}

#[test]
fn the_command_gets_the_body_and_the_properties_as_plain_text() {
    let hq = Node::hq();
    let id = hq.spawn("send orders crates --label", &["$(touch x); y"]).finish().exits(0);
    let script = r#"cat; echo " $WAYPOST_FROM $WAYPOST_LABEL $WAYPOST_MESSAGE_ID""#;
    assert_eq!(run_until_idle(&hq, "", script).exits(0), format!("crates hq $(touch x); y {id}"));
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[test]
fn the_manuals_reply_line_answers_for_each_queue_and_only_to_the_sender() {
    let manual = include_str!("../../../docs/triggers.md");
    let reply = manual.lines().find(|line| line.starts_with("waypost send --key")).unwrap();
    let reply = reply.replacen("waypost", &format!("'{PROGRAM}'"), 1);
    let (shop, hq) = Node::pair();
    hq.ok("queue set orders --retries 0 --retry-cycles 0");
    hq.ok("queue create audit");
    hq.ok("queue create payroll --allow-send none");
    shop.ok("queue create replies");
    let both = format!("{ORDERS_AT_HQ},net.msmq://hq/private/audit");
    shop.send(&format!("{both} x --reply-to replies --wait-delivered 30s"));
    let payroll = "net.msmq://hq/private/payroll";
    shop.send(&format!("{ORDERS_AT_HQ} y --reply-to {payroll} --wait-delivered 30s"));
    for queue in ["orders", "audit"] {
        hq.spawn(&format!("run {queue} --until-idle 0 -- sh -c"), &[&reply]).finish().exits(0);
    }
    assert_eq!(shop.ok("receive replies --count 2 --wait 30s"), "done\ndone\n");
    assert_eq!([hq.count("payroll", "messages"), hq.count("orders", "poison")], [0, 1]);
}

#[test]
fn a_failure_is_retried_in_order_and_keeps_its_error() {
    let hq = Node::hq();
    hq.ok("queue set orders --retries 1 --retry-cycles 0");
    hq.feed("send orders --lines", numbers(12)).exits(0);
    let script = r#"n=$(cat); echo $n; [ $n != 7 ] || { echo no stock >&2; exit 9; }"#;
    assert_eq!(run_until_idle(&hq, "", script).exits(0), numbers(12).replace("7\n", "7\n7\n"));
    let poison = hq.json("peek orders;poison");
    assert_eq!(poison["attempts"], 2);
    assert_eq!(poison["error"], "exit status: 9: no stock");
}

#[test]
fn a_command_that_cannot_start_charges_no_message() {
    let hq = Node::hq();
    hq.send("orders x");
    hq.run("run orders -- ./missing").says(1, &["cannot run ./missing"]);
    assert_eq!(hq.json("peek orders")["attempts"], 0);
}

#[test]
fn a_reader_that_has_gone_ends_the_run_and_charges_no_message() {
    let hq = Node::hq();
    // One dies of the signal, and the other reports the error itself.
    for script in ["exec cat", "trap '' PIPE; cat 2>/dev/null || exit 1"] {
        let mut run = hq.spawn("run orders -- sh -c", &[script]);
        hq.send("orders a");
        run.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        // Until it ends, since a process that another test is starting may briefly share the pipe.
        wait_until("it has ended", || {
            hq.send("orders b");
            run.0.try_wait().unwrap().is_some()
        });
        run.finish().says(1, &["standard output", "No message was charged"]);
        assert_eq!(hq.json("peek orders")["attempts"], 0);
        assert_eq!([hq.count("orders", "retrying"), hq.count("orders", "poison")], [0, 0]);
        hq.ok("queue purge orders");
    }
}

#[test]
fn the_time_limit_kills_the_command_and_what_it_started() {
    let hq = Node::hq();
    hq.ok("queue set orders --retries 0 --retry-cycles 0");
    // More than a pipe holds, and the command does not read it.
    hq.feed("send orders", vec![b'x'; 1 << 20]).exits(0);
    let run = run_until_idle(&hq, "--timeout 200ms", "(sleep 20; echo survived) & wait");
    run.says(0, &["time limit"]);
    assert_eq!(run.exits(0), "");
    assert_eq!(hq.count("orders", "poison"), 1);
}

#[test]
fn a_label_filter_leaves_the_other_messages() {
    let hq = Node::hq();
    hq.send("orders a --label invoice");
    hq.send("orders b --label urgent-order");
    assert_eq!(run_until_idle(&hq, "--label order", "cat").exits(0), "b");
    assert_eq!(hq.ok("receive orders --all"), "a\n");
}

#[test]
fn commands_run_side_by_side_and_finish_after_a_signal() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(5)).exits(0);
    let script = "cat >> begun; for i in $(seq 2000); do [ -e go ] && exit; sleep 0.02; done";
    let run = hq.spawn("run orders --concurrency 3 -- sh -c", &[script]);
    wait_until("three run", || hq.read("begun").len() == 3);
    run.signal(Signal::TERM);
    wait_until("it holds only those", || hq.count("orders", "leased") == 3);
    fs::write(hq.path("go"), "").unwrap();
    run.finish().exits(0);
    assert_eq!(hq.json("peek orders")["attempts"], 0);
    assert_eq!(hq.ok("receive orders --all"), "4\n5\n");
}

#[test]
fn a_run_until_idle_ends_on_a_faulted_queue() {
    let hq = Node::hq();
    hq.ok("queue set orders --retries 0 --retry-cycles 0 --on-error fault");
    hq.send("orders bad");
    let ended = hq.run("run orders --until-idle 100ms -- false");
    ended.exits(1);
    assert!(ended.errors.contains("waypost queue release orders"), "{}", ended.errors);
}

#[test]
fn exit_status_75_charges_nothing_and_shows_why_until_the_command_works() {
    let hq = Node::hq();
    hq.ok("queue set orders --retries 0 --retry-cycles 0");
    hq.feed("send orders --lines", numbers(5)).exits(0);
    let script = r#"[ -e up ] || { printf 'no\ndatabase' >&2; exit 75; }
        echo "$(cat) $WAYPOST_ATTEMPTS""#;
    let run = hq.spawn("run orders --until-idle 0 -- sh -c", &[script]);
    wait_until("it has paused", || hq.ok("queue list").contains("1 consumer paused"));
    for view in ["status", "queue show orders"] {
        let shown = String::from_utf8(hq.run(view).output).unwrap();
        assert!(shown.contains(r"exit status: 75: no\ndatabase"), "{shown}");
    }
    let outage = &hq.json("queue show orders")["outages"][0];
    assert_eq!(outage["reason"], "exit status: 75: no\ndatabase");
    fs::write(hq.path("up"), "").unwrap();
    assert_eq!(run.finish().exits(0), numbers(5).replace('\n', " 1\n"));
    assert_eq!(hq.json("status")["problems"], serde_json::json!([]));
}

#[test]
fn a_paused_run_that_is_killed_leaves_no_problem() {
    let hq = Node::hq();
    hq.send("orders x");
    let run = hq.spawn("run orders -- sh -c", &["exit 75"]);
    let is_paused = || hq.ok("queue list").contains("paused");
    wait_until("it has paused", is_paused);
    run.signal(Signal::KILL);
    wait_until("the outage has gone", || !is_paused());
}
