//! Firewalls and drivers that let only some packets through.

use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use waypost_client::api::{LaneState, Transport};
use waypost_node::quinn::udp::{RecvMeta, Transmit};
use waypost_node::quinn::{AsyncUdpSocket, UdpPoller};
use waypost_node::{Duplex, Network};
use waypost_testkit::{Cluster, Result};

use crate::support::*;

type Opener = dyn Fn(&dyn Network, UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> + Send + Sync;

/// The cluster's network, with another way to open the UDP socket.
struct OwnUdp(Arc<dyn Network>, Box<Opener>);

impl Network for OwnUdp {
    fn udp(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        self.1(&*self.0, socket)
    }

    fn tcp(&self, to: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Duplex>>> {
        self.0.tcp(to)
    }

    fn resolve(&self, name: String, port: u16) -> BoxFuture<'_, io::Result<Vec<SocketAddr>>> {
        self.0.resolve(name, port)
    }
}

/// Sends only what the function lets through, and reports no error.
#[derive(Debug)]
struct Sieve(Arc<dyn AsyncUdpSocket>, fn(&Transmit) -> bool);

impl AsyncUdpSocket for Sieve {
    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        if self.1(transmit) { self.0.try_send(transmit) } else { Ok(()) }
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.0.clone().create_io_poller()
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        to: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.0.poll_recv(cx, to, meta)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.0.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.0.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.0.may_fragment()
    }
}

async fn reopen_udp(cluster: &Cluster, name: &str, open: Box<Opener>) -> Result {
    cluster
        .restart_with(name, |node| node.network = Arc::new(OwnUdp(node.network.clone(), open)))
        .await
}

fn sieve(passes: fn(&Transmit) -> bool) -> Box<Opener> {
    Box::new(move |network, socket| Ok(Arc::new(Sieve(network.udp(socket)?, passes))))
}

async fn transport(cluster: &Cluster) -> Result<Option<Transport>> {
    Ok(peer(&cluster.client("shop").await?, "hq").await?.unwrap().transport)
}

#[tokio::test]
async fn where_udp_is_blocked_messages_go_by_tcp_and_later_by_quic_again() -> Result {
    let cluster = pair().await?;
    cluster.shape("shop", "hq", |link| link.largest_udp_bytes = Some(0))?;
    send(&cluster, "shop", "hq", 0..100).await?;
    hurried(&cluster, wait_for_link(&cluster, "shop", "hq", Some(Transport::Tcp))).await?;
    expect(&cluster, "hq", 0..100).await?;

    cluster.heal("shop", "hq")?;
    cluster.advance(Duration::from_secs(600));
    hurried(&cluster, wait_for_link(&cluster, "shop", "hq", Some(Transport::Quic))).await?;
    send(&cluster, "shop", "hq", 100..200).await?;
    expect(&cluster, "hq", 100..200).await?;
    assert_no_incidents(&cluster).await
}

#[tokio::test]
async fn silence_is_reported_with_the_address_and_the_udp_port() -> Result {
    let cluster = pair().await?;
    cluster.stop("hq").await?;
    send(&cluster, "shop", "hq", 0..5).await?;
    let words = format!("UDP: no answer from {}", cluster.address("hq")?);
    wait_for_reason(&cluster, "shop", "hq", LaneState::Unreachable, &words).await?;
    cluster.restart("hq").await?;
    expect(&cluster, "hq", 0..5).await
}

#[tokio::test]
async fn a_firewall_that_passes_only_the_handshake_is_got_round() -> Result {
    let mut cluster = pair().await?;
    // Less than the time in which silence would end a QUIC link that works only one way.
    cluster.set_patience(Duration::from_secs(15));
    const LONG_HEADER: u8 = 0x80;
    reopen_udp(&cluster, "shop", sieve(|packet| packet.contents[0] & LONG_HEADER != 0)).await?;
    send(&cluster, "shop", "hq", 0..100).await?;
    expect(&cluster, "hq", 0..100).await?;
    assert_eq!(transport(&cluster).await?, Some(Transport::Tcp));
    Ok(())
}

