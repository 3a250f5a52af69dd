//! The jobs for the store, which does the I/O, and the store's answers.
//!
//! The log is one sequence of bytes, addressed by offset and cut into segments of one size. Segment
//! `n` holds the offsets from `n * segment_bytes` on. Frames and messages cross segments freely.
//! The storage chooses every offset, so it knows where a message lies before it is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waypost_api::{Error, ErrorCode};

use crate::body::{BodyId, BodyRef, Content};
use crate::ids::{LookupKey, PageId};
use crate::units::{LogOffset, TimerTime};

/// The store puts a header of this size before each frame's payload.
pub const FRAME_HEADER_BYTES: u64 = 20;
/// No frame's payload is longer.
pub const FRAME_PAYLOAD_BYTES: u64 = 1 << 30;

/// A stretch of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    /// The offset of its first byte.
    pub at: LogOffset,
    /// Its length in bytes.
    pub len: u32,
}

impl Span {
    /// The offset after its last byte.
    pub fn end(self) -> LogOffset {
        self.at.saturating_add(self.len.into())
    }

    pub(crate) fn last_byte(self) -> LogOffset {
        self.end().saturating_sub(1).max(self.at)
    }
}

/// Work for the store. Jobs of different kinds may run at the same time.
#[derive(Clone, Debug)]
pub enum StoreJob {
    /// Done in order, by the one writer.
    Log(LogJob),
    /// Done in order, beside the writer.
    Space(SpaceJob),
    /// Read synced stretches of the log. Answered by one [`StoreEvent::Read`].
    Read(Vec<Span>),
    /// Done in order, on the look-up tables.
    Tables(TablesJob),
    /// Done in order, beside the jobs on the tables.
    Search(SearchJob),
    /// Done in order, beside the writer, so that a large fsync never delays the log.
    Body(BodyJob),
}

/// A range of the body in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BodySpan {
    /// The file.
    pub file: BodyRef,
    /// The offset of the range's first byte in the body.
    pub offset: u64,
    /// The range's length in bytes.
    pub len: u32,
}

impl BodySpan {
    /// Up to `most` bytes from `offset` on, as far as the body reaches.
    pub fn within(file: BodyRef, offset: u64, most: u32) -> Self {
        let offset = offset.min(file.content.len);
        Self { file, offset, len: (file.content.len - offset).min(most.into()) as u32 }
    }
}

/// Work on the body files.
#[derive(Clone, Debug)]
pub enum BodyJob {
    /// Make an empty file, also after an earlier try has failed. Answered by [`BodyEvent::Written`].
    Create {
        /// The file.
        id: BodyId,
        /// Take the disk space for a body of this length.
        len: u64,
    },
    /// Answered by [`BodyEvent::Written`].
    Append {
        /// The file.
        id: BodyId,
        /// What the file holds so far. Anything beyond that is overwritten.
        after: Content,
        /// The next bytes of the body.
        bytes: Bytes,
    },
    /// Fsync the file and its name. Answered by [`BodyEvent::Synced`].
    Sync(BodyId),
    /// Answered by [`BodyEvent::Read`].
    Read(BodySpan),
    /// Delete the file if it exists, as soon as no backup is running. Not answered.
    Delete(BodyId),
}

/// The store's answer to a [`BodyJob`].
#[derive(Clone, Debug)]
pub enum BodyEvent {
    /// A file was created, or appended to.
    Written {
        /// The file.
        id: BodyId,
        /// How many bytes the job had.
        bytes: u64,
        /// Whether the disk took them.
        result: Result<(), WriteFailure>,
    },
    /// An fsync has ended.
    Synced {
        /// The file.
        id: BodyId,
        /// Whether all earlier writes are on disk.
        result: Result<(), WriteFailure>,
    },
    /// A read has ended.
    Read {
        /// What was asked for.
        range: BodySpan,
        /// The bytes, which have passed their checksums.
        result: Result<Bytes, ReadFailure>,
    },
}

/// Work for the log's writer.
#[derive(Clone, Debug)]
pub enum LogJob {
    /// Append one frame. If its segments are missing, the writer makes them.
    Write {
        /// Where the header goes, right after the frame before.
        at: LogOffset,
        /// Empty for a sync marker.
        payload: Bytes,
        /// Whether to fsync, and to answer with [`StoreEvent::Synced`].
        sync: bool,
    },
    /// Fsync, and then have recovery start at a checkpoint, with the one before as a fallback.
    /// Answered by [`StoreEvent::Anchored`].
    Anchor {
        /// The offset of the checkpoint's frame.
        checkpoint: LogOffset,
    },
    /// Answered by [`StoreEvent::Written`], without a sync. Several may share one answer.
    ReportWritten,
}

/// Work on the segment files. Each job is answered by one [`StoreEvent::Space`].
#[derive(Clone, Debug)]
pub enum SpaceJob {
    /// Make segments and take their disk space.
    Allocate {
        /// Every offset below this one needs its segment.
        through: LogOffset,
        /// There is time to fill the segments with zeros, which makes later fsyncs cheaper.
        prewrite: bool,
    },
    /// Give up segments that nothing needs any more.
    Release {
        /// Their numbers.
        segments: Vec<u64>,
        /// They are reused at the log's end while the capacity is below this, and else deleted.
        recycle_through: LogOffset,
    },
    /// Delete empty segments at the end of the row, unless a backup is running.
    Trim {
        /// The start of the first one that may go.
        from: LogOffset,
    },
}

/// Work on the look-up tables.
#[derive(Clone, Debug)]
pub enum TablesJob {
    /// Bring the tables up to a checkpoint. Answered by [`StoreEvent::Indexed`].
    Index(Arc<IndexJob>),
    /// Answered by [`StoreEvent::Found`]. Only asked after an index job has succeeded.
    LookUp(Queries),
}

