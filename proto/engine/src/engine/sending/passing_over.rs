//! A send to many goes on when one machine's backlog is at `max_outgoing_size`. That machine is
//! passed over: its copy becomes a dead letter in the same commit, and the sender is told.

use std::collections::BTreeMap;

use waypost_api::{Class, Committed};
use waypost_storage::backlog::BacklogId;

use crate::engine::{Engine, Target};

/// A notice names this many machines, and counts the rest.
const NAMED_MACHINES: usize = 10;
const REASON: &str = "the backlog for its machine was at max_outgoing_size when it was sent";

/// The copies of one commit that become dead letters.
#[derive(Default)]
pub(super) struct PassedOver {
    /// By the message's index in the commit: the indexes of the targets in its sending.
    targets_of: BTreeMap<u32, Vec<usize>>,
    /// The first and last index of each run of messages with the same notice.
    notices: Vec<(u32, u32, String)>,
}

impl PassedOver {
    pub(super) fn is_empty(&self) -> bool {
        self.targets_of.is_empty()
    }

    /// The indexes of the targets that message number `index` passes over.
    pub(super) fn targets_of(&self, index: u32) -> &[usize] {
        self.targets_of.get(&index).map_or(&[], Vec::as_slice)
    }

    /// `full` are indexes into `targets`. Messages are added by rising `index`.
    pub(super) fn add(&mut self, index: u32, full: Vec<usize>, targets: &[Target]) {
        let notice = notice(&full, targets);
        match self.notices.last_mut() {
            Some((_, last, text)) if *last + 1 == index && *text == notice => *last = index,
            _ => self.notices.push((index, index, notice)),
        }
        self.targets_of.insert(index, full);
    }

    pub(super) fn tell(&self, committed: &mut Committed) {
        for (first, last, notice) in &self.notices {
            committed.note_passed_over(*first..last + 1, notice.clone());
        }
    }
}

fn notice(full: &[usize], targets: &[Target]) -> String {
    let mut hosts: Vec<_> = full.iter().map(|index| targets[*index].address().host).collect();
    hosts.dedup();
    let named: Vec<String> = hosts.iter().take(NAMED_MACHINES).map(ToString::to_string).collect();
    let more = match hosts.len() - named.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    format!(
        "the backlog for {}{more} is at max_outgoing_size, so the copy for there is a dead letter",
        named.join(", ")
    )
}

impl Engine {
    /// Turns a copy that this commit has added to `lane` into a dead letter.
    pub(super) fn pass_over(&mut self, lane: BacklogId, position: u64) {
        let entry = self.state.backlogs[&lane].entry(position).cloned();
        let subject = self.subject(lane, entry.expect("a page with a new entry is loaded"));
        self.give_up(subject.expect("a new message is in the open frame"), Class::Purged, REASON);
    }
}
