//! Many peers at once, most of them of no use.

use std::time::Duration;

use futures_util::future::try_join_all;
use waypost_client::api::{LaneState, Transport};
use waypost_client::{ErrorCode, Message};
use waypost_testkit::{Cluster, Result};

use crate::impostor::{Impostor, invite};
use crate::support::*;

#[tokio::test]
async fn fifty_dead_peers_and_one_that_never_reads_hold_up_no_other() -> Result {
    let mut cluster = pair().await?;
    cluster.restart_with("shop", |shop| shop.settings.max_outgoing_bytes = Some(1 << 20)).await?;
    let deaf = Impostor::with(&invite(&cluster, "hq", "deaf", false).await?);
    set_peer(&cluster, "shop", "deaf", deaf.listen("waypost/1").await?).await?;
    let shop = cluster.client("shop").await?;
    send_from(&shop, "deaf", 0..200, 4096).await?;
    for number in 0..50 {
        let name = format!("dead{number}");
        set_peer(&cluster, "shop", &name, NOWHERE).await?;
        send_from(&shop, &name, 0..200, 4096).await?;
    }
    let refusal =
        shop.send(&orders_on("dead0"), Message::new(vec![0; 512 << 10])).await.unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::QueueFull), "{refusal}");

    // Less than any dial takes to fail, so these did not wait for one.
    cluster.set_patience(Duration::from_secs(5));
    for number in 0..20 {
        send_from(&shop, "hq", number..number + 1, SMALL).await?;
        expect(&cluster, "hq", number..number + 1).await?;
    }
    cluster.set_patience(Duration::from_secs(60));
    wait_for_reason(&cluster, "shop", "dead49", LaneState::Unreachable, "no answer").await?;
    hurried(&cluster, wait_for_reason(&cluster, "shop", "deaf", LaneState::Unreachable, ""))
        .await?;
    assert_eq!(shop.status().await?.outgoing, 51 * 200);
    Ok(())
}

#[tokio::test]
async fn a_crowd_of_unanswered_calls_holds_up_no_peer_that_only_udp_reaches() -> Result {
    let mut cluster = pair().await?;
    // Only a QUIC call from `shop` can make the next link.
    cluster.shape("shop", "hq", |link| link.tcp_blocked = true)?;
    set_peer(&cluster, "hq", "shop", NOWHERE).await?;
    let shop = cluster.client("shop").await?;
    shop.block_peer("hq".parse()?, true).await?;
    wait_for_link(&cluster, "shop", "hq", None).await?;
    let add_dead_peer = async |number: usize| -> Result {
        Ok(shop.set_peer(format!("dead{number}").parse()?, Some(NOWHERE.parse()?)).await?)
    };
    try_join_all((0..600).map(add_dead_peer)).await?;
    shop.block_peer("hq".parse()?, false).await?;

    // Less than any dial takes to fail, so this did not wait for one.
    cluster.set_patience(Duration::from_secs(6));
    send_from(&shop, "hq", 0..1, SMALL).await?;
    expect(&cluster, "hq", 0..1).await
}

async fn stampede(senders: usize) -> Result {
    const EACH: usize = 200;
    let mut cluster = Cluster::start(["hq", "flapper"]).await?;
    cluster.set_patience(Duration::from_secs(120));
    cluster.create_queue("hq", "orders").await?;
    let names: Vec<String> = (0..senders).map(|number| format!("shop{number}")).collect();
    for name in &names {
        cluster.add(name).await?;
        wait_for_link(&cluster, name, "hq", Some(Transport::Quic)).await?;
        // A late dial of its own could replace a link, and pass for the flapper's doing.
        set_peer(&cluster, "hq", name, NOWHERE).await?;
    }
    cluster.crash("hq").await?;
    for name in &names {
        send(&cluster, name, "hq", 0..EACH).await?;
    }
    cluster.restart("hq").await?;
    let flap = async || {
        cluster.crash("flapper").await?;
        cluster.restart("flapper").await?;
        send(&cluster, "flapper", "hq", 0..1).await?;
        cluster.wait_for_delivery("flapper").await
    };
    flap().await?;
    for name in &names {
        cluster.wait_for_delivery(name).await?;
        wait_for_link(&cluster, "hq", name, Some(Transport::Quic)).await?;
    }
    let hq = cluster.client("hq").await?;
    let links = async || -> Result<Vec<_>> {
        let shops = hq.peers().await?.into_iter().filter(|peer| peer.name.as_str() != "flapper");
        Ok(shops.map(|peer| (peer.name, peer.transport, peer.since)).collect())
    };
    let before = links().await?;
    for _ in 0..5 {
        flap().await?;
    }
    assert_eq!(links().await?, before, "the flapping peer disturbed other links");
    cluster.wait_for_messages("hq", "orders", (senders * EACH + 6) as u64).await?;
    assert_no_incidents(&cluster).await
}

#[tokio::test]
async fn twenty_senders_return_together_while_one_flaps() -> Result {
    stampede(20).await
}

#[tokio::test]
#[ignore = "runs 200 nodes, with thousands of open files"]
async fn two_hundred_senders_return_together_while_one_flaps() -> Result {
    waypost_node::platform::raise_descriptor_limit()?;
    stampede(200).await
}
