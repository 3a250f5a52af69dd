//! Calls for a program that moves messages to or from another store, exactly once.

use waypost_api::{Command, CommitMode, Confirm, Feed, Origins, Reply, Settle};

use crate::outbox::Draft;
use crate::transaction::submit;
use crate::{Client, Destination, Error, Lease, Message, Received, Result, Sent, Verdict};

impl Client {
    /// Where `messages` came from, in their order. Refused unless all of them are still leased.
    pub async fn origins(&self, messages: &[Received]) -> Result<Vec<Origins>> {
        if !messages.iter().all(|message| message.lease.is_held()) {
            return Err(Error::lease_lost());
        }
        let leases = messages.iter().map(|message| message.lease.id()).collect();
        match self.call(Command::Origins(leases)).await? {
            Reply::Origins(origins) => Ok(origins),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// For each feed, the position below which none of its messages is delivered again.
    pub async fn final_below(&self, feeds: Vec<Feed>) -> Result<Vec<u64>> {
        match self.call(Command::FinalBelow(feeds)).await? {
            Reply::Positions(positions) => Ok(positions),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Completes the message of `lease` and stores `sends`, all or nothing.
    ///
    /// Unlike in a transaction, the sends travel independently of each other, and a refusal leaves
    /// the lease as it was.
    pub async fn exchange(
        &self,
        lease: &mut Lease,
        sends: impl IntoIterator<Item = (&Destination, Message)>,
    ) -> Result<Vec<Sent>> {
        let mut draft = Draft::new(CommitMode::Atomic, Confirm::AfterSync);
        for (to, message) in sends {
            draft.add_send(to, message);
        }
        draft.add_settle(Settle { lease: lease.id(), verdict: Verdict::Complete });
        let sent = submit(self, Ok(draft)).await?;
        lease.end(&Verdict::Complete);
        Ok(sent)
    }
}
