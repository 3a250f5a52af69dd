use serde_json::{Value, json};

use super::{Api, text};
use crate::node::{Node, ORDERS_AT_HQ, wait_until};

#[test]
fn a_change_of_settings_keeps_the_others() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    let queue = json!({"name": "Billing/In.svc", "settings": {"retries": 1, "quota_bytes": 9000}});
    assert_eq!(api.json("POST /v1/queues", queue.clone()).ok()["created"], true);
    api.json("POST /v1/queues", queue).refuses(409, "queue_exists", "billing/in.svc");
    let path = "/v1/queues/billing%2Fin.svc";
    api.json(&format!("PATCH {path}"), json!({"quota_bytes": null, "label": "x"})).ok();
    api.json(&format!("PATCH {path}"), json!({"retry": 3})).refuses(400, "invalid", "`retry`");
    let settings = &api.call(&format!("GET {path}")).ok()["settings"];
    let shown = ["retries", "quota_bytes", "label"].map(|name| settings[name].clone());
    assert_eq!(shown, [json!(1), Value::Null, json!("x")]);
    api.call(&format!("DELETE {path}")).ok();
    api.call(&format!("GET {path}")).refuses(404, "queue_not_found", "billing");
}

#[test]
fn a_transfer_must_say_which_messages_it_means() {
    let hq = Node::hq();
    let id = hq.send("orders one");
    hq.send("orders two");
    let api = Api::of(&hq);
    let mut transfer = json!({"queue": "orders", "action": "discard"});
    api.json("POST /v1/transfers", transfer.clone()).refuses(400, "invalid", "which messages");
    transfer["ids"] = json!([]);
    assert_eq!(api.json("POST /v1/transfers", transfer.clone()).ok()["count"], 0);
    transfer["ids"] = json!([id]);
    assert_eq!(api.json("POST /v1/transfers", transfer).ok()["count"], 1);
    assert_eq!(hq.ok("peek orders --all"), "two\n");
}

#[test]
fn a_network_is_set_up_over_http_alone() {
    let (hq, mut new) = (Node::hq(), Node::new("new"));
    new.start(&[]);
    let (at_hq, at_shop) = (Api::of(&hq), Api::of(&new));
    let invitation =
        at_hq.json("POST /v1/invitations", json!({"name": "shop", "managed": true})).ok();
    at_shop.json("POST /v1/join", invitation).ok();
    hq.wait_for_link("shop");
    hq.ok("--at shop queue create prices");
    assert_eq!(at_shop.call("GET /v1/whoami").ok()["machine"], "shop");
    at_shop.json("PUT /v1/peers/hq", json!({"address": hq.listen})).ok();
    at_shop.json("PUT /v1/aliases/127.0.0.2", json!({"name": "hq"})).ok();
    at_shop.json("PUT /v1/groups/offices", json!({"members": ["hq"]})).ok();
    at_shop.call("PUT /v1/peers/hq/block").ok();
    at_shop.send("POST /v1/messages?to=orders&to_group=offices", "", "one").ok();
    at_shop
        .send("POST /v1/messages?to=net.msmq://hq/private/orders&to_group=offices", "", "no")
        .refuses(400, "invalid", "bare queue name");
    at_shop.send("POST /v1/messages?to=net.msmq://127.0.0.2/private/orders", "", "two").ok();
    assert_eq!(at_shop.call("GET /v1/outgoing").ok()[0]["state"], "blocked");
    at_shop.call("DELETE /v1/peers/hq/block").ok();
    assert_eq!(hq.ok("receive orders --count 2 --wait 20s"), "one\ntwo\n");
}

#[test]
fn metrics_show_what_waits_and_why() {
    let (shop, _hq) = Node::pair();
    shop.ok("outgoing pause hq");
    shop.send(&format!("{ORDERS_AT_HQ} one"));
    let metrics = Api::limited(&shop, "prometheus --rights monitor").call("GET /metrics").text();
    let lane = r#"host="hq",queue="orders",priority="3""#;
    for line in [
        r#"waypost_messages_sent_total{machine="shop"} 1"#.to_owned(),
        format!("waypost_outgoing_messages{{{lane}}} 1.0"),
        format!("waypost_outgoing_state{{{lane},state=\"paused\"}} 1.0"),
        "# EOF".to_owned(),
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} in {metrics}");
    }
}

