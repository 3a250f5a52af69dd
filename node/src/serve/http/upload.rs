//! A large raw body, which passes into a file of the store as it arrives.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Mutex;
use waypost_api::wire::client::Request;
use waypost_api::{
    Command, Commit, Committed, ErrorCode, Reply, Sending, UploadCommit, UploadId, limits,
};

use super::asker::{Asker, ask, wrong_reply};
use super::body::Arriving;
use super::problem::{Answer, Problem};
use crate::budget::Share;
use crate::handle::Connection;

/// A body up to this size travels in its commit.
pub(super) const INLINE_BYTES: usize = limits::BODY_PIECE_BYTES as usize;
const PIECE_BYTES: usize = 256 << 10;
const PIECES_IN_FLIGHT: u64 = 4;

/// What is unread of a body over [`INLINE_BYTES`]. The gate keeps a clone, so that it can discard
/// what a handler has left.
#[derive(Clone)]
pub(super) struct Rest(Arc<Mutex<Arriving>>);

impl Rest {
    pub(super) fn new(arriving: Arriving) -> Self {
        Self(Arc::new(Mutex::new(arriving)))
    }

    pub(super) async fn has_ended(&self) -> bool {
        self.0.lock().await.has_ended()
    }

    pub(super) async fn discard(self) {
        self.0.lock().await.discard().await;
    }
}

/// Stores the one message of `sending`, whose body is `start` and then `rest`.
///
/// The upload has a connection to the engine of its own. After any failure, or if the HTTP client
/// hangs up, that connection is dropped, and the engine deletes the file.
pub(super) async fn send(
    asker: &Asker,
    sending: Sending,
    mut start: Bytes,
    rest: Rest,
) -> Answer<Committed> {
    let mut rest = rest.0.lock().await;
    let mut connection = asker.connect();
    let begin = Command::BeginUpload { to: sending.to.clone(), size: rest.size() };
    let id = ask!(connection, begin, Upload);
    let mut upload = Upload { connection, id, sent: 0, answered: 0 };
    while !start.is_empty() {
        upload.append(start.split_to(start.len().min(PIECE_BYTES)), None).await?;
    }
    // Even when it is empty, `start` keeps its memory.
    drop(start);
    while !rest.has_ended() {
        let (piece, share) = rest.read_past(PIECE_BYTES).await?;
        if !piece.is_empty() {
            upload.append(piece, Some(share)).await?;
        }
    }
    upload.commit(sending).await
}

struct Upload {
    connection: Connection,
    id: UploadId,
    /// Counts of pieces. A piece's request has its number, from 1, as its id.
    sent: u64,
    answered: u64,
}

impl Upload {
    /// Waits while the store is behind with writing, which is the backpressure on the client.
    async fn append(&mut self, bytes: Bytes, share: Option<Share>) -> Answer<()> {
        self.sent += 1;
        if let Some(share) = share {
            self.connection.hold_until_answered(self.sent, share);
        }
        let command = Command::AppendUpload { upload: self.id, bytes };
        self.connection.send(vec![Request { id: self.sent, command }]);
        self.await_all_but(PIECES_IN_FLIGHT - 1).await
    }

    async fn await_all_but(&mut self, pieces: u64) -> Answer<()> {
        while self.sent - self.answered > pieces {
            let Some(answer) = self.connection.next().await else {
                let detail =
                    "the node stopped during the upload, and nothing was stored; send it again";
                return Err(Problem::new(ErrorCode::StoreFailed, detail));
            };
            if answer.response.result? != Reply::Done {
                return Err(wrong_reply());
            }
            self.answered += 1;
        }
        Ok(())
    }

    async fn commit(mut self, sending: Sending) -> Answer<Committed> {
        self.await_all_but(0).await?;
        self.connection.call(Command::FinishUpload(self.id)).await?;
        let commit = Commit { sends: vec![sending], ..Commit::default() };
        let command = Command::CommitUploads(UploadCommit { commit, uploads: vec![(0, self.id)] });
        Ok(ask!(self.connection, command, Committed))
    }
}
