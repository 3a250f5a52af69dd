//! One node's way into the cluster's wires. Nothing goes to a real resolver or leaves loopback.

use std::collections::HashMap;
use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use waypost_api::MachineName;
use waypost_node::quinn::udp::{RecvMeta, Transmit};
use waypost_node::quinn::{AsyncUdpSocket, UdpPoller};
use waypost_node::{Duplex, Network, SystemNetwork};

use crate::lock;
use crate::wires::{Conditions, Direction, Wires};

const TCP_SEGMENT_BYTES: usize = 1400;
const TCP_WINDOW_SEGMENTS: usize = 256;
/// TCP sends what was lost again after this.
const TCP_RETRY: Duration = Duration::from_millis(200);
/// Each with the header of IPv4.
const TCP_HEADER_BYTES: usize = 40;
const UDP_HEADER_BYTES: usize = 28;

#[derive(Clone)]
pub(crate) struct Plug {
    pub(crate) name: MachineName,
    pub(crate) wires: Arc<Mutex<Wires>>,
}

impl Plug {
    fn direction_to(&self, address: SocketAddr) -> Option<Direction> {
        Some((self.name.clone(), lock(&self.wires).name_at(address)?))
    }

    /// Carries one direction of a TCP connection, which turns loss into delay.
    async fn carry(
        &self,
        direction: &Direction,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (line, mut arrivals) = mpsc::channel(TCP_WINDOW_SEGMENTS);
        let depart = async {
            loop {
                let mut segment = Vec::with_capacity(TCP_SEGMENT_BYTES);
                // A broken connection is carried like one that has ended.
                let bytes = from.read_buf(&mut segment).await.unwrap_or(0);
                let at = self.deliver(direction, bytes).await;
                if line.send((at, segment)).await.is_err() || bytes == 0 {
                    return Ok(());
                }
            }
        };
        let arrive = async {
            while let Some((at, segment)) = arrivals.recv().await
                && !segment.is_empty()
            {
                if at > Instant::now() {
                    sleep_until(at).await;
                }
                to.write_all(&segment).await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(depart, arrive).map(drop)
    }

    /// Sends a TCP segment until it gets through, and says when it arrives.
    async fn deliver(&self, direction: &Direction, bytes: usize) -> Instant {
        loop {
            lock(&self.wires).count_sent(direction, bytes + TCP_HEADER_BYTES);
            let arrival = lock(&self.wires).arrival(direction, bytes);
            match arrival {
                Some(at) => return at,
                None => sleep(TCP_RETRY).await,
            }
        }
    }
}

impl Network for Plug {
    fn udp(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        let real = SystemNetwork.udp(socket)?;
        Ok(Arc::new(ShapedSocket { real, plug: self.clone(), lines: Mutex::default() }))
    }

    fn tcp(&self, to: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Duplex>>> {
        Box::pin(async move {
            if !to.ip().is_loopback() {
                return Err(io::ErrorKind::NetworkUnreachable.into());
            }
            let Some(out) = self.direction_to(to) else { return SystemNetwork.tcp(to).await };
            let back = (out.1.clone(), out.0.clone());
            while lock(&self.wires).conditions(&out).tcp_blocked {
                sleep(TCP_RETRY).await;
            }
            sleep_until(self.deliver(&out, 0).await).await;
            sleep_until(self.deliver(&back, 0).await).await;
            let (far_reader, far_writer) = tokio::io::split(SystemNetwork.tcp(to).await?);
            let (near, middle) = tokio::io::duplex(64 << 10);
            let (near_reader, near_writer) = tokio::io::split(middle);
            let plug = self.clone();
            tokio::spawn(async move {
                tokio::join!(
                    plug.carry(&out, near_reader, far_writer),
                    plug.carry(&back, far_reader, near_writer)
                )
            });
            Ok(Box::new(near) as Box<dyn Duplex>)
        })
    }

    fn resolve(&self, name: String, _port: u16) -> BoxFuture<'_, io::Result<Vec<SocketAddr>>> {
        let known = name.parse().ok();
        let address = known.and_then(|name| lock(&self.wires).addresses.get(&name).copied());
        let unknown = || io::Error::other("the cluster has no node of that name");
        Box::pin(std::future::ready(address.map(|address| vec![address]).ok_or_else(unknown)))
    }

    fn passes(&self, from: &MachineName, frame: &[u8]) -> bool {
        !(waypost_engine::wire::is_acknowledgment(frame)
            && lock(&self.wires).doomed_acks.remove(&(from.clone(), self.name.clone())))
    }
}

type Line = mpsc::UnboundedSender<(Instant, Vec<u8>)>;

/// Applies the conditions to what a node sends.
struct ShapedSocket {
    real: Arc<dyn AsyncUdpSocket>,
    plug: Plug,
    /// Packets on their way to each address, in order.
    lines: Mutex<HashMap<SocketAddr, Line>>,
}

/// It holds the socket weakly, so that a node's port is free as soon as the node is gone.
fn open_line(socket: Weak<dyn AsyncUdpSocket>, destination: SocketAddr) -> Line {
    let (line, mut packets): (Line, _) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some((at, packet)) = packets.recv().await {
            sleep_until(at).await;
            let Some(socket) = socket.upgrade() else { return };
            let contents = &packet;
            let packet =
                Transmit { destination, ecn: None, contents, segment_size: None, src_ip: None };
            // A full socket is one more loss.
            let _ = socket.try_send(&packet);
        }
    });
    line
}

impl AsyncUdpSocket for ShapedSocket {
    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let to = transmit.destination;
        let Some(direction) = self.plug.direction_to(to) else {
            return if to.ip().is_loopback() { self.real.try_send(transmit) } else { Ok(()) };
        };
        let mut wires = lock(&self.plug.wires);
        let packets = transmit.contents.chunks(transmit.segment_size.unwrap_or(usize::MAX));
        wires.count_sent(&direction, transmit.contents.len() + packets.len() * UDP_HEADER_BYTES);
        let conditions = wires.conditions(&direction);
        if (Conditions { tcp_blocked: false, ..conditions }) == Conditions::default() {
            return self.real.try_send(transmit);
        }
        let mut lines = lock(&self.lines);
        let line = lines.entry(to).or_insert_with(|| open_line(Arc::downgrade(&self.real), to));
        for packet in packets {
            if conditions.largest_udp_bytes.is_none_or(|largest| packet.len() <= largest)
                && let Some(at) = wires.arrival(&direction, packet.len())
            {
                let _ = line.send((at, packet.to_vec()));
            }
        }
        Ok(())
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.real.clone().create_io_poller()
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.real.poll_recv(context, buffers, meta)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.real.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.real.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.real.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.real.may_fragment()
    }
}

impl std::fmt::Debug for ShapedSocket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ShapedSocket").field(&self.plug.name).finish()
    }
}
