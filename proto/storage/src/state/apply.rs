//! The one place where a change takes effect.

use waypost_api::{Error, FleetTarget, Host, MachineName, Period, QueueName, limits};

use super::State;
use super::growth::{INFLOW_BYTES, answer_bytes};
use crate::audit::{Audit, Inconsistency};
use crate::backlog::{Backlog, Place};
use crate::change::Change;
use crate::ids::{BacklogId, Epoch, Sender};
use crate::record::Payload;
use crate::values::{Keeping, LinkTerms, LogTime, MaybeSent, OrderChange, Queue};

/// A peer that has missed more starts than this cannot tell a rollback.
const REMEMBERED_RUNS: usize = 32;
const REMEMBERED_INCIDENTS: usize = 100;

impl State {
    /// Applies `change`, which lies in `payload`. The pages that `pages_for` names must be loaded.
    ///
    /// It fails if the data that the change points to is damaged. What does not fit the state is left
    /// out, and noted in `audit`.
    pub(crate) fn apply(
        &mut self,
        change: Change,
        payload: Payload<'_>,
        audit: &mut Audit,
    ) -> Result<(), Error> {
        self.derived.growth += self.growth_by(&change);
        match change {
            Change::Data { .. } => {}
            Change::Checkpoint { state, layout } => self.restore(state, layout, payload)?,
            Change::Time(time) => self.set_time(time),
            Change::Started { name, epoch } => self.start(name, epoch),
            Change::Add { .. } => self.add(&change, payload, audit)?,
            Change::Put { backlog, entry } => self.put(backlog, [entry], audit),
            Change::Remove { backlog, first, last } => {
                self.remove(backlog, first..=last, audit, |_| {})
            }
            Change::Copies { lane, step, first, last } => {
                self.step_copies(lane, step, first..=last, audit);
            }
            Change::Reporting { lane, receiver } => match self.keeping.get_mut(&lane) {
                Some(keeping) => keeping.receiver = receiver,
                None => audit.note(Inconsistency::UnknownBacklog(lane)),
            },
            Change::Arrival { inflow, key, through, .. } => {
                let is_new = self.inflows.advance(inflow, key, through);
                self.derived.growth += INFLOW_BYTES * i64::from(is_new);
            }
            Change::GapsFilled(key) => self.inflows.close_gaps(key),
            Change::Confirmed { key, below } => self.inflows.confirm(key, below),
            Change::Restored { life } => self.revive(life),
            Change::KeysLost => self.lineage.keys_lost_at = Some(self.time.clock()),
            Change::BacklogOpened { backlog, place } => self.open_backlog(backlog, place, audit),
            Change::Progress { lane, progress } => _ = self.progress.insert(lane, progress),
            Change::SenderMet(name) => {
                self.derived.sender_numbers.insert(name.clone(), Sender(self.senders.len() as u32));
                self.senders.push(name);
            }
            Change::Mark { from, lane, mark } => {
                mark.supersede_in(&mut self.marks.entry((from, lane)).or_default().latest);
            }
            Change::MarkSpilled { from, lane, epoch } => {
                let marks = self.marks.entry((from, lane)).or_default();
                marks.latest.retain(|old| old.epoch != epoch);
                marks.spilled = true;
            }
            Change::Answered { session, number, confirmed_below, halts, answer } => {
                let session = self.sessions.entry(session).or_default();
                self.derived.growth += answer_bytes(&answer);
                session.answers.push_back((number, answer));
                let confirmed =
                    session.answers.partition_point(|(number, _)| *number < confirmed_below);
                let excess = session.answers.len().saturating_sub(limits::UNCONFIRMED_COMMITS);
                for (_, forgotten) in session.answers.drain(..confirmed.max(excess)) {
                    self.derived.growth -= answer_bytes(&forgotten);
                }
                session.last = number;
                session.halted |= halts;
                session.used = self.time.clock();
            }
            Change::SessionClosed(session) => _ = self.sessions.remove(&session),
            Change::SessionsExpired { before, era } => {
                self.sessions.retain(|_, session| session.used >= before);
                self.era = era;
            }
            Change::LookupRecord { key, record } => {
                _ = self.lookup_records.recent.insert(key, record)
            }
            Change::LookupBlockMoved { from, to } => {
                for block in
                    self.lookup_records.blocks.iter_mut().filter(|block| block.span == from)
                {
                    self.usage.subtract(from, audit);
                    self.usage.add(to);
                    block.span = to;
                }
            }
            Change::QueueSet { name, settings } => {
                let settings = self.shared_settings(settings.into());
                self.queues.entry(name).or_default().settings = settings;
            }
            Change::QueueDeleted(name) => self.delete_queue(&name),
            Change::Contract { queue, contract } => {
                self.queues.entry(queue).or_default().contract = Some(contract)
            }
            Change::Peer { name, record: Some(record) } => _ = self.peers.insert(name, record),
            Change::Peer { name, record: None } => {
                self.peers.remove(&name);
                self.terms.remove(&name);
                self.fleet.forget_machine(&name);
                self.aliases.retain(|_, target| *target != name);
            }
            Change::Terms { name, terms } if terms == LinkTerms::default() => {
                self.terms.remove(&name);
            }
            Change::Terms { name, terms } => _ = self.terms.insert(name, terms),
            Change::Alias { alias, name: Some(name) } => self.alias(alias, name),
            Change::Alias { alias, name: None } => _ = self.aliases.remove(&alias),
            Change::Paused { host, queue, paused: true } => _ = self.paused.insert((host, queue)),
            Change::Paused { host, queue, paused: false } => {
                self.paused.retain(|(at, of)| *at != host || queue.is_some() && *of != queue);
            }
            Change::Group { name, members } if members.is_empty() => {
                self.groups.remove(&name);
                self.fleet.expected.remove(&FleetTarget::Group(name));
            }
            Change::Group { name, members } => _ = self.groups.insert(name, members),
            Change::Token { hash, token: Some(token) } => _ = self.tokens.insert(hash, token),
            Change::Token { hash, token: None } => _ = self.tokens.remove(&hash),
            Change::Incident(incident) => {
                self.incidents.push_back(incident);
                self.incidents.drain(..self.incidents.len().saturating_sub(REMEMBERED_INCIDENTS));
            }
            Change::OrderedGrant { first, grant } => _ = self.ordered_grants.0.insert(first, grant),
            Change::OrderedLeasesEnded { from, count } => self.ordered_grants.end(from, count),
            Change::PartialBody { id, partial } => self.body_files.set_partial(id, partial),
            Change::Fleet(change) => self.fleet.apply(change),
            Change::Orders(change) => self.orders.apply(change),
            Change::IncidentsDismissed => self.incidents.clear(),
            Change::DelayStart { from, lane, start } => {
                self.delay_starts.insert((from, lane), start);
            }
            Change::ReceiptRoute { host, admin_queue } => {
                self.receipt_routes.insert((host, admin_queue));
            }
        }
        Ok(())
    }

