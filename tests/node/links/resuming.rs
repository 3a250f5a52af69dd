//! What a large message costs on a link that keeps failing.

use std::io::Cursor;
use std::time::{Duration, Instant};

use waypost_client::{BodySource, Properties};
use waypost_testkit::{Cluster, Result};

use crate::support::*;

const SIZE: u64 = 20_000_000;

async fn wait_until_sent(cluster: &Cluster, percent: u64) -> Result {
    let shop = cluster.client("shop").await?;
    let is_so = async || {
        let transfer = shop.outgoing_report().await?.into_iter().find_map(|lane| lane.transfer);
        Ok(transfer.is_some_and(|it| it.sent_bytes * 100 >= it.total_bytes * percent))
    };
    cluster.wait_until(&format!("{percent}% are sent"), is_so).await
}

/// Cuts the link until both nodes have given it up.
async fn outage(cluster: &Cluster) -> Result {
    cluster.cut("shop", "hq")?;
    wait_for_link(cluster, "shop", "hq", None).await?;
    wait_for_link(cluster, "hq", "shop", None).await?;
    cluster.shape("shop", "hq", |link| link.cut = false)
}

async fn crash_and_restart(cluster: &Cluster, name: &str) -> Result {
    cluster.crash(name).await?;
    cluster.restart(name).await
}

#[tokio::test]
#[ignore = "takes two minutes"]
async fn twenty_megabytes_through_outages_and_crashes_cost_at_most_a_third_more() -> Result {
    let mut cluster = pair().await?;
    cluster.set_patience(Duration::from_secs(120));
    cluster.shape("shop", "hq", |link| {
        link.delay = Duration::from_millis(25);
        link.loss = 0.005;
        link.bits_per_second = Some(8_000_000);
    })?;
    let mut body = vec![0; SIZE as usize];
    fastrand::Rng::with_seed(SIZE).fill(&mut body);
    let (started, source) = (Instant::now(), BodySource::stream(Cursor::new(body.clone())));
    cluster
        .client("shop")
        .await?
        .send_from(&orders_on("hq"), Properties::default(), source)
        .await?;

    wait_until_sent(&cluster, 20).await?;
    outage(&cluster).await?;
    wait_until_sent(&cluster, 40).await?;
    crash_and_restart(&cluster, "hq").await?;
    wait_until_sent(&cluster, 60).await?;
    outage(&cluster).await?;
    wait_until_sent(&cluster, 80).await?;
    crash_and_restart(&cluster, "shop").await?;
    cluster.wait_for_delivery("shop").await?;

    let bytes = cluster.bytes_sent("shop", "hq")? + cluster.bytes_sent("hq", "shop")?;
    let cost = bytes as f64 / SIZE as f64;
    println!("{bytes} bytes on the link, {cost:.3} times the size, in {:.0?}", started.elapsed());
    assert!((1.0..=1.3).contains(&cost));
    cluster.wait_for_messages("hq", "orders", 1).await?;
    let hq = cluster.client("hq").await?;
    let received = hq.receive(&"orders".parse()?, Duration::ZERO).await?.unwrap();
    assert!(received.message.body == body);
    assert_no_incidents(&cluster).await
}
