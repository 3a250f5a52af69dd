//! Sends and settles that take effect together or not at all.

use std::mem;

use waypost_api::{CommitMode, Confirm, Settle, limits};

use crate::answer::Waiter;
use crate::outbox::Draft;
use crate::{
    Client, Destination, Error, ErrorCode, Lease, Message, Received, Result, Sent, Verdict, lock,
};

/// Gathers sends and settles in the client. The node hears of them at [`Self::commit`].
///
/// Dropping it sends nothing, and returns its received messages as a failed attempt.
#[derive(Debug)]
#[must_use = "nothing happens until `commit`"]
pub struct Transaction {
    client: Client,
    /// An error once the transaction cannot be committed, whatever is added.
    draft: Result<Draft>,
    leases: Vec<(Lease, Verdict)>,
}

impl Client {
    /// Begins a transaction. The node hears nothing of it until it is committed.
    pub fn transaction(&self) -> Transaction {
        let confirm = Confirm::with_express(self.shared.options.express);
        let draft = Draft::new(CommitMode::Transaction, confirm);
        Transaction { client: self.clone(), draft: Ok(draft), leases: Vec::new() }
    }
}

impl Transaction {
    /// Fails if the message or the transaction is over its limit. The commit then fails too.
    pub fn send(&mut self, to: &Destination, message: Message) -> Result<()> {
        let fits = lock(&self.client.shared.outbox).check_size(&message);
        self.add(|draft| fits.map(|()| _ = draft.add_send(to, message)))
    }

    /// Removes the message when the transaction commits.
    pub fn complete(&mut self, message: Received) {
        self.settle(message.lease, Verdict::Complete);
    }

    /// Gives this verdict when the transaction commits.
    pub fn settle(&mut self, lease: Lease, verdict: Verdict) {
        let settle = Settle { lease: lease.id(), verdict: verdict.clone() };
        // The commit reports a transaction that has grown too large.
        let _ = self.add(|draft| {
            draft.add_settle(settle);
            Ok(())
        });
        self.leases.push((lease, verdict));
    }

    /// Queues the commit now. The result has an entry for each send.
    ///
    /// If it is refused, the received messages return as a failed attempt.
    pub fn commit(mut self) -> impl Future<Output = Result<Vec<Sent>>> + Send + use<> {
        let attempt = submit(&self.client, mem::replace(&mut self.draft, Ok(Draft::default())));
        async move {
            let result = attempt.await;
            self.conclude(&result);
            result
        }
    }

    /// Sends nothing, and puts the received messages back without charging an attempt.
    pub async fn abort(self) {
        for (lease, _) in self.leases {
            lease.settle(Verdict::Release);
        }
        self.client.flush().await;
    }

    /// Tries to commit, and keeps everything for another try.
    pub(crate) async fn attempt(&self) -> Result<Vec<Sent>> {
        submit(&self.client, self.draft.clone()).await
    }

    pub(crate) fn conclude(self, result: &Result<Vec<Sent>>) {
        for (mut lease, verdict) in self.leases {
            match result {
                Ok(_) => lease.end(&verdict),
                Err(error) => {
                    let error = format!("its transaction failed: {error}");
                    lease.settle(Verdict::Fail { error });
                }
            }
        }
    }

    fn add(&mut self, add: impl FnOnce(&mut Draft) -> Result<()>) -> Result<()> {
        let draft = self.draft.as_mut().map_err(|error| error.clone())?;
        let result = add(draft).and_then(|()| check_limits(draft));
        result.inspect_err(|error| self.draft = Err(error.clone()))
    }
}

fn check_limits(draft: &Draft) -> Result<()> {
    if draft.bytes <= limits::COMMIT_BYTES && draft.items() <= limits::COMMIT_MESSAGES {
        return Ok(());
    }
    let mebibytes = limits::COMMIT_BYTES >> 20;
    let messages = limits::COMMIT_MESSAGES;
    Err(Error::refused(
        ErrorCode::TooLarge,
        format!(
            "the transaction is over the limit of {mebibytes} MiB or {messages} messages; split it"
        ),
    ))
}

pub(crate) fn submit(
    client: &Client,
    draft: Result<Draft>,
) -> impl Future<Output = Result<Vec<Sent>>> + use<> {
    let answer = draft.map(|draft| client.with_outbox(|outbox| outbox.transaction(draft)));
    async move { Waiter::new(answer?).wait().await?.outcomes().map(|sent| Ok(sent?)).collect() }
}
