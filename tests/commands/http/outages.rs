//! Reporting that a program has paused.

use serde_json::json;

use super::Api;
use crate::node::Node;

#[test]
fn an_outage_shows_in_the_status_the_queue_and_the_metrics_until_it_is_ended() {
    let hq = Node::hq();
    let (api, billing) = (Api::of(&hq), Api::limited(&hq, "billing --rights receive"));
    let report = json!({"program": "billing", "queue": "orders", "reason": "<b>no database</b>"});
    assert_eq!(billing.json("PUT /v1/outages/7", report).status, 204);

    let status = api.call("GET /v1/status").ok();
    assert_eq!(status["problem_details"][0]["kind"], "unavailable");
    assert_eq!(status["problem_details"][0]["queue"], "orders");
    let outages = api.call("GET /v1/outages").ok();
    assert_eq!(outages[0]["reason"], "<b>no database</b>");
    assert_eq!(api.call("GET /v1/queues/orders").ok()["outages"][0]["program"], "billing");
    let metrics = api.call("GET /metrics").text();
    assert!(metrics.contains("waypost_problems_of_kind{kind=\"unavailable\"} 1"), "{metrics}");

    assert_eq!(billing.call("DELETE /v1/outages/7").status, 204);
    assert_eq!(api.call("GET /v1/outages").ok(), json!([]));
    let endless = json!({"program": "billing", "reason": "", "lease": "2h"});
    api.json("PUT /v1/outages/7", endless).refuses(400, "invalid", "at most 1h");
}
