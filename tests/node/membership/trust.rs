//! Only members get in, each under its own name, and nothing that they send stops a node.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;
use waypost_client::Timestamp;
use waypost_client::api::LaneState;
use waypost_node::Clock;
use waypost_testkit::{Cluster, Result};

use crate::impostor::{Impostor, invite};
use crate::support::*;

#[tokio::test]
async fn a_node_of_another_network_is_not_trusted_and_the_reason_says_so() -> Result {
    let (ours, theirs) = (Cluster::start(["shop"]).await?, pair().await?);
    set_peer(&ours, "shop", "hq", theirs.address("hq")?).await?;
    send(&ours, "shop", "hq", 0..5).await?;
    let lane =
        wait_for_reason(&ours, "shop", "hq", LaneState::Untrusted, "another network").await?;
    assert_eq!(lane.messages, 5);
    send(&theirs, "shop", "hq", 10..12).await?;
    expect(&theirs, "hq", 10..12).await
}

#[tokio::test]
async fn a_caller_with_a_strangers_certificate_or_none_is_turned_away() -> Result {
    let (ours, theirs) = (pair().await?, Cluster::start(["hq"]).await?);
    let member = Impostor::with(&invite(&ours, "hq", "guest", false).await?);
    let stranger = Impostor::with(&invite(&theirs, "hq", "shop", false).await?);
    let stranger = Impostor { authority: member.authority.clone(), ..stranger };
    let nameless = Impostor { certificate: Vec::new(), ..member.clone() };

    let hq = ours.address("hq")?;
    assert!(stranger.call(hq).await.unwrap_err().to_string().contains("UnknownCA"));
    assert!(nameless.call(hq).await.unwrap_err().to_string().contains("CertificateRequired"));
    member.call(hq).await?;
    send(&ours, "shop", "hq", 0..3).await?;
    expect(&ours, "hq", 0..3).await
}

#[tokio::test]
async fn a_member_at_anothers_address_gets_nothing_and_is_named() -> Result {
    let cluster = Cluster::start(["hq", "shop", "b", "c"]).await?;
    cluster.create_queue("b", "orders").await?;
    cluster.create_queue("c", "orders").await?;
    set_peer(&cluster, "shop", "b", cluster.address("c")?).await?;
    send(&cluster, "shop", "b", 0..10).await?;
    let lane = wait_for_reason(&cluster, "shop", "b", LaneState::Untrusted, " c").await?;
    assert_eq!(lane.messages, 10);
    expect(&cluster, "c", 0..0).await?;

    set_peer(&cluster, "shop", "b", cluster.address("b")?).await?;
    expect(&cluster, "b", 0..10).await
}

#[tokio::test]
async fn two_addresses_of_one_machine_share_one_order_and_double_nothing() -> Result {
    let cluster = pair().await?;
    let shop = cluster.client("shop").await?;
    shop.alias("hq.example".parse()?, Some("hq".parse()?)).await?;
    cluster.drop_next_ack("hq", "shop")?;
    send(&cluster, "shop", "hq", 0..10).await?;
    cluster.wait_for_messages("hq", "orders", 10).await?;
    cluster.crash("hq").await?;

    send(&cluster, "shop", "hq.example", 10..20).await?;
    send(&cluster, "shop", "hq", 20..30).await?;
    let _first_address_is_taken = tokio::net::TcpListener::bind(cluster.address("hq")?).await?;
    cluster.restart("hq").await?;
    cluster.wait_for_delivery("shop").await?;
    expect(&cluster, "hq", 0..30).await
}

#[tokio::test]
async fn names_with_underscores_and_dots_get_certificates_that_work() -> Result {
    let cluster = Cluster::start(["HEAD_OFFICE", "_till-7.shop_3"]).await?;
    cluster.create_queue("_till-7.shop_3", "orders").await?;
    send(&cluster, "head_office", "_TILL-7.shop_3", 0..3).await?;
    expect(&cluster, "_till-7.shop_3", 0..3).await
}

#[tokio::test]
async fn trust_does_not_depend_on_the_date() -> Result {
    let cluster = Cluster::empty()?;
    for (name, year) in [("hq", 1970), ("shop", 9000)] {
        let clock = Clock::default();
        clock.set_wall(Timestamp((year - 1970) * 365 * 86_400_000));
        cluster.add_with(name, |options| options.clock = clock).await?;
        cluster.create_queue(name, "orders").await?;
    }
    send(&cluster, "shop", "hq", 0..3).await?;
    send(&cluster, "hq", "shop", 3..6).await?;
    expect(&cluster, "hq", 0..3).await?;
    expect(&cluster, "shop", 3..6).await
}

#[tokio::test]
async fn a_member_that_sends_malformed_frames_is_disconnected_and_the_node_goes_on() -> Result {
    let cluster = pair().await?;
    let guest = Impostor::with(&invite(&cluster, "hq", "guest", false).await?);
    let too_long = u32::MAX.to_le_bytes().to_vec();
    let no_such_frame = vec![1, 0, 0, 0, 0x7f];
    let cut_short = vec![2, 0, 0, 0, 0, 1];
    let before_its_hello = vec![4, 0, 0, 0, 4, 0, 1, 0xff];
    for bytes in [too_long, no_such_frame, cut_short, before_its_hello] {
        let mut link = guest.call(cluster.address("hq")?).await?;
        link.write_all(&bytes).await?;
        let closed =
            timeout(Duration::from_secs(5), link.read_to_end(&mut Vec::new())).await.is_ok();
        assert!(closed, "{bytes:?} left the link open");
    }
    send(&cluster, "shop", "hq", 0..3).await?;
    expect(&cluster, "hq", 0..3).await
}

#[tokio::test]
async fn other_protocols_on_the_peer_port_disturb_nothing() -> Result {
    let cluster = pair().await?;
    let hq = cluster.address("hq")?;
    let mut browser = TcpStream::connect(hq).await?;
    browser.write_all(b"GET / HTTP/1.1\r\n\r\n").await?;
    let _ = timeout(Duration::from_secs(5), browser.read_to_end(&mut Vec::new())).await?;
    let _silent = TcpStream::connect(hq).await?;
    let noise = UdpSocket::bind("127.0.0.1:0").await?;
    for first in 0..=u8::MAX {
        noise.send_to(&[first; 1200], hq).await?;
    }
    send(&cluster, "shop", "hq", 0..3).await?;
    expect(&cluster, "hq", 0..3).await
}

#[tokio::test]
async fn a_peer_of_another_version_is_reported_with_both_numbers_and_messages_wait() -> Result {
    let cluster = Cluster::start(["hq"]).await?;
    let newer = Impostor::with(&invite(&cluster, "hq", "newer", false).await?);
    set_peer(&cluster, "hq", "newer", newer.listen("waypost/2").await?).await?;
    send(&cluster, "hq", "newer", 0..4).await?;
    let words = "speaks waypost/2 and this node waypost/1";
    let lane = wait_for_reason(&cluster, "hq", "newer", LaneState::Untrusted, words).await?;
    assert_eq!(lane.messages, 4);
    Ok(())
}
