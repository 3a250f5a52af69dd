//! Members that cannot reach each other, or do not know where the other is.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use waypost_client::api::{LaneState, Transport};
use waypost_client::{Client, MachineName};
use waypost_node::{Network, Node};
use waypost_testkit::{Cluster, Result};

use crate::support::*;

/// `north` and `south` reach `hq`, but not each other.
pub(super) async fn parted(relay: bool) -> Result<Cluster> {
    let cluster = Cluster::empty()?;
    cluster.add_with("hq", |hq| hq.settings.relay = Some(relay)).await?;
    for name in ["north", "south"] {
        cluster.add(name).await?;
        cluster.create_queue(name, "orders").await?;
        wait_for_link(&cluster, "hq", name, Some(Transport::Quic)).await?;
    }
    cluster.cut("north", "south")?;
    Ok(cluster)
}

#[tokio::test]
async fn a_relayed_backlog_arrives_once_across_a_crash_of_the_relay() -> Result {
    let cluster = parted(true).await?;
    let (north, south) = (cluster.client("north").await?, cluster.client("south").await?);
    // Far more than a tunnel's window.
    send_from(&north, "south", 0..600, 16 << 10).await?;
    let has_begun = async || Ok(south.status().await?.totals.arrived > 0);
    cluster.wait_until("the first messages are through", has_begun).await?;
    assert_eq!(cluster.client("hq").await?.status().await?.message_bytes, 0);
    cluster.crash("hq").await?;
    send(&cluster, "north", "south", 600..700).await?;
    cluster.restart("hq").await?;

    expect(&cluster, "south", 0..700).await?;
    wait_for_link(&cluster, "north", "south", Some(Transport::Relay)).await?;
    send(&cluster, "south", "north", 0..10).await?;
    expect(&cluster, "north", 0..10).await?;
    assert_no_incidents(&cluster).await
}

#[tokio::test]
async fn a_direct_link_takes_over_from_a_relayed_one() -> Result {
    let cluster = parted(true).await?;
    send(&cluster, "north", "south", 0..10).await?;
    wait_for_link(&cluster, "north", "south", Some(Transport::Relay)).await?;
    cluster.heal("north", "south")?;
    wait_for_link(&cluster, "north", "south", Some(Transport::Quic)).await?;
    send(&cluster, "north", "south", 10..20).await?;
    expect(&cluster, "south", 0..20).await
}

#[tokio::test]
async fn the_reason_says_why_no_relay_helps() -> Result {
    let cluster = parted(false).await?;
    send(&cluster, "north", "south", 0..1).await?;
    let unreachable = LaneState::Unreachable;
    hurried(
        &cluster,
        wait_for_reason(&cluster, "north", "south", unreachable, "hq does not relay"),
    )
    .await?;
    cluster.stop("south").await?;
    cluster.restart_with("hq", |hq| hq.settings.relay = None).await?;
    let no_link =
        wait_for_reason(&cluster, "north", "south", unreachable, "hq has no link to south");
    hurried(&cluster, no_link).await.map(drop)
}

#[tokio::test]
async fn a_blocked_machine_is_refused_through_a_relay_too() -> Result {
    let cluster = parted(true).await?;
    cluster.client("south").await?.block_peer("north".parse()?, true).await?;
    send(&cluster, "north", "south", 0..1).await?;
    wait_for_reason(&cluster, "north", "south", LaneState::Untrusted, "has blocked north").await?;
    expect(&cluster, "south", 0..0).await
}

/// Has no DNS, and notes whether a message's body ever passes in the clear.
#[derive(Default)]
struct Bare {
    saw_a_body: AtomicBool,
}

impl Network for Bare {
    fn resolve(&self, _: String, _: u16) -> BoxFuture<'_, io::Result<Vec<SocketAddr>>> {
        Box::pin(async { Err(io::Error::other("there is no DNS")) })
    }

    fn passes(&self, _: &MachineName, frame: &[u8]) -> bool {
        let has_body = memchr::memmem::find(frame, b"000000000000007 ").is_some();
        self.saw_a_body.fetch_or(has_body, Ordering::Relaxed);
        true
    }
}

/// `hq`, `north` and `south`, once `north` has delivered to `south` over `transport`.
async fn deliver_without_dns(transport: Transport) -> Result<Vec<bool>> {
    let (folder, waiter) = (tempfile::tempdir()?, Cluster::empty()?);
    let (mut nodes, mut networks) = (Vec::<Node>::new(), Vec::new());
    for name in ["hq", "north", "south"] {
        let (mut options, network) =
            (lone(&folder.path().join(name), name), Arc::new(Bare::default()));
        if let Some(hq) = nodes.first() {
            options.invitation = Some(hq.invite(name.parse()?).await?);
        }
        options.network = network.clone();
        options.settings.relay = Some(transport == Transport::Relay);
        options.settings.queues.insert("orders".parse()?, Default::default());
        networks.push(network);
        nodes.push(Node::start(options).await?);
    }
    let north = Client::connect(nodes[1].data()).await?;
    let south = Client::connect(nodes[2].data()).await?;
    if transport == Transport::Relay {
        north.set_peer("south".parse()?, Some(NOWHERE.parse()?)).await?;
        south.set_peer("north".parse()?, Some(NOWHERE.parse()?)).await?;
    }
    send_from(&north, "south", 0..10, SMALL).await?;
    let has_arrived = async || {
        let by = peer(&north, "south").await?.and_then(|peer| peer.transport);
        Ok(south.status().await?.queued == 10 && by == Some(transport))
    };
    waiter.wait_until("south has the messages", has_arrived).await?;
    Ok(networks.iter().map(|network| network.saw_a_body.load(Ordering::Relaxed)).collect())
}

#[tokio::test]
async fn a_member_learns_another_s_address_from_its_inviter() -> Result {
    deliver_without_dns(Transport::Quic).await.map(drop)
}

#[tokio::test]
async fn the_relay_cannot_read_what_it_passes() -> Result {
    assert_eq!(deliver_without_dns(Transport::Relay).await?, [false, false, true]);
    Ok(())
}
