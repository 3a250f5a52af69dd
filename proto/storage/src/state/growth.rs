//! How much larger the state is than at the last checkpoint.
//!
//! The disk's reserve must hold several checkpoints. If it went by the last one alone, a node could
//! take on many queues or lanes, find its disk full, and then have no room for the checkpoints that
//! free space.

use waypost_api::{Committed, Error, Exception};

use super::State;
use crate::change::Change;

/// A backlog with its place, its next positions and its lane's progress, for names of usual length.
const BACKLOG_BYTES: i64 = 160;
/// A queue's settings, a peer, a token or a receipt route.
const SETTING_BYTES: i64 = 96;
/// A mark, a sender's name, a session without answers, or an answer without texts.
const SMALL_BYTES: i64 = 32;
/// A body file with its count of references.
const BODY_FILE_BYTES: u64 = 20;
/// One run in a set of positions.
pub(super) const RUN_BYTES: i64 = 8;
/// An inflow without its runs, or its lane's confirmation.
pub(super) const INFLOW_BYTES: i64 = 64;
/// The summary of an index page.
pub(super) const PAGE_SUMMARY_BYTES: i64 = 48;

/// What a session's stored answer takes.
pub(super) fn answer_bytes(answer: &Result<Committed, Error>) -> i64 {
    let text_bytes = match answer {
        Err(error) => error.message.len(),
        Ok(committed) => {
            let sends = committed.exceptions.iter().map(|(_, exception)| match exception {
                Exception::Duplicate(id) => id.0.len(),
                Exception::Refused(error) | Exception::RestRefused(error) => error.message.len(),
            });
            sends
                .chain(committed.refused_settles.iter().map(|(_, error)| error.message.len()))
                .sum()
        }
    };
    SMALL_BYTES + text_bytes as i64
}

impl State {
    /// Roughly what `change` adds to every later checkpoint, besides index pages and answers.
    pub(super) fn growth_by(&self, change: &Change) -> i64 {
        match change {
            Change::BacklogOpened { .. } => BACKLOG_BYTES,
            Change::QueueSet { name, .. } if !self.queues.contains_key(name) => SETTING_BYTES,
            Change::Peer { name, .. } if !self.peers.contains_key(name) => SETTING_BYTES,
            Change::Token { token: Some(_), .. } | Change::ReceiptRoute { .. } => SETTING_BYTES,
            Change::PartialBody { id, partial: Some(_) }
                if !self.body_files.partial.contains_key(id) =>
            {
                SETTING_BYTES
            }
            Change::Terms { name, .. } if !self.terms.contains_key(name) => SMALL_BYTES,
            Change::Fleet(change) => self.fleet.growth_by(change),
            Change::Orders(change) => self.orders.growth_by(change),
            Change::SenderMet(_) => SMALL_BYTES,
            Change::Restored { .. } => SETTING_BYTES * self.backlogs.len() as i64,
            Change::Mark { from, lane, .. } if !self.marks.contains_key(&(*from, *lane)) => {
                SMALL_BYTES
            }
            Change::Answered { session, .. } if !self.sessions.contains_key(session) => SMALL_BYTES,
            Change::SessionClosed(session) => self.sessions.get(session).map_or(0, |session| {
                -SMALL_BYTES
                    - session.answers.iter().map(|(_, answer)| answer_bytes(answer)).sum::<i64>()
            }),
            Change::Contract { queue, contract } => {
                let old = self.queues.get(queue).and_then(|queue| queue.contract.as_ref());
                contract.len() as i64 - old.map_or(0, String::len) as i64
            }
            Change::Incident(incident) => incident.text.len() as i64,
            _ => 0,
        }
    }

    /// What the state would take in a checkpoint now, without its index pages and keys.
    pub(crate) fn bare_checkpoint_estimate(&self) -> u64 {
        let new_files = self.body_files.len().saturating_sub(self.derived.checkpoint_body_files);
        self.derived.checkpoint_bytes
            + self.derived.growth.max(0) as u64
            + BODY_FILE_BYTES * new_files as u64
    }
}
