//! What a commit's sends come to once each is copied to all its targets. This is worked out, and
//! checked against the limits of a commit, before any copy is made.

use bytesize::ByteSize;
use waypost_api::{Commit, Destination, Error, ErrorCode, Message, limits};
use waypost_storage::record::envelope::FILE_REFERENCE_BYTES;
use waypost_storage::state::State;
use waypost_storage::{BodyRef, DIRTY_ENTRY_BYTES};

use crate::directory::Target;

/// An answer lists at most this many refusals one by one, which bounds its size. The next refused
/// send also refuses those after it, and the next refused settle refuses the whole commit.
pub(super) const MAX_REFUSALS: usize = 16_384;
/// The most that one commit may add to the log, with the receipts, journal copies and dead letters
/// that it causes.
const WRITTEN_BYTES: u64 = 2 * limits::COMMIT_BYTES as u64;
/// The record that adds a copy to a backlog.
const COPY_BYTES: u64 = 32;
/// An idempotency key, in its record and in the next checkpoint.
const KEY_BYTES: u64 = 128;
/// A journal copy, a dead letter or a receipt, without what it repeats of its message.
const REPORT_BYTES: u64 = 192;

/// What a commit's settles mean for its sends.
#[derive(Clone, Copy)]
pub(super) struct SettleEffects {
    /// What the settles add to the log.
    pub(super) written_bytes: u64,
    /// The size of the messages that are certain to be removed if the sends are stored.
    pub(super) freed_bytes: u64,
}

/// Upper estimates of what a commit's sends write, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct SendCost {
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
        let local = local as u64;
        let all = targets.len() as u64;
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

    /// One of the messages has its body in `file`, which is on disk already.
    pub(super) fn add_file(&mut self, file: BodyRef, targets: &[Target]) {
        let all = targets.len() as u64;
        self.messages += FILE_REFERENCE_BYTES as u64;
        self.index += (1 + all) * (FILE_REFERENCE_BYTES as u64 + 4 * DIRTY_ENTRY_BYTES);
        self.copies += all * file.content.len;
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

    /// Refuses a commit that is too large. `settles` is what its settles add to the log.
    pub(super) fn check(self, settles: u64) -> Result<(), Error> {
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

/// Refuses a commit with too many copies and settles, without listing any group's members.
pub(super) fn check_copies(commit: &Commit, state: &State) -> Result<(), Error> {
    let copies = commit.sends.iter().map(|sending| {
        let targets = match &sending.to {
            Destination::One(_) => 1,
            // A longer list is refused by itself, as a bad address.
            Destination::List(addresses) => addresses.len().min(limits::DESTINATIONS),
            Destination::Group { group, .. } => state.groups.get(group).map_or(1, Vec::len),
        };
        // The targets of a sending without messages are listed all the same.
        targets.max(1) * sending.messages.len().max(1)
    });
    let limit = limits::COMMIT_MESSAGES;
    if copies.fold(commit.settles.len(), usize::saturating_add) > limit {
        let text = format!("a commit or transaction holds at most {limit} messages; split it");
        return Err(Error::new(ErrorCode::TooLarge, text));
    }
    Ok(())
}
