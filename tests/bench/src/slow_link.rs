//! A UDP relay on loopback that behaves like a long, narrow link. It needs no root.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use crate::shaper::{LARGEST_PACKET_BYTES, Shape, Wire};

pub const SHAPE: Shape = Shape::new(100, 0.0, 50_000);
/// IPv4's and UDP's, which take their share of the link.
const HEADER_BYTES: usize = 28;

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
        (Wire::new(Instant::now().into_std()), packets)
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
        let packet_bytes = bytes + HEADER_BYTES;
        if packet_bytes <= LARGEST_PACKET_BYTES
            && let Some(due) = wire.arrival(&SHAPE, Instant::now().into_std(), packet_bytes)
        {
            let to = if is_reply { caller } else { server };
            packets.send((due.into(), buffer[..bytes].to_vec(), to)).map_err(io::Error::other)?;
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
