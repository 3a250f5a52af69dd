//! Reading what store format 1 wrote differently: the checkpoint, index pages, entries, queue
//! settings and the time. Everything else has the same bytes in format 2.
//!
//! A node migrates by reading the old checkpoint and records, and writing a new checkpoint. Nothing
//! is overwritten, so a power cut at any point leaves a log that opens. Old index pages stay where
//! they are until they change, which keeps the first start as quick as any other.

use serde::{Deserialize, Serialize};
use waypost_api::{
    Error, Host, MachineName, Period, QueueName, SessionId, Subqueue, Timestamp, wire,
};

use super::{
    Attributes, Backlog, Frozen, Incident, LookupBlock, Machines, Marks, OnError, PeerRecord,
    Progress, Section, Session, Setting, Span, Stamp, StoredPage, Token, Usage,
};
use crate::backlog;
use crate::ids::{BacklogId, Epoch, Sender};

use crate::units::{Position, TimerTime};

/// The sections that a checkpoint of format 1 amounts to.
pub(crate) fn checkpoint(bytes: &[u8]) -> Result<impl Iterator<Item = Section> + use<>, Error> {
    let old: Checkpoint = wire::decode(bytes)?;
    let Checkpoint { time, starts, runs, next_backlog, era, .. } = old;
    let whole = [
        Section::Node { time: time.migrate(), starts, runs, next_backlog, era },
        Section::Senders(old.senders),
        Section::LookupBlocks(old.lookup_blocks),
        Section::Usage(old.usage),
        Section::Stamps(old.stamps),
    ];
    Ok(whole
        .into_iter()
        .chain(old.backlogs.into_iter().map(|(id, backlog)| Section::Backlog(id, backlog)))
        .chain(old.queues.into_iter().map(|(name, queue)| Section::Queue(name, queue.migrate())))
        .chain(old.progress.into_iter().map(|(lane, progress)| Section::Progress(lane, progress)))
        .chain(old.marks.into_iter().map(|(from, lane, marks)| Section::Marks(from, lane, marks)))
        .chain(old.sessions.into_iter().map(|(id, session)| Section::Session(id, session)))
        .chain(old.peers.into_iter().map(|(name, peer)| Section::Peer(name, peer)))
        .chain(old.aliases.into_iter().map(|(alias, name)| Section::Alias(alias, name)))
        .chain(old.paused.into_iter().map(|(host, queue)| Section::Paused(host, queue)))
        .chain(old.groups.into_iter().map(|(name, members)| Section::Group(name, members)))
        .chain(old.tokens.into_iter().map(|(hash, token)| Section::Token(hash, token)))
        .chain(old.incidents.into_iter().map(Section::Incident)))
}

/// Reads an index page of either format. A page of format 1 begins with the count of its numbers,
/// which is never 0. One of format 2 begins with a 0, the index of its variant.
pub(crate) fn page(bytes: &[u8]) -> Result<StoredPage, Error> {
    if bytes.first() == Some(&0) {
        return wire::decode(bytes);
    }
    let (numbers, extras): (Vec<i64>, Vec<Extra>) = wire::decode(bytes)?;
    let attributes = extras.into_iter().map(|extra| Attributes::of(&extra.migrate())).collect();
    Ok(StoredPage::Steps { numbers, attributes })
}

