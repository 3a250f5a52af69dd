//! Which body files the state needs.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::QueueName;

use crate::audit::{Audit, Inconsistency};
use crate::body::{BodyId, BodyRef, Content};
use crate::ids::Sender;
use crate::units::TimerTime;

/// A body that another machine has begun to send. It survives a restart, so the transfer resumes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartialBody {
    /// The sending machine.
    pub from: Sender,
    /// The sender's number for the lane.
    pub lane: u32,
    /// The queue that the message is bound for.
    pub queue: QueueName,
    /// The sender's name for the file. A checksum alone could match another body of the same length.
    pub source: BodyId,
    /// What the file will hold when it is complete.
    pub expected: Content,
    /// The first bytes of the file, which are known to be on disk.
    pub synced: Content,
    /// When the file was begun, or last synced.
    pub touched: TimerTime,
}

/// The body files that must not be deleted.
///
/// Invariant: a file is referenced or partial, never both. A partial file ends with the change that
/// adds its first entry.
#[derive(Debug, Default)]
pub struct BodyFiles {
    /// How many entries refer to each file.
    pub(crate) references: BTreeMap<BodyId, u64>,
    pub(crate) partial: BTreeMap<BodyId, PartialBody>,
    /// The files that have got their first entry, lost their last one, or ended as partial files.
    /// This is not stored.
    pub(crate) changed: BTreeSet<BodyId>,
}

impl BodyFiles {
    /// Whether any message has its body in this file.
    pub fn is_referenced(&self, id: BodyId) -> bool {
        self.references.contains_key(&id)
    }

    /// The files in which messages have their bodies.
    pub fn referenced(&self) -> impl Iterator<Item = BodyId> {
        self.references.keys().copied()
    }

    /// The files that other machines have begun to send.
    pub fn partial(&self) -> &BTreeMap<BodyId, PartialBody> {
        &self.partial
    }

    /// The full size of the partial files that are bound for `queue`.
    pub fn partial_bytes(&self, queue: &QueueName) -> u64 {
        let bound = self.partial.values().filter(|partial| partial.queue == *queue);
        bound.map(|partial| partial.expected.len).sum()
    }

    pub(crate) fn len(&self) -> usize {
        self.references.len() + self.partial.len()
    }

    pub(crate) fn add_reference(&mut self, file: &BodyRef) {
        let count = self.references.entry(file.id).or_default();
        *count += 1;
        if *count == 1 {
            self.partial.remove(&file.id);
            self.changed.insert(file.id);
        }
    }

    pub(crate) fn remove_reference(&mut self, file: &BodyRef, audit: &mut Audit) {
        match self.references.get_mut(&file.id) {
            Some(count) if *count > 1 => *count -= 1,
            Some(_) => {
                self.references.remove(&file.id);
                self.changed.insert(file.id);
            }
            None => audit.note(Inconsistency::CountBelowZero),
        }
    }

    pub(crate) fn set_partial(&mut self, id: BodyId, partial: Option<PartialBody>) {
        match partial {
            Some(partial) => _ = self.partial.insert(id, partial),
            None => {
                self.partial.remove(&id);
                self.changed.insert(id);
            }
        }
    }
}
