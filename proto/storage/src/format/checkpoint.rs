//! A checkpoint: the whole state as a series of sections, each about one thing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use waypost_api::{Address, Host, MachineName, Period, QueueName, SessionId, Subqueue, Timestamp};

use super::{
    Backlog, Committed, DelayStart, Error, Incident, Inflow, Keeping, LinkTerms, Mark, PartialBody,
    PeerRecord, Progress, QueueSettings, Span, Token, frozen,
};
use crate::body::BodyId;
use crate::ids::{BacklogId, Epoch, InflowId, Sender};
use crate::small_map::SmallMap;
use crate::units::{LogOffset, Position, TimerTime};
use crate::{Few, io, values};

/// One part of a checkpoint.
///
/// New durable state is a new variant, which a checkpoint leaves out while that state is empty.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant holds the field of `State` that it is named after")]
pub enum Section {
    Node { time: LogTime, starts: u64, runs: Vec<Epoch>, next_backlog: u32, era: u32 },
    Senders(Vec<MachineName>),
    Backlog(BacklogId, Backlog),
    Queue(QueueName, Queue),
    Progress(BacklogId, Progress),
    Marks(Sender, u32, Marks),
    Session(SessionId, Session),
    LookupBlocks(Vec<LookupBlock>),
    Peer(MachineName, PeerRecord),
    Alias(Host, MachineName),
    Paused(Host, Option<QueueName>),
    Group(MachineName, Vec<MachineName>),
    Token([u8; 32], Token),
    Incident(Incident),
    Usage(Usage),
    Stamps(Vec<Stamp>),
    DelayStart(Sender, u32, DelayStart),
    ReceiptRoute(Host, Address),
    OrderedGrant(u64, OrderedGrant),
    BodyFile { id: BodyId, references: u64 },
    PartialBody(BodyId, PartialBody),
    Terms(MachineName, LinkTerms),
    Keeping(BacklogId, Keeping),
    Inflow(InflowId, Inflow),
    Confirmed(Sender, u32, Epoch, Position),
    Lineage { life: Epoch, keys_lost_at: Option<TimerTime> },
    Revived(BacklogId, [Position; 8]),
    Fleet(super::FleetChange),
    Orders(super::OrderChange),
}

frozen! {
    struct LogTime for values::LogTime { wall: Timestamp, offset: i64, setback: u64 }
}

frozen! {
    struct Queue for values::Queue {
        settings: Arc<QueueSettings>,
        backlogs: SmallMap<Option<Subqueue>, BacklogId>,
        contract: Option<String>,
    }
}

frozen! {
    struct Marks for values::Marks { latest: Few<Mark>, spilled: bool }
}

frozen! {
    struct Session for values::Session {
        last: u64,
        halted: bool,
        used: TimerTime,
        answers: VecDeque<(u64, Result<Committed, Error>)>,
    }
}

frozen! {
    struct LookupBlock for values::LookupBlock { span: Span, since: LogOffset, expires: TimerTime }
}

frozen! {
    struct Usage for values::Usage { segment_bytes: u64, live: BTreeMap<u64, u64> }
}

frozen! {
    struct Stamp for io::Stamp { position: LogOffset, nonce: u64 }
}

frozen! {
    struct OrderedGrant for values::OrderedGrant {
        backlog: BacklogId,
        lease: Period,
        reconnects: bool,
        groups: Vec<Option<u32>>,
    }
}
