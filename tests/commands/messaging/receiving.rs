//! `waypost receive` and `waypost peek`

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};

use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use crate::node::{Node, Process, numbers, wait_until};

#[test]
fn one_message_is_printed_as_its_exact_bytes() {
    let hq = Node::hq();
    let body = b"\xef\xbb\xbf\xff\0\r\n";
    hq.feed("send orders", body).exits(0);
    assert_eq!(hq.json("peek orders")["body_base64"], "77u//wANCg==");
    assert_eq!(hq.run("peek orders").output, body);
    assert_eq!(hq.run("receive orders").output, body);
    assert_eq!(hq.run("receive orders").exits(3), "");
    assert_eq!(hq.ok("receive orders --all"), "");
}

#[test]
fn a_count_takes_no_more_than_that_and_exits_3_with_fewer() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(5)).exits(0);
    assert_eq!(hq.ok("receive orders --count 2"), "1\n2\n");
    assert_eq!(hq.json("peek orders")["attempts"], 0);
    assert_eq!(hq.run("receive orders --count 4 --wait 50ms").exits(3), "3\n4\n5\n");
}

#[test]
fn several_batches_are_printed_in_order_or_go_back() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(40_000)).exits(0);
    let (_, unread) = std::io::pipe().unwrap();
    let receive = hq.command("receive orders --all").stdout(unread).spawn().unwrap();
    Process(receive).finish().says(1, &["went back"]);
    assert!(hq.ok("receive orders --count 8192") == numbers(8192));
    assert_eq!(hq.json("peek orders")["attempts"], 0);
    let middle = hq.ok("receive orders --count 20000");
    assert!(numbers(8192) + &middle + &hq.ok("receive orders --all") == numbers(40_000));
}

#[test]
fn a_signal_while_the_reader_stalls_is_explained() {
    let hq = Node::hq();
    hq.feed("send orders", vec![b'x'; 2 << 20]).exits(0);
    let mut receive = hq.spawn("receive orders", &[]);
    BufReader::new(receive.0.stdout.as_mut().unwrap()).fill_buf().unwrap();
    receive.signal(Signal::TERM);
    let notice = BufReader::new(receive.0.stderr.as_mut().unwrap()).lines().next();
    assert!(notice.unwrap().unwrap().contains("a second signal"));
    receive.finish().exits(0);
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[test]
fn a_lone_receiver_gets_an_ordered_queue_in_its_order() {
    let hq = Node::hq();
    hq.ok("queue set orders --ordered");
    hq.feed("send orders --lines --order-group long", numbers(10_000)).exits(0);
    hq.send("orders last --order-group short");
    assert!(hq.ok("receive orders --all") == numbers(10_000) + "last\n");
}

#[test]
fn peek_pages_through_a_queue_and_messages_are_found_by_id() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(10_000)).exits(0);
    let id = hq.send("orders last --correlation-id c --label urgent");
    assert!(hq.ok("peek orders --all") == numbers(10_000) + "last\n");
    let cursor = hq.json("peek orders")["cursor"].as_str().unwrap().to_owned();
    assert_eq!(hq.ok(&format!("peek orders --after {cursor} --count 2")), "2\n3\n");
    assert_eq!(hq.ok("peek orders --correlation-id c"), "last");
    assert_eq!(hq.ok("peek orders --label urg"), "last");
    assert_eq!(hq.ok(&format!("receive orders --id {id}")), "last");
    assert_eq!(hq.count("orders", "messages"), 10_000);
}

#[test]
fn a_closed_pipe_or_a_bad_folder_loses_nothing_and_charges_nothing() {
    let hq = Node::hq();
    let mut receive = hq.spawn("receive orders --follow", &[]);
    drop(receive.0.stdout.take());
    hq.feed("send orders --lines --transaction", numbers(3)).exits(0);
    receive.finish().says(1, &["3 messages went back"]);

    fs::write(hq.path("file"), "").unwrap();
    hq.run("receive orders --out-dir file/inbox").says(1, &["file/inbox", "1 message went back"]);
    assert_eq!(hq.json("peek orders")["attempts"], 0);
    assert_eq!(hq.ok("receive orders --all"), numbers(3));
}

