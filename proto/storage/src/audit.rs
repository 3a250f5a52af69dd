//! Noticing that a change does not fit the state to which it is applied.
//!
//! The same code applies changes on a running node, in recovery and in a repair, but the three must
//! react differently. So that code notes the misfit in an [`Audit`], and goes on as well as it can.
//! A running node then panics, before the change is written. Recovery and repair report it.

use std::fmt;

use crate::ids::{BacklogId, PageId};

/// A way in which a change can contradict the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inconsistency {
    UnknownBacklog(BacklogId),
    BacklogOpenedTwice(BacklogId),
    PageNotLoaded(PageId),
    /// More bytes were released than the segment had live. A count of zero lets it be deleted.
    ReleasedTwice {
        segment: u64,
    },
    /// More messages or bytes were removed than were counted.
    CountBelowZero,
}

impl fmt::Display for Inconsistency {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownBacklog(id) => write!(formatter, "backlog {} does not exist", id.0),
            Self::BacklogOpenedTwice(id) => write!(formatter, "backlog {} exists already", id.0),
            Self::PageNotLoaded((id, key)) => {
                write!(formatter, "page {key} of backlog {} is not loaded", id.0)
            }
            Self::ReleasedTwice { segment } => {
                write!(formatter, "more of segment {segment} was released than was in use")
            }
            Self::CountBelowZero => write!(formatter, "more was removed than was counted"),
        }
    }
}

/// Keeps the first inconsistency that was met.
#[derive(Default)]
pub(crate) struct Audit(Option<Inconsistency>);

impl Audit {
    pub(crate) fn note(&mut self, found: Inconsistency) {
        self.0.get_or_insert(found);
    }

    /// Takes `amount` from `count`, which stops at zero.
    pub(crate) fn subtract(&mut self, count: &mut u64, amount: u64) {
        if amount > *count {
            self.note(Inconsistency::CountBelowZero);
        }
        *count = count.saturating_sub(amount);
    }

    pub(crate) fn first(&self) -> Option<Inconsistency> {
        self.0
    }

    /// For a running node, which must stop rather than write or confirm what rests on a mistake.
    #[track_caller]
    pub(crate) fn assert_clean(self) {
        if let Some(found) = self.0 {
            panic!(
                "a change does not fit the stored state ({found}); if this happens again, stop the \
                 node and run `waypost check --repair`"
            );
        }
    }
}
