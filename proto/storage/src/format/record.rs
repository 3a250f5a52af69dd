//! A change as a log frame holds it.

use serde::{Deserialize, Serialize};
use waypost_api::{Address, Host, MachineName, QueueName, SessionId, TokenHash};

use super::{
    Committed, CopyStep, DelayStart, Entry, Error, Frozen, Incident, InflowKey, LinkTerms, LogTime,
    LookupRecord, Mark, OrderedGrant, PartialBody, PeerRecord, Place, Progress, QueueSettings,
    Reporting, Span, Token, migration,
};
use crate::backlog;
use crate::body::BodyId;
use crate::change::{Change, CheckpointLayout};
use crate::ids::{BacklogId, Epoch, InflowId, LookupKey, Origin, Sender};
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
    AddWithOrigin(BacklogId, Position, Span, Sender, ClockShift, Option<Position>, Origin),
    PutWithOrigin(BacklogId, Entry, Origin),
    Copies(BacklogId, CopyStep, Position, Position),
    Reporting(BacklogId, Reporting),
    Arrival(InflowId, InflowKey, Option<Position>, Position),
    GapsFilled(InflowKey),
    Confirmed(InflowKey, Position),
    Restored(Epoch),
    KeysLost,
    Fleet(super::FleetChange),
    Orders(super::OrderChange),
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
            &Change::Add { backlog, first, ref messages, from, shift, unit, origin } => {
                let span = freeze(messages);
                match origin {
                    None => Self::Add(backlog, first, span, from, shift, unit),
                    Some(at) => Self::AddWithOrigin(backlog, first, span, from, shift, unit, at),
                }
            }
            Change::Put { backlog, entry } => match entry.origin {
                None => Self::Put(*backlog, freeze(entry)),
                Some(origin) => Self::PutWithOrigin(*backlog, freeze(entry), origin),
            },
            Change::Copies { lane, step, first, last } => {
                Self::Copies(*lane, freeze(step), *first, *last)
            }
            Change::Reporting { lane, receiver } => Self::Reporting(*lane, freeze(receiver)),
            Change::Arrival { inflow, key, previous, through } => {
                Self::Arrival(*inflow, freeze(key), *previous, *through)
            }
            Change::GapsFilled(key) => Self::GapsFilled(freeze(key)),
            Change::Confirmed { key, below } => Self::Confirmed(freeze(key), *below),
            Change::Restored { life } => Self::Restored(*life),
            Change::KeysLost => Self::KeysLost,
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
            Change::Fleet(change) => Self::Fleet(freeze(change)),
            Change::Orders(change) => Self::Orders(freeze(change)),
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
                let (messages, origin) = (messages.thaw(), None);
                Change::Add { backlog, first, messages, from, shift, unit, origin }
            }
            Self::AddWithOrigin(backlog, first, messages, from, shift, unit, origin) => {
                let (messages, origin) = (messages.thaw(), Some(origin));
                Change::Add { backlog, first, messages, from, shift, unit, origin }
            }
            Self::PutWithOrigin(backlog, entry, origin) => {
                let entry = backlog::Entry { origin: Some(origin), ..entry.thaw() };
                Change::Put { backlog, entry }
            }
            Self::Copies(lane, step, first, last) => {
                Change::Copies { lane, step: step.thaw(), first, last }
            }
            Self::Reporting(lane, receiver) => {
                Change::Reporting { lane, receiver: receiver.thaw() }
            }
            Self::Arrival(inflow, key, previous, through) => {
                Change::Arrival { inflow, key: key.thaw(), previous, through }
            }
            Self::GapsFilled(key) => Change::GapsFilled(key.thaw()),
            Self::Confirmed(key, below) => Change::Confirmed { key: key.thaw(), below },
            Self::Restored(life) => Change::Restored { life },
            Self::KeysLost => Change::KeysLost,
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
            Self::Fleet(change) => Change::Fleet(change.thaw()),
            Self::Orders(change) => Change::Orders(change.thaw()),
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