#[test]
fn metrics_beyond_the_limit_keep_what_needs_a_person_and_count_the_rest() {
    let (shop, _hq) = Node::pair();
    shop.ok("outgoing pause away");
    for queue in ["a", "a", "b"] {
        shop.send(&format!("net.msmq://away/private/{queue} older"));
    }
    shop.send("net.msmq://hq/private/typo newer");
    let api = Api::limited(&shop, "prometheus --rights monitor");
    let scrape = || api.call("GET /metrics?limit=1").text();
    wait_until("the missing queue has series", || scrape().contains(r#"state="queue_missing""#));
    let metrics = scrape();
    assert!(!metrics.contains(r#"host="away""#), "{metrics}");
    assert!(metrics.contains(r#"waypost_left_out_messages{of="outgoing"} 3.0"#), "{metrics}");
    assert!(api.call("GET /metrics").text().contains(r#"host="away",queue="b""#));
}

#[test]
fn the_log_says_who_managed_what() {
    let mut hq = Node::new("hq");
    hq.start(&["--log-json"]);
    let deploy = Api::limited(&hq, "deploy --rights manage");
    deploy.json("POST /v1/queues", json!({"name": "orders"})).ok();
    let link = hq.command("console --no-open").env("SUDO_USER", "ada").output().unwrap().stdout;
    let ticket = str::from_utf8(&link).unwrap().trim().split_once("#ticket=").unwrap().1;
    let ticket = Api { token: ticket.into(), ..Api::of(&hq) };
    ticket.call("GET /v1/queues").refuses(401, "unauthorized", "token");
    let token = text(&ticket.call("POST /v1/console/sign-in").ok(), "token").into();
    let console = Api { token, ..Api::of(&hq) };
    console.call("DELETE /v1/queues/orders").ok();
    console.call("POST /v1/console/sign-out").ok();
    console.call("GET /v1/queues").refuses(401, "unauthorized", "token");

    crate::node::wait_until("the log is written", || hq.read("log").contains("delete queue"));
    let log = hq.read("log");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let by =
        |action: &str| text(lines.iter().find(|line| line["message"] == action).unwrap(), "by");
    assert_eq!(by("create queue orders"), "token deploy");
    assert_eq!(by("delete queue orders"), "the console of ada");
    assert!(!log.contains("wp_"), "{log}");
}

#[test]
fn changes_of_settings_at_the_same_time_all_hold() {
    let hq = Node::hq();
    let api = &Api::of(&hq);
    let fields = ["retries", "retry_cycles", "quota_bytes", "journal_bytes"];
    for value in 100..120 {
        std::thread::scope(|threads| {
            for field in fields {
                threads
                    .spawn(move || api.json("PATCH /v1/queues/orders", json!({field: value})).ok());
            }
            hq.ok(&format!("queue set orders --label {value}"));
        });
        let settings = &api.call("GET /v1/queues/orders").ok()["settings"];
        assert!(fields.iter().all(|field| settings[*field] == value), "{settings}");
        assert_eq!(settings["label"], value.to_string());
    }
}

#[test]
fn a_member_is_pinged_renewed_and_revoked() {
    let (_shop, hq) = Node::pair();
    let api = Api::of(&hq);
    let pong = api.call("GET /v1/ping/shop?queue=missing").ok();
    assert!(pong["name"] == "shop" && text(&pong, "obstacle").contains("missing"), "{pong}");
    let renewed = api.json("POST /v1/invitations", json!({"name": "shop", "renew": true})).ok();
    assert!(renewed["invitation"].is_string());
    api.call("DELETE /v1/peers/shop/keys").ok();
    crate::node::wait_until("shop is shut out", || {
        api.call("GET /v1/peers").ok()[0]["transport"].is_null()
    });
}

#[test]
fn a_links_terms_are_replaced_and_its_bytes_are_counted() {
    let (shop, _hq) = Node::pair();
    let api = Api::of(&shop);
    api.json("PUT /v1/peers/hq/terms", json!({"metered": true, "min_priority": 5})).ok();
    api.json("PUT /v1/peers/hq/terms", json!({"rate": "64kbit"})).ok();
    api.json("PUT /v1/peers/hq/terms", json!({"rate": "64"})).refuses(400, "invalid", "no rate");
    let terms =
        json!({"metered": false, "compress": false, "rate": "64kbit", "min_priority": null});
    assert_eq!(api.call("GET /v1/peers").ok()[0]["own_terms"], terms);
    let metrics = api.call("GET /metrics").text();
    let counter = r#"waypost_peer_sent_bytes_total{peer="hq"} "#;
    let sent = metrics.lines().find_map(|line| line.strip_prefix(counter)).expect(&metrics);
    assert!(sent.parse::<u64>().unwrap() > 1000, "{sent}");
}
