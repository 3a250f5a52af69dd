//! Links that fail, move and crawl.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::Notify;
use waypost_client::Message;
use waypost_client::api::{LaneState, Transport};
use waypost_node::quinn::AsyncUdpSocket;
use waypost_node::{Duplex, Network};
use waypost_testkit::{Cluster, Conditions, Result};

use crate::support::*;

/// Forwards UDP to `server` from a port that changes whenever it is told to forget.
async fn nat(server: SocketAddr, forget: Arc<Notify>) -> Result<SocketAddr> {
    let bind = || tokio::net::UdpSocket::bind("127.0.0.1:0");
    let (inside, mut outside) = (bind().await?, bind().await?);
    let address = inside.local_addr()?;
    tokio::spawn(async move {
        let (mut out, mut back, mut client) = ([0; 2048], [0; 2048], address);
        loop {
            tokio::select! {
                Ok((bytes, from)) = inside.recv_from(&mut out) => {
                    client = from;
                    let _ = outside.send_to(&out[..bytes], server).await;
                }
                Ok(bytes) = outside.recv(&mut back) => drop(inside.send_to(&back[..bytes], client).await),
                () = forget.notified() => outside = bind().await.unwrap(),
            }
        }
    });
    Ok(address)
}

#[tokio::test]
async fn a_node_behind_a_nat_that_changes_its_port_sends_and_receives_on_one_connection() -> Result
{
    let (cluster, forget) = (pair().await?, Arc::new(Notify::new()));
    cluster.create_queue("shop", "orders").await?;
    set_peer(&cluster, "shop", "hq", nat(cluster.address("hq")?, forget.clone()).await?).await?;
    cluster.cut("shop", "hq")?;
    cluster.restart("shop").await?;
    wait_for_link(&cluster, "shop", "hq", Some(Transport::Quic)).await?;
    let shop = cluster.client("shop").await?;
    let connected_at = peer(&shop, "hq").await?.unwrap().since;

    send_from(&shop, "hq", 0..2000, 4096).await?;
    forget.notify_one();
    expect(&cluster, "hq", 0..2000).await?;
    forget.notify_one();
    send(&cluster, "hq", "shop", 0..10).await?;
    expect(&cluster, "shop", 0..10).await?;
    cluster.wait_for_delivery("hq").await?;
    assert_eq!(peer(&shop, "hq").await?.unwrap().since, connected_at);
    Ok(())
}

#[tokio::test]
async fn a_name_is_looked_up_again_and_the_backlog_follows_the_machine() -> Result {
    let cluster = pair().await?;
    set_peer(&cluster, "hq", "shop", NOWHERE).await?;
    cluster.stop("hq").await?;
    send(&cluster, "shop", "hq", 0..10).await?;
    let old = cluster.address("hq")?;
    let _taken = UdpSocket::bind(old)?;
    cluster.restart("hq").await?;
    assert_ne!(cluster.address("hq")?, old);
    expect(&cluster, "hq", 0..10).await
}

/// Hangs for the name `far`, until it is repaired.
struct BadResolver(Arc<dyn Network>, Arc<AtomicBool>);

impl Network for BadResolver {
    fn udp(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        self.0.udp(socket)
    }

    fn tcp(&self, to: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Duplex>>> {
        self.0.tcp(to)
    }

    fn resolve(&self, name: String, port: u16) -> BoxFuture<'_, io::Result<Vec<SocketAddr>>> {
        if name == "far" && !self.1.load(Ordering::Relaxed) {
            return Box::pin(std::future::pending());
        }
        self.0.resolve(name, port)
    }
}

