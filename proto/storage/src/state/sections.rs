//! Taking the state apart into a checkpoint's sections, and putting it together from them.

use waypost_api::TokenHash;

use super::State;
use crate::format::{Frozen, Section};

impl State {
    /// Hands `put` one section at a time, so that a large state is never in memory twice.
    pub(super) fn write_sections(&self, mut put: impl FnMut(Section)) {
        // Every field is named, so that new state cannot be left out of checkpoints by mistake.
        let Self {
            time,
            starts,
            runs,
            senders,
            backlogs,
            next_backlog,
            queues,
            progress,
            keeping,
            inflows,
            lineage,
            marks,
            delay_starts,
            receipt_routes,
            sessions,
            era,
            ordered_grants,
            lookup_records,
            peers,
            terms,
            aliases,
            paused,
            groups,
            fleet,
            orders,
            tokens,
            incidents,
            usage,
            body_files,
            stamps,
            derived: _,
            events: _,
        } = self;
        put(Section::Node {
            time: Frozen::freeze(time),
            starts: *starts,
            runs: runs.clone(),
            next_backlog: *next_backlog,
            era: *era,
        });
        put(Section::Senders(senders.clone()));
        put(Section::LookupBlocks(Frozen::freeze(&lookup_records.blocks)));
        put(Section::Usage(Frozen::freeze(usage)));
        put(Section::Stamps(Frozen::freeze(stamps)));
        for (id, backlog) in backlogs {
            put(Section::Backlog(*id, Frozen::freeze(backlog)));
        }
        for (name, queue) in queues {
            put(Section::Queue(name.clone(), Frozen::freeze(queue)));
        }
        for (lane, progress) in progress {
            put(Section::Progress(*lane, Frozen::freeze(progress)));
        }
        for (lane, keeping) in keeping {
            put(Section::Keeping(*lane, Frozen::freeze(keeping)));
        }
        for (id, inflow) in &inflows.all {
            put(Section::Inflow(*id, Frozen::freeze(inflow)));
        }
        for ((from, lane), (epoch, below)) in &inflows.confirmed {
            put(Section::Confirmed(*from, *lane, *epoch, *below));
        }
        put(Section::Lineage { life: lineage.life, keys_lost_at: lineage.keys_lost_at });
        for (backlog, ends) in &lineage.revived {
            put(Section::Revived(*backlog, *ends));
        }
        for ((from, lane), marks) in marks {
            put(Section::Marks(*from, *lane, Frozen::freeze(marks)));
        }
        for ((from, lane), start) in delay_starts {
            put(Section::DelayStart(*from, *lane, Frozen::freeze(start)));
        }
        for (host, admin_queue) in receipt_routes {
            put(Section::ReceiptRoute(host.clone(), admin_queue.clone()));
        }
        for (id, session) in sessions {
            put(Section::Session(*id, Frozen::freeze(session)));
        }
        for (first, grant) in &ordered_grants.0 {
            put(Section::OrderedGrant(*first, Frozen::freeze(grant)));
        }
        for (name, peer) in peers {
            put(Section::Peer(name.clone(), Frozen::freeze(peer)));
        }
        for (name, terms) in terms {
            put(Section::Terms(name.clone(), Frozen::freeze(terms)));
        }
        for (alias, name) in aliases {
            put(Section::Alias(alias.clone(), name.clone()));
        }
        for (host, queue) in paused {
            put(Section::Paused(host.clone(), queue.clone()));
        }
        for (name, members) in groups {
            put(Section::Group(name.clone(), members.clone()));
        }
        for change in fleet.as_changes() {
            put(Section::Fleet(Frozen::freeze(&change)));
        }
        for change in orders.as_changes() {
            put(Section::Orders(Frozen::freeze(&change)));
        }
        for (hash, token) in tokens {
            put(Section::Token(hash.0, Frozen::freeze(token)));
        }
        for (id, references) in &body_files.references {
            put(Section::BodyFile { id: *id, references: *references });
        }
        for (id, partial) in &body_files.partial {
            put(Section::PartialBody(*id, Frozen::freeze(partial)));
        }
        for incident in incidents {
            put(Section::Incident(Frozen::freeze(incident)));
        }
    }

    pub(super) fn read_section(&mut self, section: Section) {
        match section {
            Section::Node { time, starts, runs, next_backlog, era } => {
                self.time = time.thaw();
                self.starts = starts;
                self.runs = runs;
                self.next_backlog = next_backlog;
                self.era = era;
            }
            Section::Senders(senders) => self.senders = senders,
            Section::LookupBlocks(blocks) => self.lookup_records.blocks = blocks.thaw(),
            Section::Usage(usage) => self.usage = usage.thaw(),
            Section::Stamps(stamps) => self.stamps = stamps.thaw(),
            Section::Backlog(id, backlog) => _ = self.backlogs.insert(id, backlog.thaw()),
            Section::Queue(name, queue) => {
                let mut queue = queue.thaw();
                queue.settings = self.shared_settings(queue.settings);
                self.queues.insert(name, queue);
            }
            Section::Progress(lane, progress) => _ = self.progress.insert(lane, progress.thaw()),
            Section::Keeping(lane, keeping) => _ = self.keeping.insert(lane, keeping.thaw()),
            Section::Inflow(id, inflow) => self.inflows.insert(id, inflow.thaw()),
            Section::Confirmed(from, lane, epoch, below) => {
                self.inflows.confirmed.insert((from, lane), (epoch, below));
            }
            Section::Lineage { life, keys_lost_at } => {
                (self.lineage.life, self.lineage.keys_lost_at) = (life, keys_lost_at);
            }
            Section::Revived(backlog, ends) => _ = self.lineage.revived.insert(backlog, ends),
            Section::Marks(from, lane, marks) => _ = self.marks.insert((from, lane), marks.thaw()),
            Section::DelayStart(from, lane, start) => {
                self.delay_starts.insert((from, lane), start.thaw());
            }
            Section::ReceiptRoute(host, admin_queue) => {
                self.receipt_routes.insert((host, admin_queue));
            }
            Section::Session(id, session) => _ = self.sessions.insert(id, session.thaw()),
            Section::OrderedGrant(first, grant) => {
                self.ordered_grants.0.insert(first, grant.thaw());
            }
            Section::Peer(name, peer) => _ = self.peers.insert(name, peer.thaw()),
            Section::Terms(name, terms) => _ = self.terms.insert(name, terms.thaw()),
            Section::Alias(alias, name) => _ = self.aliases.insert(alias, name),
            Section::Paused(host, queue) => _ = self.paused.insert((host, queue)),
            Section::Group(name, members) => _ = self.groups.insert(name, members),
            Section::Fleet(change) => self.fleet.apply(change.thaw()),
            Section::Orders(change) => self.orders.apply(change.thaw()),
            Section::Token(hash, token) => _ = self.tokens.insert(TokenHash(hash), token.thaw()),
            Section::BodyFile { id, references } => {
                self.body_files.references.insert(id, references);
            }
            Section::PartialBody(id, partial) => {
                self.body_files.partial.insert(id, partial.thaw());
            }
            Section::Incident(incident) => self.incidents.push_back(incident.thaw()),
        }
    }
}
