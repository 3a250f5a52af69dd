//! `check`, `backup` and `restore`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::node::{Node, ORDERS_AT_HQ, numbers, wait_until};

/// Turns the body `rotten` into `gotten`, and returns its file with the new content.
pub(super) fn rot(data: &Path) -> (PathBuf, Vec<u8>) {
    let segment = data.join("log/000000000000.seg");
    let mut bytes = fs::read(&segment).unwrap();
    let at = memchr::memmem::find(&bytes, b"rotten").unwrap();
    bytes[at] = b'g';
    fs::write(&segment, &bytes).unwrap();
    (segment, bytes)
}

#[test]
fn damage_stops_a_start_and_a_repair_keeps_the_rest_and_says_what_is_lost() {
    let mut hq = Node::hq();
    for body in ["first", "rotten", "last"] {
        hq.send(&format!("orders {body}"));
    }
    hq.run("check --repair").says(1, &["in use by a running node"]);
    hq.kill();
    assert_eq!(hq.ok("check"), "no damage: 3 messages intact\n");

    let (segment, bytes) = rot(&hq.data());
    hq.run("serve --listen 127.0.0.1:0 --http off")
        .says(1, &["000000000000.seg", "waypost check --repair"]);
    let checked = hq.run("check");
    checked.says(1, &["waypost check --repair"]);
    assert!(checked.exits(1).starts_with("damage: 2 messages intact, 1 known to be lost"));
    assert!(fs::read(&segment).unwrap() == bytes);

    let repaired = hq.run("check --repair");
    repaired.says(0, &["repaired", "damaged-"]);
    let aside = fs::read_dir(repaired.errors.trim_end().rsplit(" in ").next().unwrap()).unwrap();
    let mut kept = aside.map(|file| fs::read(file.unwrap().path()).unwrap());
    assert!(kept.any(|bytes| memchr::memmem::find(&bytes, b"gotten").is_some()));
    assert_eq!(hq.json("check")["messages"], 2);

    hq.start(&[]);
    assert!(hq.json("status")["incidents"].to_string().contains("queue orders has damaged"));
    assert_eq!(hq.ok("receive orders --all"), "first\nlast\n");
}

#[test]
fn a_backup_of_a_running_sender_is_restored_and_nothing_arrives_twice() {
    let (mut shop, mut hq) = Node::pair();
    hq.kill();
    shop.feed(&format!("send {ORDERS_AT_HQ} --lines"), numbers(100)).exits(0);
    assert!(shop.ok("backup saved").ends_with("no damage: 100 messages intact\n"));
    shop.run("backup saved").says(1, &["is not empty"]);
    shop.run("restore saved --replace").says(1, &["in use by a running node"]);
    hq.start(&[]);
    wait_until("the backlog has arrived", || hq.count("orders", "messages") == 100);

    shop.kill();
    shop.run("restore saved").says(1, &["already holds a node", "--replace"]);
    let restored = shop.run("restore saved --replace");
    assert!(restored.exits(0).contains("100 messages") && restored.errors.contains("replaced-"));
    shop.start(&[]);
    shop.send(&format!("{ORDERS_AT_HQ} 101 --wait-delivered 30s"));
    assert_eq!(hq.ok("receive orders --all"), numbers(101));
}

#[test]
fn a_backup_brings_a_node_back_in_an_empty_folder_unless_it_was_not_finished() {
    let mut hq = Node::hq();
    hq.send("orders kept");
    hq.kill();
    hq.ok("backup saved");
    fs::remove_dir_all(hq.data()).unwrap();

    let (anchor, aside) = (hq.path("saved/log/anchor"), hq.path("anchor"));
    fs::rename(&anchor, &aside).unwrap();
    hq.run("restore saved").says(1, &["not a whole backup"]);
    fs::rename(&aside, &anchor).unwrap();
    hq.ok("restore saved");
    hq.start(&[]);
    assert_eq!(hq.ok("receive orders"), "kept");
    hq.restart();
    let incidents = hq.json("status")["incidents"].as_array().unwrap().clone();
    assert!(incidents.len() == 1 && incidents[0]["kind"] == "rollback", "{incidents:?}");
}

#[test]
fn a_node_whose_only_segment_is_gone_is_damaged_and_starts_after_a_repair() {
    let mut hq = Node::hq();
    hq.send("orders lost");
    // A clean stop anchors a checkpoint in that segment.
    hq.signal(rustix::process::Signal::TERM);
    wait_until("the node has stopped", || hq.run("check").status == Some(0));
    fs::remove_file(hq.data().join("log/000000000000.seg")).unwrap();
    assert!(hq.run("check").exits(1).contains("no checkpoint is intact"));
    hq.ok("check --repair");
    hq.start(&[]);
    assert!(hq.json("status")["incidents"].to_string().contains("000000000000.seg"));
}

#[test]
fn a_lost_log_is_an_incident_and_a_lost_identity_does_not_stop_a_check() {
    let mut hq = Node::hq();
    hq.kill();
    fs::remove_dir_all(hq.data().join("log")).unwrap();
    hq.run("check").says(1, &["nothing can be saved"]);
    hq.start(&[]);
    assert_eq!(hq.json("status")["incidents"][0]["kind"], "data_lost");
    assert!(hq.ok("status --dismiss").contains("data lost"));
    hq.ok("status --check");

    hq.kill();
    fs::remove_file(hq.data().join("identity")).unwrap();
    let checked = hq.run("check");
    checked.says(1, &["identity is missing", "--invite"]);
    assert!(checked.exits(1).starts_with("no damage"));
}

#[test]
fn a_damaged_backup_is_not_restored_and_a_failed_one_is_not_left_behind() {
    let mut hq = Node::hq();
    hq.send("orders rotten");
    hq.send("orders later");
    hq.kill();
    hq.ok("backup saved");
    rot(&hq.folder.path().join("saved"));
    hq.run("restore saved --replace").says(1, &["nothing was restored", "--data saved check"]);
    assert!(!hq.data().join("restoring").exists());
    hq.ok("check");

    rot(&hq.data());
    hq.run("backup second").says(1, &["the store is damaged"]);
    assert!(!hq.folder.path().join("second").exists());
}
