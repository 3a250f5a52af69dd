//! What a sender stores about the messages that its receiver has not finished with.

use super::runs::Runs;
use crate::ids::{BacklogId, Epoch};
use crate::units::Position;

/// One lane's account of its delivered messages. A lane has one from its first round with a receiver
/// that reports what it has finished with.
///
/// Invariant: a message that was delivered to such a receiver has a copy, or is unprotected, until it
/// is reported as finished or lost, or goes back on the lane.
#[derive(Clone, Debug)]
pub struct Keeping {
    /// The backlog with the copies, which have the positions that they had on the lane.
    pub copies: BacklogId,
    /// What is known about the receiver.
    pub receiver: Reporting,
    /// The unfinished messages that have no copy.
    pub unprotected: Runs,
    /// How many messages have become unprotected.
    pub unprotected_total: u64,
    /// How many copies have gone back on the lane.
    pub resent_total: u64,
    /// How many unprotected messages the receiver has lost.
    pub lost_total: u64,
}

impl Keeping {
    pub(crate) fn new(copies: BacklogId) -> Self {
        Self {
            copies,
            receiver: Reporting::default(),
            unprotected: Runs::default(),
            unprotected_total: 0,
            resent_total: 0,
            lost_total: 0,
        }
    }
}

/// Whether a lane's receiver reports what it has finished with, and since when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reporting {
    /// The [life](super::Lineage::life) of the receiver's store, or `None` if it does not report.
    pub life: Option<Epoch>,
    /// The last message that was delivered to a receiver which did not report.
    pub unreported_through: Option<Position>,
    /// This node has changed its name since. The receiver has the unfinished messages under the old
    /// one, so it will never report them here, and their marks will be missing.
    pub is_renamed: bool,
}

/// What becomes of a range of a lane's delivered messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyStep {
    /// They leave the lane, and are kept as copies.
    Keep,
    /// They leave the lane, and are unprotected.
    Forgo,
    /// Their copies are given up, and they are unprotected.
    Evict,
    /// Their copies go back to their places on the lane.
    Recall,
    /// Their copies go to the end of the lane, flagged as possibly doubled.
    Refill,
    /// The unprotected ones among them are finished. Finished copies are simply removed.
    Finish,
    /// The unprotected ones among them are lost.
    Lose,
}
