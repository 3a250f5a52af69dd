//! A checkpoint: the whole state as a series of sections, each about one thing.

use std::collections::{BTreeMap, VecDeque};

use crate::io;
use serde::{Deserialize, Serialize};
use waypost_api::{Address, Host, MachineName, Period, QueueName, SessionId, Subqueue, Timestamp};

use super::{
    Backlog, Committed, DelayStart, Error, Incident, Mark, PeerRecord, Progress, QueueSettings,
    Span, Token, frozen,
};
use crate::backlog::BacklogId;
use crate::state::{self, Sender};
use crate::{Epoch, Few};
use crate::{LogOffset, TimerTime};

/// New durable state is a new variant, which a checkpoint leaves out while that state is empty.
#[derive(Serialize, Deserialize)]
pub enum Section {
    Node { time: LogTime, starts: u64, runs: Vec<Epoch>, next_backlog: u32, era: u32 },
    Senders(Vec<MachineName>),
    Backlog(BacklogId, Backlog),
    Queue(QueueName, Queue),
    Progress(BacklogId, Progress),
    Marks(Sender, u32, Marks),
    Session(SessionId, Session),
    FactBlocks(Vec<FactBlock>),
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
}

frozen! {
    struct LogTime for state::LogTime { wall: Timestamp, offset: i64, setback: u64 }
}

frozen! {
    struct Queue for state::Queue {
        settings: QueueSettings,
        backlogs: BTreeMap<Option<Subqueue>, BacklogId>,
        contract: Option<String>,
    }
}

frozen! {
    struct Marks for state::Marks { latest: Few<Mark>, spilled: bool }
}

frozen! {
    struct Session for state::Session {
        last: u64,
        halted: bool,
        used: TimerTime,
        answers: VecDeque<(u64, Result<Committed, Error>)>,
    }
}

frozen! {
    struct FactBlock for state::FactBlock { span: Span, since: LogOffset, expires: TimerTime }
}

frozen! {
    struct Usage for state::Usage { segment_bytes: u64, live: BTreeMap<u64, u64> }
}

frozen! {
    struct Stamp for io::Stamp { position: LogOffset, nonce: u64 }
}

frozen! {
    struct OrderedGrant for state::OrderedGrant {
        backlog: BacklogId,
        lease: Period,
        reconnects: bool,
        groups: Vec<Option<u32>>,
    }
}
