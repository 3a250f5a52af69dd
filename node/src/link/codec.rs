//! Runs a link's compression on other threads than the engine's.

use std::io;

use bytes::Bytes;
use tokio::sync::Semaphore;
use waypost_engine::io::PlainPart;
use waypost_engine::wire::compression::{Compressor, Decompressor};

use crate::tasks::blocking;

/// A job's zstd context takes a few MiB, so all links together run only this many jobs at once.
static JOBS: Semaphore = Semaphore::const_new(4);

/// Returns the part's frame, with its length.
pub(super) async fn compress(compressor: &mut Compressor, part: PlainPart) -> Bytes {
    run(compressor, |compressor| compressor.compress(part)).await
}

/// Returns the frame that a compressed one stands for.
pub(super) async fn decompress(decompressor: &mut Decompressor, frame: Bytes) -> io::Result<Bytes> {
    let plain = run(decompressor, move |decompressor| decompressor.decompress(&frame)).await;
    plain.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.message))
}

/// Lends `state` to a job on another thread. If the call is cancelled, the state is lost.
async fn run<S: Default + Send + 'static, T: Send + 'static>(
    state: &mut S,
    job: impl FnOnce(&mut S) -> T + Send + 'static,
) -> T {
    let permit = JOBS.acquire().await.expect("the semaphore is never closed");
    let mut lent = std::mem::take(state);
    let (result, returned) = blocking(move || {
        let _running = permit;
        (job(&mut lent), lent)
    })
    .await;
    *state = returned;
    result
}
