//! Receiving a transfer: the files that come ahead of a large unit's batch.
//!
//! Nothing here stores a message. A transfer only fills partial files, and hands the batch's
//! envelopes over with references to those files in place of the sender's.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Bytes, BytesMut};
use waypost_api::wire::{decode, malformed};
use waypost_api::{Error, History, MachineName, Period, QueueName, limits};
use waypost_storage::io::BodySpan;
use waypost_storage::record::envelope::{Body, Envelope};
use waypost_storage::state::Sender;
use waypost_storage::{BodyId, BodyRef, Content, SteadyTime, Step};

use super::partials::{self, READ_BYTES, Unverified};
use crate::cx::Cx;
use crate::messages::LARGEST_TRANSACTION_BYTES;
use crate::wire::transfer::{Histories, Offer, OfferedFile};

/// The storage syncs a partial file by size. On a slow link this comes first, and bounds what a
/// crash undoes.
const SYNC_INTERVAL: Period = Period::seconds(1);

/// Refuses an offer that no sender makes.
pub(super) fn check_offer(offer: &Offer) -> Result<(), Error> {
    let is_sound = offer.bodies.len() <= limits::OPEN_UPLOADS
        && offer.files().map(|file| file.name).collect::<BTreeSet<_>>().len()
            == offer.files().count()
        && offer.total_bytes() <= offer.need.bytes
        && offer.bodies.iter().all(|body| body.content.len <= offer.need.largest_body)
        && offer.files().all(|file| file.content.len <= Content::MAX_LEN)
        && offer.staged.is_none_or(|staged| {
            (staged.envelope_bytes..=LARGEST_TRANSACTION_BYTES).contains(&staged.file.content.len)
        });
    if is_sound { Ok(()) } else { Err(malformed("an offer's files do not add up")) }
}

/// The partial files of earlier rounds that an offer can go on with, by the names that it gives them.
pub(super) struct Resumable(BTreeMap<BodyId, BodyId>);

impl Resumable {
    /// Finds them, and deletes the lane's other partial files.
    pub(super) fn keep_only(
        offer: &Offer,
        peer: &MachineName,
        lane: u32,
        queue: &QueueName,
        cx: &mut Cx,
    ) -> Self {
        let known: BTreeMap<_, _> = partials::of_peer(peer, cx.state())
            .filter(|(_, partial)| partial.lane == lane && partial.queue == *queue)
            .map(|(id, partial)| {
                (OfferedFile { name: partial.source, content: partial.expected }, id)
            })
            .collect();
        let mut kept = BTreeMap::new();
        // The sender goes on from one offset, so bytes after the first gap are of no use.
        let mut is_past_gap = false;
        for file in offer.files() {
            let id = known.get(&file).copied();
            let held = id.map_or(0, |id| appended(id, cx).unwrap_or(0));
            if !is_past_gap || held == 0 {
                kept.extend(id.map(|id| (file.name, id)));
            }
            is_past_gap |= held < file.content.len;
        }
        let ids: BTreeSet<BodyId> = kept.values().copied().collect();
        partials::release_of_lane(peer, lane, |id| ids.contains(&id), cx);
        Self(kept)
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }
}

fn appended(id: BodyId, cx: &Cx) -> Result<u64, Error> {
    Ok(cx.storage.body_progress(id)?.appended.len)
}

struct File {
    /// The sender's name for the file.
    name: BodyId,
    local: BodyRef,
    /// The offset in the transfer after the file's last byte.
    end: u64,
}

/// The envelopes and histories of a staged file.
pub(super) struct Unstaged {
    pub(super) envelopes: Bytes,
    pub(super) histories: Vec<(u32, History)>,
}

/// One transfer within one round.
///
/// Invariant: each of `files` was a partial file of this sender's lane when the transfer began. A
/// refusal from any method that takes a `Cx` means that a file has failed here, through no breach of
/// the protocol.
pub(super) struct Transfer {
    files: Vec<File>,
    /// If the last file is a staged one, how much of it is envelopes.
    staged_envelope_bytes: Option<u64>,
    /// Where the next chunk must start. `None` until the sender has been told.
    next_offset: Option<u64>,
    next_sync: SteadyTime,
    /// What has been read back of the staged file.
    loading: BytesMut,
    loaded: Option<Bytes>,
}

impl Transfer {
    /// Begins the files of an admitted offer that are not among the `resumable` ones.
    pub(super) fn begin(
        offer: &Offer,
        resumable: &Resumable,
        from: Sender,
        lane: u32,
        queue: &QueueName,
        cx: &mut Cx,
    ) -> Self {
        let mut end = 0;
        let mut files = Vec::new();
        for OfferedFile { name, content } in offer.files() {
            let id = resumable.0.get(&name).copied().unwrap_or_else(|| {
                cx.storage.begin_partial_body(from, lane, queue.clone(), name, content)
            });
            end += content.len;
            files.push(File { name, local: BodyRef { id, content }, end });
        }
        Self {
            files,
            staged_envelope_bytes: offer.staged.map(|staged| staged.envelope_bytes),
            next_offset: None,
            next_sync: cx.env.now.steady + SYNC_INTERVAL,
            loading: BytesMut::new(),
            loaded: None,
        }
    }

    pub(super) fn is_answered(&self) -> bool {
        self.next_offset.is_some()
    }

