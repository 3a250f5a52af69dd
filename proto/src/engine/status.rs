//! The node's health: what holds messages up now, and what has happened that a person should know.

use super::Engine;
use crate::api::{Incident, IncidentKind, Reply, StatusView};
use crate::record::Change;
use crate::{Error, ErrorCode, QueuePath, Timestamp};

const SHOWN_PROBLEMS: usize = 50;

impl Engine {
    /// Logs an incident and keeps it, unless it is already kept.
    pub(crate) fn report(&mut self, kind: IncidentKind, text: String) {
        if self.state.incidents.iter().all(|incident| incident.text != text) {
            tracing::error!(?kind, "{text}");
            self.record(Change::Incident(Incident { at: self.now.wall, kind, text }));
        }
    }

    pub(super) fn dismiss_incidents(&mut self, through: Timestamp) -> Reply {
        let (seen, later): (Vec<_>, _) =
            self.state.incidents.iter().cloned().partition(|incident| incident.at <= through);
        self.record(Change::IncidentsDismissed);
        later.into_iter().for_each(|incident| self.record(Change::Incident(incident)));
        Reply::Count(seen.len() as u64)
    }

    /// Reports damage, whichever work met it.
    pub(crate) fn note_failure(&mut self, error: &Error) {
        if error.code == ErrorCode::Damaged {
            self.report(IncidentKind::Damage, error.message.clone());
        }
    }

    pub(super) fn status(&self) -> StatusView {
        let (mut queued, mut outgoing) = (0, 0);
        for backlog in self.state.backlogs.values() {
            match backlog.path() {
                None => outgoing += backlog.count,
                Some(path)
                    if path.name.is_system()
                        || backlog.is_subqueue(&crate::Subqueue::journal()) => {}
                Some(_) => queued += backlog.count,
            }
        }
        StatusView {
            name: self.state.name().clone(),
            aliases: self.aliases_of(self.state.name()),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            now: self.now.wall,
            queues: self.state.queues.len() as u64 - 1,
            queued,
            outgoing,
            dead_letters: self
                .state
                .backlog_at(&QueuePath::dead_letter())
                .map_or(0, |backlog| backlog.count),
            message_bytes: self.state.derived.message_bytes,
            disk_bytes: self.space.segments.len() as u64 * self.state.usage.segment_bytes,
            clients: self.clients.len() as u64,
            peers: self.list_peers(),
            problems: self.problems(),
            incidents: self.state.incidents.iter().cloned().collect(),
            totals: self.totals,
        }
    }

    fn problems(&self) -> Vec<String> {
        let at_limit = self.store_left().filter(|left| *left < 1024).map(|_| self.store_full());
        let store = [self.space.problem(), self.lookups.problem(), at_limit]
            .into_iter()
            .flatten()
            .map(|error| error.message);
        let mut problems: Vec<String> = store.chain(self.problems.values().cloned()).collect();
        problems.extend(self.certificate_problem().into_iter().chain(self.membership_problem()));
        problems.extend(self.queue_problems().chain(self.lane_problems()));
        if problems.len() > SHOWN_PROBLEMS {
            let more = problems.len() - SHOWN_PROBLEMS;
            problems.truncate(SHOWN_PROBLEMS);
            problems
                .push(format!("and {more} more; see `waypost outgoing` and `waypost queue list`"));
        }
        problems
    }
}