#[test]
fn messages_stay_until_the_reader_has_taken_them_out_of_the_pipe() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(500)).exits(0);
    let mut receive = hq.spawn("receive orders --all", &[]);
    let mut pipe = receive.0.stdout.take().unwrap();
    pipe.read_exact(&mut [0; 2]).unwrap();
    assert_eq!(hq.count("orders", "leased"), 500);
    drop(pipe);
    receive.finish().says(1, &["has ended", "500 messages went back"]);
    assert_eq!(hq.json("peek orders")["attempts"], 0);
    assert!(hq.ok("receive orders --all") == numbers(500));
}

#[test]
fn a_reader_that_takes_everything_and_ends_at_once_loses_nothing() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(500)).exits(0);
    let (mut pipe, output) = std::io::pipe().unwrap();
    let receive = Process(hq.command("receive orders --all").stdout(output).spawn().unwrap());
    pipe.read_exact(&mut [0]).unwrap();
    // Stopped, so that the grace cannot pass between this reader's last read and its end.
    receive.signal(Signal::STOP);
    waitpid(Some(Pid::from_child(&receive.0)), WaitOptions::UNTRACED).unwrap();
    pipe.read_exact(&mut vec![0; numbers(500).len() - 1]).unwrap();
    drop(pipe);
    receive.signal(Signal::CONT);
    receive.finish().says(1, &["has ended", "500 messages went back"]);
    assert_eq!(hq.count("orders", "ready"), 500);
}

#[test]
fn a_file_gets_every_message_and_a_full_device_loses_none() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(20_000)).exits(0);
    let receive_into = |path: &str| {
        let file = File::create(path).unwrap();
        Process(hq.command("receive orders --all").stdout(file).spawn().unwrap()).finish()
    };
    #[cfg(target_os = "linux")]
    receive_into("/dev/full").says(1, &["went back"]);
    receive_into(&hq.path("saved")).exits(0);
    assert!(hq.read("saved") == numbers(20_000));
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[test]
fn an_output_that_is_not_open_for_writing_loses_nothing() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(3)).exits(0);
    fs::write(hq.path("saved"), "").unwrap();
    let file = File::open(hq.path("saved")).unwrap();
    let receive = hq.command("receive orders --all").stdout(file).spawn().unwrap();
    Process(receive).finish().says(1, &["not open for writing", "3 messages went back"]);
    assert_eq!(hq.ok("receive orders --all"), numbers(3));
}

#[test]
fn a_reader_that_takes_a_count_of_one_and_ends_gets_the_next_message_next_time() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(2)).exits(0);
    for expected in ["1", "2"] {
        let mut receive = hq.spawn("receive orders --count 1", &[]);
        let line = BufReader::new(receive.0.stdout.take().unwrap()).lines().next();
        assert_eq!(line.unwrap().unwrap(), expected);
        receive.finish().exits(0);
    }
}

#[test]
fn out_dir_gets_a_file_for_each_message() {
    let hq = Node::hq();
    let ids = [hq.send("orders a"), hq.send("orders b")].map(|id| format!("new/inbox/{id}"));
    assert_eq!(hq.ok("receive orders --all --out-dir new/inbox"), ids.join("\n") + "\n");
    assert_eq!(ids.map(|path| hq.read(&path)), ["a", "b"]);
    assert_eq!(fs::read_dir(hq.path("new/inbox")).unwrap().count(), 2);
}

#[test]
fn follow_rides_out_a_restart_and_ends_cleanly_on_a_signal() {
    let mut hq = Node::hq();
    let mut receive = hq.spawn("receive orders --follow", &[]);
    let mut lines = BufReader::new(receive.0.stdout.take().unwrap()).lines();
    for body in ["before", "after"] {
        hq.send(&format!("orders {body}"));
        assert_eq!(lines.next().unwrap().unwrap(), body);
        wait_until("it is settled", || hq.count("orders", "messages") == 0);
        // A change is answered once all before it is on disk.
        hq.ok(&format!("queue set orders --label {body}"));
        hq.restart();
    }
    hq.kill();
    receive.signal(Signal::TERM);
    receive.finish().exits(0);
}
