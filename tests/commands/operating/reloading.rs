//! Checking the settings file, and reloading it while the node runs.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::json;

use crate::node::{Node, ORDERS_AT_HQ, Process, wait_until};

fn write(node: &Node, settings: &str) {
    fs::write(node.path("settings"), settings).unwrap();
}

fn hq_with(settings: &str) -> Node {
    let mut hq = Node::new("hq");
    write(&hq, settings);
    hq.start(&["--config", "settings"]);
    hq
}

#[test]
fn sighup_applies_queues_limits_groups_and_peers_and_the_options_still_override() {
    let hq = hq_with("max_message_size = 4\n[queues.orders]\nretries = 1");
    hq.run("send orders 12345").says(1, &["limit"]);
    write(
        &hq,
        "listen = '127.0.0.1:1'\n[queues.orders]\nretries = 2\n[queues.refunds]\n\
         [groups.shops]\nmembers = ['Shop2', 'shop1']\n[peers.shop1]\naddress = '127.0.0.1:1'",
    );
    hq.signal(Signal::HUP);
    wait_until("the node has reloaded", || hq.read("log").contains("reloaded the settings"));
    assert_eq!(hq.json("queue show orders")["settings"]["retries"], 2);
    hq.send("refunds 12345");
    assert_eq!(hq.json("group list"), json!([{"name": "shops", "members": ["shop1", "shop2"]}]));
    assert_eq!(hq.json("peer list")[0]["address"], "127.0.0.1:1");
    hq.ok("status --check");
}

#[test]
fn a_bad_file_changes_nothing_and_is_reported_until_it_is_mended() {
    let hq = hq_with("[queues.orders]");
    let good = "max_message_size = 1\n[queues.refunds]\n";
    for (bad, cause) in [
        (format!("{good}retrys = 1"), "settings, line 3: unknown field `retrys`"),
        (format!("{good}[http]\ncertificate = 'gone.crt'\nkey = 'k'"), "cannot read gone.crt"),
        (format!("{good}[amqp]\nlisten = '0.0.0.0:0'"), "in the clear"),
        (format!("{good}[trust]\nauthority = 'ca'\ncertificate = 'c'\nkey = 'k'"), "read ca"),
    ] {
        write(&hq, &bad);
        hq.run("serve --check --config settings").says(1, &[cause]);
        hq.run("reload").says(1, &["keeps its former settings", cause]);
        let status = hq.json("status");
        assert_eq!(status["problem_counts"], json!({"settings_refused": 1}));
        assert!(status["problems"][0].as_str().unwrap().contains(cause), "{status}");
        let is_it = |line: &str| line.contains("ERROR") && line.contains(cause);
        wait_until("the cause is logged", || hq.read("log").lines().any(is_it));
        hq.send("orders still-allowed");
        hq.run("queue show refunds").exits(1);
    }
    fs::remove_file(hq.path("settings")).unwrap();
    hq.run("reload").says(1, &["cannot read settings"]);

    write(&hq, good);
    hq.run("reload").says(0, &["reloaded the settings"]);
    hq.ok("status --check");
    hq.run("send refunds 12").says(1, &["limit"]);
}

#[test]
fn keys_that_need_a_restart_are_named_while_the_others_apply() {
    let mut hq = hq_with("");
    let changed = "max_clients = 50\n[queues.orders]\n[amqp]\nlisten = '127.0.0.1:0'";
    write(&hq, changed);
    for _ in 0..2 {
        hq.run("reload").says(0, &["need a restart: max_clients, amqp.listen"]);
        assert!(hq.ok("status").contains("keys: max_clients, amqp.listen"));
    }
    hq.send("orders one");
    write(&hq, "");
    hq.ok("reload");
    hq.ok("status --check");

    write(&hq, changed);
    hq.kill();
    hq.start(&["--config", "settings"]);
    hq.ok("reload");
    hq.ok("status --check");
}

#[test]
fn a_declared_address_links_two_machines_without_a_restart() {
    let hq = Node::hq();
    hq.ok("invite shop --via 127.0.0.1:1 --out invitation");
    let mut shop = Node::new("shop");
    shop.start(&["--invite", &hq.path("invitation")]);
    shop.send(&format!("{ORDERS_AT_HQ} one"));
    let settings = format!("[peers.hq]\naddress = '{}'", hq.listen);
    fs::write(shop.data().join("waypost.toml"), settings).unwrap();
    shop.ok("reload");
    assert_eq!(hq.ok("receive orders --wait 30s"), "one");
}

#[test]
fn a_device_or_a_pipe_is_not_read_again() {
    let mut hq = Node::new("hq");
    hq.start(&["--config", "/dev/null"]);
    hq.run("reload").says(1, &["/dev/null cannot be read a second time"]);
}

#[test]
fn a_check_makes_no_folder_and_knows_the_name_of_a_node_that_has_one() {
    let mut hq = Node::new("hq");
    hq.run("serve --check").says(0, &["there is no", "waypost.toml"]);
    write(&hq, "name = 'shop'");
    hq.run("serve --check --config settings").says(0, &["in settings are good"]);
    assert!(!hq.data().exists());
    hq.start(&[]);
    hq.run("serve --check --config settings").says(1, &["is named hq, not shop"]);
}

#[test]
fn lines_have_a_priority_only_if_they_go_to_the_journal() {
    let hq = Node::new("hq");
    let journal = File::options().create(true).append(true).open(hq.path("journal")).unwrap();
    let stream = journal.metadata().unwrap();
    let command = |line: &str| {
        let mut command = hq.command(line);
        command.env("JOURNAL_STREAM", format!("{}:{}", stream.dev(), stream.ino()));
        command
    };
    let as_service =
        |line: &str| Process(command(line).stderr(journal.try_clone().unwrap()).spawn().unwrap());
    let wait_for_line = |priority: &str, words: &str| {
        let is_it = |line: &str| line.starts_with(priority) && line.contains(words);
        wait_until(words, || hq.read("journal").lines().any(is_it));
    };
    let serve = "serve --name hq --listen 127.0.0.1:0 --http off --config settings";
    as_service(serve).finish().exits(1);
    wait_for_line("<3>error: ", "cannot read settings");

    write(&hq, "");
    let _node = as_service(serve);
    wait_until("the node is up", || hq.run("status").status == Some(0));
    write(&hq, "max_clients = 50");
    hq.ok("reload");
    wait_for_line("<6>", "reloaded the settings");
    wait_for_line("<4>", "max_clients");
    write(&hq, "max_clients = 0");
    let elsewhere = Process(command("reload").spawn().unwrap()).finish();
    assert!(elsewhere.errors.starts_with("error: "), "{}", elsewhere.errors);
    wait_for_line("<3>", "keeps its former settings");
}
