//! The memory that very many queues and dead machines take. The limit is for a release build:
//!
//!     cargo test --release -p waypost --test commands capacity::crowds -- --ignored --nocapture

#![cfg(target_os = "linux")]

use std::net::UdpSocket;

use futures_util::{StreamExt, stream};
use waypost_client::api::{LaneState, Outgoing, QueueSettings};
use waypost_client::{Client, Message};

use super::thousands::{mebibytes, wait_for};
use crate::node::Node;

const LIMIT_MIB: f64 = 128.0;
const AT_ONCE: usize = 500;

/// Prints the node's memory, and returns its peak in MiB.
fn peak_memory(node: &Node, when: &str) -> f64 {
    let [own, resident, peak] = ["RssAnon", "VmRSS", "VmHWM"].map(|field| mebibytes(node, field));
    println!("{when}: {resident:.0} MiB, of which {own:.0} are its own; at most {peak:.0}");
    peak
}

#[tokio::test]
#[ignore = "measures a release build"]
async fn a_hundred_thousand_queues_with_a_message_each_fit_in_128_mib() {
    const QUEUES: usize = 100_000;
    let mut hq = Node::hq();
    let client = Client::connect(hq.data()).await.unwrap();
    let fill = async |number: usize| {
        let name = format!("customer{number}");
        client.create_queue(name.parse().unwrap(), QueueSettings::default()).await.unwrap();
        client.send(&name.parse().unwrap(), Message::new("waits")).await.unwrap();
    };
    stream::iter(0..QUEUES).for_each_concurrent(AT_ONCE, fill).await;
    client.close().await;
    let filled = peak_memory(&hq, "100,000 queues");

    hq.restart();
    assert_eq!(hq.count("customer99999", "messages"), 1);
    let restarted = peak_memory(&hq, "100,000 queues, after a restart");
    assert!(filled.max(restarted) < LIMIT_MIB);
}

/// Waits until a try to reach each of the first `machines` has failed.
async fn wait_for_failed_dials(hub: &Node, machines: usize) {
    let client = Client::connect(hub.data()).await.unwrap();
    for number in 0..machines {
        let host = format!("shop{number}").parse().unwrap();
        let outgoing = Outgoing { host, queue: None };
        wait_for("a dial has timed out", async || {
            let lanes = client.outgoing_to(outgoing.clone()).await.unwrap();
            lanes[0].state == LaneState::Unreachable && lanes[0].reason.contains("timed out")
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "measures a release build"]
async fn ten_thousand_dead_machines_fit_in_128_mib() {
    const MACHINES: usize = 10_000;
    let mut hub = Node::hq();
    let client = Client::connect(hub.data()).await.unwrap();
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let add = async |number: usize| {
        let address = silent.local_addr().unwrap().to_string().parse().unwrap();
        client.set_peer(format!("shop{number}").parse().unwrap(), Some(address)).await.unwrap();
        let to = format!("net.msmq://shop{number}/private/prices").parse().unwrap();
        client.send(&to, Message::new("waits")).await.unwrap();
    };
    stream::iter(0..MACHINES).for_each_concurrent(AT_ONCE, add).await;
    client.close().await;
    wait_for_failed_dials(&hub, MACHINES).await;
    let filled = peak_memory(&hub, "10,000 dead machines");

    hub.restart();
    wait_for_failed_dials(&hub, MACHINES).await;
    let restarted = peak_memory(&hub, "10,000 dead machines, after a restart");
    assert!(filled.max(restarted) < LIMIT_MIB);
}
