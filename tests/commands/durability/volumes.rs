//! Nodes on small ext4 volumes of their own, which fill up and lose power.
#![cfg(target_os = "linux")]

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use waypost_client::{BodySource, Client, ErrorCode, Message, Options, Properties};

use crate::node::{Node, ORDERS_AT_HQ, noise, wait_until};

/// A file system in an image file, mounted as a node's data folder.
struct Volume {
    image: String,
    folder: PathBuf,
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Volume {
    /// Moves the node's data onto it, and starts the node again.
    fn under(node: &mut Node, mebibytes: u64) -> Self {
        node.kill();
        node.ok("backup moving");
        let volume = Self { image: node.path("image"), folder: node.data() };
        File::create(&volume.image).unwrap().set_len(mebibytes << 20).unwrap();
        succeed(Command::new("mkfs.ext4").args(["-q", "-m0", "-b4096", &volume.image]));
        volume.mount();
        node.ok("restore moving");
        node.start(&[]);
        volume
    }

    /// Without the long interval, the journal's timer would make up for a missing sync.
    fn mount(&self) {
        succeed(
            Command::new("mount").args(["-o", "loop,commit=300", &self.image]).arg(&self.folder),
        );
    }

    /// Nothing more reaches the image: neither the cache nor the journal is written out.
    fn cut_power(&self) {
        succeed(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(&self.folder));
    }

    fn reboot(&self) {
        succeed(Command::new("umount").arg(&self.folder));
        self.mount();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // Lazily, because after a failure the node is still running.
        let _ = Command::new("umount").arg("--lazy").arg(&self.folder).status();
    }
}

/// Sends numbered messages until `stop`, and returns the numbers that were confirmed.
#[tokio::main(flavor = "current_thread")]
async fn produce(
    data: PathBuf,
    express: bool,
    stop: &AtomicBool,
    progress: &AtomicU64,
) -> Vec<u64> {
    const BATCH: u64 = 20;
    let client =
        Client::connect_with(data, Options { express, ..Options::default() }).await.unwrap();
    let (to, mut next) = (ORDERS_AT_HQ.parse().unwrap(), 0);
    let (mut in_flight, mut confirmed) = (VecDeque::new(), Vec::new());
    loop {
        while in_flight.len() < 8 && !stop.load(Relaxed) {
            let messages =
                (next..next + BATCH).map(|number| Message::new(format!("{number:0100}")));
            in_flight.push_back((next, client.send_batch(&to, messages.collect())));
            next += BATCH;
        }
        let Some((first, outcomes)) = in_flight.pop_front() else { return confirmed };
        let numbered = outcomes.await.into_iter().zip(first..);
        confirmed.extend(numbered.filter(|(outcome, _)| outcome.is_ok()).map(|(_, number)| number));
        progress.store(confirmed.len() as u64, Relaxed);
    }
}

/// Cuts the power of the sender, the receiver or both, and returns how many confirmed messages
/// never came.
fn lost_in_power_cuts(cuts: usize, express: bool) -> usize {
    let (shop, hq) = Node::pair();
    let mut nodes = [shop, hq];
    let volumes = nodes.each_mut().map(|node| Volume::under(node, 8192));
    let (stop, progress, data) = (AtomicBool::new(false), AtomicU64::new(0), nodes[0].data());
    let (mut random, mut received) = (fastrand::Rng::with_seed(3), Vec::new());
    let mut receive = |hq: &Node, how_many: &str| {
        let ended = hq.run(&format!("receive orders {how_many}"));
        assert!(matches!(ended.status, Some(0 | 3)), "{}", ended.errors);
        let lines = String::from_utf8(ended.output).unwrap();
        received.extend(lines.lines().map(|line| line.parse::<u64>().unwrap()));
    };
    let confirmed = thread::scope(|scope| {
        let producer = scope.spawn(|| produce(data, express, &stop, &progress));
        // Also after a failure, so that the scope can end.
        let stopper = StopOnDrop(&stop);
        for cut in 0..cuts {
            let before = progress.load(Relaxed);
            wait_until("messages flow", || progress.load(Relaxed) > before);
            thread::sleep(Duration::from_millis(random.u64(..40)));
            // A settle that a cut undid would show as a doubled message.
            receive(&nodes[1], "--count 2000");
            cut_power_in_turn(cut, &mut nodes, &volumes);
        }
        drop(stopper);
        producer.join().unwrap()
    });
    wait_until("all has left", || nodes[0].json("outgoing").as_array().unwrap().is_empty());
    receive(&nodes[1], "--all");
    assert!(received.is_sorted_by(|a, b| a < b), "messages are doubled or out of order");
    let lost = confirmed.iter().filter(|number| received.binary_search(number).is_err()).count();
    println!("{cuts} power cuts: {} messages confirmed, {lost} of them lost", confirmed.len());
    for node in &mut nodes {
        node.kill();
        node.ok("check");
    }
    lost
}

/// Of the sender, of the receiver, and of both, as `cut` counts up. Then starts them again.
fn cut_power_in_turn(cut: usize, nodes: &mut [Node; 2], volumes: &[Volume; 2]) {
    let victims = [0..1, 1..2, 0..2][cut % 3].clone();
    victims.clone().for_each(|victim| volumes[victim].cut_power());
    for victim in victims {
        nodes[victim].kill();
        volumes[victim].reboot();
        nodes[victim].start(&[]);
    }
}

/// From 1 to 9 MiB. Its length tells its number, and its length decides its bytes.
fn large_body(number: usize) -> Vec<u8> {
    noise(((1 + number % 8) << 20) + 1 + number)
}

/// Sends numbered large bodies from the file at `path` until `stop`, and counts them in `confirmed`.
#[tokio::main(flavor = "current_thread")]
async fn produce_large(data: PathBuf, path: String, stop: &AtomicBool, confirmed: &AtomicU64) {
    let client = Client::connect(data).await.unwrap();
    let to = ORDERS_AT_HQ.parse().unwrap();
    while !stop.load(Relaxed) {
        fs::write(&path, large_body(confirmed.load(Relaxed) as usize)).unwrap();
        let source = BodySource::open(&path).unwrap();
        match client.send_from(&to, Properties::default(), source).await {
            Ok(_) => _ = confirmed.fetch_add(1, Relaxed),
            // The node outlives its volume by a moment. If it had stored a body that it refused,
            // the next try would double that.
            Err(error) => assert_eq!(error.code(), Some(ErrorCode::DiskFull), "{error}"),
        }
    }
}

#[test]
#[ignore = "needs root, e2fsprogs and xfsprogs, and takes minutes"]
fn power_cuts_neither_lose_nor_double_nor_change_a_large_body() {
    let cuts = std::env::var("WAYPOST_CUTS").map_or(60, |cuts| cuts.parse().unwrap());
    let (shop, hq) = Node::pair();
    let mut nodes = [shop, hq];
    let volumes = nodes.each_mut().map(|node| Volume::under(node, 8192));
    let (stop, confirmed) = (AtomicBool::new(false), AtomicU64::new(0));
    let (data, path) = (nodes[0].data(), nodes[0].path("body"));
    let (mut random, mut received) = (fastrand::Rng::with_seed(4), 0);
    let mut receive = |hq: &Node, how_many: &str| {
        let ended = hq.run(&format!("receive orders {how_many} --out-dir out"));
        assert!(matches!(ended.status, Some(0 | 3)), "{}", ended.errors);
        for file in String::from_utf8(ended.output).unwrap().lines().map(|file| hq.path(file)) {
            assert!(fs::read(&file).unwrap() == large_body(received), "not body {received}");
            fs::remove_file(file).unwrap();
            received += 1;
        }
        ended.status == Some(0)
    };
    thread::scope(|scope| {
        scope.spawn(|| produce_large(data, path, &stop, &confirmed));
        let _stopper = StopOnDrop(&stop);
        for cut in 0..cuts {
            let before = confirmed.load(Relaxed);
            wait_until("bodies flow", || confirmed.load(Relaxed) > before);
            receive(&nodes[1], "--count 20");
            thread::sleep(Duration::from_millis(random.u64(..100)));
            cut_power_in_turn(cut, &mut nodes, &volumes);
        }
    });
    let confirmed = confirmed.load(Relaxed);
    while !nodes[0].json("outgoing").as_array().unwrap().is_empty() {
        let has_received = receive(&nodes[1], "--wait 30s");
        assert!(has_received || nodes[0].json("status")["outgoing"] == 0, "forwarding has stopped");
    }
    while receive(&nodes[1], "--count 20") {}
    println!("{cuts} power cuts: {confirmed} large bodies confirmed, {received} received");
    assert_eq!(received as u64, confirmed);
    for node in &mut nodes {
        wait_until("the files are deleted", || node.body_files().is_empty());
        node.kill();
        node.ok("check");
    }
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
#[ignore = "needs root, e2fsprogs and xfsprogs, and takes minutes"]
fn two_hundred_power_cuts_under_load_lose_nothing_that_was_confirmed() {
    assert_eq!(lost_in_power_cuts(200, false), 0);
}

#[test]
#[ignore = "needs root, e2fsprogs and xfsprogs"]
fn power_cuts_do_lose_messages_that_were_confirmed_before_their_sync() {
    assert!(lost_in_power_cuts(20, true) > 0);
}

#[test]
#[ignore = "needs root and e2fsprogs"]
fn a_really_full_disk_refuses_sends_and_the_node_still_starts_and_drains() {
    let mut hq = Node::hq();
    let _volume = Volume::under(&mut hq, 96);
    let line = format!("{}\n", "x".repeat(1000));
    hq.feed("send orders --lines", line.repeat(100_000)).says(1, &["the disk is full"]);
    let stored = hq.count("orders", "messages");
    assert!(stored > 40_000, "{stored}");
    let foreign = hq.data().join("foreign");
    fs::write(&foreign, vec![1; 96 << 20]).unwrap_err();

    hq.restart();
    hq.feed("send orders", line.repeat(9000)).says(1, &["the disk is full"]);
    assert!(hq.json("status")["problems"].to_string().contains("No space left"));
    assert_eq!(hq.ok("receive orders --all").lines().count() as u64, stored);
    wait_until("sends are taken again", || {
        hq.feed("send orders", line.repeat(9000)).status == Some(0)
    });
}
