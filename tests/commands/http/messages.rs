use std::io::Write;

use serde_json::{Value, json};

use super::{Api, text};
use crate::node::{Node, ORDERS_AT_HQ, numbers, wait_until};

#[test]
fn a_raw_message_crosses_an_outage_with_its_exact_bytes() {
    let (shop, mut hq) = Node::pair();
    hq.kill();
    let line = format!("POST /v1/messages?to={ORDERS_AT_HQ}&label=bl%C3%A5+b%C3%A6r&priority=5");
    let sent = Api::of(&shop).send(&line, "Content-Type: image/png\r\n", [0, 255, 16]).ok();
    let undelivered = format!("GET /v1/undelivered?to={ORDERS_AT_HQ}");
    assert_eq!(Api::of(&shop).call(&undelivered).ok()[0]["messages"], 1);
    assert_eq!(Api::of(&shop).call(&format!("{undelivered}&priority=0")).ok(), json!([]));
    hq.start(&[]);
    assert_eq!(Api::of(&shop).call(&format!("{undelivered}&wait=15s")).ok(), json!([]));

    let api = Api::of(&hq);
    let download = api.call(&format!("GET /v1/messages/{}/body?queue=orders", text(&sent, "id")));
    assert_eq!(download.body, [0, 255, 16]);
    assert!(download.head.contains("content-type: application/octet-stream"));
    let message = &api.receive("queue=orders")[0];
    let fields = ["id", "from", "label", "content_type", "body_base64"].map(|it| text(message, it));
    assert_eq!(fields, [text(&sent, "id"), "shop", "blå bær", "image/png", "AP8Q"]);
    let settle = format!("POST /v1/settle?lease={}", text(message, "lease"));
    api.call(&settle).ok();
    api.call(&settle).refuses(409, "lease_lost", "lease");
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[test]
fn every_property_comes_back_as_it_was_sent() {
    let hq = Node::hq();
    hq.ok("queue create receipts");
    let sent = json!({
        "body": "", "label": "l", "priority": 7, "content_type": "a/b", "headers": {"Ab": "c"},
        "correlation_id": "c", "reply_to": "net.msmq://x/private/r", "group": "g", "key": "k",
        "time_to_reach_queue": "1h", "time_to_be_received": "2h", "dead_letter_queue": "receipts",
        "journal": true, "admin_queue": "net.msmq://hq/private/receipts", "body_type": 8,
        "receipts": {"arrived": true, "received": false, "not_arrived": false, "not_received": true},
        "app_specific": 9, "extension_base64": "AQI=",
    });
    let api = Api::of(&hq);
    api.json("POST /v1/commits", json!({"to": "orders", "messages": [sent]})).ok();
    let received = &api.receive("queue=orders&correlation_id=c&wait=10s")[0];
    for (field, value) in sent.as_object().unwrap() {
        assert_eq!(&received[field], value, "{field}");
    }
}

#[test]
fn a_trace_context_passes_on_to_messages_that_have_none() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let traced = format!("Traceparent: {parent}\r\ntracestate: a=1\r\ntracestate: b=2\r\n");
    api.send("POST /v1/messages?to=orders", &traced, "raw").ok();
    let commit = json!({"to": "orders", "messages": [{}, {"headers": {"traceparent": "own"}}]});
    api.send("POST /v1/commits", &traced, commit.to_string()).ok();
    api.send("POST /v1/messages?to=orders", "traceparent: 00-bad\r\ntracestate: a=1\r\n", "").ok();
    let messages = api.call("GET /v1/messages?queue=orders").messages();
    let headers: Value = messages.iter().map(|message| message["headers"].clone()).collect();
    let passed = json!({"traceparent": parent, "tracestate": "a=1,b=2"});
    assert_eq!(headers, json!([passed, passed, {"traceparent": "own"}, null]));
}

#[test]
fn a_commit_is_all_or_nothing_unless_it_says_otherwise() {
    let hq = Node::hq();
    hq.send("orders first");
    let api = Api::of(&hq);
    let lease = &api.receive("queue=orders")[0]["lease"];
    let messages = json!([{"body": "a"}, {"body": "b", "to": "missing"}, {"body": "c"}]);
    let mut commit = json!({"to": "orders", "messages": messages, "settles": [{"lease": lease}]});
    api.json("POST /v1/commits", commit.clone()).refuses(404, "queue_not_found", "missing");
    assert_eq!(hq.ok("peek orders --all"), "first\n");

    commit["mode"] = "each".into();
    let result = api.json("POST /v1/commits", commit.clone()).ok();
    let stored: Vec<bool> =
        result["ids"].as_array().unwrap().iter().map(Value::is_string).collect();
    assert_eq!((stored, &result["refusals"][0]["index"]), (vec![true, false, true], &json!(1)));
    commit["mode"] = "in_order".into();
    let result = api.json("POST /v1/commits", commit).ok();
    assert_eq!(result["refusals"][0]["count"], 2);
    assert_eq!(result["refused_settles"][0]["code"], "lease_lost");
    assert_eq!(hq.ok("peek orders --all"), "a\nc\na\n");
}

