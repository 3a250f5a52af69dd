//! Following a message until its receiver has finished with it.

use serde_json::json;

use super::Api;
use crate::node::{Node, ORDERS_AT_HQ};

#[test]
fn a_sender_tells_stored_from_finished() {
    let (shop, hq) = Node::pair();
    let api = Api::of(&shop);
    let id = shop.send(&format!("{ORDERS_AT_HQ} crates --wait-delivered 30s"));
    let wait = |api: &Api, wait: &str| {
        api.json("POST /v1/finished", json!({"to": ORDERS_AT_HQ, "ids": [id], "wait": wait}))
    };
    assert_eq!(wait(&api, "0s").ok()["stored"], 1);
    assert_eq!(api.call(&format!("GET /v1/messages/{id}")).ok()[0]["whereabouts"], "stored");
    assert_eq!(api.call("GET /v1/outgoing").ok()[0]["copies"]["kept"], 1);
    let metrics = api.call("GET /metrics").text();
    let kept = "waypost_kept_messages{host=\"hq\",queue=\"orders\",priority=\"3\"} 1";
    assert!(metrics.contains(kept), "{metrics}");

    let stranger = Api::limited(&shop, "prices --queue prices");
    assert_eq!(wait(&stranger, "0s").status, 403);
    assert_eq!(stranger.call(&format!("GET /v1/messages/{id}")).ok(), json!([]));
    assert_eq!(stranger.call("GET /v1/outgoing").ok(), json!([]));

    hq.ok("receive orders");
    assert_eq!(wait(&Api::limited(&shop, "till --rights send"), "15s").ok()["finished"], 1);
    assert_eq!(api.call(&format!("GET /v1/messages/{id}")).ok(), json!([]));
}
