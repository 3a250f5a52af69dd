//! The node's health: the problems that hold messages up now, and the incidents that have happened
//! and that a person should know about.

use std::collections::BTreeMap;

use waypost_api::{
    Caller, Health, Period, Problem, ProblemKinds, QueuePath, Reply, StatusView, Subqueue,
    Timestamp,
};
use waypost_storage::SteadyTime;
use waypost_storage::record::Change;
use waypost_storage::state::State;

use super::outages::Outages;
use super::outgoing::Stalls;
use super::{outgoing, peers};
use crate::cx::{Cx, Task};
use crate::directory;
use crate::fleet::Fleet;
use crate::links::Links;
use crate::queues::Queues;
use crate::receivers::Receivers;
use crate::senders::Senders;

const SHOWN_PROBLEMS: usize = 50;
/// How often the node looks at its own health.
const HEALTH_INTERVAL: Period = Period::seconds(5);
/// Less free disk space than this is a problem, even while the log has room in its segments.
const LOW_DISK_MEBIBYTES: u64 = 32;

/// Puts the node's status together from all parts.
#[derive(Default)]
pub(crate) struct Status {
    /// The problems that the node around the engine has reported, by topic.
    reported: BTreeMap<&'static str, String>,
    pub(crate) outages: Outages,
    free_disk_bytes: Option<u64>,
    stalls: Stalls,
    /// When the stalls are next sampled.
    next_sample: SteadyTime,
}

impl Status {
    /// Sets the node's problem under `topic`. Without a text, that problem has ended.
    pub(crate) fn set_problem(&mut self, topic: &'static str, text: Option<String>) {
        match text {
            Some(text) => self.reported.insert(topic, text),
            None => self.reported.remove(topic),
        };
    }

    pub(crate) fn set_free_disk(&mut self, bytes: u64) {
        self.free_disk_bytes = Some(bytes);
    }

    /// Looks for stalled transfers and reports to the hubs, now and for as long as there is a link.
    pub(crate) fn check_health(
        &mut self,
        fleet: &mut Fleet,
        queues: &Queues,
        senders: &Senders,
        receivers: &Receivers,
        links: &Links,
        cx: &mut Cx,
    ) {
        if cx.env.now.steady >= self.next_sample {
            self.next_sample = cx.env.now.steady + HEALTH_INTERVAL;
            self.stalls.sample(HEALTH_INTERVAL, senders, links, cx);
        }
        fleet.report(|cx| self.health(queues, senders, receivers, links, cx), cx);
        if links.has_any() {
            cx.env.schedule.at(self.next_sample, Task::Health);
        }
    }

    fn health(
        &self,
        queues: &Queues,
        senders: &Senders,
        receivers: &Receivers,
        links: &Links,
        cx: &Cx,
    ) -> Health {
        let state = cx.state();
        let mut problems =
            count_by_kind(&self.problems(None, queues, senders, receivers, links, cx));
        if !state.incidents.is_empty() {
            problems.insert("incident".into(), state.incidents.len() as u64);
        }
        Health { free_disk_bytes: self.free_disk_bytes, problems, ..count_messages(state) }
    }

    /// The status as `caller` may see it, and its problems by kind.
    #[expect(clippy::too_many_arguments, reason = "the status is made from every part")]
    pub(crate) fn report(
        &self,
        caller: &Caller,
        client_count: usize,
        queues: &Queues,
        senders: &Senders,
        receivers: &Receivers,
        links: &Links,
        cx: &Cx,
    ) -> (StatusView, ProblemKinds) {
        let state = cx.state();
        let Health { version, queued, outgoing, dead_letters, message_bytes, .. } =
            count_messages(state);
        let (problems, kinds) =
            summarize(&self.problems(Some(caller), queues, senders, receivers, links, cx));
        let status = StatusView {
            name: state.name().clone(),
            aliases: directory::aliases_of(state.name(), state),
            version,
            started_at: cx.env.started_at,
            now: cx.env.now.wall,
            // The system queue is not counted.
            queues: state.queues.len() as u64 - 1,
            queued,
            outgoing,
            dead_letters,
            message_bytes,
            disk_bytes: cx.storage.disk_bytes(),
            clients: client_count as u64,
            peers: peers::list(links, cx),
            problems,
            incidents: state.incidents.iter().cloned().collect(),
            totals: cx.env.totals,
        };
        (status, kinds)
    }

