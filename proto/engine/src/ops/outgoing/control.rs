//! An operator's controls over forwarding: pause, resume, retry, and forgetting kept copies.

use waypost_api::{Error, Host, Outgoing, QueueName, Reply, Steer};
use waypost_storage::Step;
use waypost_storage::backlog::BacklogId;
use waypost_storage::record::Change;

use super::listing::lanes_of;
use super::reasons::pause_over;
use crate::cx::{Cx, Task};
use crate::directory;
use crate::links::Links;
use crate::senders::{Senders, forget_unfinished};

/// Carries out `Command::Steer`. The reply counts the lanes that it had an effect on, and must wait
/// for the next fsync. Safe to repeat after a wait.
pub(crate) fn steer(
    outgoing: &Outgoing,
    steer: Steer,
    senders: &mut Senders,
    links: &mut Links,
    cx: &mut Cx,
) -> Step<Reply> {
    let host = directory::lane_host(&outgoing.host, cx);
    let queue = outgoing.queue.as_ref();
    let lanes = lanes_of(outgoing, cx);
    validate(&host, queue, &lanes, steer, cx)?;
    if steer == Steer::Forget {
        lanes.iter().try_for_each(|lane| forget_unfinished(*lane, cx))?;
        return Ok(Reply::Count(lanes.len() as u64));
    }
    if steer != Steer::Retry {
        record_pause(&host, queue, steer, senders, cx);
    }
    if steer != Steer::Pause
        && let Some(peer) = directory::member(&host, cx)
    {
        links.dial_afresh(&peer, cx);
    }
    for lane in lanes.iter().copied() {
        if steer == Steer::Retry {
            senders.retry(lane, cx);
        } else {
            cx.env.schedule.now(Task::Lane(lane));
        }
    }
    senders.watchers_mut().wake(&mut cx.env);
    let stays_paused = |lane: BacklogId| resumes(steer) && directory::is_paused(lane, cx.state());
    Ok(Reply::Count(lanes.into_iter().filter(|lane| !stays_paused(*lane)).count() as u64))
}

fn resumes(steer: Steer) -> bool {
    matches!(steer, Steer::Resume | Steer::ResumeHost)
}

fn validate(
    host: &Host,
    queue: Option<&QueueName>,
    lanes: &[BacklogId],
    steer: Steer,
    cx: &Cx,
) -> Result<(), Error> {
    let pauses = &cx.state().paused;
    // A host that was paused may have become this machine since.
    let lifts_pause = resumes(steer) && pauses.iter().any(|(paused, _)| paused == host);
    if directory::is_here(host, cx) && lanes.is_empty() && !lifts_pause {
        let text = format!("{host} is this machine, and nothing is forwarded to it");
        return Err(Error::invalid(text));
    }
    if steer == Steer::ResumeHost && queue.is_some() {
        return Err(Error::invalid("only a machine's own pause is meant, so name no queue"));
    }
    if resumes(steer) && queue.is_some() && pauses.contains(&(host.clone(), None)) {
        let remedy = pause_over(host, None, cx.state()).remedy();
        return Err(Error::invalid(format!("all of {host} is paused; resume it with `{remedy}`")));
    }
    Ok(())
}

/// Sets or lifts a pause.
fn record_pause(
    host: &Host,
    queue: Option<&QueueName>,
    steer: Steer,
    senders: &mut Senders,
    cx: &mut Cx,
) {
    let before = cx.state().paused.clone();
    let paused = steer == Steer::Pause;
    cx.storage.record(Change::Paused { host: host.clone(), queue: queue.cloned(), paused });
    if steer == Steer::ResumeHost {
        // That change has lifted the pauses of the host's queues too, which are meant to stay.
        for (_, queue) in before.iter().filter(|(at, queue)| at == host && queue.is_some()) {
            let queue = queue.clone();
            cx.storage.record(Change::Paused { host: host.clone(), queue, paused: true });
        }
    }
    senders.pause_times_mut().update(&before, &cx.state().paused, cx.env.now.wall);
}
