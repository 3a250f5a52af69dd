//! Answering the clients that wait until their messages are finished.
//!
//! A wait looks its messages up by their ids, one after another, and stays at the first that is not
//! finished. So it follows a message that is sent again, redirected or returned, and costs the
//! sending and settling of messages nothing.

use std::collections::BTreeMap;

use waypost_api::{
    Delivery, Destination, Error, ErrorCode, FinishCounts, MessageId, Period, Reply, Subqueue,
    limits,
};
use waypost_storage::backlog::{BacklogId, Place};
use waypost_storage::state::State;
use waypost_storage::{Stall, SteadyTime, Step};

use crate::cx::{Asker, Cx, Task};
use crate::directory::{self, Target};
use crate::io::ClientId;
use crate::messages;

const MESSAGES_PER_TURN: usize = 256;
/// A wait looks again after an eighth of the time for which it has stood still, within these bounds.
const SHORTEST_PAUSE: Period = Period(10);
const LONGEST_PAUSE: Period = Period(500);

/// The waits that have no answer yet. Each one's [`Task::FinishWait`] is due, stalled or set for a time.
#[derive(Default)]
pub(crate) struct FinishWaits(BTreeMap<Asker, Wait>);

struct Wait {
    targets: Vec<Target>,
    /// The messages that are not counted yet, last first.
    ids: Vec<MessageId>,
    counts: FinishCounts,
    /// How many messages the targets' lanes had lost when the wait began.
    lost_before: u64,
    last_counted: SteadyTime,
    deadline: SteadyTime,
}

/// How one message stands. Of those of its copies, the first in this order counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Outgoing,
    Stored,
    Dead,
    /// It may be among the unprotected messages, which can still be finished.
    Unprotected,
    Unknown,
    Finished,
}

impl FinishWaits {
    /// Starts the wait of a `Command::AwaitFinished`.
    pub(crate) fn begin(
        &mut self,
        asker: Asker,
        to: &Destination,
        ids: &[MessageId],
        wait: Period,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        if ids.len() > limits::AWAITED_MESSAGES {
            let text = format!("wait for at most {} messages at a time", limits::AWAITED_MESSAGES);
            return Err(Error::new(ErrorCode::TooLarge, text));
        }
        let targets: Vec<Target> = directory::targets(to, cx)?.into_iter().collect();
        let wait = Wait {
            lost_before: lost_total(&targets, cx.state()),
            targets,
            ids: ids.iter().rev().copied().collect(),
            counts: FinishCounts::default(),
            last_counted: cx.env.now.steady,
            deadline: cx.env.now.deadline(wait),
        };
        self.0.insert(asker, wait);
        cx.env.schedule.now(Task::FinishWait(asker));
        Ok(())
    }

    /// Runs `Task::FinishWait`, and answers once all messages are counted. Never refuses.
    pub(crate) fn advance(&mut self, asker: Asker, cx: &mut Cx) -> Step<()> {
        let Some(wait) = self.0.get_mut(&asker) else { return Ok(()) };
        let result = match Stall::split_refusal(wait.count(asker, cx))? {
            Ok(()) if !wait.ids.is_empty() => return Ok(()),
            Ok(()) => Ok(Reply::Finished(wait.counts)),
            Err(error) => Err(error),
        };
        self.0.remove(&asker);
        cx.reply_after_sync(asker, result);
        Ok(())
    }

    pub(crate) fn on_client_closed(&mut self, client: ClientId) {
        self.0.retain(|asker, _| asker.client != client);
    }
}

impl Wait {
    /// Counts one turn's share of the messages, and schedules the rest.
    fn count(&mut self, asker: Asker, cx: &mut Cx) -> Step<()> {
        let now = cx.env.now.steady;
        let without_copy = self.standing_without_copy(cx.state());
        for _ in 0..MESSAGES_PER_TURN {
            let Some(id) = self.ids.last() else { return Ok(()) };
            let copies = messages::locate_recorded(*id, cx)?;
            let found = copies.iter().filter_map(|copy| self.standing_of(copy, cx.state()));
            let standing = found.fold(without_copy, Standing::min);
            let may_change =
                matches!(standing, Standing::Outgoing | Standing::Stored | Standing::Unprotected);
            if may_change && now < self.deadline {
                let pause = Period(now.since(self.last_counted).0 / 8);
                let at = self.deadline.min(now + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
                cx.env.schedule.at(at, Task::FinishWait(asker));
                return Ok(());
            }
            *match standing {
                Standing::Outgoing => &mut self.counts.outgoing,
                Standing::Stored => &mut self.counts.stored,
                Standing::Dead => &mut self.counts.dead,
                Standing::Unprotected | Standing::Unknown => &mut self.counts.unknown,
                Standing::Finished => &mut self.counts.finished,
            } += 1;
            self.ids.pop();
            self.last_counted = now;
        }
        cx.env.schedule.next_turn(Task::FinishWait(asker));
        Ok(())
    }

    /// `None` for a copy that says nothing, as in a journal.
    fn standing_of(&self, copy: &Delivery, state: &State) -> Option<Standing> {
        match &state.backlogs[&BacklogId(copy.backlog)].place {
            Place::Lane(_) => Some(Standing::Outgoing),
            Place::Kept(_) => Some(Standing::Stored),
            Place::Queue(path) if path.subqueue == Some(Subqueue::journal()) => None,
            Place::Queue(_) if copy.history.as_ref().is_some_and(|it| it.reason.is_some()) => {
                Some(Standing::Dead)
            }
            Place::Queue(path) => {
                self.targets.contains(&Target::Queue(path.name.clone())).then_some(Standing::Stored)
            }
        }
    }

    /// What it means that a lane has neither a message nor its copy.
    fn standing_without_copy(&self, state: &State) -> Standing {
        let of_lane = |lane: BacklogId| match state.keeping.get(&lane) {
            Some(keeping) if !keeping.unprotected.is_empty() => Standing::Unprotected,
            Some(keeping) if keeping.receiver.life.is_some() => Standing::Finished,
            _ if state.progress[&lane].acked.is_some() => Standing::Unknown,
            _ => Standing::Finished,
        };
        let has_lost = lost_total(&self.targets, state) > self.lost_before;
        let best = if has_lost { Standing::Unknown } else { Standing::Finished };
        lanes_of(&self.targets, state).map(of_lane).fold(best, Standing::min)
    }
}

fn lanes_of<'a>(targets: &'a [Target], state: &'a State) -> impl Iterator<Item = BacklogId> + 'a {
    targets.iter().flat_map(|target| match target {
        Target::Lane { host, queue, .. } => state.lanes_to(host, Some(queue)),
        Target::Queue(_) => Vec::new(),
    })
}

fn lost_total(targets: &[Target], state: &State) -> u64 {
    lanes_of(targets, state)
        .filter_map(|lane| state.keeping.get(&lane))
        .map(|it| it.lost_total)
        .sum()
}
