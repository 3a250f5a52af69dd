//! Limits how many QUIC calls wait for their first answer at once.
//!
//! Such a call holds a whole connection of about 45 KiB, and a dead peer makes it wait for seconds.
//! A call that finds no free slot sends version probes, which hold next to nothing. If the peer
//! answers one, the call needs no slot. So a crowd of dead peers costs a live one a round trip.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::version_probe::ProbingSocket;

const SLOTS: usize = 256;

pub(super) struct CallSlots {
    free: Semaphore,
    socket: Arc<ProbingSocket>,
}

impl CallSlots {
    pub(super) fn new(socket: Arc<ProbingSocket>) -> Self {
        Self { free: Semaphore::new(SLOTS), socket }
    }

    /// Returns when a call to `to` may begin. The call keeps the slot, if any, until it is answered.
    pub(super) async fn admit(&self, to: SocketAddr) -> Option<SemaphorePermit<'_>> {
        tokio::select! {
            // While slots are free, no probe is sent.
            biased;
            slot = self.free.acquire() => slot.ok(),
            () = self.socket.probe(to) => None,
        }
    }
}
