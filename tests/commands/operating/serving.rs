//! The node as a process: starting, stopping, its folder and its limits.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use waypost_client::{Client, ErrorCode, Message, QueueSettings};

use crate::node::{Node, ORDERS_AT_HQ, PROGRAM, Process, numbers};

fn first_line(process: &mut Process) -> String {
    let mut line = String::new();
    BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| match path.is_dir() {
            true => files(&path),
            false => [(path.clone(), fs::read(path).unwrap_or_default())].into(),
        })
        .collect()
}

#[test]
fn the_demo_shows_the_backlog_arriving() {
    let shown = Node::new("none").ok("demo");
    assert!(shown.contains("1000 messages wait: hq cannot be reached"), "{shown}");
    assert!(shown.ends_with("all 1000 orders, once each and in order.\n"), "{shown}");
}

#[test]
fn sigterm_stops_a_stalled_node_cleanly_and_its_log_can_be_json() {
    let shop = Node::new("shop");
    let mut serve = shop.spawn("serve --name shop --listen 127.0.0.1:0 --log-json", &[]);
    assert!(first_line(&mut serve).starts_with("ready: shop listens on 127.0.0.1:"));
    shop.ok("peer set hq 127.0.0.1:1");
    shop.send(&format!("{ORDERS_AT_HQ} one"));
    let _waiting = shop.spawn("receive system$;deadletter --wait 1h", &[]);

    let asked = Instant::now();
    serve.signal(Signal::TERM);
    let ended = serve.finish();
    ended.exits(0);
    assert!(asked.elapsed() < Duration::from_secs(10));
    let log: Vec<Value> = ended.errors.lines().map(|line| line.parse().unwrap()).collect();
    assert!(log.iter().any(|entry| entry["message"] == "stopping"), "{}", ended.errors);
}

#[test]
fn a_stopped_node_invites_and_the_invitation_is_private_and_needed_only_once() {
    let mut hq = Node::hq();
    hq.kill();
    hq.run("invite shop --out missing/file").says(1, &["cannot write missing/file", "no folder"]);
    hq.ok("invite shop --out first");
    let invitation = hq.path("first");
    assert_eq!(fs::metadata(&invitation).unwrap().permissions().mode() & 0o777, 0o600);
    hq.run("invite shop --out second").says(1, &["invited before", "--replace"]);
    hq.run("invite till --out first").says(1, &["already there"]);

    let mut shop = Node::new("shop");
    shop.start(&["--invite", &invitation]);
    shop.send(&format!("{ORDERS_AT_HQ} one"));
    shop.kill();
    fs::remove_file(&invitation).unwrap();
    shop.start(&["--invite", &invitation]);
    hq.start(&[]);
    assert_eq!(hq.ok("receive orders --wait 30s"), "one");
}

#[test]
fn a_node_joins_whether_it_runs_or_not() {
    let hq = Node::hq();
    for (name, runs) in [("shop", true), ("till", false)] {
        let mut node = Node::new(name);
        node.start(&[]);
        node.ok("peer set hq 127.0.0.1:1");
        node.send(&format!("{ORDERS_AT_HQ} {name}"));
        hq.ok(&format!("invite {name} --out {}", node.path("invitation")));
        if !runs {
            node.kill();
        }
        node.run("join invitation").says(0, &[&format!("is now {name}")]);
        if !runs {
            node.start(&[]);
        }
        assert_eq!(hq.ok("receive orders --wait 30s"), name);
    }
}

#[test]
fn a_folder_in_use_is_left_alone_under_any_name_and_a_kill_leaves_no_stale_lock() {
    let mut hq = Node::hq();
    hq.send("orders one");
    symlink(hq.data(), hq.path("link")).unwrap();
    hq.freeze();
    let remembered = hq.read("data/listen");
    for line in ["serve", "--data link serve --listen 127.0.0.1:0", "--data link check --repair"] {
        hq.run(line).says(1, &["in use by a running node"]);
    }
    assert_eq!(hq.read("data/listen"), remembered);
    hq.signal(Signal::CONT);
    assert_eq!(hq.ok("peek orders").trim(), "one");
    hq.restart();
    assert_eq!(hq.ok("receive orders"), "one");
}

#[test]
fn a_port_in_use_is_named_and_leaves_no_identity_behind() {
    let (hq, other) = (Node::hq(), Node::new("other"));
    other
        .run(&format!("serve --name typo --listen {}", hq.listen))
        .says(1, &[&hq.listen, "--listen"]);
    assert!(!other.data().join("identity").exists());
}

