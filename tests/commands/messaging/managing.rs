//! The commands that show and change queues, outgoing queues and peers.

use serde_json::json;

use crate::node::{Node, ORDERS_AT_HQ, numbers, wait_until};

#[test]
fn an_address_is_shown_in_its_parts() {
    let parts = Node::new("hq").json(r"address FormatName:DIRECT=OS:HQ\private$\Orders;poison");
    assert_eq!([&parts["host"], &parts["queue"], &parts["subqueue"]], ["hq", "orders", "poison"]);
}

#[test]
fn an_empty_data_variable_counts_as_unset() {
    let ended = Node::new("hq").command("address orders").env("WAYPOST_DATA", "").output().unwrap();
    assert!(ended.status.success(), "{ended:?}");
}

#[test]
fn set_changes_only_the_settings_that_are_given() {
    let hq = Node::hq();
    hq.ok("queue create .\\private$\\Jobs --label work --retries 1 --retry-cycles 3 --retry-delay 00:00:05 \
        --on-error Fault --quota 1MiB --journal --journal-size 2KB --journal-age 1h --ordered \
        --allow-send shop,till --allow-read all");
    hq.ok("queue set jobs --retries 2 --no-journal");
    hq.run("queue create jobs").says(1, &["jobs"]);
    hq.ok("queue create jobs --if-missing --retries 9");
    let settings = json!({
        "label": "work", "retries": 2, "retry_cycles": 3, "retry_delay": "5s", "on_error": "fault",
        "quota_bytes": 1 << 20, "journal": false, "journal_bytes": 2000, "journal_age": "1h",
        "ordered": true, "allow_send": {"only": ["shop", "till"]}, "allow_read": "all",
    });
    assert_eq!(hq.json("queue show jobs")["settings"], settings);
}

#[test]
fn purge_and_delete_say_how_many_messages_went() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(3)).exits(0);
    assert_eq!(hq.ok("queue purge orders"), "purged 3 messages from orders\n");
    hq.send("orders x");
    assert_eq!(hq.ok("queue delete orders"), "deleted orders with 1 message\n");
    assert!(!hq.ok("queue list").contains("orders"));
}

#[test]
fn another_port_on_the_loopback_address_is_another_machine() {
    let hq = Node::hq();
    let elsewhere = "net.msmq://127.0.0.1:1/private/orders";
    hq.run(&format!("queue delete {elsewhere}")).says(1, &["not 127.0.0.1:1"]);
    hq.run(&format!("send {elsewhere} x")).says(0, &["peer alias"]);
    hq.ok(&format!("queue delete net.msmq://{}/private/orders", hq.listen));
}

#[test]
fn tables_show_a_senders_text_as_text() {
    let hq = Node::hq();
    let id = hq.spawn("send orders x --label", &["a\x1b[2J\tb\nc"]).finish().exits(0);
    for line in ["peek orders --table".to_owned(), format!("trace {id}")] {
        assert!(hq.ok(&line).contains(r"a\u{1b}[2J\tb\nc"), "{line}");
    }
}

#[test]
fn a_message_is_moved_traced_resent_and_deleted_by_its_id() {
    let hq = Node::hq();
    let ids = [hq.send("orders a"), hq.send("orders b"), hq.send("orders c")];
    hq.ok(&format!("move orders orders;parked --id {} --id {}", ids[0], ids[1]));
    let place = &hq.json(&format!("trace {}", ids[0]))[0]["place"];
    assert!(place.as_str().unwrap().ends_with("/orders;parked"), "{place}");
    hq.ok(&format!("delete orders;parked --id {}", ids[0]));
    hq.run(&format!("trace {}", ids[0])).says(3, &["does not hold"]);
    assert_eq!(hq.ok("resend orders;parked --all"), "resent 1 message\n");
    assert_eq!(hq.ok("receive orders --all"), "c\nb\n");
}

#[test]
fn a_fault_is_shown_with_its_message_and_error_and_can_be_released() {
    let hq = Node::hq();
    hq.ok("queue set orders --retries 0 --retry-cycles 0 --on-error fault");
    let id = hq.send("orders x");
    let _run = hq.spawn("run orders -- sh -c", &["[ -e fixed ] || { echo no stock >&2; exit 7; }"]);
    wait_until("the queue has stopped", || hq.count("orders", "held") == 1);
    let shown = hq.ok("queue show orders");
    assert!(shown.contains(&id) && shown.contains("no stock"), "{shown}");
    hq.run("status --check").says(1, &["1 problem"]);

    std::fs::write(hq.path("fixed"), "").unwrap();
    hq.ok("queue release orders");
    wait_until("it is handled", || hq.count("orders", "messages") == 0);
    assert!(hq.ok("status --check").contains("ok"));
}

