//! A UDP relay on loopback that behaves like a long, narrow link.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

const BYTES_PER_SECOND: f64 = 50e6 / 8.0;
const ROUND_TRIP: Duration = Duration::from_millis(100);
/// A router's usual buffer holds one round trip's worth, and drops what comes on top.
const LONGEST_QUEUE: Duration = ROUND_TRIP;
const LARGEST_PACKET_BYTES: usize = 1500;
/// IPv4's and UDP's, which take their share of the link.
const HEADER_BYTES: usize = 28;

/// What the link can carry in one direction.
pub fn bytes_in(time: Duration) -> f64 {
    BYTES_PER_SECOND * time.as_secs_f64()
}

/// One direction.
struct Wire {
    busy_until: Instant,
}

impl Wire {
    /// When a datagram that is sent `now` arrives, unless it is dropped.
    fn arrival(&mut self, now: Instant, payload_bytes: usize) -> Option<Instant> {
        let bytes = payload_bytes + HEADER_BYTES;
        if bytes > LARGEST_PACKET_BYTES || self.busy_until > now + LONGEST_QUEUE {
            return None;
        }
        let sending = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        self.busy_until = self.busy_until.max(now) + sending;
        Some(self.busy_until + ROUND_TRIP / 2)
    }
}

pub struct SlowLink {
    socket: Rc<UdpSocket>,
    /// Towards the server.
    carried_bytes: Rc<Cell<u64>>,
}

impl SlowLink {
    pub async fn bind() -> io::Result<Self> {
        let socket = Rc::new(UdpSocket::bind("127.0.0.1:0").await?);
        Ok(Self { socket, carried_bytes: Rc::default() })
    }

    pub fn carried_bytes(&self) -> u64 {
        self.carried_bytes.get()
    }

    /// Relays between `server` and whoever calls the address returned, until the local tasks end.
    pub fn lead_to(&self, server: SocketAddr) -> io::Result<SocketAddr> {
        spawn_local(relay(self.socket.clone(), server, self.carried_bytes.clone()));
        self.socket.local_addr()
    }
}

type Packet = (Instant, Vec<u8>, SocketAddr);

async fn relay(
    socket: Rc<UdpSocket>,
    server: SocketAddr,
    carried: Rc<Cell<u64>>,
) -> io::Result<()> {
    let mut directions = [(); 2].map(|()| {
        let (packets, under_way) = mpsc::unbounded_channel();
        spawn_local(deliver(socket.clone(), under_way));
        (Wire { busy_until: Instant::now() }, packets)
    });
    let (mut caller, mut buffer) = (server, [0; LARGEST_PACKET_BYTES]);
    loop {
        let (bytes, from) = socket.recv_from(&mut buffer).await?;
        let is_reply = from == server;
        if !is_reply {
            caller = from;
            carried.update(|carried| carried + bytes as u64);
        }
        let (wire, packets) = &mut directions[usize::from(is_reply)];
        if let Some(due) = wire.arrival(Instant::now(), bytes) {
            let to = if is_reply { caller } else { server };
            packets.send((due, buffer[..bytes].to_vec(), to)).map_err(io::Error::other)?;
        }
    }
}

async fn deliver(
    socket: Rc<UdpSocket>,
    mut under_way: mpsc::UnboundedReceiver<Packet>,
) -> io::Result<()> {
    while let Some((due, payload, to)) = under_way.recv().await {
        if due > Instant::now() {
            sleep_until(due).await;
        }
        socket.send_to(&payload, to).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_the_links_rate_and_one_buffer() {
        let now = Instant::now();
        let mut wire = Wire { busy_until: now };
        assert_eq!(wire.arrival(now, 1473), None);
        let arrivals: Vec<_> = (0..1000).filter_map(|_| wire.arrival(now, 1222)).collect();
        assert_eq!(arrivals[0] - now, Duration::from_micros(50_200));
        assert_eq!(arrivals[100] - arrivals[0], Duration::from_millis(20));
        assert_eq!(arrivals.len(), 501);
    }
}
