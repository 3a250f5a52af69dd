//! What callers have asked for and the driver has not transmitted yet, in the order asked.
//!
//! Sends and settles join the last commit in the queue, so all that is asked for while the node
//! is busy shares one frame and one sync.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use waypost_api::wire::client::Welcome;
use waypost_api::{Commit, CommitMode, Confirm, Sending, Settle, UploadId, limits};

use crate::answer::{Answer, PendingSend, Waiter};
use crate::request::Call;
use crate::{Address, Destination, Error, ErrorCode, Message, Options, Result, Verdict};

/// A commit takes no more once it is this large, so that the node can start on it.
const FULL_BYTES: usize = 150 << 10;
const FULL_ITEMS: usize = 8192;
/// Sends are refused while this much has no answer.
const MOST_UNANSWERED_BYTES: usize = 2 * limits::COMMIT_BYTES;
/// About what a send or a settle takes in memory besides its content.
const ITEM_BYTES: usize = 40;

pub(crate) enum Entry {
    Commit(Batch),
    Call(Call),
}

/// A commit that is being put together.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    pub(crate) commit: Commit,
    pub(crate) bytes: usize,
    /// Holds the body of the commit's only message.
    pub(crate) upload: Option<UploadId>,
    messages: u32,
    /// The most copies that its sends can make.
    copies: usize,
}

impl Draft {
    pub(crate) fn new(mode: CommitMode, confirm: Confirm) -> Self {
        Self { commit: Commit { mode, confirm, ..Commit::default() }, ..Self::default() }
    }

    /// Returns the message's index in the commit.
    pub(crate) fn add_send(&mut self, to: &Destination, message: Message) -> u32 {
        self.bytes += ITEM_BYTES + message.weight();
        self.copies += most_copies(to);
        match self.commit.sends.last_mut() {
            Some(sending) if sending.to == *to => sending.messages.push(message),
            _ => {
                self.bytes += destination_bytes(to);
                self.commit.sends.push(Sending { to: to.clone(), messages: vec![message] });
            }
        }
        self.messages += 1;
        self.messages - 1
    }

    pub(crate) fn add_settle(&mut self, mut settle: Settle) {
        self.bytes += ITEM_BYTES;
        if let Verdict::Fail { error } | Verdict::Poison { error } | Verdict::Reject { error } =
            &mut settle.verdict
        {
            error.truncate(error.floor_char_boundary(limits::ERROR_BYTES));
            self.bytes += error.len();
        }
        self.commit.settles.push(settle);
    }

    pub(crate) fn items(&self) -> usize {
        self.messages as usize + self.commit.settles.len()
    }

    /// Whether a send or a settle may still join.
    pub(crate) fn is_open(&self) -> bool {
        !self.commit.mode.is_all_or_nothing()
            && self.upload.is_none()
            && self.bytes < FULL_BYTES
            && self.items() < FULL_ITEMS
            && self.copies < limits::COMMIT_MESSAGES / 2
    }
}

fn destination_bytes(to: &Destination) -> usize {
    let bytes = |address: &Address| {
        ITEM_BYTES + address.host.name().len() + address.queue.name.as_str().len()
    };
    match to {
        Destination::One(address) => bytes(address),
        Destination::List(addresses) => addresses.iter().map(bytes).sum(),
        Destination::Group { group, queue } => group.as_str().len() + queue.as_str().len(),
    }
}

fn most_copies(to: &Destination) -> usize {
    match to {
        Destination::One(_) => 1,
        Destination::List(addresses) => addresses.len(),
        Destination::Group { .. } => limits::DESTINATIONS,
    }
}

pub(crate) struct Batch {
    pub(crate) draft: Draft,
    pub(crate) answer: Arc<Answer>,
}

impl Batch {
    /// Whether it only completes messages, and nobody holds on to its answer.
    pub(crate) fn is_unawaited(&self) -> bool {
        let Commit { sends, settles, .. } = &self.draft.commit;
        Arc::strong_count(&self.answer) == 1
            && sends.is_empty()
            && settles.iter().all(|settle| settle.verdict == Verdict::Complete)
    }
}

pub(crate) struct Outbox {
    pub(crate) entries: VecDeque<Entry>,
    /// Of the commits that are queued or in flight.
    pub(crate) unanswered_bytes: usize,
    /// Answers are given out in order, so this one is the last to come. It is gone once it has.
    pub(crate) last_answer: Weak<Answer>,
    pub(crate) welcome: Welcome,
    /// A send of an in-order client has failed, so no later one may be stored.
    pub(crate) send_failed: bool,
    /// No more sends are taken. Settles are, so that what was received can be given back.
    pub(crate) closing: bool,
    /// The driver has ended.
    pub(crate) closed: bool,
    /// An entry was added, and the driver has not been woken for it.
    pub(crate) grown: bool,
    mode: CommitMode,
    confirm: Confirm,
}