#[tokio::test]
async fn a_node_that_cannot_use_udp_says_so_and_goes_on_by_tcp() -> Result {
    let cluster = pair().await?;
    reopen_udp(&cluster, "shop", Box::new(|_, _| Err(io::ErrorKind::Unsupported.into()))).await?;
    send(&cluster, "shop", "hq", 0..100).await?;
    expect(&cluster, "hq", 0..100).await?;
    let problems = cluster.client("shop").await?.status().await?.problems;
    assert!(problems.iter().any(|problem| problem.contains("cannot use UDP")), "{problems:?}");
    Ok(())
}

#[tokio::test]
async fn a_transfer_goes_on_in_smaller_packets_when_large_ones_vanish() -> Result {
    let cluster = pair().await?;
    let shop = cluster.client("shop").await?;
    send_from(&shop, "hq", 0..500, 4096).await?;
    cluster.shape("shop", "hq", |link| link.largest_udp_bytes = Some(1252))?;
    send_from(&shop, "hq", 500..1000, 4096).await?;
    expect(&cluster, "hq", 0..1000).await?;
    assert_eq!(transport(&cluster).await?, Some(Transport::Quic));
    Ok(())
}

#[tokio::test]
async fn a_path_too_narrow_for_quic_shows_as_down_although_small_packets_pass() -> Result {
    let cluster = pair().await?;
    cluster.shape("shop", "hq", |link| {
        (link.largest_udp_bytes, link.tcp_blocked) = (Some(1100), true)
    })?;
    send_from(&cluster.client("shop").await?, "hq", 0..100, 4096).await?;
    hurried(&cluster, wait_for_reason(&cluster, "shop", "hq", LaneState::Unreachable, "")).await?;
    cluster.shape("shop", "hq", |link| link.tcp_blocked = false)?;
    expect(&cluster, "hq", 0..100).await
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn segmented_sends_that_fail_from_the_start_or_midway_are_given_up() -> Result {
    use std::os::fd::AsRawFd;
    use std::sync::Mutex;

    /// Linux answers a segmented send on a socket without checksums with EINVAL.
    #[allow(unsafe_code, reason = "no library sets this option")]
    fn break_segmentation(socket: &UdpSocket) {
        const SO_NO_CHECK: i32 = 11;
        let (socket, on) = (socket.as_raw_fd(), &1i32 as *const i32);
        // SAFETY: the socket is open, and the value has the stated size.
        assert_eq!(
            unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, SO_NO_CHECK, on.cast(), 4) },
            0
        );
    }

    for before_the_failure in [0, 500] {
        let (cluster, socket) = (pair().await?, Arc::new(Mutex::new(None)));
        let kept = socket.clone();
        let keep: Box<Opener> = Box::new(move |network, socket| {
            *kept.lock().unwrap() = Some(socket.try_clone()?);
            network.udp(socket)
        });
        cluster.shape("shop", "hq", |link| link.tcp_blocked = true)?;
        reopen_udp(&cluster, "shop", keep).await?;
        let shop = cluster.client("shop").await?;
        send_from(&shop, "hq", 0..before_the_failure, 4096).await?;
        break_segmentation(socket.lock().unwrap().as_ref().unwrap());
        send_from(&shop, "hq", before_the_failure..1000, 4096).await?;
        expect(&cluster, "hq", 0..1000).await?;
        assert_eq!(transport(&cluster).await?, Some(Transport::Quic));
    }
    Ok(())
}

#[tokio::test]
async fn segmented_sends_that_vanish_are_reported_and_a_setting_avoids_them() -> Result {
    let cluster = pair().await?;
    cluster.shape("shop", "hq", |link| link.tcp_blocked = true)?;
    reopen_udp(&cluster, "shop", sieve(|packet| packet.segment_size.is_none())).await?;
    let shop = cluster.client("shop").await?;
    send_from(&shop, "hq", 0..4000, 4096).await?;
    let names_it =
        async || Ok(shop.status().await?.problems.concat().contains("segmentation_offload"));
    cluster.wait_until("the status names the setting", names_it).await?;

    cluster.restart_with("shop", |shop| shop.settings.segmentation_offload = Some(false)).await?;
    expect(&cluster, "hq", 0..4000).await?;
    wait_for_link(&cluster, "shop", "hq", Some(Transport::Quic)).await
}
