//! A running node and what happens around it: signals, its log's reader, and its folder.

use std::fs;
use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::Value;
use waypost_client::{Client, QueueSettings};

use crate::node::{Node, Process, wait_until};

/// Starts the node with pipes for its output and its log, and waits until it is ready.
fn serve(node: &Node) -> Process {
    let mut serve = node.spawn("serve --name hq --listen 127.0.0.1:0 --http off", &[]);
    let ready = BufReader::new(serve.0.stdout.as_mut().unwrap()).lines().next();
    assert!(ready.unwrap().unwrap().starts_with("ready"));
    serve
}

fn incidents(node: &Node) -> Vec<Value> {
    let status = node.json("status");
    status["incidents"].as_array().unwrap().iter().map(|it| it["kind"].clone()).collect()
}

/// Makes the node log about 3 MB, which is more than a pipe and the log's buffer hold.
async fn flood_the_log(node: &Node) {
    let client = Client::connect(node.data()).await.unwrap();
    let name: waypost_client::QueueName = "q".repeat(120).parse().unwrap();
    client.create_queue(name.clone(), QueueSettings::default()).await.unwrap();
    for _ in 0..15 {
        let releases = (0..1000).map(|_| client.release_queue(name.clone()));
        futures_util::future::try_join_all(releases).await.unwrap();
    }
}

#[tokio::test]
async fn an_unread_log_holds_up_nothing_and_its_gap_is_reported() {
    let hq = Node::new("hq");
    let mut serve = serve(&hq);
    flood_the_log(&hq).await;
    let mut log = BufReader::new(serve.0.stderr.take().unwrap()).lines();
    serve.signal(Signal::HUP);
    let gap = log.find(|line| line.as_ref().unwrap().contains("has a gap")).unwrap().unwrap();
    assert!(gap.contains("dropped_lines="), "{gap}");

    hq.ok(&format!("queue delete {}", "q".repeat(120)));
    flood_the_log(&hq).await;
    serve.signal(Signal::TERM);
    serve.finish().exits(0);
}

#[test]
fn a_node_stops_when_its_folder_is_deleted_moved_or_replaced() {
    let changes: [fn(&Node); 4] = [
        // The node may add a segment while the folder is being emptied.
        |hq| wait_until("the log is gone", || fs::remove_dir_all(hq.data().join("log")).is_ok()),
        |hq| fs::remove_file(hq.data().join("lock")).unwrap(),
        |hq| fs::rename(hq.data(), hq.path("moved")).unwrap(),
        |hq| {
            hq.ok("backup copy");
            fs::rename(hq.data(), hq.path("moved")).unwrap();
            fs::rename(hq.path("copy"), hq.data()).unwrap();
        },
    ];
    let changed = changes.map(|change| {
        let hq = Node::new("hq");
        let serve = serve(&hq);
        change(&hq);
        (serve, hq)
    });
    for (serve, _folder) in changed {
        let ended = serve.finish();
        ended.exits(1);
        assert!(ended.errors.contains("was deleted, moved or replaced"), "{}", ended.errors);
    }
}

#[test]
fn an_empty_log_is_a_loss_only_after_a_start_has_reached_it() {
    let mut hq = Node::new("hq");
    hq.start(&[]);
    hq.restart();
    assert!(incidents(&hq).is_empty());

    // The folder as a kill before the first sync leaves it.
    hq.kill();
    fs::remove_dir_all(hq.data().join("log")).unwrap();
    fs::write(hq.data().join("first-start"), "").unwrap();
    hq.start(&[]);
    assert!(incidents(&hq).is_empty());

    hq.kill();
    fs::remove_dir_all(hq.data().join("log")).unwrap();
    hq.start(&[]);
    assert_eq!(incidents(&hq), ["data_lost"]);
}