#[derive(Deserialize)]
struct Checkpoint {
    time: LogTime,
    starts: u64,
    runs: Vec<Epoch>,
    senders: Vec<MachineName>,
    backlogs: Vec<(BacklogId, Backlog)>,
    next_backlog: u32,
    queues: Vec<(QueueName, Queue)>,
    progress: Vec<(BacklogId, Progress)>,
    marks: Vec<(Sender, u32, Marks)>,
    sessions: Vec<(SessionId, Session)>,
    era: u32,
    lookup_blocks: Vec<LookupBlock>,
    peers: Vec<(MachineName, PeerRecord)>,
    aliases: Vec<(Host, MachineName)>,
    paused: Vec<(Host, Option<QueueName>)>,
    groups: Vec<(MachineName, Vec<MachineName>)>,
    tokens: Vec<([u8; 32], Token)>,
    incidents: Vec<Incident>,
    usage: Usage,
    stamps: Vec<Stamp>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LogTime {
    wall: Timestamp,
    /// How far the timer clock was ahead, which only steps back of the wall clock caused.
    ahead: u64,
}

impl LogTime {
    pub(super) fn migrate(self) -> super::LogTime {
        super::LogTime { wall: self.wall, offset: self.ahead as i64, setback: self.ahead }
    }
}

#[derive(Deserialize)]
struct Queue {
    settings: QueueSettings,
    backlogs: Vec<(Option<Subqueue>, BacklogId)>,
    contract: Option<String>,
}

impl Queue {
    fn migrate(self) -> super::Queue {
        super::Queue {
            settings: self.settings.migrate().into(),
            backlogs: self.backlogs.into_iter().collect(),
            contract: self.contract,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct QueueSettings {
    label: String,
    retries: u32,
    retry_cycles: u32,
    retry_delay: Period,
    on_error: OnError,
    quota_bytes: Option<u64>,
    journal: bool,
    journal_bytes: Option<u64>,
    journal_age: Option<Period>,
    ordered: bool,
    allow_send: Machines,
    allow_read: Machines,
}

impl QueueSettings {
    pub(super) fn migrate(self) -> super::QueueSettings {
        super::QueueSettings(vec![
            Setting::Label(self.label),
            Setting::Retries(self.retries),
            Setting::RetryCycles(self.retry_cycles),
            Setting::RetryDelay(self.retry_delay),
            Setting::OnError(self.on_error),
            Setting::QuotaBytes(self.quota_bytes),
            Setting::Journal(self.journal),
            Setting::JournalBytes(self.journal_bytes),
            Setting::JournalAge(self.journal_age),
            Setting::Ordered(self.ordered),
            Setting::AllowSend(self.allow_send),
            Setting::AllowRead(self.allow_read),
        ])
    }
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    position: Position,
    message: Span,
    body_len: u32,
    arrived: Timestamp,
    from: Sender,
    id_digest: u32,
    id_block: u32,
    group: u32,
    unit_offset: u32,
    extra: Option<Extra>,
}

impl Entry {
    pub(super) fn migrate(self) -> backlog::Entry {
        backlog::Entry {
            position: self.position,
            message: self.message.thaw(),
            body_len: self.body_len,
            arrived: self.arrived,
            from: self.from,
            id_digest: self.id_digest,
            id_block: self.id_block,
            group: self.group,
            unit_offset: self.unit_offset,
            extra: self.extra.map(|extra| Box::new(extra.migrate())),
            ..backlog::Entry::default()
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Extra {
    history: Option<Span>,
    expires: Option<TimerTime>,
    due: Option<TimerTime>,
    original_position: Option<Position>,
    correlation: Option<u32>,
    attempts: u32,
    cycle_attempts: u32,
    cycles: u32,
    moves: u32,
    watched: bool,
    journal: bool,
    dead: bool,
    suspect: bool,
    trying: bool,
    faulted: bool,
}

impl Extra {
    fn migrate(self) -> backlog::Extra {
        backlog::Extra {
            history: self.history.thaw(),
            expires: self.expires,
            due: self.due,
            original_position: self.original_position,
            may_requeue: false,
            correlation: self.correlation,
            attempts: self.attempts,
            cycle_attempts: self.cycle_attempts,
            cycles: self.cycles,
            moves: self.moves,
            watched: self.watched,
            journal: self.journal,
            dead: self.dead,
            suspect: self.suspect,
            trying: self.trying,
            faulted: self.faulted,
            ..backlog::Extra::default()
        }
    }
}
