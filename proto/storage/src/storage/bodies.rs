//! The storage's surface for body files.
//!
//! A writer begins a file, appends to it, finishes it, and records an entry whose envelope refers to
//! it. From that entry on, the file lives as long as any entry refers to it. A writer that gives up
//! calls [`Storage::release_body`]. On a full disk the calls wait while copies give way. If that does
//! not help, or after another failure of the disk, every call for the file is refused with the cause,
//! and the file is deleted.

use bytes::Bytes;
use waypost_api::{Error, QueueName};

use super::Storage;
use crate::body::{BodyId, BodyRef, Content};
use crate::change::Change;
use crate::ids::Sender;
use crate::io::BodySpan;
use crate::parts::bodies::{PARTIAL_BODY_LIFETIME, Reads, WriteProgress};
use crate::parts::env::{Chore, Env};
use crate::parts::reader::Reader;
use crate::schedule::Step;
use crate::values::PartialBody;

/// Reads body files while a [`Reader`] is in use.
pub struct BodyReader<'a> {
    reads: &'a mut Reads,
    env: &'a mut Env,
}

impl BodyReader<'_> {
    /// Like [`Storage::read_body`].
    pub fn read(&mut self, range: BodySpan) -> Step<Bytes> {
        self.reads.take(range, self.env)
    }
}

impl<T> Storage<T> {
    /// Like [`reader`](Self::reader), with a reader for the bodies that lie in files.
    pub fn readers(&mut self) -> (Reader<'_>, BodyReader<'_>) {
        (self.log.reader(), BodyReader { reads: &mut self.bodies.reads, env: &mut self.env })
    }

    /// Begins a file that does not survive a restart. If `size` is given, the disk space is taken at
    /// once. The caller has checked the limits, against which the file counts from now on.
    pub fn begin_body(&mut self, size: Option<u64>) -> BodyId {
        self.bodies.writes.begin(size, &mut self.env)
    }

    /// Begins a file that another machine sends on its `lane`, and takes the disk space for it. The
    /// caller has checked the limits, against which its full size counts from now on.
    ///
    /// The file is listed among the state's [partial files](crate::state::BodyFiles::partial), and
    /// is synced as it grows. After a restart it goes on from its synced length. It ends with its
    /// first entry, its release, a failure, or [`PARTIAL_BODY_LIFETIME`] without progress.
    pub fn begin_partial_body(
        &mut self,
        from: Sender,
        lane: u32,
        queue: QueueName,
        source: BodyId,
        expected: Content,
    ) -> BodyId {
        let id = self.bodies.writes.begin_partial(expected, &mut self.env);
        let synced = Content::default();
        let partial =
            PartialBody { from, lane, queue, source, expected, synced, touched: self.clock() };
        self.record(Change::PartialBody { id, partial: Some(partial) });
        self.env.run_after(PARTIAL_BODY_LIFETIME, Chore::Bodies);
        id
    }

    /// How far a file has been written.
    pub fn body_progress(&self, id: BodyId) -> Result<WriteProgress, Error> {
        self.bodies.writes.progress(id)
    }

    /// Appends `bytes`, or waits while the disk is behind. Bytes beyond the file's size are refused.
    pub fn append_body(&mut self, id: BodyId, bytes: &Bytes) -> Step<()> {
        self.bodies.writes.append(id, bytes, &mut self.env)
    }

    /// Passes once the disk has taken the file, and all that was appended to it.
    pub fn await_body_written(&self, id: BodyId) -> Step<()> {
        self.bodies.writes.await_written(id)
    }

    /// Starts an fsync, and passes once all that was appended is on disk.
    pub fn sync_body(&mut self, id: BodyId) -> Step<()> {
        self.bodies.writes.sync(id, &mut self.env)
    }

    /// Passes once the whole file is on disk, so that an envelope may refer to it. It refuses a file
    /// that lacks its announced size or its expected digest. It may be called again.
    pub fn finish_body(&mut self, id: BodyId) -> Step<BodyRef> {
        self.bodies.writes.finish(id, &mut self.env)
    }

    /// Stops counting a file against `max_store_size`, because its message is about to be admitted
    /// with its full size.
    pub fn stop_counting_body(&mut self, id: BodyId) {
        self.bodies.writes.stop_counting(id);
    }

    /// Ends the writing of a file, which is deleted unless an entry refers to it. It does nothing
    /// for a file that has ended already.
    pub fn release_body(&mut self, id: BodyId) {
        self.bodies.release(id, &mut self.log);
    }

    /// Requests a range of a finished file, and passes once [`read_body`](Self::read_body) will not
    /// wait. The bytes are kept for two seconds. Panics unless the range lies within the body.
    pub fn prefetch_body(&mut self, range: BodySpan) -> Step<()> {
        self.bodies.reads.request(range, &mut self.env)
    }

    /// A range of a finished file, verified by its checksums. The bytes are handed out once, so work
    /// that stalls afterwards reads them again. Panics unless the range lies within the body.
    pub fn read_body(&mut self, range: BodySpan) -> Step<Bytes> {
        self.bodies.reads.take(range, &mut self.env)
    }
}
