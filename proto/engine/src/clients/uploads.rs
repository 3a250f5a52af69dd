//! Uploads: the large bodies that clients send in pieces, ahead of the commit that uses them.

use std::collections::BTreeMap;

use bytes::Bytes;
use waypost_api::{Destination, Error, ErrorCode, UploadId, limits};
use waypost_storage::{BodyId, BodyRef, Purpose, Stall, Step};
use xxhash_rust::xxh3::Xxh3Default;

use crate::cx::Cx;
use crate::directory;
use crate::io::ClientId;
use crate::messages::{self, Allowances};

/// The uploads of all clients.
///
/// Invariant: every upload's file is released when the upload ends, so none outlives its client
/// unless a message refers to it.
#[derive(Default)]
pub(crate) struct Uploads {
    by_client: BTreeMap<ClientId, BTreeMap<UploadId, Upload>>,
}

struct Upload {
    file: BodyId,
    /// Whether the size was given, so that the limits were checked for all of it at the beginning.
    is_admitted: bool,
    phase: Phase,
}

enum Phase {
    Appending(Box<Xxh3Default>),
    Finished(UploadedBody),
}

/// A finished upload, which is on disk.
#[derive(Clone, Copy)]
pub(crate) struct UploadedBody {
    pub(crate) file: BodyRef,
    /// The XXH3 hash of the body, for idempotency keys. The file's CRC is too weak for that.
    pub(crate) hash: u128,
}

fn no_such_upload() -> Error {
    let text = "the upload has failed, or has ended with its connection; send the body again";
    Error::new(ErrorCode::NotFound, text)
}

impl Uploads {
    /// Begins an upload, unless its message could not be stored just now. The commit checks again.
    pub(crate) fn begin(
        &mut self,
        client: ClientId,
        to: &Destination,
        size: Option<u64>,
        cx: &mut Cx,
    ) -> Step<UploadId> {
        if self.by_client.get(&client).is_some_and(|open| open.len() >= limits::OPEN_UPLOADS) {
            let limit = limits::OPEN_UPLOADS;
            let text = format!("{limit} uploads are open on this connection; commit or drop some");
            return Err(Error::new(ErrorCode::Busy, text).into());
        }
        let targets = directory::targets(to, cx)?;
        let bytes = size.unwrap_or(0);
        messages::check_upload_size(bytes, cx)?;
        let mut allowances = Allowances::new(cx.storage.store_left());
        let claim = allowances.claim(&targets, cx);
        allowances.take(&claim, bytes).map_err(|obstacle| obstacle.into_send_error(cx))?;
        // The log takes its reserve before the file can take the rest of the disk.
        cx.storage.reserve_space(0, Purpose::Grow)?;
        let upload = Upload {
            file: cx.storage.begin_body(size),
            is_admitted: size.is_some(),
            phase: Phase::Appending(Box::default()),
        };
        // The id is random, so that one from before a reconnect or a restart names no other upload.
        let id = UploadId(cx.env.rng.u64(..));
        self.by_client.entry(client).or_default().insert(id, upload);
        Ok(id)
    }

    /// Appends a piece, or waits while the disk is behind. A refusal ends the upload.
    pub(crate) fn append(
        &mut self,
        client: ClientId,
        id: UploadId,
        bytes: &Bytes,
        cx: &mut Cx,
    ) -> Step<()> {
        self.work_on(client, id, cx, |upload, cx| upload.append(bytes, cx))
    }

    /// Waits until the body is on disk, and returns its size. A refusal ends the upload.
    pub(crate) fn finish(&mut self, client: ClientId, id: UploadId, cx: &mut Cx) -> Step<u64> {
        self.work_on(client, id, cx, |upload, cx| {
            let file = cx.storage.finish_body(upload.file)?;
            if let Phase::Appending(hasher) = &upload.phase {
                upload.phase = Phase::Finished(UploadedBody { file, hash: hasher.digest128() });
            }
            Ok(file.content.len)
        })
    }

    fn work_on<T>(
        &mut self,
        client: ClientId,
        id: UploadId,
        cx: &mut Cx,
        work: impl FnOnce(&mut Upload, &mut Cx) -> Step<T>,
    ) -> Step<T> {
        let upload = self.by_client.get_mut(&client).and_then(|open| open.get_mut(&id));
        let outcome = work(upload.ok_or_else(no_such_upload)?, cx);
        if matches!(outcome, Err(Stall::Refused(_))) {
            self.end(client, id, cx);
        }
        outcome
    }

    /// The body of a finished upload, for a commit.
    pub(crate) fn finished(&self, client: ClientId, id: UploadId) -> Result<UploadedBody, Error> {
        let upload = self.by_client.get(&client).and_then(|open| open.get(&id));
        match upload.ok_or_else(no_such_upload)?.phase {
            Phase::Finished(body) => Ok(body),
            Phase::Appending(_) => Err(Error::invalid("finish an upload before committing it")),
        }
    }

    /// Ends an upload, if it exists. Its file is deleted unless a message refers to it.
    pub(crate) fn end(&mut self, client: ClientId, id: UploadId, cx: &mut Cx) {
        if let Some(upload) = self.by_client.get_mut(&client).and_then(|open| open.remove(&id)) {
            cx.storage.release_body(upload.file);
        }
    }

    pub(crate) fn on_client_gone(&mut self, client: ClientId, cx: &mut Cx) {
        for upload in self.by_client.remove(&client).unwrap_or_default().into_values() {
            cx.storage.release_body(upload.file);
        }
    }
}

impl Upload {
    fn append(&mut self, bytes: &Bytes, cx: &mut Cx) -> Step<()> {
        let Phase::Appending(hasher) = &mut self.phase else {
            return Err(Error::invalid("the upload is finished, and takes no more pieces").into());
        };
        if bytes.len() > limits::BODY_PIECE_BYTES as usize {
            let limit = limits::BODY_PIECE_BYTES;
            let text = format!("a piece of an upload has at most {limit} bytes; split it");
            return Err(Error::new(ErrorCode::TooLarge, text).into());
        }
        if !self.is_admitted {
            let more = bytes.len() as u64;
            let so_far = cx.storage.body_progress(self.file)?.appended.len;
            messages::check_upload_size(so_far + more, cx)?;
            if cx.storage.store_left().is_some_and(|left| left < more) {
                return Err(cx.storage.store_full().into());
            }
        }
        cx.storage.append_body(self.file, bytes)?;
        hasher.update(bytes);
        Ok(())
    }
}