#[tokio::test]
async fn a_resolver_that_hangs_delays_nothing_else_and_is_reported() -> Result {
    let (mut cluster, repaired) =
        (Cluster::start(["hq", "far"]).await?, Arc::<AtomicBool>::default());
    cluster.set_patience(Duration::from_secs(60));
    cluster.create_queue("hq", "orders").await?;
    cluster.create_queue("far", "orders").await?;
    // So that hq does not tell shop where far is.
    cluster.client("hq").await?.block_peer("far".parse()?, true).await?;
    let flag = repaired.clone();
    cluster
        .add_with("shop", |shop| shop.network = Arc::new(BadResolver(shop.network.clone(), flag)))
        .await?;
    send(&cluster, "shop", "far", 0..5).await?;
    send(&cluster, "shop", "hq", 0..5).await?;
    expect(&cluster, "hq", 0..5).await?;
    wait_for_reason(&cluster, "shop", "far", LaneState::Connecting, "").await?;

    wait_for_reason(&cluster, "shop", "far", LaneState::Unreachable, "resolve").await?;
    repaired.store(true, Ordering::Relaxed);
    expect(&cluster, "far", 0..5).await
}

#[tokio::test]
async fn a_link_that_is_dead_one_way_or_both_shows_as_down_and_comes_back() -> Result {
    let cluster = pair().await?;
    for (round, cuts) in
        [&[("shop", "hq")][..], &[("hq", "shop")], &[("hq", "shop"), ("shop", "hq")]]
            .into_iter()
            .enumerate()
    {
        cuts.iter().try_for_each(|(from, to)| cluster.cut_one_way(from, to))?;
        send(&cluster, "shop", "hq", round * 10..round * 10 + 10).await?;
        hurried(&cluster, wait_for_link(&cluster, "shop", "hq", None)).await?;
        cluster.heal("shop", "hq")?;
        cluster.wait_for_delivery("shop").await?;
    }
    expect(&cluster, "hq", 0..30).await?;
    assert_no_incidents(&cluster).await
}

#[tokio::test]
async fn a_peer_that_crashed_is_served_while_its_old_connection_stands_and_is_no_clone() -> Result {
    let mut cluster = pair().await?;
    // Less than the time in which silence would end the old connection.
    cluster.set_patience(Duration::from_secs(5));
    for (round, name) in ["shop", "hq", "shop", "shop", "hq", "hq"].into_iter().enumerate() {
        cluster.crash(name).await?;
        cluster.restart(name).await?;
        send(&cluster, "shop", "hq", round * 10..round * 10 + 10).await?;
        cluster.wait_for_delivery("shop").await?;
    }
    expect(&cluster, "hq", 0..60).await?;
    assert_no_incidents(&cluster).await
}

#[tokio::test]
async fn a_restarted_node_that_cannot_call_back_resets_the_old_connection() -> Result {
    let mut cluster = pair().await?;
    set_peer(&cluster, "hq", "shop", NOWHERE).await?;
    cluster.set_patience(Duration::from_secs(5));
    cluster.crash("hq").await?;
    cluster.restart("hq").await?;
    send(&cluster, "shop", "hq", 0..10).await?;
    expect(&cluster, "hq", 0..10).await
}

#[tokio::test]
async fn two_nodes_that_dial_at_once_settle_on_one_connection() -> Result {
    let cluster = Cluster::start(["hq", "a", "b"]).await?;
    cluster.shape("a", "b", |link| link.delay = Duration::from_millis(50))?;
    cluster.create_queue("a", "orders").await?;
    cluster.create_queue("b", "orders").await?;
    tokio::try_join!(send(&cluster, "a", "b", 0..100), send(&cluster, "b", "a", 0..100))?;
    tokio::try_join!(expect(&cluster, "a", 0..100), expect(&cluster, "b", 0..100))?;
    for (one, other) in [("a", "b"), ("b", "a")] {
        wait_for_link(&cluster, one, other, Some(Transport::Quic)).await?;
        // Two more round trips each, in which a handshake that was under way ends.
        for _ in 0..2 {
            send(&cluster, one, other, 0..1).await?;
            cluster.wait_for_delivery(one).await?;
        }
    }
    let a = cluster.client("a").await?;
    let settled_at = peer(&a, "b").await?.unwrap().since;
    for round in 0..5 {
        send(&cluster, "a", "b", round..round + 1).await?;
        cluster.wait_for_delivery("a").await?;
    }
    assert_eq!(peer(&a, "b").await?.unwrap().since, settled_at);
    assert_no_incidents(&cluster).await
}

