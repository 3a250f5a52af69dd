//! Seeing a fleet from its hub.

use serde_json::{Value, json};

use crate::node::{Node, wait_until};

fn listed(hq: &Node, name: &str) -> Value {
    let machines = hq.json("fleet");
    let machine = machines.as_array().unwrap().iter().find(|machine| machine["name"] == name);
    machine.cloned().unwrap_or_default()
}

#[test]
fn the_hub_lists_every_invited_machine_and_checks_them_by_their_expected_time() {
    let (mut shop, mut hq) = Node::pair();
    hq.ok(&format!("invite depot --via {} --out depot.invitation", hq.listen));
    assert_eq!(listed(&hq, "depot")["state"], "invited");
    wait_until("the shop has reported", || listed(&hq, "shop")["outgoing"] == 0);
    assert_eq!(listed(&hq, "shop")["version"], env!("CARGO_PKG_VERSION"));
    assert!(listed(&hq, "shop")["free_disk_bytes"].as_u64().unwrap() > 0);
    assert!(listed(&hq, "shop")["received_bytes"].as_u64().unwrap() > 0);
    hq.ok("fleet --check");

    shop.send("net.msmq://hq/private/missing waits");
    wait_until("the hub knows", || listed(&hq, "shop")["problems"] == json!(["queue_missing"]));
    hq.run("fleet --check").says(1, &["2 machines, 1 linked, 1 with problems"]);
    assert!(hq.ok("fleet").contains("1 machine reports queue missing"));
    assert!(hq.ok("status").contains("1 with problems"));
    assert_eq!(hq.json("fleet --search MISSING").as_array().unwrap().len(), 1);
    assert_eq!(hq.ok("fleet --search nothing"), "no machine matches\n");
    shop.ok("outgoing purge hq --discard");
    shop.restart();
    wait_until("the hub knows", || listed(&hq, "shop")["state"] == "ok");

    shop.kill();
    hq.restart();
    hq.send("net.msmq://shop/private/prices waits");
    wait_until("the dial has failed", || hq.json("outgoing")[0]["state"] == "unreachable");
    assert_eq!(listed(&hq, "shop")["state"], "off");
    assert!(listed(&hq, "shop")["last_seen"].is_string());
    hq.ok("status --check");
    hq.ok("fleet --check");

    hq.ok("group set shops shop");
    hq.ok("fleet expect --group shops 0");
    hq.run("status --check").says(1, &["1 problem"]);
    hq.run("fleet --check --group shops").says(1, &["1 machine, 0 linked, 1 with problems"]);
    hq.run("fleet expect shpo 1d").says(1, &["knows no machine shpo"]);

    hq.ok("revoke depot");
    assert_eq!(listed(&hq, "depot"), Value::Null);
}

/// `hq` with the group `shops`, of which only `shop` was invited to take orders.
fn managed_shop_and_depot() -> (Node, Node, Node) {
    let hq = Node::hq();
    let mut shop = Node::new("shop");
    let invitation = shop.path("invitation");
    hq.ok(&format!("invite shop --managed --via {} --out {invitation}", hq.listen));
    shop.start(&["--invite", &invitation]);
    shop.wait_for_link("hq");
    hq.wait_for_link("shop");
    let depot = hq.invite("depot");
    hq.ok("group set shops shop depot");
    (hq, shop, depot)
}

#[test]
fn the_hub_manages_the_machines_that_allow_it_and_both_log_who_asked() {
    let (hq, mut shop, depot) = managed_shop_and_depot();
    assert!(hq.ok("--at shop queue create prices --retries 2").contains("1 done"));
    assert_eq!(hq.json("--at shop queue show prices")["settings"]["retries"], 2);
    let id = shop.send("prices milk");
    hq.ok(&format!("--at shop move prices prices;later --id {id}"));
    assert_eq!(hq.json("--at shop resend prices;later --all")["machines"][0]["count"], 1);
    assert_eq!(hq.json("--at shop status")["queued"], 1);
    assert_eq!(hq.ok("--at shop outgoing"), "nothing waits\n");
    shop.send("net.msmq://hq/private/orders unfinished --wait-delivered 30s");
    wait_until("the copy is listed", || hq.ok("--at shop outgoing").contains("UNFINISHED"));
    assert_eq!(hq.json("--at shop outgoing --all")[0]["copies"]["kept"], 1);
    hq.run("--at shop outgoing forget hq").says(2, &["cannot be run on another machine"]);
    hq.ok("--at shop peer set hq --min-priority 7");
    assert_eq!(hq.json("--at shop peer list")[0]["own_terms"]["min_priority"], 7);
    #[cfg(unix)]
    let asker = format!(", uid {})", rustix::process::geteuid().as_raw());
    #[cfg(not(unix))]
    let asker = String::from("(pid");
    for log in [&hq, &shop] {
        wait_until("the order is logged", || {
            log.read("log")
                .lines()
                .any(|line| line.contains("create queue prices") && line.contains(&asker))
        });
    }
    hq.run("--at shop peek prices").says(2, &["cannot be run on another machine"]);
    hq.run("--at shop queue set prices --add-reader hq").says(1, &["let more machines read"]);
    hq.run("queue list --at shop").says(2, &["put --at before the command"]);
    hq.run("--at shpo status").says(1, &["knows no machine shpo"]);
    hq.run("--at-group shops queue create stock").says(1, &["depot", "managed_by"]);

    std::fs::write(depot.data().join("waypost.toml"), "managed_by = ['HQ']").unwrap();
    depot.ok("reload");
    shop.signal(rustix::process::Signal::TERM);
    wait_until("the shop is off", || listed(&hq, "shop")["linked"] == false);
    shop.kill();
    hq.run("--at shop status").says(3, &["shop is off"]);
    hq.run("--at-group shops queue create returns").says(3, &["waits for 1 machine"]);
    assert!(hq.ok("orders").contains("1 waiting, 1 done"));
    hq.run("--at shop queue delete prices").exits(3);
    let latest = hq.json("orders")[0]["id"].clone();
    assert!(hq.ok(&format!("orders cancel {latest}")).contains("1 cancelled"));
    shop.start(&[]);
    wait_until("the shop has answered", || hq.ok("orders").contains("2 done"));
    assert_eq!((shop.count("returns", "messages"), shop.count("prices", "messages")), (0, 1));
    let queues = hq.json("--at-group shops queue list");
    assert!(queues["depot"].is_array() && queues["shop"].is_array(), "{queues}");
}
