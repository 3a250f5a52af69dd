use std::fs;
use std::io::Write;

use serde_json::json;

use super::{Api, exchange};
use crate::node::Node;

fn hq_with(settings: &str) -> Node {
    let mut hq = Node::new("hq");
    fs::write(hq.path("settings"), format!("{settings}\n[queues.orders]")).unwrap();
    hq.start(&["--config", "settings"]);
    hq
}

#[test]
fn a_body_over_its_limit_is_refused_however_it_is_sent() {
    let hq = hq_with("max_message_size = 1000");
    let (api, line) = (Api::of(&hq), "POST /v1/messages?to=orders");
    api.send(line, "", [0; 1000]).ok();
    api.send(line, "", vec![0; 8 << 20]).refuses(413, "too_large", "max_message_size");
    let announced = api.head("POST /v1/commits", "Content-Length: 99999999999\r\n");
    exchange(&mut api.connect(), &announced).refuses(413, "too_large", "384");
    let chunk = format!("258\r\n{}\r\n", "x".repeat(600));
    let unending = [api.head(line, "Transfer-Encoding: chunked\r\n"), chunk.repeat(2).into()];
    exchange(&mut api.connect(), &unending.concat()).refuses(413, "too_large", "1000");
    assert_eq!(api.send(line, &format!("X: {}\r\n", "x".repeat(65_536)), "").status, 431);

    let mut broken = api.connect();
    broken.write_all(&[api.head(line, "Content-Length: 9\r\n"), b"half".into()].concat()).unwrap();
    broken.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(exchange(&mut broken, b"").status, 400);
    assert_eq!(hq.count("orders", "messages"), 1);
}

