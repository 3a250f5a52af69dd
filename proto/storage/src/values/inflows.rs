//! Which of other machines' messages this node has not finished with.
//!
//! An entry that another machine keeps a copy of has an [`Origin`]. Adding such an entry holds its
//! origin, and removing the entry releases it. A move within a queue does both in one log frame, so
//! a message is finished exactly when a recorded change has taken it out of its queue.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use super::runs::Runs;
use crate::Map;
use crate::ids::{Epoch, InflowId, Sender};
use crate::units::Position;

/// One epoch of one of another machine's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InflowKey {
    /// The sending machine.
    pub from: Sender,
    /// The sender's number for the lane.
    pub lane: u32,
    /// The run of the sender in which the messages were sent.
    pub epoch: Epoch,
}

/// The messages that have come from one [`InflowKey`], by their positions on the sender's lane.
#[derive(Clone, Debug)]
pub struct Inflow {
    /// Where they come from.
    pub key: InflowKey,
    /// The last position that has arrived.
    pub through: Position,
    /// The messages that are here.
    pub held: Runs,
    /// The messages that a repair has not found, and that the sender has yet to hear of.
    pub gaps: Runs,
    /// This is not stored, since each new link begins with a full report.
    pub(crate) unreported: Option<Unreported>,
}

/// What has been finished since the last report.
#[derive(Clone, Debug)]
pub(crate) struct Unreported {
    within: RangeInclusive<Position>,
    count: u64,
}

impl Inflow {
    /// The finished ranges. They include positions that the sender has skipped.
    pub fn finished(&self) -> Vec<RangeInclusive<Position>> {
        let window = Position::start_of_rank(self.through.rank()) + 1..=self.through;
        let mut unfinished: Vec<_> =
            self.held.within(window.clone()).chain(self.gaps.within(window.clone())).collect();
        unfinished.sort_unstable_by_key(|range| *range.start());
        let mut finished = Vec::new();
        let mut next = *window.start();
        for range in unfinished {
            if next < *range.start() {
                finished.push(next..=*range.start() - 1);
            }
            next = next.max(range.end().saturating_add(1));
        }
        finished.extend(Some(next..=*window.end()).filter(|rest| !rest.is_empty()));
        finished
    }

    /// How many messages have been finished since the last report.
    pub fn unreported_count(&self) -> u64 {
        self.unreported.as_ref().map_or(0, |unreported| unreported.count)
    }

    /// The finished ranges that have grown since the last call, and perhaps some between them. Each
    /// comes whole, since a sender with scattered unprotected messages may have merged its holes.
    pub(crate) fn take_unreported(&mut self) -> Vec<RangeInclusive<Position>> {
        let unreported = self.unreported.take().filter(|unreported| unreported.count > 0);
        let Some(Unreported { within, .. }) = unreported else { return Vec::new() };
        let mut finished = self.finished();
        finished.retain(|range| range.start() <= within.end() && within.start() <= range.end());
        finished
    }

    pub(crate) fn hold(&mut self, range: RangeInclusive<Position>) {
        if let Some(unreported) = &mut self.unreported
            && unreported.within.contains(range.start())
        {
            // The messages have only moved.
            unreported.count = unreported.count.saturating_sub(*range.end() - *range.start() + 1);
        }
        self.held.insert(range);
    }

    pub(crate) fn release(&mut self, range: RangeInclusive<Position>) {
        let mut count = *range.end() - *range.start() + 1;
        let (mut first, mut last) = self.held.remove(range).into_inner();
        if let Some(earlier) = &self.unreported {
            count += earlier.count;
            (first, last) = (first.min(*earlier.within.start()), last.max(*earlier.within.end()));
        }
        self.unreported = Some(Unreported { within: first..=last, count });
    }
}

/// The inflows that have unfinished messages or may get more.
///
/// Invariant: `ids` leads to each inflow of `all` by its key, and has no other keys.
#[derive(Debug, Default)]
pub struct Inflows {
    pub(crate) all: Map<InflowId, Inflow>,
    ids: BTreeMap<InflowKey, InflowId>,
    /// For each sender's lane, the position below which the sender will send nothing again, and the
    /// epoch in which that position lies.
    pub confirmed: Map<(Sender, u32), (Epoch, Position)>,
}

impl Inflows {
    /// The inflow with this number, unless it has ended.
    pub fn get(&self, id: InflowId) -> Option<&Inflow> {
        self.all.get(&id)
    }

    /// The inflow with this key, unless it has ended or never began.
    pub fn find(&self, key: InflowKey) -> Option<&Inflow> {
        self.get(*self.ids.get(&key)?)
    }

    /// The number that the inflow of `key` has, or is to get.
    ///
    /// It follows from the key and not from a counter, so that the entries of an inflow whose record
    /// is lost to damage do not pass for those of the next new one.
    pub fn id_for(&self, key: InflowKey) -> InflowId {
        if let Some(id) = self.ids.get(&key) {
            return *id;
        }
        let hash = (key.epoch.0 as u32) ^ key.from.0.rotate_left(20) ^ key.lane;
        let numbers = (0..).filter_map(|step| NonZeroU32::new(hash.wrapping_add(step)));
        numbers.map(InflowId).find(|id| !self.all.contains_key(id)).expect("a number is free")
    }

    /// Adds an inflow, in place of any with the same number or key.
    pub(crate) fn insert(&mut self, id: InflowId, inflow: Inflow) {
        if let Some(replaced) = self.ids.remove(&inflow.key) {
            self.all.swap_remove(&replaced);
        }
        self.ids.insert(inflow.key, id);
        if let Some(replaced) = self.all.insert(id, inflow) {
            self.ids.remove(&replaced.key);
        }
    }

    /// Notes that messages up to `through` arrive. Returns whether the inflow is new.
    pub(crate) fn advance(&mut self, id: InflowId, key: InflowKey, through: Position) -> bool {
        if let Some(inflow) = self.all.get_mut(&id).filter(|inflow| inflow.key == key) {
            inflow.through = through;
            return false;
        }
        let (held, gaps) = Default::default();
        self.insert(id, Inflow { key, through, held, gaps, unreported: None });
        true
    }

    pub(crate) fn close_gaps(&mut self, key: InflowKey) {
        if let Some(id) = self.ids.get(&key) {
            self.all[id].gaps = Runs::default();
        }
    }

    /// Takes the sender's word that nothing below `below` comes again, and ends the lane's earlier
    /// inflows of which nothing is left.
    pub(crate) fn confirm(&mut self, key: InflowKey, below: Position) {
        self.confirmed.insert((key.from, key.lane), (key.epoch, below));
        let of_lane =
            InflowKey { epoch: Epoch(0), ..key }..=InflowKey { epoch: Epoch(u64::MAX), ..key };
        let all = &mut self.all;
        let has_ended = |other: &InflowKey, id: &mut InflowId| {
            let Inflow { through, held, gaps, .. } = &all[&*id];
            *other != key && *through < below && held.is_empty() && gaps.is_empty()
        };
        let ended: Vec<_> = self.ids.extract_if(of_lane, has_ended).collect();
        ended.into_iter().for_each(|(_, id)| drop(all.swap_remove(&id)));
    }
}