/// Look-ups that do not wait for an index job that checks or rebuilds the tables.
#[derive(Clone, Debug)]
pub enum SearchJob {
    /// Answered by [`StoreEvent::Found`], with the rows that the tables will have after `index`.
    LookUp {
        /// The job whose sources are searched.
        index: Arc<IndexJob>,
        /// What to search for.
        queries: Queries,
    },
    /// What was learned about the sources is outdated, or no longer needed. Not answered.
    End,
}

/// Names one checkpoint of one history of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Where the checkpoint's state lies.
    pub position: LogOffset,
    /// A random number, since a restored store can reach the same offset with other content.
    pub nonce: u64,
}

/// How to bring the look-up tables up to a checkpoint. Tables whose stamp is in `lineage` need the
/// sources with `since >= stamp.position`. Any other tables, missing and damaged ones too, are
/// emptied and need all sources.
#[derive(Debug)]
pub struct IndexJob {
    /// The latest checkpoints, oldest first. The last is the one to reach.
    pub lineage: Vec<Stamp>,
    /// All that rows are made from, with the blocks of look-up records oldest first.
    pub sources: Vec<RowSource>,
    /// The pages that exist. The rows of other pages are stale.
    pub live_pages: BTreeSet<PageId>,
    /// Look-up records that have expired by this time are stale.
    pub clock: TimerTime,
}

/// A stretch of the log that gives the tables [rows](RowSource::rows) or
/// [records](RowSource::records).
#[derive(Clone, Copy, Debug)]
pub struct RowSource {
    /// Where the page or block lies.
    pub span: Span,
    /// The offset at which it was last stored with new rows.
    pub since: LogOffset,
    /// The page, or `None` for a block of look-up records.
    pub page: Option<PageId>,
}

/// One row of the look-up tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Begins with a letter, so the tables can keep their stamp under a lower key.
    pub key: Vec<u8>,
    /// Empty, except in the row of that stamp.
    pub value: Vec<u8>,
}

/// A look-up record and its key at a fixed size: the key, the expiry, and the rest of the record.
/// It never outlasts the process, so its layout may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedRecord(pub [u8; PackedRecord::BYTES]);

impl PackedRecord {
    /// The size of every packed record.
    pub const BYTES: usize = 49;

    /// The key that the record is found by.
    #[inline]
    pub fn key(&self) -> LookupKey {
        LookupKey(self.field(0))
    }

    /// When the record stops counting.
    #[inline]
    pub fn expires(&self) -> TimerTime {
        TimerTime(u64::from_le_bytes(self.field(size_of::<LookupKey>())))
    }

    #[inline]
    pub(crate) fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self.0[offset..].first_chunk().expect("the field lies within the record")
    }
}

/// Questions to the look-up tables.
#[derive(Clone, Debug)]
pub struct Queries {
    /// Each asks for the newest record with this key. No two are equal.
    pub keys: Vec<LookupKey>,
    /// Each asks for all rows whose keys begin with these bytes. No two are equal.
    pub prefixes: Vec<Vec<u8>>,
}

/// A key, and its record if it has one.
pub type RecordAnswer = (LookupKey, Option<PackedRecord>);

/// One answer for each of the [`Queries`].
#[derive(Clone, Debug)]
pub struct Answers {
    /// For the keys.
    pub records: Vec<RecordAnswer>,
    /// Each prefix, with its rows.
    pub rows: Vec<(Vec<u8>, Vec<Row>)>,
}

/// The store's answer to a job.
#[derive(Clone, Debug)]
pub enum StoreEvent {
    /// Frames are on disk. If a write or an fsync fails instead, the caller drops the storage and
    /// recovers a new one.
    Synced {
        /// Every frame that ends at or below this offset.
        through: LogOffset,
    },
    /// Frames would survive the end of the process, though not a power cut.
    Written {
        /// Every frame that ends at or below this offset.
        through: LogOffset,
    },
    /// Recovery now starts at the checkpoint.
    Anchored,
    /// A [`SpaceJob`] is done, as far as the disk allowed.
    Space {
        /// The end of the unbroken row of segments that holds the log's end.
        capacity: LogOffset,
        /// Why the job fell short, with the path and the system's cause.
        failure: Option<String>,
    },
    /// The bytes of each span.
    Read(Vec<(Span, Result<Bytes, ReadFailure>)>),
    /// An index job has ended. After a failure, another one follows.
    Indexed(Result<(), String>),
    /// A look-up has ended. After a failure the tables count as damaged, and an index job
    /// follows.
    Found(Result<Answers, String>),
    /// A job on a body file has ended.
    Body(BodyEvent),
}

/// Why a body file could not be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteFailure {
    /// The path and the system's cause.
    pub cause: String,
    /// The least that would have to be freed. `None` if more free space would not help.
    pub missing_bytes: Option<u64>,
}

/// Why a span could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadFailure {
    /// The file is gone or too short. The text names it.
    Missing(String),
    /// A body file fails its checksum. The text names it.
    Corrupt(String),
    /// It may work later. The text names the file and the system's cause.
    Io(String),
}

impl From<ReadFailure> for Error {
    fn from(failure: ReadFailure) -> Self {
        let remedy = "stop the node and run `waypost check --repair`";
        match failure {
            ReadFailure::Corrupt(cause) => {
                Self::new(ErrorCode::Damaged, format!("stored data is damaged ({cause}); {remedy}"))
            }
            ReadFailure::Missing(cause) => {
                Self::new(ErrorCode::Damaged, format!("stored data is missing ({cause}); {remedy}"))
            }
            ReadFailure::Io(cause) => {
                Self::new(ErrorCode::StoreFailed, format!("cannot read the store: {cause}"))
            }
        }
    }
}
