//! A change as a log frame holds it.

use serde::{Deserialize, Serialize};
use waypost_api::{Address, Host, MachineName, QueueName, SessionId, TokenHash};

use super::{
    Committed, DelayStart, Entry, Error, Frozen, Incident, LinkTerms, LogTime, LookupRecord, Mark,
    OrderedGrant, PartialBody, PeerRecord, Place, Progress, QueueSettings, Span, Token, migration,
};
use crate::body::BodyId;
use crate::change::{Change, CheckpointLayout};
use crate::ids::{BacklogId, Epoch, LookupKey, Sender};
use crate::units::{ClockShift, Position, TimerTime};

/// [`Change`] says what each variant means. Those named `Format1` are read, and never written.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are documented at `Change`")]
pub enum Record {
    Data(#[serde(with = "postcard::fixint::le")] u32),
    Format1Checkpoint(Span),
    Format1Time(migration::LogTime),
    Started(MachineName, Epoch),
    Add(BacklogId, Position, Span, Sender, ClockShift, Option<Position>),
    Format1Put(BacklogId, migration::Entry),
    Remove(BacklogId, Position, Position),
    BacklogOpened(BacklogId, Place),
    Progress(BacklogId, Progress),
    SenderMet(MachineName),
    Mark(Sender, u32, Mark),
    MarkSpilled(Sender, u32, Epoch),
    Answered(SessionId, u64, u64, bool, Result<Committed, Error>),
    SessionClosed(SessionId),
    SessionsExpired(TimerTime, u32),
    LookupRecord(LookupKey, LookupRecord),
    LookupBlockMoved(Span, Span),
    Format1QueueSet(QueueName, migration::QueueSettings),
    QueueDeleted(QueueName),
    Contract(QueueName, String),
    Peer(MachineName, Option<PeerRecord>),
    Alias(Host, Option<MachineName>),
    Paused(Host, Option<QueueName>, bool),
    Group(MachineName, Vec<MachineName>),
    Token([u8; 32], Option<Token>),
    Incident(Incident),
    IncidentsDismissed,
    Checkpoint(Span),
    Time(LogTime),
    Put(BacklogId, Entry),
    QueueSet(QueueName, QueueSettings),
    DelayStart(Sender, u32, DelayStart),
    ReceiptRoute(Host, Address),
    OrderedGrant(u64, OrderedGrant),
    OrderedLeasesEnded(u64, u32),
    PartialBody(BodyId, Option<PartialBody>),
    Terms(MachineName, LinkTerms),
}

fn freeze<F: Frozen>(live: &F::Live) -> F {
    F::freeze(live)
}

impl Frozen for Record {
    type Live = Change;

    fn freeze(change: &Change) -> Self {
        match change {
            Change::Data { len } => Self::Data(*len),
            Change::Checkpoint { state, layout } => {
                assert_eq!(*layout, CheckpointLayout::Sections, "only this layout is written");
                Self::Checkpoint(freeze(state))
            }
            Change::Time(time) => Self::Time(freeze(time)),
            Change::Started { name, epoch } => Self::Started(name.clone(), *epoch),
            Change::Add { backlog, first, messages, from, shift, unit } => {
                Self::Add(*backlog, *first, freeze(messages), *from, *shift, *unit)
            }
            Change::Put { backlog, entry } => Self::Put(*backlog, freeze(entry)),
            Change::Remove { backlog, first, last } => Self::Remove(*backlog, *first, *last),
            Change::BacklogOpened { backlog, place } => {
                Self::BacklogOpened(*backlog, freeze(place))
            }
            Change::Progress { lane, progress } => Self::Progress(*lane, freeze(progress)),
            Change::SenderMet(name) => Self::SenderMet(name.clone()),
            Change::Mark { from, lane, mark } => Self::Mark(*from, *lane, freeze(mark)),
            Change::MarkSpilled { from, lane, epoch } => Self::MarkSpilled(*from, *lane, *epoch),
            Change::Answered { session, number, confirmed_below, halts, answer } => {
                Self::Answered(*session, *number, *confirmed_below, *halts, freeze(answer))
            }
            Change::SessionClosed(session) => Self::SessionClosed(*session),
            Change::SessionsExpired { before, era } => Self::SessionsExpired(*before, *era),
            Change::LookupRecord { key, record } => Self::LookupRecord(*key, freeze(record)),
            Change::LookupBlockMoved { from, to } => {
                Self::LookupBlockMoved(freeze(from), freeze(to))
            }
            Change::QueueSet { name, settings } => Self::QueueSet(name.clone(), freeze(settings)),
            Change::QueueDeleted(name) => Self::QueueDeleted(name.clone()),
            Change::Contract { queue, contract } => Self::Contract(queue.clone(), contract.clone()),
            Change::Peer { name, record } => Self::Peer(name.clone(), freeze(record)),
            Change::Alias { alias, name } => Self::Alias(alias.clone(), name.clone()),
            Change::Paused { host, queue, paused } => {
                Self::Paused(host.clone(), queue.clone(), *paused)
            }
            Change::Group { name, members } => Self::Group(name.clone(), members.clone()),
            Change::Token { hash, token } => Self::Token(hash.0, freeze(token)),
            Change::Incident(incident) => Self::Incident(freeze(incident)),
            Change::PartialBody { id, partial } => Self::PartialBody(*id, freeze(partial)),
            Change::IncidentsDismissed => Self::IncidentsDismissed,
            Change::Terms { name, terms } => Self::Terms(name.clone(), freeze(terms)),
            Change::OrderedGrant { first, grant } => Self::OrderedGrant(*first, freeze(grant)),
            Change::OrderedLeasesEnded { from, count } => Self::OrderedLeasesEnded(*from, *count),
            Change::DelayStart { from, lane, start } => {
                Self::DelayStart(*from, *lane, freeze(start))
            }
            Change::ReceiptRoute { host, admin_queue } => {
                Self::ReceiptRoute(host.clone(), admin_queue.clone())
            }
        }
    }

