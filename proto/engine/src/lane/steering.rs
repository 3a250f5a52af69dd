//! An operator's controls: pause, resume and retry.

use waypost_api::{Error, Outgoing, QueueName, Reply, Steer};
use waypost_storage::record::Change;

use crate::engine::Engine;

impl Engine {
    pub(crate) fn steer(&mut self, outgoing: &Outgoing, steer: Steer) -> Result<Reply, Error> {
        let (host, lanes) = (self.lane_host(&outgoing.host), self.lanes_of(outgoing));
        let queue: Option<QueueName> = outgoing.queue.clone();
        // A host that was paused may have become this machine since.
        let resumes = matches!(steer, Steer::Resume | Steer::ResumeHost);
        let lifts_pause = resumes && self.state.paused.iter().any(|(at, _)| *at == host);
        if self.is_here(&host) && lanes.is_empty() && !lifts_pause {
            return Err(Error::invalid(format!(
                "{host} is this machine, and nothing is forwarded to it"
            )));
        }
        if steer == Steer::ResumeHost && queue.is_some() {
            return Err(Error::invalid("only a machine's own pause is meant, so name no queue"));
        }
        if resumes && queue.is_some() && self.state.paused.contains(&(host.clone(), None)) {
            let remedy = self.pause_over(&host, None).remedy();
            return Err(Error::invalid(format!(
                "all of {host} is paused; resume it with `{remedy}`"
            )));
        }
        if steer != Steer::Retry {
            let before = self.state.paused.clone();
            self.record(Change::Paused {
                host: host.clone(),
                queue,
                paused: steer == Steer::Pause,
            });
            // Resuming a host lifts the pauses of its queues too, so those that stay are set again.
            for (_, queue) in before.iter().filter(|(at, _)| *at == host) {
                if steer == Steer::ResumeHost && queue.is_some() {
                    let (host, queue) = (host.clone(), queue.clone());
                    self.record(Change::Paused { host, queue, paused: true });
                }
            }
            self.lanes.pause_times.update(&before, &self.state.paused, self.now.wall);
        }
        if let Some(peer) = self.member(&host).filter(|_| steer != Steer::Pause) {
            self.dial_afresh(&peer);
        }
        for lane in &lanes {
            if let (Steer::Retry, Some(until)) = (steer, &mut self.outbound(*lane).rests_until) {
                *until = 0;
            }
            self.wake_lane(*lane);
        }
        self.wake_watchers();
        let steered = lanes.iter().filter(|lane| !(resumes && self.is_paused(**lane)));
        Ok(Reply::Count(steered.count() as u64))
    }
}
