//! What a node keeps about its fleet.

use std::collections::BTreeMap;

use waypost_api::{FleetTarget, Health, MachineName, Period, Timestamp};

/// The durable state of the fleet. It changes only by a [`FleetChange`].
#[derive(Debug, Default)]
pub struct FleetState {
    /// The members that have had a link to this node.
    pub members: BTreeMap<MachineName, MemberRecord>,
    /// For how long machines may be without a link, where an operator has set that.
    pub expected: BTreeMap<FleetTarget, Period>,
}

/// What a hub knows about one member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberRecord {
    /// Whether it has a link in this run.
    pub linked: bool,
    /// The latest moment at which it is known to have had a link.
    pub last_seen: Timestamp,
    /// Its latest report and when that came, with all times on this node's clock.
    pub report: Option<(Timestamp, Health)>,
}

/// One change of the [`FleetState`].
#[derive(Clone, Debug)]
pub enum FleetChange {
    /// Replaces what is known about a member.
    Member {
        /// The member.
        name: MachineName,
        /// What is known.
        record: Box<MemberRecord>,
    },
    /// Every linked member is seen at this time. After a crash, the latest one says when they were.
    RollCall(Timestamp),
    /// Sets for how long machines may be without a link.
    Expected {
        /// The machines.
        target: FleetTarget,
        /// `None` takes the setting back.
        within: Option<Period>,
    },
}

/// A member's record, for a name and a report of usual length.
const MEMBER_BYTES: i64 = 96;
const SMALL_BYTES: i64 = 32;

impl FleetState {
    pub(crate) fn apply(&mut self, change: FleetChange) {
        match change {
            FleetChange::Member { name, record } => _ = self.members.insert(name, *record),
            FleetChange::RollCall(at) => {
                for member in self.members.values_mut().filter(|member| member.linked) {
                    member.last_seen = at;
                }
            }
            FleetChange::Expected { target, within: Some(within) } => {
                self.expected.insert(target, within);
            }
            FleetChange::Expected { target, within: None } => _ = self.expected.remove(&target),
        }
    }

    /// No link outlasts a run.
    pub(crate) fn start_run(&mut self) {
        self.members.values_mut().for_each(|member| member.linked = false);
    }

    /// Forgets a machine that has been removed from the peer table.
    pub(crate) fn forget_machine(&mut self, name: &MachineName) {
        self.members.remove(name);
        self.expected.remove(&FleetTarget::Machine(name.clone()));
    }

    /// The changes that make this state out of an empty one, which is how a checkpoint holds it.
    pub(crate) fn as_changes(&self) -> impl Iterator<Item = FleetChange> {
        let Self { members, expected } = self;
        let members = members.iter().map(|(name, record)| FleetChange::Member {
            name: name.clone(),
            record: Box::new(record.clone()),
        });
        let expected = expected.iter().map(|(target, within)| FleetChange::Expected {
            target: target.clone(),
            within: Some(*within),
        });
        members.chain(expected)
    }

    /// Roughly what `change` adds to every later checkpoint.
    pub(crate) fn growth_by(&self, change: &FleetChange) -> i64 {
        match change {
            FleetChange::Member { name, .. } if !self.members.contains_key(name) => MEMBER_BYTES,
            FleetChange::Expected { within: Some(_), .. } => SMALL_BYTES,
            _ => 0,
        }
    }
}