    /// Waits until the disk has taken the files and what they hold is verified. Returns the offset
    /// from which the sender is to send.
    pub(super) fn prepare(&mut self, unverified: &mut Unverified, cx: &mut Cx) -> Step<u64> {
        let mut offset = 0;
        for file in &self.files {
            cx.storage.await_body_written(file.local.id)?;
            unverified.verify_start(file.local, cx)?;
            offset += appended(file.local.id, cx)?;
        }
        self.next_offset = Some(offset);
        Ok(offset)
    }

    fn file_at(&self, offset: u64) -> Option<&File> {
        self.files.get(self.files.partition_point(|file| file.end <= offset))
    }

    /// Refuses a chunk that does not continue the transfer, or reaches past the end of its file.
    pub(super) fn check_chunk(&self, offset: u64, len: u64) -> Result<(), Error> {
        let fits = self.file_at(offset).is_some_and(|file| len <= file.end - offset);
        if fits && self.next_offset == Some(offset) {
            Ok(())
        } else {
            Err(malformed("a chunk is out of place"))
        }
    }

    /// Appends a chunk that has passed [`Self::check_chunk`].
    pub(super) fn append(&mut self, offset: u64, bytes: &Bytes, cx: &mut Cx) -> Step<()> {
        let &File { local, end, .. } = self.file_at(offset).expect("the chunk has been checked");
        cx.storage.append_body(local.id, bytes)?;
        let next_offset = offset + bytes.len() as u64;
        self.next_offset = Some(next_offset);
        if next_offset == end || cx.env.now.steady >= self.next_sync {
            self.next_sync = cx.env.now.steady + SYNC_INTERVAL;
            // Nothing waits for this fsync. If it fails, so does the next call for the file.
            _ = cx.storage.sync_body(local.id);
        }
        Ok(())
    }

    /// Starts an fsync of what has come, since no more will for a while.
    pub(super) fn suspend(&self, cx: &mut Cx) {
        if let Some(file) = self.next_offset.and_then(|offset| self.file_at(offset)) {
            _ = cx.storage.sync_body(file.local.id);
        }
    }

    /// Whether every byte has come.
    pub(super) fn is_complete(&self) -> bool {
        self.next_offset.is_some_and(|offset| self.file_at(offset).is_none())
    }

    /// Passes once every file is on disk, with the content that was offered.
    pub(super) fn finish(&self, unverified: &mut Unverified, cx: &mut Cx) -> Step<()> {
        for file in &self.files {
            let finished = cx.storage.finish_body(file.local.id)?;
            assert_eq!(finished, file.local, "a partial file is finished only as expected");
            unverified.verify_rest(file.local, cx)?;
        }
        Ok(())
    }

    /// Ends the transfer. Its files are deleted, unless a stored message refers to them.
    pub(super) fn release(self, cx: &mut Cx) {
        self.files.iter().for_each(|file| cx.storage.release_body(file.local.id));
    }

    /// The size of the staged file, or zero.
    pub(super) fn staged_bytes(&self) -> u64 {
        self.staged_file().map_or(0, |file| file.content.len)
    }

    fn staged_file(&self) -> Option<BodyRef> {
        self.staged_envelope_bytes.and(self.files.last()).map(|file| file.local)
    }

    /// Reads the finished staged file into memory, if there is one.
    pub(super) fn load_staged(&mut self, cx: &mut Cx) -> Step<()> {
        let Some(file) = self.staged_file().filter(|_| self.loaded.is_none()) else {
            return Ok(());
        };
        self.loading.reserve(file.content.len as usize - self.loading.len());
        while (self.loading.len() as u64) < file.content.len {
            let range = BodySpan::within(file, self.loading.len() as u64, READ_BYTES);
            self.loading.extend_from_slice(&cx.storage.read_body(range)?);
        }
        self.loaded = Some(std::mem::take(&mut self.loading).freeze());
        Ok(())
    }

    /// What [`Self::load_staged`] has read. An error means that the peer has broken the protocol.
    pub(super) fn unstage(&self) -> Result<Option<Unstaged>, Error> {
        let (Some(file), Some(len)) = (&self.loaded, self.staged_envelope_bytes) else {
            return Ok(None);
        };
        let Histories(histories) = decode(&file[len as usize..])?;
        Ok(Some(Unstaged { envelopes: file.slice(..len as usize), histories }))
    }

    /// Rewrites the `envelopes`, which were parsed from `bytes`, so that they refer to this node's
    /// files. An error means that one refers to a file which is not among this transfer's bodies.
    pub(super) fn with_local_files(
        &self,
        envelopes: &[Envelope],
        mut bytes: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let bodies = self.files.iter().filter(|file| Some(file.local) != self.staged_file());
        let local_files: BTreeMap<_, _> = bodies.map(|file| (file.name, file.local)).collect();
        let mut rewritten = Vec::with_capacity(bytes.len());
        for envelope in envelopes {
            let (sealed, rest) = bytes.split_at(envelope.len());
            bytes = rest;
            let Some(theirs) = envelope.file else {
                rewritten.extend_from_slice(sealed);
                continue;
            };
            let local = local_files.get(&theirs.id).filter(|ours| ours.content == theirs.content);
            let local = local.ok_or_else(|| malformed("a message's body file was not offered"))?;
            envelope.reseal(Body::File(*local), &mut rewritten);
        }
        Ok(rewritten)
    }
}