#[tokio::test]
async fn delivery_resumes_after_seconds_minutes_and_a_day_without_a_link() -> Result {
    let mut cluster = pair().await?;
    cluster.set_patience(Duration::from_secs(15));
    for (round, seconds) in [20, 600, 86_400].into_iter().enumerate() {
        cluster.cut("shop", "hq")?;
        send(&cluster, "shop", "hq", round * 10..round * 10 + 10).await?;
        cluster.advance(Duration::from_secs(seconds));
        hurried(&cluster, wait_for_link(&cluster, "shop", "hq", None)).await?;
        cluster.heal("shop", "hq")?;
        cluster.wait_for_delivery("shop").await?;
    }
    assert_eq!(cluster.client("hq").await?.status().await?.totals.arrived, 30);
    expect(&cluster, "hq", 0..30).await
}

/// Sends one large message and then small ones to another queue, which must get there first.
async fn crawl(conditions: impl Fn(&mut Conditions), large_bytes: usize, small: usize) -> Result {
    let mut cluster = Cluster::start(["hq", "shop"]).await?;
    cluster.set_patience(Duration::from_secs(3000));
    cluster.create_queue("hq", "orders").await?;
    cluster.create_queue("hq", "files").await?;
    // Only shop dials, so that a second connection cannot pass for a broken link.
    set_peer(&cluster, "hq", "shop", NOWHERE).await?;
    cluster.stop("shop").await?;
    cluster.shape("shop", "hq", conditions)?;
    cluster.restart("shop").await?;
    let (started, shop) = (Instant::now(), cluster.client("shop").await?);
    shop.send(&"net.msmq://hq/private/files".parse()?, Message::new(vec![7; large_bytes])).await?;
    wait_for_link(&cluster, "shop", "hq", Some(Transport::Quic)).await?;
    let link = peer(&shop, "hq").await?.unwrap();
    println!("connected after {:?}", started.elapsed());

    send(&cluster, "shop", "hq", 0..small).await?;
    cluster.wait_for_messages("hq", "orders", small as u64).await?;
    println!("{small} small messages after {:?}", started.elapsed());
    let hq = cluster.client("hq").await?;
    assert_eq!(hq.queue("files".parse()?).await?.messages, 0, "the small ones waited");
    expect(&cluster, "hq", 0..small).await?;
    cluster.wait_for_messages("hq", "files", 1).await?;
    println!("{large_bytes} bytes after {:?}", started.elapsed());
    assert_eq!(peer(&shop, "hq").await?.unwrap().since, link.since, "the link broke");
    Ok(())
}

#[tokio::test]
async fn small_messages_pass_a_large_one_on_a_narrow_link() -> Result {
    crawl(|link| link.bits_per_second = Some(4_000_000), 5 << 20, 100).await
}

const FAR: Duration = Duration::from_millis(750);
const NARROW: Option<u64> = Some(64_000);

#[tokio::test]
#[ignore = "takes a minute"]
async fn a_link_with_a_round_trip_of_seconds_carries_everything() -> Result {
    crawl(|link| link.delay = FAR, 4 << 20, 1000).await
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn a_link_that_loses_a_tenth_carries_everything() -> Result {
    crawl(|link| (link.delay, link.loss) = (FAR / 100, 0.1), 4 << 20, 1000).await
}

#[tokio::test]
#[ignore = "takes ten minutes"]
async fn a_link_of_64_kbit_carries_everything() -> Result {
    crawl(|link| link.bits_per_second = NARROW, 4 << 20, 1000).await
}

#[tokio::test]
#[ignore = "takes a quarter of an hour"]
async fn a_link_that_is_far_narrow_and_lossy_carries_everything() -> Result {
    let all =
        |link: &mut Conditions| (link.delay, link.bits_per_second, link.loss) = (FAR, NARROW, 0.1);
    crawl(all, 4 << 20, 1000).await
}
