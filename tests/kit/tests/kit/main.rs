//! Each outage that the kit offers really happens.

use std::time::{Duration, Instant};

use waypost_testkit::client::Properties;
use waypost_testkit::{Cluster, Message, Result};

const ORDERS: &str = "net.msmq://hq/private/orders";

async fn pair() -> Result<Cluster> {
    let cluster = Cluster::start(["hq", "shop"]).await?;
    cluster.create_queue("hq", "orders").await?;
    deliver(&cluster, 1).await?;
    Ok(cluster)
}

async fn send(cluster: &Cluster, bytes: usize) -> Result {
    cluster.client("shop").await?.send(&ORDERS.parse()?, Message::new(vec![0; bytes])).await?;
    Ok(())
}

async fn deliver(cluster: &Cluster, bytes: usize) -> Result<Duration> {
    let started = Instant::now();
    send(cluster, bytes).await?;
    cluster.wait_for_delivery("shop").await?;
    Ok(started.elapsed())
}

#[tokio::test]
async fn a_wait_that_times_out_shows_the_queues() -> Result {
    let mut cluster = pair().await?;
    cluster.cut("shop", "hq")?;
    send(&cluster, 1).await?;
    cluster.set_patience(Duration::from_millis(300));
    let report = cluster.wait_for_messages("hq", "orders", 2).await.unwrap_err().to_string();
    assert!(report.contains("until orders on hq holds 2"), "{report}");
    assert!(report.contains("hq: orders holds 1"), "{report}");
    assert!(report.contains(&format!("shop: 1 for {ORDERS}")), "{report}");
    Ok(())
}

#[tokio::test]
async fn a_cut_one_way_lets_the_message_pass_but_not_its_acknowledgment() -> Result {
    let cluster = pair().await?;
    cluster.cut_one_way("hq", "shop")?;
    send(&cluster, 1).await?;
    cluster.wait_for_messages("hq", "orders", 2).await?;
    assert_eq!(cluster.client("shop").await?.status().await?.outgoing, 1);
    cluster.heal("hq", "shop")?;
    cluster.wait_for_delivery("shop").await
}

#[tokio::test]
async fn a_dropped_acknowledgment_doubles_nothing() -> Result {
    let cluster = pair().await?;
    cluster.drop_next_ack("hq", "shop")?;
    assert!(cluster.has_ack_to_drop());
    deliver(&cluster, 1).await?;
    assert!(!cluster.has_ack_to_drop());
    cluster.wait_for_messages("hq", "orders", 2).await
}

#[tokio::test]
async fn delay_and_a_cap_slow_a_delivery_down() -> Result {
    let cluster = pair().await?;
    cluster.shape("shop", "hq", |link| link.delay = Duration::from_millis(200))?;
    assert!(deliver(&cluster, 1).await? >= Duration::from_millis(400));
    cluster.heal("shop", "hq")?;
    cluster.shape("shop", "hq", |link| link.bits_per_second = Some(800_000))?;
    assert!(deliver(&cluster, 50_000).await? >= Duration::from_millis(500));
    Ok(())
}

#[tokio::test]
async fn total_loss_stops_messages_and_some_loss_does_not() -> Result {
    let mut cluster = pair().await?;
    cluster.shape("shop", "hq", |link| link.loss = 1.0)?;
    cluster.set_patience(Duration::from_millis(300));
    assert!(deliver(&cluster, 1).await.is_err());
    cluster.shape("shop", "hq", |link| link.loss = 0.1)?;
    cluster.set_patience(Duration::from_secs(30));
    deliver(&cluster, 100_000).await?;
    assert!(cluster.shape("shop", "hq", |link| link.loss = 10.0).is_err());
    Ok(())
}

#[tokio::test]
async fn moving_the_clock_ends_a_delay() -> Result {
    let cluster = Cluster::start(["hq"]).await?;
    cluster.create_queue("hq", "orders").await?;
    let day = Duration::from_secs(86_400);
    let tomorrow = Properties { delay: Some(day.into()), ..Properties::default() };
    let message = Message::new("later").with_properties(tomorrow);
    cluster.client("hq").await?.send(&ORDERS.parse()?, message).await?;
    cluster.wait_for_messages("hq", "orders;delayed", 1).await?;
    cluster.advance(day);
    cluster.wait_for_messages("hq", "orders", 1).await
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_stopped_node_s_port_is_kept_for_it() -> Result {
    let cluster = Cluster::start(["hq"]).await?;
    let address = cluster.address("hq")?;
    cluster.crash("hq").await?;
    assert!(tokio::net::TcpSocket::new_v4()?.bind(address).is_err());
    assert!(std::net::TcpStream::connect(address).is_err());
    cluster.restart("hq").await?;
    assert_eq!(cluster.address("hq")?, address);
    Ok(())
}

#[tokio::test]
async fn clusters_with_the_same_names_run_side_by_side_and_leave_nothing() -> Result {
    let (one, other) = tokio::try_join!(pair(), pair())?;
    one.crash("hq").await?;
    deliver(&other, 1).await?;
    one.restart("hq").await?;
    one.wait_for_messages("hq", "orders", 1).await?;
    assert!(one.stop("nobody").await.unwrap_err().to_string().contains("it has hq, shop"));
    let folder = one.folder().to_owned();
    drop(one);
    assert!(!folder.exists());
    Ok(())
}
