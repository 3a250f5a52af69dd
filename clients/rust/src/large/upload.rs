//! One body on its way into a file at the node.

use std::collections::VecDeque;

use bytes::Bytes;
use waypost_api::{Command, Reply, UploadId};

use crate::{Client, Destination, Error, Pending, Result};

pub(super) const PIECE_BYTES: usize = 256 << 10;
/// Enough to keep the node's disk busy. These pieces are also all that an upload holds of the
/// node's memory, so many uploads can run at once.
const PIECES_IN_FLIGHT: usize = 4;

/// An upload that the node has begun. Dropping it frees its file, unless a commit has taken it.
pub(super) struct Upload {
    client: Client,
    id: UploadId,
    appended_bytes: u64,
    in_flight: VecDeque<Pending<Reply>>,
    is_committed: bool,
}

impl Upload {
    pub(super) async fn begin(
        client: &Client,
        to: &Destination,
        size: Option<u64>,
    ) -> Result<Self> {
        let Reply::Upload(id) = client.call(Command::BeginUpload { to: to.clone(), size }).await?
        else {
            return Err(Error::unexpected_reply());
        };
        let in_flight = VecDeque::new();
        Ok(Self { client: client.clone(), id, appended_bytes: 0, in_flight, is_committed: false })
    }

    pub(super) fn appended_bytes(&self) -> u64 {
        self.appended_bytes
    }

    /// Waits while the node is behind with writing, which is the backpressure on the source.
    pub(super) async fn append(&mut self, mut bytes: Bytes) -> Result<()> {
        while !bytes.is_empty() {
            self.await_all_but(PIECES_IN_FLIGHT - 1).await?;
            let piece = bytes.split_to(bytes.len().min(PIECE_BYTES));
            self.appended_bytes += piece.len() as u64;
            let append = Command::AppendUpload { upload: self.id, bytes: piece };
            self.in_flight.push_back(self.client.call(append));
        }
        Ok(())
    }

    /// Returns once the whole body is on the node's disk.
    pub(super) async fn finish(&mut self) -> Result<()> {
        self.await_all_but(0).await?;
        match self.client.call(Command::FinishUpload(self.id)).await? {
            Reply::Count(bytes) if bytes == self.appended_bytes => Ok(()),
            _ => Err(Error::unexpected_reply()),
        }
    }

    pub(super) fn id(&self) -> UploadId {
        self.id
    }

    /// Leaves the upload to the commit that names it. Dropping it after that could overtake a
    /// commit that waits at the node.
    pub(super) fn hand_over(mut self) {
        self.is_committed = true;
    }

    async fn await_all_but(&mut self, pieces: usize) -> Result<()> {
        while self.in_flight.len() > pieces
            && let Some(oldest) = self.in_flight.pop_front()
        {
            oldest.await?;
        }
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.is_committed {
            self.client.tell(Command::DropUpload(self.id));
        }
    }
}