    fn set_time(&mut self, time: LogTime) {
        if time.has_stepped_since(self.time) && time.offset < self.time.offset {
            let length = Period(time.offset.abs_diff(self.time.offset));
            self.orders.apply(OrderChange::ClockStep { at: time.clock(), length });
        }
        self.time = time;
    }

    fn start(&mut self, name: MachineName, epoch: Epoch) {
        if self.senders.is_empty() {
            self.senders.push(name);
            self.era = epoch.0 as u32;
            self.lineage.life = epoch;
            self.queues.insert(QueueName::system(), Queue::default());
        } else if self.senders[0] != name {
            self.senders[0] = name;
            self.keeping.values_mut().for_each(|keeping| keeping.receiver.is_renamed = true);
        }
        self.starts = self.starts.saturating_add(1);
        self.fleet.start_run();
        self.runs.push(epoch);
        self.runs.drain(..self.runs.len().saturating_sub(REMEMBERED_RUNS));
        for (lane, progress) in &mut self.progress {
            progress.running = false;
            // A lane that was sending may have sent all that it holds, but nothing that comes later.
            if let Some(Backlog { place: Place::Lane(key), next, .. }) = self.backlogs.get(lane) {
                let end = MaybeSent::Below(next[usize::from(key.priority.rank())]);
                progress.maybe_sent = progress.maybe_sent.min(end);
            }
        }
    }

    fn revive(&mut self, life: Epoch) {
        let holding = self.backlogs.iter().filter(|(_, backlog)| backlog.count > 0);
        self.lineage.revived = holding.map(|(id, backlog)| (*id, backlog.next)).collect();
        self.lineage.life = life;
        self.lineage.keys_lost_at = Some(self.time.clock());
    }

    fn open_backlog(&mut self, id: BacklogId, place: Place, audit: &mut Audit) {
        if self.backlogs.contains_key(&id) {
            audit.note(Inconsistency::BacklogOpenedTwice(id));
        }
        match &place {
            Place::Queue(path) => {
                let queue = self.queues.entry(path.name.clone()).or_default();
                queue.backlogs.insert(path.subqueue.clone(), id);
            }
            Place::Lane(key) => {
                self.derived.list_lane(key, id);
                self.progress.entry(id).or_default();
            }
            Place::Kept(lane) => _ = self.keeping.insert(*lane, Keeping::new(id)),
        }
        self.backlogs.insert(id, Backlog::new(place));
        self.next_backlog = self.next_backlog.max(id.0.saturating_add(1));
    }

    fn delete_queue(&mut self, name: &QueueName) {
        let Some(queue) = self.queues.swap_remove(name) else { return };
        for id in queue.backlogs.values() {
            self.backlogs.swap_remove(id);
            self.lineage.revived.swap_remove(id);
        }
    }

    /// The lanes, pauses and receipt routes that were made under the alias are now the machine's.
    fn alias(&mut self, alias: Host, name: MachineName) {
        let rename = |host: &mut Host| {
            if *host == alias || host.with_port(None) == alias {
                *host = name.clone().into();
            }
        };
        for backlog in self.backlogs.values_mut() {
            if let Place::Lane(key) = &mut backlog.place {
                rename(&mut key.host);
            }
        }
        for (mut host, queue) in std::mem::take(&mut self.paused) {
            rename(&mut host);
            self.paused.insert((host, queue));
        }
        for (mut host, admin_queue) in std::mem::take(&mut self.receipt_routes) {
            rename(&mut host);
            self.receipt_routes.insert((host, admin_queue));
        }
        self.aliases.insert(alias, name);
        self.derived.rebuild_indexes(&self.senders, &self.backlogs);
    }
}