#[test]
fn a_store_of_a_newer_format_is_refused_untouched_and_keeps_its_backlog() {
    let (mut shop, mut hq) = Node::pair();
    hq.kill();
    shop.feed(&format!("send {ORDERS_AT_HQ} --lines"), numbers(100)).exits(0);
    shop.kill();
    let path = shop.data().join("log/anchor");
    let anchor = fs::read(&path).unwrap();
    let mut newer = anchor.clone();
    // The version follows the magic in each of the two slots.
    newer.chunks_mut(4096).for_each(|slot| slot[8] = 9);
    fs::write(&path, newer).unwrap();

    let before = files(&shop.data().join("log"));
    shop.run("serve --http off").says(1, &["format 9", "formats up to 2"]);
    assert!(files(&shop.data().join("log")) == before);
    fs::write(&path, anchor).unwrap();
    shop.restart();
    shop.restart();
    hq.restart();
    assert_eq!(hq.ok("receive orders --count 100 --wait 30s"), numbers(100));
}

#[tokio::test]
async fn with_256_descriptors_extra_clients_are_refused_while_the_store_keeps_working() {
    let hq = Node::new("hq");
    let start = || {
        let limited =
            r#"ulimit -n 256 && exec "$0" --data "$1" serve --name hq --listen 127.0.0.1:0"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", limited, PROGRAM]).arg(hq.data());
        let mut serve =
            Process(shell.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        assert!(first_line(&mut serve).starts_with("ready"));
        serve
    };
    let serve = start();
    let client = Client::connect(hq.data()).await.unwrap();
    let mut idle = Vec::new();
    let refusal = loop {
        match Client::connect(hq.data()).await {
            Ok(client) if idle.len() < 256 => idle.push(client),
            result => break result.unwrap_err(),
        }
    };
    assert_eq!(refusal.code(), Some(ErrorCode::Busy), "{refusal}");
    assert!(refusal.to_string().contains(&format!("limit of {} clients", idle.len() + 1)));

    let mut work = tokio::task::JoinSet::new();
    for number in 0..2000 {
        let (client, name) = (client.clone(), format!("queue{number}"));
        work.spawn(async move {
            client.create_queue(name.parse()?, QueueSettings::default()).await?;
            // Together, more segments than the store keeps open.
            client.send(&name.parse()?, Message::new(vec![7; 80 << 10])).await
        });
    }
    assert!(work.join_all().await.iter().all(Result::is_ok));
    drop((serve, idle, client));

    let _serve = start();
    let client = Client::connect(hq.data()).await.unwrap();
    for number in (0..2000).step_by(50) {
        let queue = format!("queue{number}").parse().unwrap();
        let message = client.receive(&queue, Duration::ZERO).await.unwrap().unwrap();
        assert_eq!(message.message.body.len(), 80 << 10);
    }
    let status = client.status().await.unwrap();
    assert_eq!((status.queued, status.incidents), (2000, vec![]));
}

#[test]
fn a_lab_takes_outage_commands_from_its_input_and_from_outside() {
    let outside = Node::new("none");
    let mut lab = outside.spawn("lab hq shop --json", &[]);
    let mut answers = BufReader::new(lab.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let layout: Value = answers.next().unwrap().parse().unwrap();
    let folder = layout["lab"].as_str().unwrap();
    let on = |name: &str, line: &str| {
        outside.run(&format!("--data {} {line}", layout["nodes"][name]["data"].as_str().unwrap()))
    };
    let tell = |order| outside.spawn("lab --tell", &[folder, order]).finish();

    on("hq", "queue create orders").exits(0);
    let mut input = lab.0.stdin.take().unwrap();
    let orders = "cut shop hq\r\n\nDelay shop hq 5ms --one-way\nloss shop hq 1%\nbandwidth shop hq 64\n\
                  block-udp hq shop\nadvance 1s\ndrop-ack hq shop\ncut shop nobody\nexplode\n";
    input.write_all(orders.as_bytes()).unwrap();
    drop(input);
    assert_eq!(answers.by_ref().take(7).collect::<Vec<_>>(), ["ok"; 7]);
    assert_eq!(answers.next().unwrap(), "error: the cluster has no node nobody; it has hq, shop");
    assert!(answers.next().unwrap().starts_with("error: unrecognized subcommand 'explode'"));

    on("shop", &format!("send {ORDERS_AT_HQ} one --wait-delivered 300ms")).exits(3);
    assert!(tell("status").exits(0).contains(&format!("shop: 1 for {ORDERS_AT_HQ}")));
    assert!(tell("help").exits(0).contains("drop-ack"));
    tell("loss shop hq 200").says(1, &["0 to 100"]);
    let waiting = outside.spawn("lab --tell", &[folder, "wait hq orders 1"]);
    for order in ["crash shop", "heal shop hq", "restart shop", "wait shop"] {
        tell(order).exits(0);
    }
    waiting.finish().exits(0);
    assert_eq!(on("hq", "receive orders --all").exits(0), "one\n");
    tell("quit").exits(0);
    lab.finish().exits(0);
    assert!(!Path::new(folder).exists());
}
