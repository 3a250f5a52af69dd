//! A send to many goes on when one machine's backlog is at `max_outgoing_size`. That machine is
//! passed over: its copy becomes a dead letter in the same commit, and the sender is told.

use std::collections::BTreeMap;
use std::ops::Range;

use waypost_api::{Class, Committed};
use waypost_storage::Position;
use waypost_storage::backlog::BacklogId;

use crate::cx::Cx;
use crate::directory::Target;
use crate::messages;
use crate::senders::Senders;

/// A notice names this many machines, and counts the rest.
const NAMED_MACHINES: usize = 10;
const REASON: &str = "the backlog for its machine was at max_outgoing_size when it was sent";

/// The copies of one commit that become dead letters.
#[derive(Default)]
pub(super) struct PassedOver {
    /// By the message's index in the commit: the indexes of the targets in its sending.
    targets_of: BTreeMap<u32, Vec<usize>>,
    /// What the sender is told, for each range of messages that pass over the same machines.
    notices: Vec<(Range<u32>, String)>,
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
            Some((range, text)) if range.end == index && *text == notice => range.end += 1,
            _ => self.notices.push((index..index + 1, notice)),
        }
        self.targets_of.insert(index, full);
    }

    /// Adds the notices to the commit's answer.
    pub(super) fn tell(self, committed: &mut Committed) {
        for (range, notice) in self.notices {
            committed.note_passed_over(range, notice);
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

/// Turns a copy that this commit has just added to `lane` into a dead letter.
pub(super) fn pass_over(lane: BacklogId, position: Position, senders: &mut Senders, cx: &mut Cx) {
    let entry = cx.state().backlogs[&lane].entry(position);
    let entry = entry.expect("the copy was added just now").clone();
    let message = messages::load(lane, entry, cx).expect("a new message is in the open frame");
    senders.give_up(message, Class::Purged, REASON, cx);
}