#[test]
fn bad_json_and_bad_queries_name_their_mistake() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    let deep = format!("{{\"a\":{}", "[".repeat(1_000_000));
    api.send("PUT /v1/contract?queue=orders", "", &deep).refuses(400, "invalid", "recursion limit");
    let many = format!("{{\"messages\":[{}{{}}]}}", "{},".repeat(1_000_000));
    for (body, words) in [
        (many.as_str(), "at most 1000000"),
        (r#"{"to":"orders","messages":[{"lable":"x"}]}"#, "unknown field `lable`"),
        (r#"{"to":"orders","messages":[{"priority":9}]}"#, "messages[0].priority"),
        (r#"{"to":"orders","messages":[{"body":"a","body_base64":""}]}"#, "give one"),
        (r#"{"to":"orders","messages":[{"body_base64":"?"}]}"#, "Base64"),
        (r#"{"to":"orders","messages":[{"headers":{"a":"1","a":"2"}}]}"#, "given twice"),
        (r#"{"to":"orders","messages":[[]]}"#, "JSON object"),
        (r#"{"to":"orders","messages":[{}]} {}"#, "trailing"),
    ] {
        api.send("POST /v1/commits", "", body).refuses(400, "invalid", words);
    }
    for (line, code, words) in [
        ("POST /v1/messages", "bad_address", "`to`"),
        ("POST /v1/messages?to=orders&key=%FF", "invalid", "UTF-8"),
        ("POST /v1/messages?to=orders&ttl=5s", "invalid", "time_to_be_received"),
        ("POST /v1/receive?queue=a%0Ab", "bad_address", "forbidden character"),
        ("POST /v1/messages?to=orders&key=", "invalid", "key"),
        ("POST /v1/receive?queue=orders&id=", "invalid", "message id"),
        ("POST /v1/receive?queue=orders&wait=5", "invalid", "write 90s"),
    ] {
        api.call(line).refuses(400, code, words);
    }
    let list = vec!["net.msmq://hq/private/orders"; 2000].join(",");
    let fanned = json!({"to": list, "messages": vec![json!({}); 501]});
    api.json("POST /v1/commits", fanned).refuses(413, "too_large", "copies");
    let overlong = json!({"to": ",".repeat(10_000), "messages": [{}]});
    api.json("POST /v1/commits", overlong).refuses(400, "bad_address", "at most 10000");
    let long_key = format!("Idempotency-Key: {}\r\n", "k".repeat(513));
    api.send("POST /v1/commits", &long_key, "{}").refuses(400, "invalid", "512 bytes");
    api.call("GET /v1/receive").refuses(405, "invalid", "method");
    let saved = format!("\u{feff}{}\r\n", json!({"to": " ORDERS ", "messages": [{"body": "one"}]}));
    api.send("POST /v1/commits", "", saved).ok();
    assert_eq!(hq.ok("peek orders --all"), "one\n");
}

#[test]
fn a_value_of_the_wrong_kind_is_told_its_field_and_what_that_takes() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    let is_refused = |line: &str, body: &str, detail: &str| {
        let answer = api.send(line, "", body);
        answer.refuses(400, "invalid", "");
        let problem: serde_json::Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!(problem["detail"], detail);
    };
    let number = "a whole number from 0 to 4294967295";
    let machines = r#""all", or machines' names as in {"only": ["shop"]}"#;
    for (field, value, takes) in [
        ("retries", r#""five""#, format!(r#"{number}, not "five""#)),
        ("retries", "-1", format!("{number}, not -1")),
        ("quota_bytes", "1.5", "a whole number of 0 or more, not 1.5".into()),
        ("journal", "null", "true or false, not null".into()),
        ("retry_delay", "[]", "text in quotes, not a list".into()),
        ("on_error", "1", "one of the words that /openapi.json lists".into()),
        ("allow_read", r#""any""#, machines.into()),
        ("allow_send", r#"["shop"]"#, machines.into()),
    ] {
        let detail = format!("`{field}` in the JSON body: it takes {takes}");
        is_refused("PATCH /v1/queues/orders", &format!(r#"{{"{field}":{value}}}"#), &detail);
    }
    for (line, field, takes) in [
        ("POST /v1/receive?queue=orders&max=ten", "max", "a whole number of 0 or more"),
        ("POST /v1/receive?queue=orders&max=", "max", "a whole number of 0 or more"),
        ("POST /v1/receive?queue=orders&max=9999999999", "max", "a smaller number"),
        ("POST /v1/receive?queue=orders&ordered=yes", "ordered", "true or false"),
        ("POST /v1/messages?to=orders&priority=high", "priority", "a whole number from 0 to 7"),
    ] {
        is_refused(line, "", &format!("`{field}` in the query: it takes {takes}"));
    }
    is_refused("POST /v1/queues", "", "the body is empty; send a JSON object");
    is_refused("POST /v1/queues", "[]", "in the JSON body: it takes a JSON object, not a list");
    api.send("POST /v1/queues", "", b"{\"name\":\"\xe5\"}").refuses(400, "invalid", "not UTF-8");
    api.call("GET /v1/messages/nonsense").refuses(400, "invalid", "in the path: \"nonsense\"");
}

#[test]
fn a_compressed_body_is_refused() {
    let hq = Node::hq();
    let (api, line) = (Api::of(&hq), "POST /v1/messages?to=orders");
    for coding in ["gzip", "identity, BR"] {
        let answer = api.send(line, &format!("Content-Encoding: {coding}\r\n"), [0x1f, 0x8b]);
        answer.refuses(415, "invalid", "uncompressed");
        assert!(answer.head.contains("accept-encoding: identity"), "{}", answer.head);
    }
    let head = api.head(line, "Transfer-Encoding: gzip, chunked\r\n");
    let request = [&head[..], b"2\r\n\x1f\x8b\r\n0\r\n\r\n"].concat();
    exchange(&mut api.connect(), &request).refuses(415, "invalid", "transfer-encoding");
    api.send(line, "Content-Encoding: Identity\r\n", "plain").ok();
    assert_eq!(hq.ok("peek orders --all"), "plain\n");
}

#[test]
fn idle_strangers_cannot_keep_out_a_caller_with_a_token() {
    let hq = hq_with("max_clients = 4");
    let api = Api::of(&hq);
    let _strangers: Vec<_> = (0..50).map(|_| api.connect()).collect();
    let proven = || {
        let mut stream = api.connect();
        let answer = exchange(&mut stream, &api.head("GET /v1/whoami", ""));
        (stream, answer)
    };
    let callers: Vec<_> = (0..4).map(|_| proven()).collect();
    assert!(callers.iter().all(|(_, answer)| answer.status == 200));
    proven().1.refuses(503, "busy", "max_clients");
}

#[test]
fn an_argument_in_the_wrong_place_is_refused_and_changes_nothing() {
    let hq = Node::hq();
    hq.send("orders one");
    let api = Api::of(&hq);
    let purge = r#"{"queue":"orders","all":true,"action":"discard"}"#;
    for (line, body, words) in [
        ("DELETE /v1/queues/orders?dry_run=true", "", "no query"),
        ("POST /v1/transfers?label=x", purge, "no query"),
        ("POST /v1/commits?key=abc", r#"{"to":"orders","messages":[{}]}"#, "no query"),
        ("POST /v1/receive?queue=orders", r#"{"label":"x"}"#, "no body"),
        ("POST /v1/receive?queue=orders&label=", "", "empty label"),
        ("PUT /v1/contract?queue=orders", r#"{"foo":1}"#, "missing field `name`"),
    ] {
        api.send(line, "", body).refuses(400, "invalid", words);
    }
    let held = &api.send("POST /v1/receive?queue=orders", "", "{}").messages()[0];
    let settle = format!("POST /v1/settle?lease={}", super::text(held, "lease"));
    api.send(&settle, "", r#"{"verdict":"fail"}"#).refuses(400, "invalid", "in the query");
    assert_eq!(hq.ok("peek orders --all"), "one\n");
}

#[test]
fn a_sender_is_told_when_a_group_send_passes_over_a_member() {
    let hq = hq_with("max_outgoing_size = 100");
    hq.ok("group set tills hq dead");
    hq.ok("outgoing pause dead");
    let (api, body) = (Api::of(&hq), "x".repeat(200));
    let sent = api.send("POST /v1/messages?to=orders&to_group=tills", "", &body).ok();
    assert_eq!(sent["passed_over"], true);
    let commit =
        json!({"to": "orders", "to_group": "tills", "messages": [{"body": ""}, {"body": body}]});
    let committed = api.send("POST /v1/commits", "", commit.to_string()).ok();
    let detail =
        "the backlog for dead is at max_outgoing_size, so the copy for there is a dead letter";
    assert_eq!(committed["passed_over"], json!([{"index": 1, "count": 1, "detail": detail}]));
    assert_eq!(committed["refusals"], json!([]));
    for lines in ["", "--lines"] {
        let sending = hq.feed(&format!("send --group tills orders {lines}"), body.as_str());
        sending.exits(0);
        assert!(sending.errors.starts_with("1 message will not reach every"), "{}", sending.errors);
    }
    assert_eq!(hq.count("orders", "messages"), 5);
    assert_eq!(hq.json("status")["dead_letters"], 4);
}
