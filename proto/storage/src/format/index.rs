//! Backlogs, their index pages and entries, and what is known about lanes.

use std::collections::{BTreeMap, BTreeSet};

use crate::io;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use waypost_api::{Host, MessageId, Priority, QueueName, Subqueue, Timestamp};

use super::{Frozen, frozen};
use crate::backlog::{self, Extra};
use crate::state::{self, Sender};
use crate::{Epoch, Few};

frozen! {
    struct Span for io::Span { at: u64, len: u32 }
}

frozen! {
    struct Backlog for backlog::Backlog {
        place: Place,
        pages: BTreeMap<u64, PageSummary>,
        next: [u64; 8],
        count: u64,
        bytes: u64,
        faults: BTreeSet<u64>,
        resting: BTreeMap<u32, u32>,
    }
    defaults { visible }
}

frozen! {
    enum Place for backlog::Place { Queue(path: QueuePath), Lane(key: LaneKey) }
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
        since: u64,
        count: u32,
        last: u64,
        oldest: Timestamp,
        wake: Option<u64>,
        only_group: Option<u32>,
        reach: (u64, u64),
    }
    defaults { cache }
}

/// The entries of an index page. `backlog::page` explains the numbers.
#[derive(Serialize, Deserialize)]
pub enum StoredPage {
    /// `attributes` has one item for each entry whose mask says that it has some.
    Steps { numbers: Vec<i64>, attributes: Vec<Attributes> },
}

frozen! {
    struct Entry for backlog::Entry {
        position: u64,
        message: Span,
        body_len: u32,
        arrived: Timestamp,
        from: Sender,
        tag: u32,
        block: u32,
        group: u32,
        unit_offset: u32,
        extra: Option<Attributes>,
    }
    defaults { leased }
}

/// The fields of an entry's [`Extra`] that are set, so that a new field is a new variant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes(SmallVec<[Attribute; 3]>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Attribute {
    History(Span),
    Expires(u64),
    Due(u64),
    Home(u64),
    Correlation(u32),
    Attempts(u32),
    Strikes(u32),
    Cycles(u32),
    Moves(u32),
    Watched,
    Journal,
    Dead,
    Suspect,
    Trying,
    Faulted,
    CopiedAt(u64),
    MayRequeue,
}

impl Attributes {
    pub fn of(extra: &Extra) -> Self {
        let Extra {
            history,
            expires,
            due,
            home,
            may_requeue,
            correlation,
            attempts,
            strikes,
            cycles,
            moves,
            watched,
            journal,
            dead,
            suspect,
            trying,
            faulted,
            copied_at,
        } = *extra;
        let attributes = [
            history.map(|span| Attribute::History(Span::freeze(&span))),
            expires.map(Attribute::Expires),
            due.map(Attribute::Due),
            home.map(Attribute::Home),
            may_requeue.then_some(Attribute::MayRequeue),
            correlation.map(Attribute::Correlation),
            (attempts > 0).then_some(Attribute::Attempts(attempts)),
            (strikes > 0).then_some(Attribute::Strikes(strikes)),
            (cycles > 0).then_some(Attribute::Cycles(cycles)),
            (moves > 0).then_some(Attribute::Moves(moves)),
            watched.then_some(Attribute::Watched),
            journal.then_some(Attribute::Journal),
            dead.then_some(Attribute::Dead),
            suspect.then_some(Attribute::Suspect),
            trying.then_some(Attribute::Trying),
            faulted.then_some(Attribute::Faulted),
            copied_at.map(Attribute::CopiedAt),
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
                Attribute::Home(position) => extra.home = Some(position),
                Attribute::MayRequeue => extra.may_requeue = true,
                Attribute::Correlation(hash) => extra.correlation = Some(hash),
                Attribute::Attempts(count) => extra.attempts = count,
                Attribute::Strikes(count) => extra.strikes = count,
                Attribute::Cycles(count) => extra.cycles = count,
                Attribute::Moves(count) => extra.moves = count,
                Attribute::Watched => extra.watched = true,
                Attribute::Journal => extra.journal = true,
                Attribute::Dead => extra.dead = true,
                Attribute::Suspect => extra.suspect = true,
                Attribute::Trying => extra.trying = true,
                Attribute::Faulted => extra.faulted = true,
                Attribute::CopiedAt(clock) => extra.copied_at = Some(clock),
            }
        }
        extra
    }
}

frozen! {
    struct Progress for state::Progress {
        epochs: Few<(Epoch, u64)>,
        running: bool,
        acked: Option<(Epoch, u64)>,
        exposed_below: u64,
        doubled_below: u64,
        port: Option<u16>,
    }
}

frozen! {
    struct Mark for state::Mark { epoch: Epoch, position: u64, tag: u32 }
}

frozen! {
    struct DelayStart for state::DelayStart { at_sender: u64, here: u64 }
}

frozen! {
    enum Fact for state::Fact {
        Key { id: MessageId, content: u64, expires: u64 },
        Mark(mark: Mark),
    }
}
