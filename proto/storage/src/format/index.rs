//! Backlogs, their index pages and entries, and what is known about lanes.

use std::collections::{BTreeMap, BTreeSet};

use super::convert::Frozen;
use crate::backlog::{self, Extra};
use crate::body::{BodyId, BodyRef, Content};
use crate::ids::{BacklogId, Epoch, Sender};
use crate::small_map::SmallMap;
use crate::units::{LogOffset, Position, TimerTime};
use crate::{Few, frozen, io, values};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use waypost_api::{Host, MessageId, Priority, QueueName, Subqueue, Timestamp};

frozen! {
    struct Span for io::Span { at: LogOffset, len: u32 }
}

frozen! {
    struct Backlog for backlog::Backlog {
        place: Place,
        pages: SmallMap<Position, PageSummary>,
        next: [Position; 8],
        count: u64,
        bytes: u64,
        faults: BTreeSet<Position>,
        retrying_groups: BTreeMap<u32, u32>,
    }
    defaults { visible }
}

frozen! {
    enum Place for backlog::Place { Queue(path: QueuePath), Lane(key: LaneKey), Kept(lane: BacklogId) }
}

frozen! {
    struct QueuePath for waypost_api::QueuePath { name: QueueName, subqueue: Option<Subqueue> }
}

frozen! {
    struct LaneKey for backlog::LaneKey { host: Host, queue: QueueName, priority: Priority }
}

frozen! {
    struct PageSummary for backlog::Page {
        stored: Option<Span>,
        gone: Vec<u32>,
        since: LogOffset,
        count: u32,
        last: Position,
        oldest: Timestamp,
        wake: Option<TimerTime>,
        only_group: Option<u32>,
        reach: (LogOffset, LogOffset),
    }
    defaults { cache }
}

/// The entries of an index page. `record::page` explains the numbers.
#[derive(Serialize, Deserialize)]
pub enum StoredPage {
    /// Each entry as the steps from the entry before.
    Steps {
        /// For each entry, a mask and the steps that have changed.
        numbers: Vec<i64>,
        /// One item for each entry whose mask says that it has some.
        attributes: Vec<Attributes>,
    },
}

frozen! {
    struct Entry for backlog::Entry {
        position: Position,
        message: Span,
        body_len: u32,
        arrived: Timestamp,
        from: Sender,
        id_digest: u32,
        id_block: u32,
        group: u32,
        unit_offset: u32,
        extra: Option<Attributes>,
    }
    defaults { origin, leased }
}

/// The fields of an entry's [`Extra`] that are set, so that a new field is a new variant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes(SmallVec<[Attribute; 3]>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Attribute {
    History(Span),
    Expires(TimerTime),
    Due(TimerTime),
    OriginalPosition(Position),
    Correlation(u32),
    Attempts(u32),
    CycleAttempts(u32),
    Cycles(u32),
    Moves(u32),
    Watched,
    Journal,
    Dead,
    Suspect,
    Trying,
    Faulted,
    CopiedAt(TimerTime),
    MayRequeue,
    File(BodyRef),
    Doubled,
    HasReached,
}

impl Attributes {
    pub(super) fn of(extra: &Extra) -> Self {
        let Extra {
            history,
            expires,
            due,
            original_position,
            may_requeue,
            correlation,
            attempts,
            cycle_attempts,
            cycles,
            moves,
            watched,
            journal,
            dead,
            suspect,
            trying,
            faulted,
            copied_at,
            file,
            doubled,
            has_reached,
        } = *extra;
        let attributes = [
            history.map(|span| Attribute::History(Span::freeze(&span))),
            expires.map(Attribute::Expires),
            due.map(Attribute::Due),
            original_position.map(Attribute::OriginalPosition),
            may_requeue.then_some(Attribute::MayRequeue),
            correlation.map(Attribute::Correlation),
            (attempts > 0).then_some(Attribute::Attempts(attempts)),
            (cycle_attempts > 0).then_some(Attribute::CycleAttempts(cycle_attempts)),
            (cycles > 0).then_some(Attribute::Cycles(cycles)),
            (moves > 0).then_some(Attribute::Moves(moves)),
            watched.then_some(Attribute::Watched),
            journal.then_some(Attribute::Journal),
            dead.then_some(Attribute::Dead),
            suspect.then_some(Attribute::Suspect),
            trying.then_some(Attribute::Trying),
            faulted.then_some(Attribute::Faulted),
            copied_at.map(Attribute::CopiedAt),
            file.map(Attribute::File),
            doubled.then_some(Attribute::Doubled),
            has_reached.then_some(Attribute::HasReached),
        ];
        Self(attributes.into_iter().flatten().collect())
    }
}

impl Frozen for Attributes {
    type Live = Box<Extra>;

    fn freeze(live: &Box<Extra>) -> Self {
        Self::of(live)
    }

    fn thaw(self) -> Box<Extra> {
        let mut extra = Box::<Extra>::default();
        for attribute in self.0 {
            match attribute {
                Attribute::History(span) => extra.history = Some(span.thaw()),
                Attribute::Expires(clock) => extra.expires = Some(clock),
                Attribute::Due(clock) => extra.due = Some(clock),
                Attribute::OriginalPosition(position) => extra.original_position = Some(position),
                Attribute::MayRequeue => extra.may_requeue = true,
                Attribute::Correlation(hash) => extra.correlation = Some(hash),
                Attribute::Attempts(count) => extra.attempts = count,
                Attribute::CycleAttempts(count) => extra.cycle_attempts = count,
                Attribute::Cycles(count) => extra.cycles = count,
                Attribute::Moves(count) => extra.moves = count,
                Attribute::Watched => extra.watched = true,
                Attribute::Journal => extra.journal = true,
                Attribute::Dead => extra.dead = true,
                Attribute::Suspect => extra.suspect = true,
                Attribute::Trying => extra.trying = true,
                Attribute::Faulted => extra.faulted = true,
                Attribute::CopiedAt(clock) => extra.copied_at = Some(clock),
                Attribute::File(file) => extra.file = Some(file),
                Attribute::Doubled => extra.doubled = true,
                Attribute::HasReached => extra.has_reached = true,
            }
        }
        extra
    }
}

frozen! {
    struct Progress for values::Progress {
        epochs: Few<(Epoch, Position)>,
        running: bool,
        acked: Option<(Epoch, Position)>,
        maybe_sent: MaybeSent,
        doubled_below: Position,
        port: Option<u16>,
    }
}

/// The position below which messages may have been sent. The highest position stands for all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaybeSent(Position);

impl Frozen for MaybeSent {
    type Live = values::MaybeSent;

    fn freeze(live: &values::MaybeSent) -> Self {
        match live {
            values::MaybeSent::Below(position) => Self(*position),
            values::MaybeSent::All => Self(Position::MAX),
        }
    }

    fn thaw(self) -> values::MaybeSent {
        match self.0 {
            Position::MAX => values::MaybeSent::All,
            position => values::MaybeSent::Below(position),
        }
    }
}

frozen! {
    struct Mark for values::Mark { epoch: Epoch, position: Position, id_digest: u32 }
}

frozen! {
    struct DelayStart for values::DelayStart { at_sender: TimerTime, here: TimerTime }
}

frozen! {
    enum LookupRecord for values::LookupRecord {
        Key { id: MessageId, content: u64, expires: TimerTime },
        Mark(mark: Mark),
    }
}

frozen! {
    struct PartialBody for values::PartialBody {
        from: Sender,
        lane: u32,
        queue: QueueName,
        source: BodyId,
        expected: Content,
        synced: Content,
        touched: TimerTime,
    }
}
