//! The memory that very large bodies, and many at once, take in each process.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use waypost_node::HttpAccess;

use super::scale::peak_memory_bytes;
use crate::node::{Node, ORDERS_AT_HQ, noise};

const MIB: u64 = 1 << 20;
const MOST_BYTES: u64 = 128 * MIB;

/// Writes the file `body`, in which no two MiB are alike.
fn write_body(node: &Node, mebibytes: u64) -> String {
    let mut file = File::create(node.path("body")).unwrap();
    let mut piece = noise(MIB as usize);
    for number in 0..mebibytes {
        piece[..8].copy_from_slice(&number.to_le_bytes());
        file.write_all(&piece).unwrap();
    }
    node.path("body")
}

fn allow_large_bodies(node: &mut Node) {
    fs::write(node.data().join("waypost.toml"), "max_message_size = '64 GiB'").unwrap();
    node.restart();
}

/// Runs the commands at once. Checks and prints the highest peak among them, and the node's.
fn measure(what: &str, node: &Node, commands: impl IntoIterator<Item = Command>) {
    let begun = Instant::now();
    let spawn = |mut command: Command| {
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::inherit()).spawn().unwrap()
    };
    let mut running: Vec<_> = commands.into_iter().map(spawn).collect();
    let mut program = 0;
    while !running.is_empty() {
        // A process that has ended no longer tells its peak, so it is asked all along.
        running.retain_mut(|child| {
            program = program.max(peak_memory_bytes(child.id()).unwrap_or(0));
            child
                .try_wait()
                .unwrap()
                .inspect(|status| assert!(status.success(), "{what}"))
                .is_none()
        });
        thread::sleep(Duration::from_millis(5));
    }
    let node = peak_memory_bytes(node.pid()).unwrap();
    let (program_mib, node_mib) = (program / MIB, node / MIB);
    println!("{what}: {:.1?}; program {program_mib} MiB, node {node_mib} MiB", begun.elapsed());
    assert!(program.max(node) < MOST_BYTES);
}

/// Measures `run` on the one message in `orders`, whose body must be that of the file `body`.
fn measure_run(what: &str, hq: &Node, body: &str) {
    let mut run = hq.command("run orders --until-idle 0 -- sh -c");
    run.args(["cmp - \"$0\" && echo same >> compared", body]);
    measure(what, hq, [run]);
    assert_eq!(hq.read("compared"), "same\n");
}

fn assert_same(first: &str, second: &str) {
    assert!(Command::new("cmp").args([first, second]).status().unwrap().success());
}

#[test]
#[ignore = "needs curl and 12 GiB of disk, and takes minutes"]
fn a_file_of_4_gib_passes_within_128_mib() {
    let mut hq = Node::hq();
    allow_large_bodies(&mut hq);
    let body = write_body(&hq, 4096);
    let HttpAccess { url, token } = HttpAccess::of_folder(&hq.data()).unwrap().unwrap();
    let curl = |arguments: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--oauth2-bearer", &token]).args(arguments);
        curl
    };

    measure("send --file", &hq, [hq.command("send orders --file body")]);
    measure("receive --out-dir", &hq, [hq.command("receive orders --out-dir out")]);
    let saved = fs::read_dir(hq.path("out")).unwrap().next().unwrap().unwrap().path();
    assert_same(&body, saved.to_str().unwrap());
    fs::remove_file(saved).unwrap();

    let (upload, sent) = (format!("{url}/v1/messages?to=orders"), hq.path("sent"));
    measure("HTTP upload", &hq, [curl(&["-X", "POST", "-T", &body, "-o", &sent, &upload])]);
    let sent: serde_json::Value = serde_json::from_str(&hq.read("sent")).unwrap();
    let download = format!("{url}/v1/messages/{}/body?queue=orders", sent["id"].as_str().unwrap());
    measure("HTTP download", &hq, [curl(&["-o", &hq.path("copy"), &download])]);
    assert_same(&body, &hq.path("copy"));
    fs::remove_file(hq.path("copy")).unwrap();
    hq.run("receive orders --json").says(1, &["4.0 GiB"]);
    measure_run("run", &hq, &body);
}

#[test]
#[ignore = "needs 12 GiB of disk, and takes minutes"]
fn a_file_of_4_gib_is_forwarded_within_128_mib() {
    let (mut shop, mut hq) = Node::pair();
    allow_large_bodies(&mut shop);
    allow_large_bodies(&mut hq);
    let body = write_body(&shop, 4096);
    let send = format!("send {ORDERS_AT_HQ} --file body --wait-delivered 30m");
    measure("the sending machine", &shop, [shop.command(&send)]);
    measure_run("the receiving machine", &hq, &body);
}

#[test]
#[ignore = "needs 3 GiB of disk"]
fn twenty_senders_of_64_mib_at_once_stay_within_128_mib() {
    const PROGRAMS: usize = 20;
    let hq = Node::hq();
    let body = write_body(&hq, 64);
    measure("20 senders", &hq, (0..PROGRAMS).map(|_| hq.command("send orders --file body")));
    let receivers = (0..PROGRAMS).map(|_| hq.command("receive orders --out-dir out"));
    measure("20 receivers", &hq, receivers);
    let saved: Vec<_> = fs::read_dir(hq.path("out")).unwrap().map(Result::unwrap).collect();
    assert_eq!(saved.len(), PROGRAMS);
    saved.iter().for_each(|file| assert_same(&body, file.path().to_str().unwrap()));
}
