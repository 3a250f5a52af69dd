//! Reading requests' bodies in bounded memory and time.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use bytes::Bytes;
use bytesize::ByteSize;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};
use waypost_proto::ErrorCode;

use super::problem::{Answer, Problem};

/// All the bodies that the node holds at one time. Larger than any one of them.
const ROOM_BYTES: usize = 512 << 20;
/// Smaller bodies are bounded well enough by the count of connections, and never wait.
const COUNTED_BYTES: usize = 64 << 10;
/// The longest pause in a body, and the longest wait for room.
const PATIENCE: Duration = Duration::from_secs(30);
/// Beyond its first 30 seconds, a body must average this.
const SLOWEST_BYTES_PER_SECOND: usize = 4 << 10;
const DISCARD_TIME: Duration = Duration::from_secs(2);

pub(super) struct Room(Arc<Semaphore>);

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ROOM_BYTES)))
    }
}

impl Room {
    /// The body, and its share of the room, to be kept until the request is answered.
    pub(super) async fn read(
        &self,
        body: &mut Incoming,
        limit: usize,
    ) -> Answer<(Bytes, Option<OwnedSemaphorePermit>)> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > limit {
            return Err(too_large(limit));
        }
        let mut share = None;
        if announced > COUNTED_BYTES {
            let waited = timeout(PATIENCE, self.0.clone().acquire_many_owned(announced as u32));
            share = Some(waited.await.ok().and_then(Result::ok).ok_or_else(no_room)?);
        }
        let (mut bytes, started) = (Vec::with_capacity(announced), Instant::now());
        while !body.is_end_stream() {
            let earned = Duration::from_secs((bytes.len() / SLOWEST_BYTES_PER_SECOND) as u64);
            let deadline = (started + earned).min(Instant::now()) + PATIENCE;
            let frame = timeout_at(deadline, body.frame()).await.map_err(|_| too_slow())?;
            let Some(frame) = frame else { break };
            let frame = frame.map_err(|_| Problem::invalid("the body broke off; send it again"))?;
            let Ok(data) = frame.into_data() else { continue };
            let total = bytes.len() + data.len();
            if total > limit {
                return Err(too_large(limit));
            }
            self.grow(&mut share, total)?;
            bytes.extend_from_slice(&data);
        }
        Ok((bytes.into(), share))
    }

    /// For a body of unknown length. It cannot wait for room, since others may wait for its own.
    fn grow(&self, share: &mut Option<OwnedSemaphorePermit>, total: usize) -> Answer<()> {
        let held = share.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if total > held.max(COUNTED_BYTES) {
            let more = self.0.clone().try_acquire_many_owned((total - held) as u32);
            let more = more.map_err(|_| no_room())?;
            match share {
                Some(share) => share.merge(more),
                None => *share = Some(more),
            }
        }
        Ok(())
    }
}

/// Many clients read the answer only after they have sent the whole body. Closing on them at once
/// would show a broken pipe instead of the reason.
pub(super) async fn discard(mut body: Incoming) {
    let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

fn too_large(limit: usize) -> Problem {
    let limit = ByteSize(limit as u64);
    let detail = format!(
        "the body is over this call's limit of {limit}; split it or, for one message, raise \
         max_message_size"
    );
    Problem::new(ErrorCode::TooLarge, detail)
}

fn no_room() -> Problem {
    Problem::new(ErrorCode::Busy, "too many large requests are under way; send it again shortly")
}

fn too_slow() -> Problem {
    Problem::invalid("the body came too slowly, and nothing was stored; send it again")
        .with_status(StatusCode::REQUEST_TIMEOUT)
}
