//! `waypost contract show` and `waypost call`.

use serde_json::json;
use waypost_client::Client;
use waypost_testkit::Result;

use super::generating::depot;
use crate::node::{Node, ORDERS_AT_HQ};

#[tokio::test]
async fn any_member_sees_the_contract_also_after_the_host_has_stopped() -> Result {
    let (shop, _hq, _seen, host) = depot().await?;
    host.stop().await;
    let shown = shop.ok(&format!("contract show {ORDERS_AT_HQ}"));
    assert!(shown.contains("place_order(lines: Line[], due: date-time, note: string?)"), "{shown}");
    let contract = shop.json(&format!("contract show {ORDERS_AT_HQ}"));
    assert_eq!(
        contract["operations"][0]["arguments"][2],
        json!({ "name": "note", "required": false, "schema": { "type": ["string", "null"] } })
    );
    assert_eq!(contract["$defs"]["Line"]["required"], json!(["itemName", "count"]));
    Ok(())
}

#[tokio::test]
async fn a_call_is_checked_against_the_contract() -> Result {
    let (shop, _hq, seen, _host) = depot().await?;
    let call = |operation, json: &str| {
        shop.spawn(&format!("call {ORDERS_AT_HQ} {operation}"), &[json]).finish()
    };
    let order = |line: &str| format!(r#"{{"Lines": [{line}], "due": "2030-01-31T12:00:00Z"}}"#);
    for (operation, json, cause) in [
        ("cancel", "{}", "it has place_order, pay, move"),
        ("move", "[]", "must be a JSON object"),
        ("PlaceOrder", r#"{"lines": [], "lines": []}"#, "\"lines\" is given twice"),
        ("PlaceOrder", &order(r#"{"itemName": "a", "count": 1, "count": 2}"#), "given twice"),
        ("move", r#"{"far": true}"#, "no argument \"far\""),
        ("PlaceOrder", r#"{"lines": []}"#, "argument due is missing"),
        ("PlaceOrder", r#"{"lines": [], "due": "Monday"}"#, "argument due"),
        ("PlaceOrder", &order(r#"{"count": 1}"#), "itemName"),
        ("PlaceOrder", &order(r#"{"itemName": "a", "count": 5000000000}"#), "lines/0/count"),
    ] {
        call(operation, json).says(2, &[cause]);
    }
    call("PlaceOrder", &order("")).exits(0);
    assert_eq!(seen.at_least(1).await, ["[] 2030-01-31T12:00:00Z None"]);
    Ok(())
}

#[test]
fn without_a_contract_a_call_is_stored_unchecked() {
    let (shop, mut hq) = Node::pair();
    hq.run("contract show orders").says(1, &["no service has published"]);
    hq.run(r#"call orders ping {"a":[1.5,-1,null,true],"a":""}"#).says(2, &["given twice"]);
    hq.run("call orders ping").says(0, &["not checked"]);
    hq.kill();
    let ended = shop.run(&format!("call {ORDERS_AT_HQ} pong --key once"));
    ended.exits(0);
    assert!(ended.errors.contains("not checked"), "{}", ended.errors);
    hq.start(&[]);
    let labels = hq.ok("receive orders --count 2 --wait 30s --json");
    assert!(labels.contains(r#""label":"ping""#) && labels.contains(r#""label":"pong""#));
}

#[tokio::test]
async fn a_schema_cannot_make_the_caller_read_a_file() -> Result {
    let hq = Node::hq();
    std::fs::write(hq.path("schema.json"), "true")?;
    let schema = json!({ "$ref": format!("file://{}", hq.path("schema.json")) });
    let arguments = json!([{ "name": "a", "required": true, "schema": schema }]);
    let contract = json!({ "name": "A", "operations": [{ "name": "b", "arguments": arguments }] });
    let client = Client::connect(hq.data()).await?;
    client.publish_contract("orders".parse()?, &serde_json::from_value(contract)?).await?;
    hq.run(r#"call orders b {"a":1}"#).says(1, &["schema is unusable"]);
    hq.ok(r#"call orders b {"a":1} --no-check"#);
    Ok(())
}
