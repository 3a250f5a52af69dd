//! Answering the clients that wait until their messages have left this node.

use waypost_api::{Command, Destination, Error, LaneState, LaneView, Period, Priority, Reply};

use super::listing::lane_view;
use super::reasons::wait_reason;
use crate::cx::{Asker, Cx, Task};
use crate::directory::{self, Target};
use crate::links::Links;
use crate::senders::{Goal, Senders, Until, Watcher};

/// The fields of `Command::AwaitDelivery` or `Command::AwaitDeliveryAt`.
pub(crate) struct AwaitDelivery<'a> {
    pub(crate) to: &'a Destination,
    /// Each priority has a lane of its own. If one is named, the others are not waited for.
    pub(crate) priority: Option<Priority>,
    pub(crate) wait: Period,
    pub(crate) or_blocked: bool,
}

impl<'a> AwaitDelivery<'a> {
    /// What `command` waits for, if it is a wait for delivery.
    pub(crate) fn of(command: &'a Command) -> Option<Self> {
        match *command {
            Command::AwaitDelivery { ref to, wait, or_blocked } => {
                Some(Self { to, priority: None, wait, or_blocked })
            }
            Command::AwaitDeliveryAt { ref to, priority, wait, or_blocked } => {
                Some(Self { to, priority: Some(priority), wait, or_blocked })
            }
            _ => None,
        }
    }
}

/// Starts to wait for the messages that are now on the lanes to a destination.
/// [`answer_watchers`] replies.
pub(crate) fn watch(
    asker: Asker,
    request: AwaitDelivery<'_>,
    senders: &mut Senders,
    cx: &mut Cx,
) -> Result<(), Error> {
    let state = cx.state();
    let mut goals = Vec::new();
    for target in directory::targets(request.to, cx)? {
        let Target::Lane { host, queue, .. } = target else { continue };
        for lane in state.lanes_to(&host, Some(&queue)) {
            let priority = directory::lane_key(lane, state).priority;
            if request.priority.is_none_or(|wanted| wanted == priority) {
                goals.push(Goal { lane, end: state.backlogs[&lane].next_position(priority) });
            }
        }
    }
    let until = if request.or_blocked { Until::DeliveredOrBlocked } else { Until::Delivered };
    let deadline = cx.env.now.deadline(request.wait);
    let watchers = senders.watchers_mut();
    watchers.add(Watcher { asker, goals, until, deadline });
    watchers.wake(&mut cx.env);
    Ok(())
}

/// Runs `Task::Watchers`: replies to each watcher whose wait is over.
pub(crate) fn answer_watchers(senders: &mut Senders, links: &Links, cx: &mut Cx) {
    for watcher in senders.watchers_mut().take_all() {
        if keeps_waiting(&watcher, senders, links, cx) {
            cx.env.schedule.at(watcher.deadline, Task::Watchers);
            senders.watchers_mut().add(watcher);
            continue;
        }
        let goals = watcher.goals.iter();
        let views: Vec<_> = goals.filter_map(|goal| shortfall(goal, senders, links, cx)).collect();
        // The client will look for the dead letter, which can be found only once it is on disk.
        if views.iter().any(|view| view.last_given_up.is_some()) {
            cx.reply_after_sync(watcher.asker, Ok(Reply::Outgoing(views)));
        } else {
            cx.env.reply(watcher.asker, Ok(Reply::Outgoing(views)));
        }
    }
}

fn keeps_waiting(watcher: &Watcher, senders: &Senders, links: &Links, cx: &Cx) -> bool {
    let is_worth_waiting_for = |goal: &Goal| match watcher.until {
        Until::Delivered => true,
        Until::DeliveredOrBlocked => {
            !wait_reason(goal.lane, senders, links, cx).state().is_blocked()
        }
    };
    let mut unreached = watcher.goals.iter().filter(|goal| !goal.is_reached(cx.state()));
    cx.env.now.steady < watcher.deadline && unreached.any(is_worth_waiting_for)
}

/// The lane's view, if awaited messages are still on it or it has given a message up.
fn shortfall(goal: &Goal, senders: &Senders, links: &Links, cx: &Cx) -> Option<LaneView> {
    let view = lane_view(goal.lane, senders, links, cx);
    if !goal.is_reached(cx.state()) {
        return Some(view);
    }
    // Whatever the lane holds now came after the wait began, and is not this client's concern.
    let has_given_up = view.last_given_up.is_some();
    has_given_up.then_some(LaneView { messages: 0, bytes: 0, state: LaneState::Idle, ..view })
}
