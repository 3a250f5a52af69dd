//! Requests other than commits: each has a frame and an answer of its own.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use waypost_api::{Command, Reply};

use crate::held_leases::HeldLeases;
use crate::{Delivery, Error, Period, Result};

/// A node closes the connection when it cannot read a request, such as one from a later version.
/// A call is given up after this many such hang-ups in a row, which restarts are too slow to cause.
const MOST_HANG_UPS: u32 = 10;
/// A connection that outlasts a call's transmission by this long did not end because of that call.
const HANG_UP_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Call {
    /// Even; commits have the odd ids.
    pub(crate) id: u64,
    pub(crate) command: Command,
    pub(crate) asker: Asker,
    asked_at: Instant,
    transmitted_at: Instant,
    /// Connections in a row that ended right after this call was transmitted.
    hang_ups: u32,
    cancelled: Arc<AtomicBool>,
}

/// Passes the answer to a take on to the program. Returns the leases that now need renewing.
pub(crate) type OnTaken =
    Box<dyn FnOnce(Result<Vec<Delivery>>) -> Option<Arc<HeldLeases>> + Send + Sync>;

/// Who gets the answer.
pub(crate) enum Asker {
    Caller(oneshot::Sender<Result<Reply>>),
    Taker(OnTaken),
    Renewal(Weak<HeldLeases>),
    Nobody,
}

/// Whether `command` is a take or a peek.
pub(crate) fn asks_for_messages(command: &Command) -> bool {
    use Command::{Peek, PeekStreaming, Take, TakeBlameless, TakeStreaming};
    matches!(command, Take(_) | Peek(_) | TakeStreaming(_) | TakeBlameless(_) | PeekStreaming(_))
}

impl Call {
    pub(crate) fn new(counter: &AtomicU64, command: Command, asker: Asker) -> Self {
        let id = 2 * counter.fetch_add(1, Ordering::Relaxed);
        let now = Instant::now();
        let cancelled = Arc::default();
        Self { id, command, asker, asked_at: now, transmitted_at: now, hang_ups: 0, cancelled }
    }

    /// Hands over the answer. Returns the leases that now need renewing.
    ///
    /// The outbox must not be locked if there are messages: those that nobody waits for are
    /// released from here.
    pub(crate) fn answer(self, result: Result<Reply>) -> Option<Arc<HeldLeases>> {
        match (self.asker, result) {
            (Asker::Caller(caller), result) => drop(caller.send(result)),
            (Asker::Taker(on_taken), Ok(Reply::Messages(messages))) => {
                return on_taken(Ok(messages));
            }
            (Asker::Taker(on_taken), Ok(_)) => return on_taken(Err(Error::unexpected_reply())),
            (Asker::Taker(on_taken), Err(error)) => return on_taken(Err(error)),
            (Asker::Renewal(hold), Ok(Reply::Lost(leases))) => hold.upgrade()?.lose(leases),
            (Asker::Renewal(_) | Asker::Nobody, _) => {}
        }
        None
    }

    /// Setting this flag cancels the call, also after it has left the outbox.
    pub(crate) fn cancelled_flag(&self) -> Arc<AtomicBool> {
        self.cancelled.clone()
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Acquire)
    }

    /// Answers a cancelled take or peek that the node does not have.
    pub(crate) fn answer_empty(self) {
        self.answer(Ok(Reply::Messages(Vec::new())));
    }

    /// Whether it does no harm to ask twice.
    pub(crate) fn is_repeatable(&self) -> bool {
        use Command::*;
        matches!(
            self.command,
            Take(_)
                | Peek(_)
                | TakeStreaming(_)
                | TakeBlameless(_)
                | FinalBelow(_)
                | PeekStreaming(_)
                | ReadBody(_)
                | BeginUpload { .. }
                | AwaitDelivery { .. }
                | AwaitDeliveryAt { .. }
                | AwaitFinished { .. }
                | ListKept
                | ListOutages
                | Locate(_)
                | ShowOutgoing(_)
                | ShowQueue(_)
                | ListQueues
                | Trace(_)
                | ListOutgoing
                | OutgoingReport
                | StatusReport
                | ListPeers
                | PeerReport
                | ListGroups
                | ReadContract(_)
                | ListTokens
                | WhoAmI
                | IsHere(_)
                | Status
        )
    }

    /// Whether the node may keep it unanswered for long.
    pub(crate) fn waits(&self) -> bool {
        asks_for_messages(&self.command)
            || matches!(
                self.command,
                Command::AwaitDelivery { .. }
                    | Command::AwaitDeliveryAt { .. }
                    | Command::AwaitFinished { .. }
            )
    }

    /// Notes that the connection ended before the answer. Returns whether the node hangs up
    /// whenever it gets this call.
    pub(crate) fn count_hang_up(&mut self) -> bool {
        let is_prompt = self.transmitted_at.elapsed() < HANG_UP_TIME;
        self.hang_ups = if is_prompt { self.hang_ups + 1 } else { 0 };
        self.hang_ups >= MOST_HANG_UPS
    }

    /// Readies the call for transmission: takes the time that has passed off the command's wait.
    pub(crate) fn prepare(&mut self) {
        self.transmitted_at = Instant::now();
        let wait = match &mut self.command {
            Command::Take(take) | Command::TakeStreaming(take) | Command::TakeBlameless(take) => {
                &mut take.wait
            }
            Command::Peek(peek) | Command::PeekStreaming(peek) => &mut peek.wait,
            Command::AwaitDelivery { wait, .. }
            | Command::AwaitDeliveryAt { wait, .. }
            | Command::AwaitFinished { wait, .. } => wait,
            _ => return,
        };
        *wait = Period(wait.0.saturating_sub(self.asked_at.elapsed().as_millis() as u64));
        self.asked_at = Instant::now();
    }
}
