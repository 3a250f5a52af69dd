//! Answers a ping: who this is, and whether a queue would take the caller's messages.

use waypost_api::{Caller, LaneState, Pong, QueueName};

use crate::engine::{Engine, Step};
use crate::io::ClientId;
use crate::wire::link::{Answer, Need};

impl Engine {
    pub(crate) fn pong(&mut self, client: ClientId, queue: Option<&QueueName>) -> Step<Pong> {
        let name = self.state.name().clone();
        let caller = match self.caller(client) {
            Some(Caller::Machine(machine)) => machine.clone(),
            _ => name.clone(),
        };
        let answer = queue.map(|queue| self.admit(&caller, queue, Need::default())).transpose()?;
        let obstacle = match answer {
            // A queue's list of senders is about other machines.
            Some(Answer::Wait { state: LaneState::Forbidden, .. }) if caller == name => None,
            Some(Answer::Wait { state, reason }) => Some((state, reason)),
            _ => None,
        };
        Ok(Pong { name, version: env!("CARGO_PKG_VERSION").into(), now: self.now.wall, obstacle })
    }
}
