//! What a commit's sends come to once each is copied to all its targets. This is worked out, and
//! checked against the limits of a commit, before any copy is made.

use bytesize::ByteSize;
use waypost_api::{Commit, Destination, Error, ErrorCode, Message, limits};
use waypost_storage::record::envelope;

use crate::engine::commit::too_many;
use crate::engine::{Engine, Target};
use crate::log::DIRTY_ENTRY_BYTES;

/// The most that one commit may add to the log, with the receipts, journal copies and dead letters
/// that it causes.
const WRITTEN_BYTES: u64 = 2 * limits::COMMIT_BYTES as u64;
/// The record that adds a copy to a backlog.
const COPY_BYTES: u64 = 32;
/// An idempotency key, in its record and in the next checkpoint.
const KEY_BYTES: u64 = 128;
/// A journal copy, a dead letter or a receipt, without what it repeats of its message.
const REPORT_BYTES: u64 = 192;

/// What `message` counts against quotas and size limits.
pub(super) fn stored_bytes(message: &Message) -> u64 {
    (message.weight() + envelope::OVERHEAD_BYTES) as u64
}

/// Upper estimates, in bytes.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct SendCost {
    /// The messages themselves, each once.
    messages: u64,
    /// Keys, receipts, journal copies and dead letters.
    side_effects: u64,
    /// The index entries of all copies.
    index: u64,
    /// The bodies and properties of all copies, by which quotas and limits grow.
    pub(super) copies: u64,
}

impl SendCost {
    pub(super) fn add_sending(&mut self, messages: &[Message], targets: &[Target]) {
        let local = targets.iter().filter(|target| matches!(target, Target::Queue(_))).count();
        let (all, local) = (targets.len() as u64, local as u64);
        for message in messages {
            let weight = message.weight() as u64;
            self.messages += weight;
            self.copies += all * weight;
            let Some(properties) = message.properties.as_deref() else {
                self.index += all * (COPY_BYTES + DIRTY_ENTRY_BYTES);
                continue;
            };
            // An entry with timers or receipts counts as four.
            self.index += all * (COPY_BYTES + 4 * DIRTY_ENTRY_BYTES);
            let receipt = REPORT_BYTES + weight - message.body.len() as u64;
            self.side_effects += u64::from(properties.key.is_some()) * KEY_BYTES
                + u64::from(properties.journal) * local * REPORT_BYTES
                + u64::from(properties.receipts.arrived) * local * receipt;
        }
    }

    /// `count` copies of `message` become dead letters. Each receipt for one repeats the body.
    pub(super) fn add_dead_letters(&mut self, message: &Message, count: usize) {
        let receipt = u64::from(message.properties().receipts.not_arrived)
            * (REPORT_BYTES + message.weight() as u64);
        self.side_effects += count as u64 * (2 * REPORT_BYTES + receipt);
    }

    /// The disk space that the sends need.
    pub(super) fn on_disk(self) -> u64 {
        self.messages + self.side_effects + self.index
    }

    /// `settles` is what the same commit's settles add to the log.
    pub(in crate::engine) fn check(self, settles: u64) -> Result<(), Error> {
        let text = if self.messages > limits::COMMIT_BYTES as u64 {
            let limit = ByteSize(limits::COMMIT_BYTES as u64);
            format!("a commit or transaction holds at most {limit}; split it")
        } else if self.messages + self.side_effects + settles > WRITTEN_BYTES {
            format!(
                "with its receipts, histories and dead letters, a commit or transaction writes at \
                 most {}; split it",
                ByteSize(WRITTEN_BYTES)
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::TooLarge, text))
    }
}

impl Engine {
    /// Refuses a commit with too many copies, without listing any group's members.
    pub(in crate::engine) fn check_copies(&self, commit: &Commit) -> Result<(), Error> {
        let copies = commit.sends.iter().map(|sending| {
            let targets = match &sending.to {
                Destination::One(_) => 1,
                // A longer list is refused by itself, as a bad address.
                Destination::List(addresses) => addresses.len().min(limits::DESTINATIONS),
                Destination::Group { group, .. } => {
                    self.state.groups.get(group).map_or(1, Vec::len)
                }
            };
            // The targets of a sending without messages are listed all the same.
            targets.max(1) * sending.messages.len().max(1)
        });
        match copies.fold(commit.settles.len(), usize::saturating_add) {
            ..=limits::COMMIT_MESSAGES => Ok(()),
            _ => Err(too_many()),
        }
    }
}
