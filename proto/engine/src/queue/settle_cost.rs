//! What a commit's settles add to the log, and what they free.

use std::collections::BTreeSet;

use waypost_api::{LeaseId, Settle, Verdict, limits};
use waypost_storage::backlog::{BacklogId, Entry};

use crate::engine::Engine;
use crate::log::DIRTY_ENTRY_BYTES;

/// The record that removes a run of neighbouring messages.
const REMOVAL_BYTES: u64 = 24;
/// The records that change or move an entry, and its share of the next checkpoint.
pub(crate) const ENTRY_CHANGE_BYTES: u64 = 128 + 4 * DIRTY_ENTRY_BYTES;
/// What an event or a receipt takes beyond its text and properties.
const REPORT_BYTES: u64 = 128;

/// Upper estimates, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct SettleCost {
    /// For completing and releasing.
    pub(crate) removals: u64,
    /// For the other verdicts, without their histories.
    pub(crate) changes: u64,
    /// Histories and receipts, which are left out when the disk has no room for them.
    pub(crate) reports: u64,
}

impl SettleCost {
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

impl Engine {
    /// Where the message of a lease is, and whether it has neither a history nor receipts.
    fn leased_place(&self, lease: LeaseId) -> Option<(BacklogId, u64, bool)> {
        let (first, grant) = self.grant_of(lease)?;
        let held = grant.held[(lease.0 - first) as usize].as_ref()?;
        Some((grant.backlog, held.position, held.is_plain()))
    }

    pub(crate) fn cost_of_settles(&self, settles: &[Settle]) -> SettleCost {
        let mut cost = SettleCost::default();
        let (mut run_goes_on_at, mut last_page) = (None, None);
        for Settle { lease, verdict } in settles {
            let Some((id, position, is_plain)) = self.leased_place(*lease) else { continue };
            if run_goes_on_at.replace((id, position + 1)) != Some((id, position)) {
                cost.removals += REMOVAL_BYTES;
            }
            if *verdict == Verdict::Release || *verdict == Verdict::Complete && is_plain {
                continue;
            }
            let Some(backlog) = self.state.backlogs.get(&id) else { continue };
            let Some((key, entry)) = backlog.page_of(position).zip(backlog.entry(position)) else {
                continue;
            };
            if *verdict != Verdict::Complete {
                cost.add_change(entry, verdict);
                let page = &backlog.pages[&key];
                if !page.cache.dirty && last_page.replace((id, key)) != Some((id, key)) {
                    cost.changes += DIRTY_ENTRY_BYTES * u64::from(page.count);
                }
            } else if entry.extra().watched {
                cost.reports += REPORT_BYTES + u64::from(entry.message.len - entry.body_len);
            }
        }
        cost
    }

    /// The bytes of the messages that `settles` complete.
    pub(crate) fn bytes_completed_by(&self, settles: &[Settle]) -> u64 {
        // Of two settles for one lease, the first counts.
        let mut seen = BTreeSet::new();
        let completed = settles
            .iter()
            .filter(|settle| seen.insert(settle.lease) && settle.verdict == Verdict::Complete);
        let entries = completed.filter_map(|settle| {
            let (backlog, position, _) = self.leased_place(settle.lease)?;
            self.state.backlogs.get(&backlog)?.entry(position)
        });
        entries.map(|entry| u64::from(entry.message.len)).sum()
    }
}