#[test]
fn waiting_messages_are_listed_peeked_purged_resent_and_redirected() {
    let (shop, hq) = Node::pair();
    shop.ok("outgoing pause hq/orders");
    let ids = ["a", "b", "c"].map(|body| shop.send(&format!("{ORDERS_AT_HQ} {body}")));
    let lane = &shop.json("outgoing")[0];
    assert_eq!((&lane["messages"], &lane["state"]), (&json!(3), &json!("paused")));
    assert!(shop.ok("outgoing").contains("outgoing resume"));
    assert_eq!(shop.ok(&format!("outgoing peek {ORDERS_AT_HQ} --all")), "a\nb\nc\n");

    shop.ok(&format!("outgoing purge hq --discard --id {}", ids[0]));
    shop.ok("queue create orders");
    shop.ok(&format!("outgoing redirect hq/orders localhost --id {}", ids[1]));
    assert_eq!(shop.ok("receive orders"), "b");
    shop.ok("outgoing purge hq");
    assert_eq!(shop.json("peek system$;deadletter")["class"], "purged");
    shop.ok("resend --all");
    shop.ok("outgoing resume hq/orders");
    shop.ok("outgoing retry hq");
    assert_eq!(hq.ok("receive orders --wait 20s"), "c");
}

#[test]
fn an_alias_reaches_a_peer_and_a_block_holds_its_messages() {
    let (shop, hq) = Node::pair();
    shop.ok("peer alias 127.0.0.9 hq");
    shop.send("net.msmq://127.0.0.9/private/orders a --wait-delivered 20s");
    let peer = &shop.json("peer list")[0];
    assert_eq!((&peer["name"], &peer["aliases"]), (&json!("hq"), &json!(["127.0.0.9"])));

    shop.ok("peer block hq");
    shop.run(&format!("send {ORDERS_AT_HQ} b")).says(0, &["block"]);
    shop.run("peer remove hq").says(1, &["wait"]);
    shop.ok("peer unblock hq");
    assert_eq!(hq.ok("receive orders --count 2 --wait 20s"), "a\nb\n");
    shop.ok("peer alias 127.0.0.9 --remove");
    assert!(!shop.ok("peer list").contains("127.0.0.9"));
}

#[test]
fn machines_that_are_added_to_a_group_at_the_same_time_are_all_in_it() {
    let hq = Node::hq();
    let adding: Vec<_> =
        (0..16).map(|till| hq.spawn(&format!("group add tills till-{till}"), &[])).collect();
    adding.into_iter().for_each(|process| drop(process.finish().exits(0)));
    assert_eq!(hq.json("group list")[0]["members"].as_array().map(Vec::len), Some(16));
    hq.run("group remove tills till-3,other").says(1, &["other is not in the group"]);
    assert!(hq.ok("group remove tills till-3").contains("15 machines"));
}

#[test]
fn the_source_journal_s_limit_is_set_on_the_system_queue() {
    let hq = Node::hq();
    hq.ok("queue set system$ --journal-size 1MiB");
    assert_eq!(hq.json("queue show System$")["settings"]["journal_bytes"], 1 << 20);
}

#[test]
fn a_pause_has_a_kind_and_its_advice_lifts_no_other_pause() {
    let (shop, _hq) = Node::pair();
    shop.ok("outgoing pause hq/orders");
    shop.ok("outgoing pause hq");
    shop.send("net.msmq://hq/private/orders crates");
    let lane = &shop.json("outgoing")[0];
    assert_eq!(lane["kind"], "paused");
    let advice = lane["reason"].as_str().unwrap().split('`').nth(1).unwrap();
    shop.ok(advice.strip_prefix("waypost ").unwrap());

    let status = shop.json("status");
    assert_eq!(status["problem_counts"]["paused"], 1);
    assert_eq!(status["problem_details"][0]["host"], "hq");
    assert_eq!(status["problem_details"][0]["text"], status["problems"][0]);
    assert!(status["problems"][0].as_str().unwrap().ends_with("resume hq/orders`"));
}
