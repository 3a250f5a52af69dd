//! What links cost, and their terms on direct and relayed links.

use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use waypost_client::api::{LaneState, LinkView, Term, Transport};
use waypost_testkit::{Cluster, Result};

use super::relaying::parted;
use crate::impostor::{Impostor, invite};
use crate::support::*;

async fn link(cluster: &Cluster, on: &str, to: &str) -> Result<LinkView> {
    let peers = cluster.client(on).await?.peer_report().await?;
    Ok(peers.into_iter().find(|report| report.peer.name.as_str() == to).unwrap().link)
}

/// Changes a term on one end, and waits until the other has been told.
async fn set_term(cluster: &Cluster, on: &str, to: &str, term: Term) -> Result {
    cluster.client(on).await?.change_terms(to.parse()?, vec![term]).await?;
    let own = link(cluster, on, to).await?.own_terms;
    let is_told = async || Ok(link(cluster, to, on).await?.peer_terms == own);
    cluster.wait_until("the other end knows the terms", is_told).await
}

#[tokio::test]
async fn both_ends_count_a_links_bytes_and_compression_saves_most() -> Result {
    const BODY_BYTES: u64 = 200 * 4096;
    let cluster = pair().await?;
    let counts = async || -> Result<[u64; 2]> {
        let sent = link(&cluster, "shop", "hq").await?.sent_bytes;
        Ok([sent, link(&cluster, "hq", "shop").await?.received_bytes])
    };
    for (compress, expected) in [(false, BODY_BYTES..3 * BODY_BYTES), (true, 1..BODY_BYTES / 10)] {
        set_term(&cluster, "hq", "shop", Term::Compress(compress)).await?;
        let before = counts().await?;
        send_from(&cluster.client("shop").await?, "hq", 0..200, 4096).await?;
        expect(&cluster, "hq", 0..200).await?;
        for (after, before) in counts().await?.into_iter().zip(before) {
            assert!(expected.contains(&(after - before)), "{before} to {after} bytes");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_relayed_link_takes_on_the_terms_of_the_link_to_its_relay() -> Result {
    let cluster = parted(true).await?;
    set_term(&cluster, "north", "hq", Term::Metered(true)).await?;
    set_term(&cluster, "hq", "north", Term::MinPriority("5".parse().ok())).await?;
    send(&cluster, "south", "north", 0..10).await?;
    let words = "only priority 5 and above; that is a term of north's link to this machine or to";
    wait_for_reason(&cluster, "south", "north", LaneState::Paused, words).await?;
    send(&cluster, "north", "south", 0..10).await?;
    wait_for_reason(&cluster, "north", "south", LaneState::Paused, "link to its relay").await?;
    assert!(link(&cluster, "south", "north").await?.terms.metered);

    set_term(&cluster, "hq", "north", Term::MinPriority(None)).await?;
    expect(&cluster, "north", 0..10).await?;
    expect(&cluster, "south", 0..10).await
}

#[tokio::test]
async fn relayed_and_direct_messages_share_one_rate_cap() -> Result {
    let cluster = parted(true).await?;
    set_term(&cluster, "north", "hq", Term::Rate("100kB/s".parse().ok())).await?;
    cluster.create_queue("hq", "orders").await?;
    send(&cluster, "north", "south", 0..1).await?;
    wait_for_link(&cluster, "north", "south", Some(Transport::Relay)).await?;
    let (north, began) = (cluster.client("north").await?, Instant::now());
    send_from(&north, "south", 1..51, 4096).await?;
    send_from(&north, "hq", 0..50, 4096).await?;
    expect(&cluster, "south", 0..51).await?;
    expect(&cluster, "hq", 0..50).await?;
    // 410 kB, of which the last half second's worth leaves in one piece.
    assert!(began.elapsed() > Duration::from_millis(3500), "{:?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn a_part_that_expands_beyond_its_stated_size_closes_only_its_link() -> Result {
    const HELLO: &[u8] = &[0, 1, 1, 7, 0, 5, 1];
    const PING: &[u8] = &[1, 9];
    const PONG: &[u8] = &[2, 9];
    const HUNDRED_ZEROS_IN_ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd, 0, 0, 0x23, 3, 0, 0];
    let framed = |frame: &[u8]| [&(frame.len() as u32).to_le_bytes()[..], frame].concat();
    let part = |stated: u8| framed(&[&[22, 1, 1, stated][..], HUNDRED_ZEROS_IN_ZSTD].concat());

    let cluster = pair().await?;
    let impostor = Impostor::with(&invite(&cluster, "hq", "kiosk", false).await?);
    let mut stream = impostor.call(cluster.address("hq")?).await?;
    stream.write_all(&[framed(HELLO), part(100), framed(PING)].concat()).await?;
    let mut answers = Vec::new();
    while !answers.windows(framed(PONG).len()).any(|bytes| bytes == framed(PONG)) {
        assert!(stream.read_buf(&mut answers).await? > 0, "a sound part has closed the link");
    }
    stream.write_all(&part(99)).await?;
    // Sooner than silence would end the link.
    let closed = tokio::time::timeout(Duration::from_secs(14), stream.read_to_end(&mut answers));
    assert!(closed.await.is_ok(), "the link is still open");

    send(&cluster, "shop", "hq", 0..10).await?;
    expect(&cluster, "hq", 0..10).await
}
