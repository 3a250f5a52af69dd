//! The commands about kept copies, in a line each.

use waypost_api::{Command, Delivery, FinishCounts, KeptView, MessageId, Period, Reply};

use crate::story::expect_reply;
use crate::{Node, World, destination};

/// Whether a message is flagged as possibly doubled.
pub fn is_flagged(found: &Delivery) -> bool {
    found.history.as_ref().is_some_and(|history| history.possibly_doubled)
}

impl World {
    /// The lanes whose receivers report what they have finished with.
    #[track_caller]
    pub fn kept(&mut self, node: Node) -> Vec<KeptView> {
        expect_reply!(Kept, self.call(node, Command::ListKept))
    }

    /// How many of the node's delivered messages it does not know to be finished.
    #[track_caller]
    pub fn unfinished(&mut self, node: Node) -> u64 {
        self.kept(node).iter().map(|lane| lane.kept + lane.unprotected).sum()
    }

    /// Runs until the node knows all but `count` of its delivered messages to be finished.
    #[track_caller]
    pub fn run_until_unfinished(&mut self, node: Node, count: u64) {
        self.run_until("the reports have come", |world| world.unfinished(node) == count);
    }

    #[track_caller]
    pub fn await_finished(
        &mut self,
        node: Node,
        to: &str,
        ids: &[MessageId],
        wait: Period,
    ) -> FinishCounts {
        let command = Command::AwaitFinished { to: destination(to), ids: ids.into(), wait };
        expect_reply!(Finished, self.call(node, command))
    }
}
