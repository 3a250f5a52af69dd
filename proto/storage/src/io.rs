//! The engine's work for the store, and the store's answers.
//!
//! The log is one run of bytes, addressed by position and cut into segments of one size. Segment
//! `n` holds positions `n * segment_bytes..`; frames and messages cross segments freely. The
//! engine chooses every position, so it knows where a message lies before it is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waypost_api::{Error, ErrorCode};

use crate::backlog::PageId;
use crate::{LogOffset, TimerTime};

/// The store puts a header of this size before each frame's payload.
pub const FRAME_HEADER_BYTES: u64 = 20;
/// No frame's payload is longer.
pub const FRAME_PAYLOAD_BYTES: u64 = 1 << 30;

/// A stretch of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub at: LogOffset,
    pub len: u32,
}

impl Span {
    pub fn end(self) -> LogOffset {
        self.at + u64::from(self.len)
    }
}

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
}

#[derive(Clone, Debug)]
pub enum LogJob {
    /// One frame, whose header goes at `at`, right after the frame before. Without `sync` it is
    /// only written. The payload may be empty. If the segments are missing, the writer makes them.
    Write { at: LogOffset, payload: Bytes, sync: bool },
    /// Sync, then make the frame at `checkpoint` the place where recovery starts, keeping the
    /// place before it as a fallback. Answered by [`StoreEvent::Anchored`].
    Anchor { checkpoint: LogOffset },
    /// Answered by [`StoreEvent::Written`], without a sync. Several may share one answer.
    ReportWritten,
}

/// Each is answered by one [`StoreEvent::Space`].
#[derive(Clone, Debug)]
pub enum SpaceJob {
    /// Have segments with their disk space ready for every position below `through`. With
    /// `prewrite`, the node has time to fill them, which makes later syncs cheaper.
    Allocate { through: LogOffset, prewrite: bool },
    /// Nothing needs these segments any more. Put them at the log's end while the capacity is below
    /// `recycle_through`, and delete the rest.
    Release { segments: Vec<u64>, recycle_through: LogOffset },
}

#[derive(Clone, Debug)]
pub enum TablesJob {
    /// Bring the tables up to a checkpoint. Answered by [`StoreEvent::Indexed`].
    Index(Arc<IndexJob>),
    /// Answered by [`StoreEvent::Found`]. Only asked after an index job has succeeded.
    LookUp(Vec<Query>),
}

/// Look-ups that do not wait for an index job that checks or rebuilds the tables.
#[derive(Clone, Debug)]
pub enum SearchJob {
    /// Answered by [`StoreEvent::Found`], with the rows that the tables will have after `index`.
    LookUp { index: Arc<IndexJob>, queries: Vec<Query> },
    /// What was learned about the sources is outdated, or no longer needed. Not answered.
    End,
}

/// Names one checkpoint of one history of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The log's end when it was taken.
    pub position: LogOffset,
    pub nonce: u64,
}

/// Tables whose stamp is in `lineage` need the sources with `since >= stamp.position`. Any other
/// tables, missing and damaged ones too, are emptied and need them all.
#[derive(Debug)]
pub struct IndexJob {
    /// The latest checkpoints, oldest first. The last is the one to reach.
    pub lineage: Vec<Stamp>,
    pub sources: Vec<RowSource>,
    pub live_pages: BTreeSet<PageId>,
    pub clock: TimerTime,
}

/// A stretch of the log from which [`RowSource::rows`] makes rows.
#[derive(Clone, Copy, Debug)]
pub struct RowSource {
    pub span: Span,
    /// The log position at which it last gained rows.
    pub since: LogOffset,
    /// `None` for a block of facts.
    pub page: Option<PageId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Never empty, so the tables can keep their stamp under the empty key.
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    Exact(Vec<u8>),
    Prefix(Vec<u8>),
}

#[derive(Clone, Debug)]
pub enum StoreEvent {
    /// Every frame that ends at or below `through` is on disk. If a write or a sync fails instead,
    /// the caller drops the engine and recovers a new one.
    Synced {
        through: LogOffset,
    },
    /// Every frame that ends at or below `through` would survive the end of the process, though not
    /// a power cut.
    Written {
        through: LogOffset,
    },
    Anchored,
    /// `capacity` is the end of the last segment in the unbroken row that holds the log's end.
    /// `failure` says why a job fell short, with the path and the system's cause.
    Space {
        capacity: LogOffset,
        failure: Option<String>,
    },
    Read(Vec<(Span, Result<Bytes, ReadFailure>)>),
    /// After a failure the engine asks again.
    Indexed(Result<(), String>),
    /// The rows for each query. After a failure the tables count as damaged, and the engine sends
    /// an index job.
    Found(Result<Vec<(Query, Vec<Row>)>, String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadFailure {
    /// The file is gone or too short. The text names it.
    Missing(String),
    /// It may work later. The text names the file and the system's cause.
    Io(String),
}

impl From<ReadFailure> for Error {
    fn from(failure: ReadFailure) -> Self {
        match failure {
            ReadFailure::Missing(cause) => {
                let remedy = "stop the node and run `waypost check --repair`";
                Self::new(ErrorCode::Damaged, format!("stored data is missing ({cause}); {remedy}"))
            }
            ReadFailure::Io(cause) => {
                Self::new(ErrorCode::StoreFailed, format!("cannot read the store: {cause}"))
            }
        }
    }
}
