//! The node's health: what holds messages up now, and what has happened that a person should know.

use std::collections::BTreeMap;

use waypost_api::{
    Error, ErrorCode, Incident, IncidentKind, Problem, ProblemKinds, QueuePath, Reply, StatusView,
    Timestamp,
};
use waypost_storage::record::Change;

use super::Engine;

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

    pub(super) fn status(&self) -> (StatusView, ProblemKinds) {
        let (mut queued, mut outgoing) = (0, 0);
        for backlog in self.state.backlogs.values() {
            match backlog.path() {
                None => outgoing += backlog.count,
                Some(path)
                    if path.name.is_system()
                        || backlog.is_subqueue(&waypost_api::Subqueue::journal()) => {}
                Some(_) => queued += backlog.count,
            }
        }
        let (problems, kinds) = summarize(&self.problems());
        let status = StatusView {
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
            problems,
            incidents: self.state.incidents.iter().cloned().collect(),
            totals: self.totals,
        };
        (status, kinds)
    }

    fn problems(&self) -> Vec<Problem> {
        let at_limit = self.store_left().filter(|left| *left < 1024).map(|_| self.store_full());
        let mut problems = Vec::new();
        problems.extend(self.space.problem().map(Problem::DiskFull));
        problems.extend(self.lookups.problem().map(Problem::TablesFailed));
        problems.extend(at_limit.map(Problem::StoreLimit));
        let reported = self.problems.iter();
        problems.extend(reported.map(|(topic, text)| Problem::Node { topic, text: text.clone() }));
        problems.extend(self.certificate_problem().into_iter().chain(self.membership_problem()));
        problems.extend(self.queue_problems().chain(self.lane_problems()));
        problems
    }
}

/// The first problems as sentences and as details, and all of them counted by kind.
fn summarize(problems: &[Problem]) -> (Vec<String>, ProblemKinds) {
    let problem_details: Vec<_> = problems.iter().take(SHOWN_PROBLEMS).map(Problem::view).collect();
    let mut sentences: Vec<String> = problem_details.iter().map(|view| view.text.clone()).collect();
    if problems.len() > SHOWN_PROBLEMS {
        let more = problems.len() - SHOWN_PROBLEMS;
        sentences.push(format!("and {more} more; see `waypost outgoing` and `waypost queue list`"));
    }
    let mut problem_counts = BTreeMap::new();
    for problem in problems {
        *problem_counts.entry(problem.kind().to_owned()).or_default() += 1;
    }
    (sentences, ProblemKinds { problem_details, problem_counts })
}
