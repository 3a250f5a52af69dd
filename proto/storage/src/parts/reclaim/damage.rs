//! The segments that reclaiming must leave alone.

use std::collections::BTreeSet;

use waypost_api::ErrorCode;

use crate::io::Span;
use crate::parts::log::Log;
use crate::schedule::{Stall, Step};

/// The segments with something unreadable in them, which only a repair frees.
#[derive(Default)]
pub(super) struct DamagedSegments(BTreeSet<u64>);

impl DamagedSegments {
    pub(super) fn contains(&self, segment: u64) -> bool {
        self.0.contains(&segment)
    }

    pub(super) fn extend(&mut self, segments: impl IntoIterator<Item = u64>) {
        self.0.extend(segments);
    }

    /// Takes the outcome of reading `span`. Damage is reported and remembered, and gives `None`.
    /// Waits and other failures are passed on.
    pub(super) fn unless_damaged<R>(
        &mut self,
        span: Span,
        read: Step<R>,
        log: &mut Log,
    ) -> Step<Option<R>> {
        match read {
            Err(Stall::Refused(error)) if error.code == ErrorCode::Damaged => {
                self.extend(log.state().usage.segments(span));
                log.report_if_damage(&error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
