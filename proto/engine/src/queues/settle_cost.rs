//! What a commit's settles add to the log, and what they free.

use std::collections::BTreeSet;

use waypost_api::{Settle, Verdict, limits};
use waypost_storage::DIRTY_ENTRY_BYTES;
use waypost_storage::backlog::Entry;
use waypost_storage::state::State;

use super::leases::Leases;
use crate::messages::ENTRY_CHANGE_BYTES;

/// The record that removes a range of consecutive messages.
const REMOVAL_BYTES: u64 = 24;
/// What a history event or a receipt takes beyond its text and properties.
const REPORT_BYTES: u64 = 128;

/// Upper estimates of what settles add to the log, in bytes. The parts are kept apart because a
/// full disk gives them up one by one.
#[derive(Clone, Copy, Default)]
pub(crate) struct SettleCost {
    /// For completing and releasing.
    pub(crate) removals: u64,
    /// For the other verdicts, without their histories.
    pub(crate) changes: u64,
    /// Histories and receipts, which are left out when the disk has no space for them.
    pub(crate) reports: u64,
}

impl SettleCost {
    /// Settles of unknown leases cost nothing.
    pub(super) fn of(settles: &[Settle], leases: &Leases, state: &State) -> Self {
        let mut cost = Self::default();
        let mut next_in_range = None;
        let mut last_dirtied_page = None;
        for Settle { lease, verdict } in settles {
            let Some((grant, message)) = leases.find(*lease) else { continue };
            let id = grant.terms().backlog;
            if next_in_range != Some((id, message.position)) {
                cost.removals += REMOVAL_BYTES;
            }
            next_in_range = Some((id, message.position + 1));
            let is_plain = message.details.is_none();
            if *verdict == Verdict::Release || (*verdict == Verdict::Complete && is_plain) {
                continue;
            }
            let backlog = &state.backlogs[&id];
            let entry = backlog.entry(message.position).expect("a lease has its entry");
            if *verdict == Verdict::Complete {
                if entry.extra().watched {
                    cost.reports += REPORT_BYTES + u64::from(entry.message.len - entry.body_len);
                }
                continue;
            }
            cost.add_change(entry, verdict);
            // A change to a clean page makes the next checkpoint store the whole page again.
            let key = backlog.page_of(message.position).expect("an entry has its page");
            let page = &backlog.pages[&key];
            if !page.cache.dirty && last_dirtied_page != Some((id, key)) {
                last_dirtied_page = Some((id, key));
                cost.changes += DIRTY_ENTRY_BYTES * u64::from(page.count);
            }
        }
        cost
    }

    pub(crate) fn total(self) -> u64 {
        self.removals + self.changes + self.reports
    }

    fn add_change(&mut self, entry: &Entry, verdict: &Verdict) {
        self.changes += ENTRY_CHANGE_BYTES;
        let (Verdict::Fail { error } | Verdict::Poison { error } | Verdict::Reject { error }) =
            verdict
        else {
            return;
        };
        let earlier_events = entry.extra().history.map_or(0, |span| u64::from(span.len));
        let event = REPORT_BYTES + error.len().min(limits::ERROR_BYTES) as u64;
        self.reports += earlier_events + event;
        if matches!(verdict, Verdict::Reject { .. }) {
            // A dead letter always gets its reason.
            self.changes += earlier_events + event;
        }
        if entry.extra().watched {
            self.reports += REPORT_BYTES + u64::from(entry.message.len);
        }
    }
}

/// The bytes of the messages that `settles` complete.
pub(super) fn bytes_completed_by(settles: &[Settle], leases: &Leases, state: &State) -> u64 {
    // Of two settles for one lease, the first counts.
    let mut seen = BTreeSet::new();
    let completed = settles
        .iter()
        .filter(|settle| seen.insert(settle.lease) && settle.verdict == Verdict::Complete);
    let entries = completed.filter_map(|settle| {
        let (grant, message) = leases.find(settle.lease)?;
        state.backlogs[&grant.terms().backlog].entry(message.position)
    });
    entries.map(Entry::size).sum()
}