    fn thaw(self) -> Change {
        match self {
            Self::Format1Checkpoint(state) => {
                Change::Checkpoint { state: state.thaw(), layout: CheckpointLayout::Format1 }
            }
            Self::Format1Time(time) => Change::Time(time.migrate().thaw()),
            Self::Format1Put(backlog, entry) => Change::Put { backlog, entry: entry.migrate() },
            Self::Format1QueueSet(name, settings) => {
                Change::QueueSet { name, settings: settings.migrate().thaw() }
            }
            Self::Data(len) => Change::Data { len },
            Self::Checkpoint(state) => {
                Change::Checkpoint { state: state.thaw(), layout: CheckpointLayout::Sections }
            }
            Self::Time(time) => Change::Time(time.thaw()),
            Self::Started(name, epoch) => Change::Started { name, epoch },
            Self::Add(backlog, first, messages, from, shift, unit) => {
                Change::Add { backlog, first, messages: messages.thaw(), from, shift, unit }
            }
            Self::Put(backlog, entry) => Change::Put { backlog, entry: entry.thaw() },
            Self::Remove(backlog, first, last) => Change::Remove { backlog, first, last },
            Self::BacklogOpened(backlog, place) => {
                Change::BacklogOpened { backlog, place: place.thaw() }
            }
            Self::Progress(lane, progress) => Change::Progress { lane, progress: progress.thaw() },
            Self::SenderMet(name) => Change::SenderMet(name),
            Self::Mark(from, lane, mark) => Change::Mark { from, lane, mark: mark.thaw() },
            Self::MarkSpilled(from, lane, epoch) => Change::MarkSpilled { from, lane, epoch },
            Self::Answered(session, number, confirmed_below, halts, answer) => {
                Change::Answered { session, number, confirmed_below, halts, answer: answer.thaw() }
            }
            Self::SessionClosed(session) => Change::SessionClosed(session),
            Self::SessionsExpired(before, era) => Change::SessionsExpired { before, era },
            Self::LookupRecord(key, record) => Change::LookupRecord { key, record: record.thaw() },
            Self::LookupBlockMoved(from, to) => {
                Change::LookupBlockMoved { from: from.thaw(), to: to.thaw() }
            }
            Self::QueueSet(name, settings) => Change::QueueSet { name, settings: settings.thaw() },
            Self::QueueDeleted(name) => Change::QueueDeleted(name),
            Self::Contract(queue, contract) => Change::Contract { queue, contract },
            Self::Peer(name, record) => Change::Peer { name, record: record.thaw() },
            Self::Alias(alias, name) => Change::Alias { alias, name },
            Self::Paused(host, queue, paused) => Change::Paused { host, queue, paused },
            Self::Group(name, members) => Change::Group { name, members },
            Self::Token(hash, token) => {
                Change::Token { hash: TokenHash(hash), token: token.thaw() }
            }
            Self::Incident(incident) => Change::Incident(incident.thaw()),
            Self::PartialBody(id, partial) => Change::PartialBody { id, partial: partial.thaw() },
            Self::IncidentsDismissed => Change::IncidentsDismissed,
            Self::Terms(name, terms) => Change::Terms { name, terms: terms.thaw() },
            Self::OrderedGrant(first, grant) => Change::OrderedGrant { first, grant: grant.thaw() },
            Self::OrderedLeasesEnded(from, count) => Change::OrderedLeasesEnded { from, count },
            Self::DelayStart(from, lane, start) => {
                Change::DelayStart { from, lane, start: start.thaw() }
            }
            Self::ReceiptRoute(host, admin_queue) => Change::ReceiptRoute { host, admin_queue },
        }
    }
}
