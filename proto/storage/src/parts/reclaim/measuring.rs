//! The first phase of an evacuation: measuring what it costs to empty each victim.

use std::collections::{BTreeMap, BTreeSet};

use super::victims::{Cost, Victims};
use crate::backlog::{Entry, Page};
use crate::io::Span;

/// The record that announces a stretch of data.
const DATA_RECORD_BYTES: u64 = 8;

/// What a copy of `span` takes in the log.
pub(super) fn bytes_of_copy(span: Span) -> u64 {
    u64::from(span.len) + DATA_RECORD_BYTES
}

/// The record that stores `entry` anew, and what it adds to the next checkpoint.
pub(super) fn cost_of_record(entry: &Entry) -> Cost {
    match entry.extra {
        None => Cost { bytes: 48, entries: 1 },
        Some(_) => Cost { bytes: 80, entries: 4 },
    }
}

/// The costs found so far.
#[derive(Default)]
pub(super) struct Measuring {
    costs: BTreeMap<u64, Cost>,
    /// The spans whose copy is counted, so that a shared body is counted once.
    counted: BTreeSet<Span>,
}

impl Measuring {
    pub(super) fn cost_of(&self, victim: u64) -> Cost {
        self.costs.get(&victim).copied().unwrap_or_default()
    }

    fn charge(&mut self, victims: impl IntoIterator<Item = u64>, cost: Cost) {
        for victim in victims {
            *self.costs.entry(victim).or_default() += cost;
        }
    }

    /// Charges the whole copy of `span` to each victim in which a part of it lies.
    pub(super) fn count_copy(&mut self, span: Span, victims: &Victims) {
        if victims.must_move(span) && self.counted.insert(span) {
            self.charge(victims.holding(span), Cost { bytes: bytes_of_copy(span), entries: 0 });
        }
    }

    /// Counts the copies and records for a loaded page, and the rewriting of the page itself.
    pub(super) fn count_page(&mut self, page: &Page, victims: &Victims) {
        let mut touched: BTreeSet<u64> =
            page.stored.iter().flat_map(|span| victims.holding(*span)).collect();
        for entry in page.entries() {
            entry.spans().for_each(|span| self.count_copy(span, victims));
            let mut holding: Vec<u64> =
                entry.spans().flat_map(|span| victims.holding(span)).collect();
            holding.dedup();
            touched.extend(&holding);
            self.charge(holding, cost_of_record(entry));
        }
        // A dirty page is stored again in any case. But that may be before its entries are copied,
        // so they count towards the next checkpoint all the same.
        let bytes = page.stored.filter(|_| !page.cache.dirty).map_or(0, |span| span.len.into());
        self.charge(touched, Cost { bytes, entries: page.count.into() });
    }
}

#[cfg(test)]
mod tests {
    use super::super::victims::Candidate;
    use super::*;
    use crate::units::LogOffset;

    #[test]
    fn a_shared_body_that_crosses_two_victims_costs_each_of_them_one_whole_copy() {
        let chosen =
            [1, 2, 3].map(|segment| Candidate { segment, padding: 0, cost: Cost::default() });
        let (victims, mut measuring) = (Victims::new(&chosen, 1000), Measuring::default());
        let body = Span { at: LogOffset(1900), len: 1100 };
        measuring.count_copy(body, &victims);
        measuring.count_copy(body, &victims);
        assert_eq!([1, 2, 3].map(|victim| measuring.cost_of(victim).bytes), [1108, 1108, 0]);
    }
}