#[test]
fn keys_and_numbers_make_a_repeat_safe_across_a_crash() {
    let mut hq = Node::hq();
    let session = Api::of(&hq).call("POST /v1/sessions").ok()["session"].clone();
    let round = |hq: &Node, key: &str, repeat: bool| {
        let (api, key) = (Api::of(hq), format!("Idempotency-Key: {key}\r\n"));
        let numbering =
            json!({"session": session, "number": 1, "confirmed_below": 1, "repeat": repeat});
        let mut batch = json!({"to": "orders", "messages": [{"body": "b"}, {"body": "b"}]});
        let keyed = api.send("POST /v1/commits", &key, batch.to_string()).ok();
        batch["numbering"] = numbering;
        let one = api.send("POST /v1/messages?to=orders", &key, "a").ok();
        (one, keyed, api.json("POST /v1/commits", batch).ok())
    };
    let first = round(&hq, "k", false);
    hq.restart();
    let again = round(&hq, "\"k\"", true);
    assert_eq!(again.0, json!({"id": first.0["id"], "duplicate": true}));
    assert_eq!((&again.1["ids"], &again.1["duplicates"]), (&first.1["ids"], &json!([0, 1])));
    assert_eq!(again.2, first.2);
    assert_eq!(hq.count("orders", "messages"), 5);
    let other = Api::of(&hq).send("POST /v1/messages?to=orders", "Idempotency-Key: k\r\n", "z");
    other.refuses(409, "key_conflict", "own key");
}

#[test]
fn a_lease_runs_out_unless_it_is_renewed_and_a_release_charges_nothing() {
    let hq = Node::hq();
    hq.send("orders one");
    let api = Api::of(&hq);
    let settle = |message: &Value, rest: &str| {
        api.call(&format!("POST /v1/settle?lease={}&{rest}", text(message, "lease")))
    };
    let first = &api.receive("queue=orders")[0];
    assert!(api.receive("queue=orders").is_empty());
    settle(first, "error=oops").refuses(400, "invalid", "give that verdict");
    settle(first, "verdict=release").ok();
    let second = &api.receive("queue=orders&lease=1h")[0];
    let renewal = json!({"leases": [first["lease"], second["lease"]], "lease": "10ms"});
    assert_eq!(api.json("POST /v1/renew", renewal).ok()["lost"], json!([first["lease"]]));
    let third = &api.receive("queue=orders&wait=10s")[0];
    assert_eq!((&second["attempts"], &third["attempts"]), (&json!(1), &json!(2)));
    settle(third, "verdict=poison&error=no+such+item").ok();
    assert_eq!(
        api.call("GET /v1/messages?queue=orders;poison").messages()[0]["error"],
        "no such item"
    );
}

#[test]
fn a_consumer_that_hangs_up_stops_waiting() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    let mut gone = api.connect();
    gone.write_all(&api.head("POST /v1/receive?queue=orders&wait=1h", "")).unwrap();
    wait_until("it waits", || hq.count("orders", "waiting_consumers") == 1);
    drop(gone);
    wait_until("it has gone", || hq.count("orders", "waiting_consumers") == 0);
    hq.send("orders one");
    assert_eq!(api.receive("queue=orders")[0]["attempts"], 1);
}

#[test]
fn a_queue_on_another_machine_is_received_from_and_settled_on_separate_connections() {
    let (shop, hq) = Node::pair();
    hq.ok("queue set orders --allow-read shop");
    hq.send("orders one");
    let api = Api::of(&shop);
    let message = &api.receive(&format!("queue={ORDERS_AT_HQ}&wait=10s"))[0];
    let renewal = api.json("POST /v1/renew", json!({"leases": [message["lease"]]}));
    assert_eq!(renewal.ok()["lost"], json!([]));
    let settle = json!({"settles": [{"lease": message["lease"]}]});
    api.json("POST /v1/commits", settle.clone()).ok();
    assert_eq!(hq.count("orders", "messages"), 0);
    api.json("POST /v1/commits", settle).refuses(409, "lease_lost", "lease");
}

#[test]
fn peeks_page_through_a_queue_and_never_pass_a_cut_body_off_as_whole() {
    let hq = Node::hq();
    hq.feed("send orders --lines", numbers(250)).exits(0);
    let api = Api::of(&hq);
    let (mut seen, mut after) = (String::new(), String::new());
    while let page @ [.., last] =
        &api.call(&format!("GET /v1/messages?queue=orders{after}")).messages()[..]
    {
        seen.extend(page.iter().map(|message| format!("{}\n", text(message, "body"))));
        after = format!("&after={}", text(last, "cursor"));
    }
    assert_eq!(seen, numbers(250));
    let cut = &api.call("GET /v1/messages?queue=orders&body_limit=1").messages()[9];
    assert_eq!((&cut["body"], text(cut, "body_start_base64")), (&Value::Null, "MQ=="));
}