    /// Every problem, with those of the whole node first.
    fn problems(
        &self,
        reader: Option<&Caller>,
        queues: &Queues,
        senders: &Senders,
        receivers: &Receivers,
        links: &Links,
        cx: &Cx,
    ) -> Vec<Problem> {
        let mut problems = cx.storage.problems();
        if !problems.iter().any(|problem| matches!(problem, Problem::DiskFull(_))) {
            problems.extend(self.low_disk());
        }
        let reported = self.reported.iter();
        problems.extend(reported.map(|(topic, text)| Problem::Node { topic, text: text.clone() }));
        problems.extend(peers::problems(links, cx));
        problems.extend(self.outages.problems(reader, cx));
        problems.extend(queues.problems(cx));
        problems.extend(outgoing::problems(senders, links, cx));
        problems.extend(receivers.problems());
        problems.extend(outgoing::unprotected(cx));
        problems.extend(self.stalls.problems(cx));
        problems
    }

    /// The store learns of a full disk only by refusing a message, which a quiet node may never do.
    fn low_disk(&self) -> Option<Problem> {
        self.free_disk_bytes.filter(|free| *free < LOW_DISK_MEBIBYTES << 20)?;
        let text = format!(
            "the disk has less than {LOW_DISK_MEBIBYTES} MiB left, so the node may soon refuse \
             messages; free some space"
        );
        Some(Problem::Node { topic: "disk_low", text })
    }
}

/// The part of the node's health that follows from the durable state alone.
fn count_messages(state: &State) -> Health {
    let dead_letters = state.backlog_at(&QueuePath::dead_letter());
    let mut health = Health {
        version: env!("CARGO_PKG_VERSION").into(),
        dead_letters: dead_letters.map_or(0, |backlog| backlog.count),
        message_bytes: state.derived.message_bytes,
        ..Health::default()
    };
    for backlog in state.backlogs.values().filter(|backlog| backlog.count > 0) {
        match backlog.path() {
            None if backlog.kept_for().is_some() => {}
            None => {
                health.outgoing += backlog.count;
                let oldest = health.oldest_outgoing_at.into_iter().chain(backlog.oldest());
                health.oldest_outgoing_at = oldest.min();
            }
            Some(path) if path.name.is_system() || backlog.is_subqueue(&Subqueue::journal()) => {}
            Some(_) => health.queued += backlog.count,
        }
        if backlog.is_subqueue(&Subqueue::poison()) {
            health.poison += backlog.count;
        }
    }
    health
}

/// Forgets the incidents up to the time `through`, and answers with their number.
pub(crate) fn dismiss_incidents(through: Timestamp, cx: &mut Cx) -> Reply {
    let (seen, later): (Vec<_>, Vec<_>) =
        cx.state().incidents.iter().cloned().partition(|incident| incident.at <= through);
    // The log can only dismiss all incidents, so those that came since are recorded again.
    cx.storage.record(Change::IncidentsDismissed);
    for incident in later {
        cx.storage.record(Change::Incident(incident));
    }
    Reply::Count(seen.len() as u64)
}

/// The first problems as sentences and as details, and all of them counted by kind.
fn summarize(problems: &[Problem]) -> (Vec<String>, ProblemKinds) {
    let problem_details: Vec<_> = problems.iter().take(SHOWN_PROBLEMS).map(Problem::view).collect();
    let mut sentences: Vec<String> = problem_details.iter().map(|view| view.text.clone()).collect();
    if problems.len() > SHOWN_PROBLEMS {
        let more = problems.len() - SHOWN_PROBLEMS;
        sentences.push(format!("and {more} more; see `waypost outgoing` and `waypost queue list`"));
    }
    (sentences, ProblemKinds { problem_details, problem_counts: count_by_kind(problems) })
}

fn count_by_kind(problems: &[Problem]) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for problem in problems {
        *counts.entry(problem.kind().to_owned()).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn problems_beyond_those_shown_are_still_counted() {
        let problem = |number| Problem::Node { topic: "listener", text: format!("port {number}") };
        let (sentences, kinds) =
            summarize(&(0..SHOWN_PROBLEMS + 3).map(problem).collect::<Vec<_>>());
        assert_eq!(kinds.problem_details.len(), SHOWN_PROBLEMS);
        assert_eq!(kinds.problem_counts["listener"], SHOWN_PROBLEMS as u64 + 3);
        assert!(sentences[SHOWN_PROBLEMS].starts_with("and 3 more"), "{sentences:?}");
    }
}
