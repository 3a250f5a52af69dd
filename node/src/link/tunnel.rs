//! This node's end of a relayed stream: turns the engine's pieces into a pipe for TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Semaphore, mpsc};
use tokio_rustls::TlsAcceptor;
use waypost_api::{DialFailure, MachineName, Transport};
use waypost_engine::io::{TUNNEL_WINDOW_BYTES, TunnelPiece};

use super::acceptor::Acceptor;
use super::dial::Dialer;
use super::meter::Counted;
use super::{Link, tcp};

const PIECE_BYTES: usize = 64 << 10;

/// The driver's side. Dropping it ends the stream after what has come.
pub(crate) struct TunnelSender {
    data: mpsc::UnboundedSender<Bytes>,
    room: Arc<Semaphore>,
    ended_by: Arc<OnceLock<String>>,
}

impl TunnelSender {
    /// Passes on a piece from the far end, and returns `false` if it was the last. No backpressure is
    /// needed here, because the engine has already checked the piece against the window.
    pub(crate) fn send(&self, piece: TunnelPiece) -> bool {
        match piece {
            TunnelPiece::Data(bytes) => drop(self.data.send(bytes)),
            TunnelPiece::Room(bytes) => self.room.add_permits(bytes as usize),
            TunnelPiece::End(cause) => {
                self.ended_by.get_or_init(|| cause);
                // No room will come any more, and a writer must not wait for it.
                self.room.close();
                return false;
            }
        }
        true
    }
}

/// The side that TLS runs on.
pub(crate) struct TunnelStream {
    stream: DuplexStream,
    ended_by: Arc<OnceLock<String>>,
}

impl TunnelStream {
    pub(crate) async fn call(
        self,
        dialer: &Dialer,
        peer: &MachineName,
        relay: SocketAddr,
    ) -> Result<Link, DialFailure> {
        let result = dialer.call_through(peer, relay, Box::new(self.stream)).await;
        match (result, self.ended_by.get()) {
            (Err(DialFailure::NoAnswer(_)), Some(cause)) => {
                Err(DialFailure::NoAnswer(cause.clone()))
            }
            (result, _) => result,
        }
    }

    pub(crate) async fn answer(self, acceptor: &Acceptor, relay: SocketAddr) {
        let tls = acceptor.standing.tls();
        let handshake = async move {
            let stream =
                TlsAcceptor::from(tls.server.clone()).accept(Counted::new(self.stream)).await?;
            Ok(Link { transport: Transport::Relay, ..tcp::link(stream.into(), relay, tls)? })
        };
        acceptor.admit(relay, handshake).await;
    }
}

/// Returns both sides, and the task between them, which gives `send` the pieces for the far end.
pub(crate) fn open(
    send: impl Fn(TunnelPiece) + Send + Sync,
) -> (TunnelSender, TunnelStream, impl Future<Output = ()> + Send) {
    let (stream, pipe) = tokio::io::duplex(PIECE_BYTES);
    let (data, mut arrived) = mpsc::unbounded_channel::<Bytes>();
    let room = Arc::new(Semaphore::new(TUNNEL_WINDOW_BYTES));
    let ended_by = Arc::default();
    let sender = TunnelSender { data, room: room.clone(), ended_by: Arc::clone(&ended_by) };
    let task = async move {
        let (mut reader, mut writer) = tokio::io::split(pipe);
        let inward = async {
            let mut taken = 0;
            // If TLS has let go, what it wrote last must still go out.
            while let Some(bytes) = arrived.recv().await {
                taken += bytes.len();
                if writer.write_all(&bytes).await.is_ok() && taken >= PIECE_BYTES {
                    send(TunnelPiece::Room(std::mem::take(&mut taken) as u32));
                }
            }
        };
        let outward = async {
            let mut buffer = BytesMut::new();
            loop {
                buffer.reserve(PIECE_BYTES / 4);
                let length = (&mut reader).take(PIECE_BYTES as u64).read_buf(&mut buffer).await?;
                if length == 0 {
                    return io::Result::Ok(());
                }
                // Once the tunnel has ended there is nowhere to send to, but more may be unread.
                if let Ok(permits) = room.acquire_many(length as u32).await {
                    permits.forget();
                    send(TunnelPiece::Data(buffer.split().freeze()));
                }
                buffer.clear();
            }
        };
        tokio::select! {
            () = inward => {}
            _ = outward => send(TunnelPiece::End("the other end closed the connection".into())),
        }
    };
    (sender, TunnelStream { stream, ended_by }, task)
}
