//! The leases that were lost with a connection, while the program may still be handling their
//! messages.
//!
//! A node that has restarted keeps the ordering groups of such leases from other consumers. It
//! goes on doing so while the leases are renewed, and stops when they are released.

use std::sync::Weak;
use std::time::Duration;

use waypost_api::{Command, Commit, CommitMode, LeaseId, Settle};

use crate::held_leases::HeldLeases;
use crate::{Period, Verdict};

/// How often the node is told about them.
pub(super) const REPORT_EVERY: Duration = Duration::from_millis(200);
/// A renewal must last until the next report.
const SHORTEST_RENEWAL: Period = Period::seconds(1);

#[derive(Default)]
pub(super) struct LostLeases(Vec<(Weak<HeldLeases>, Vec<LeaseId>)>);

impl LostLeases {
    pub(super) fn add(&mut self, holds: impl Iterator<Item = Weak<HeldLeases>>) {
        let unsettled = holds.filter_map(|hold| Some((hold.upgrade()?.unsettled(), hold)));
        let lost = unsettled.filter(|(leases, _)| !leases.is_empty());
        self.0.extend(lost.map(|(leases, hold)| (hold, leases)));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Renews each take of which the program still has a message, and releases the others.
    pub(super) fn reports(&mut self) -> Vec<Command> {
        let mut commands = Vec::new();
        self.0.retain(|(hold, leases)| {
            let hold = hold.upgrade();
            commands.push(match &hold {
                // The leases of one take are renewed together, so one stands for all.
                Some(hold) => Command::Renew {
                    leases: leases[..1].to_vec(),
                    lease: hold.period().max(SHORTEST_RENEWAL),
                },
                None => {
                    let release =
                        |lease: &LeaseId| Settle { lease: *lease, verdict: Verdict::Release };
                    let settles = leases.iter().map(release).collect();
                    Command::Commit(Commit { mode: CommitMode::Each, settles, ..Commit::default() })
                }
            });
            hold.is_some()
        });
        commands
    }
}
