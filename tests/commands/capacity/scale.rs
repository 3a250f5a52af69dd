//! Backlogs and throughput at full size. Run these with `--release`.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::Stdio;
use std::time::Instant;

use crate::node::{Node, Process, wait_until};

const MIB: u64 = 1 << 20;

/// `None` if the process has ended.
pub(super) fn peak_memory_bytes(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10)
}

fn log_bytes(node: &Node) -> u64 {
    let files = fs::read_dir(node.data().join("log")).unwrap();
    files.filter_map(|file| file.ok()?.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
#[ignore = "takes a minute and 1 GB of disk"]
fn ten_million_messages_start_and_drain_within_256_mib() {
    const MESSAGES: u32 = 10_000_000;
    let mut hq = Node::hq();
    let mut send = hq.spawn("send orders --lines", &[]);
    let mut input = BufWriter::new(send.0.stdin.take().unwrap());
    (0..MESSAGES).for_each(|number| writeln!(input, "{number:064}").unwrap());
    drop(input);
    send.finish().exits(0);
    let (filling, on_disk) = (peak_memory_bytes(hq.pid()).unwrap(), log_bytes(&hq));

    hq.kill();
    let begun = Instant::now();
    hq.start(&[]);
    let start = begun.elapsed();
    let mut receive = hq.spawn("receive orders --all", &[]);
    let lines = BufReader::new(receive.0.stdout.take().unwrap()).lines();
    assert!(lines.map(|line| line.unwrap().parse::<u32>().unwrap()).eq(0..MESSAGES));
    receive.finish().exits(0);
    let draining = peak_memory_bytes(hq.pid()).unwrap();
    println!(
        "{} MiB on disk; ready {start:.2?} after a kill; at most {} MiB in memory while filling, {} while draining",
        on_disk / MIB,
        filling / MIB,
        draining / MIB
    );
    assert!(filling.max(draining) < 256 * MIB);
}

#[test]
#[ignore = "writes 10 GB, and takes minutes"]
fn ten_gigabytes_pass_and_the_few_messages_that_stay_do_not_pin_the_log() {
    let hq = Node::hq();
    hq.ok("queue create unread");
    hq.ok("outgoing pause away");
    let away = "net.msmq://away/private/orders";
    let _consumer =
        Process(hq.command("receive orders --follow").stdout(Stdio::null()).spawn().unwrap());
    let mut send = hq.spawn("send orders --lines", &[]);
    let mut input = send.0.stdin.take().unwrap();
    let ten_thousand = format!("{}\n", "x".repeat(3999)).repeat(10_000);
    for number in 0..250 {
        input.write_all(ten_thousand.as_bytes()).unwrap();
        hq.feed(&format!("send {}", ["unread", away][number % 2]), format!("{number:04000}"))
            .exits(0);
    }
    drop(input);
    send.finish().exits(0);
    wait_until("all is received", || hq.count("orders", "messages") == 0);

    let (begun, live) = (Instant::now(), hq.json("status")["message_bytes"].as_u64().unwrap());
    wait_until("the log has shrunk", || log_bytes(&hq) <= live * 5 / 2 + 160 * MIB);
    println!(
        "{} MiB on disk for {live} bytes, {:.1?} after the last message",
        log_bytes(&hq) / MIB,
        begun.elapsed()
    );
    let read = |command: &str| {
        hq.ok(command).lines().map(|line| line.parse().unwrap()).collect::<Vec<usize>>()
    };
    assert!(read("receive unread --all").into_iter().eq((0..250).step_by(2)));
    assert!(read("outgoing peek away --all").into_iter().eq((1..250).step_by(2)));
}