impl Outbox {
    pub(crate) fn new(welcome: Welcome, options: &Options) -> Self {
        Self {
            entries: VecDeque::new(),
            unanswered_bytes: 0,
            last_answer: Weak::new(),
            welcome,
            send_failed: false,
            closing: false,
            closed: false,
            grown: false,
            mode: if options.in_order { CommitMode::InOrder } else { CommitMode::Each },
            confirm: Confirm::with_express(options.express),
        }
    }

    pub(crate) fn send(&mut self, to: &Destination, message: Message) -> PendingSend {
        if let Err(error) = self.admit(&message) {
            return self.refuse(error);
        }
        let (answer, index) = self.join(|draft| draft.add_send(to, message));
        self.pending(answer, index)
    }

    /// The message gets a commit of its own, because a lost upload refuses its whole commit.
    pub(crate) fn send_upload(
        &mut self,
        to: &Destination,
        message: Message,
        upload: UploadId,
    ) -> Result<PendingSend> {
        self.admit(&message)?;
        let mut draft = Draft { upload: Some(upload), ..Draft::new(self.mode, self.confirm) };
        let index = draft.add_send(to, message);
        let answer = Arc::<Answer>::default();
        self.push_batch(Batch { draft, answer: answer.clone() });
        Ok(self.pending(answer, index))
    }

    /// A send that has failed before it was queued.
    pub(crate) fn refuse(&mut self, error: Error) -> PendingSend {
        self.send_failed = true;
        self.pending(Answer::failed(error), 0)
    }

    fn pending(&self, answer: Arc<Answer>, index: u32) -> PendingSend {
        let in_order = self.mode == CommitMode::InOrder;
        PendingSend { waiter: Waiter::new(answer), index, in_order }
    }

    pub(crate) fn settle(&mut self, settle: Settle) -> Arc<Answer> {
        if self.closed {
            return Answer::failed(Error::closed());
        }
        self.join(|draft| draft.add_settle(settle)).0
    }

    pub(crate) fn transaction(&mut self, draft: Draft) -> Arc<Answer> {
        if let Err(error) = self.check_room() {
            return Answer::failed(error);
        }
        let answer = Arc::<Answer>::default();
        self.push_batch(Batch { draft, answer: answer.clone() });
        answer
    }

    pub(crate) fn push(&mut self, entry: Entry) {
        self.entries.push_back(entry);
        self.grown = true;
    }

    /// Whether several sends or settles have joined the last commit, and more may.
    pub(crate) fn is_gathering(&self) -> bool {
        matches!(self.entries.back(), Some(Entry::Commit(Batch { draft, .. }))
            if draft.is_open() && draft.items() > 1)
    }

    pub(crate) fn check_size(&self, message: &Message) -> Result<()> {
        let size = message.body.len();
        let limit = self.welcome.max_message_bytes;
        if size as u64 > limit {
            return Err(Error::refused(
                ErrorCode::TooLarge,
                format!(
                    "the message has {size} bytes, which is over the node's limit of {limit}; \
                     split it, or raise the limit in the node's settings"
                ),
            ));
        }
        if size as u64 > limits::LARGEST_MESSAGE_BYTES {
            let cause = format!(
                "the message has {size} bytes, which is too many to send from memory; stream it \
                 with `Client::send_from`"
            );
            return Err(Error::refused(ErrorCode::TooLarge, cause));
        }
        if message.weight() - size > limits::PROPERTIES_BYTES {
            message.properties().check()?;
        }
        Ok(())
    }

    fn admit(&self, message: &Message) -> Result<()> {
        if self.send_failed && self.mode == CommitMode::InOrder {
            return Err(Error::earlier_refused());
        }
        self.check_room()?;
        self.check_size(message)
    }

    fn check_room(&self) -> Result<()> {
        if self.closing || self.closed {
            return Err(Error::closed());
        }
        if self.unanswered_bytes >= MOST_UNANSWERED_BYTES {
            let cause = "too many sends are unconfirmed; await them, or `Client::ready`, first";
            return Err(Error::refused(ErrorCode::Busy, cause));
        }
        Ok(())
    }

    /// Adds to the last commit if that is still open, and else to a new one.
    fn join<T>(&mut self, add: impl FnOnce(&mut Draft) -> T) -> (Arc<Answer>, T) {
        if let Some(Entry::Commit(batch)) = self.entries.back_mut()
            && batch.draft.is_open()
        {
            let before = batch.draft.bytes;
            let added = add(&mut batch.draft);
            self.unanswered_bytes += batch.draft.bytes - before;
            return (batch.answer.clone(), added);
        }
        let mut draft = Draft::new(self.mode, self.confirm);
        let added = add(&mut draft);
        let answer = Arc::<Answer>::default();
        self.push_batch(Batch { draft, answer: answer.clone() });
        (answer, added)
    }

    fn push_batch(&mut self, batch: Batch) {
        self.unanswered_bytes += batch.draft.bytes;
        self.last_answer = Arc::downgrade(&batch.answer);
        self.push(Entry::Commit(batch));
    }
}
