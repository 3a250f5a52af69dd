//! Finds out whether a QUIC server listens at an address, without making a connection.
//!
//! A server answers a packet of an unknown version with a Version Negotiation packet, which echoes
//! the sender's connection id (RFC 9000, section 6). The probe leaves from the node's own port, so
//! firewalls treat it like a call. An answer proves nothing, and only leads to an ordinary call.

use std::collections::HashMap;
use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};
use tokio::sync::oneshot;
use tokio::time::timeout;

/// The first two bits of a packet with a long header.
const LONG_HEADER: u8 = 0x80;
const FIXED_BIT: u8 = 0x40;
/// Versions of this pattern are reserved for forcing a negotiation.
const RESERVED_VERSION: [u8; 4] = [0x1a, 0x2a, 0x3a, 0x4a];
/// A server ignores a shorter packet.
const PROBE_BYTES: usize = 1200;
const ID_BYTES: u8 = 8;
/// The pause doubles with each probe, as it does between QUIC's own first packets.
const FIRST_PAUSE: Duration = Duration::from_secs(1);

type ProbeId = [u8; ID_BYTES as usize];

/// The node's UDP socket. It passes everything on unchanged, and watches for answers to probes.
#[derive(Debug)]
pub(super) struct ProbingSocket {
    socket: Arc<dyn AsyncUdpSocket>,
    is_ipv6: bool,
    probes_begun: AtomicU64,
    unanswered: Mutex<HashMap<ProbeId, oneshot::Sender<()>>>,
}

/// Takes a probe off the list when its caller gives up.
struct Listed<'a>(&'a ProbingSocket, ProbeId);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.unanswered().remove(&self.1);
    }
}

impl ProbingSocket {
    pub(super) fn new(socket: Arc<dyn AsyncUdpSocket>) -> io::Result<Self> {
        let is_ipv6 = socket.local_addr()?.is_ipv6();
        Ok(Self { socket, is_ipv6, probes_begun: AtomicU64::new(0), unanswered: Mutex::default() })
    }

    /// Sends probes until `to` answers. The answer is seen only while an endpoint reads the socket.
    pub(super) async fn probe(&self, to: SocketAddr) {
        let id = self.probes_begun.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        let (answer, mut answered) = oneshot::channel();
        self.unanswered().insert(id, answer);
        let _listed = Listed(self, id);
        let mut pause = FIRST_PAUSE;
        loop {
            self.send_probe(id, to);
            if timeout(pause, &mut answered).await.is_ok() {
                return;
            }
            pause *= 2;
        }
    }

    fn send_probe(&self, id: ProbeId, to: SocketAddr) {
        let destination = match to {
            SocketAddr::V4(to) if self.is_ipv6 => (to.ip().to_ipv6_mapped(), to.port()).into(),
            _ => to,
        };
        let start = [LONG_HEADER | FIXED_BIT];
        let mut packet =
            [&start[..], &RESERVED_VERSION, &[ID_BYTES], &id, &[ID_BYTES], &id].concat();
        packet.resize(PROBE_BYTES, 0);
        let contents = &packet;
        let packet =
            Transmit { destination, ecn: None, contents, segment_size: None, src_ip: None };
        // A full socket is one more way to lose a packet.
        let _ = self.socket.try_send(&packet);
    }

    fn unanswered(&self) -> MutexGuard<'_, HashMap<ProbeId, oneshot::Sender<()>>> {
        self.unanswered.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The id that `packet` echoes, if it is a Version Negotiation packet. Those have the version 0.
fn answered_probe(packet: &[u8]) -> Option<&ProbeId> {
    match packet {
        [LONG_HEADER..=u8::MAX, 0, 0, 0, 0, ID_BYTES, rest @ ..] => rest.first_chunk(),
        _ => None,
    }
}

impl AsyncUdpSocket for ProbingSocket {
    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.socket.poll_recv(context, buffers, meta))?;
        for (buffer, meta) in buffers.iter().zip(&meta[..count]) {
            // The system may join packets from one sender into one buffer.
            let packets = buffer[..meta.len].chunks(meta.stride.max(1));
            for id in packets.filter_map(answered_probe) {
                if let Some(answer) = self.unanswered().remove(id) {
                    let _ = answer.send(());
                }
            }
        }
        Poll::Ready(Ok(count))
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.socket.try_send(transmit)
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.socket.clone().create_io_poller()
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.socket.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.socket.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.socket.may_fragment()
    }
}
