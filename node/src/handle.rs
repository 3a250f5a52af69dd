//! How the node's interfaces reach the engine.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::sync::mpsc;
use waypost_api::wire::client::{Request, Response, Welcome};
use waypost_api::{Caller, Command, Delivery, Error, ErrorCode, Reply, Terms};
use waypost_api::{Host, MachineName};
use waypost_engine::io::ClientId;
use waypost_engine::io::Revocation;

use crate::NodeError;
use crate::budget::{Account, Budget, SMALL_BYTES, Share};
use crate::link::Link;
use crate::standing::Standing;
use crate::tasks::Tasks;
use crate::trust::{Granted, Tls};

/// A client that leaves this much of its answers unread is disconnected at once. Small answers are
/// never held back, so this bounds a client that asks for very many.
const UNREAD_BYTES: usize = 1 << 30;
/// Smaller answers are bounded well enough by the count of open requests.
const COUNTED_ANSWER_BYTES: usize = 256;

/// What reaches the driver from outside, whichever engine is running.
pub(crate) enum Event {
    ClientOpened(ClientId, Caller, Answers),
    Requests(ClientId, Vec<Request>),
    ClientClosed(ClientId),
    LinkAccepted(Box<Link>),
    Joined(Box<Joined>),
    /// What the hub has granted this node is on disk, or could not be stored.
    Granted(Result<Granted, NodeError>),
    Stop,
}

/// The node has joined a network, and its new identity is on disk.
pub(crate) struct Joined {
    pub(crate) tls: Tls,
    pub(crate) inviter: Option<(MachineName, Host)>,
    pub(crate) invited_terms: Terms,
    pub(crate) claim: Option<Bytes>,
    pub(crate) revocations: Vec<Revocation>,
    /// The join request, which is answered once the node runs under the new identity.
    pub(crate) request: (ClientId, u64),
}

/// A running node, as an interface sees it. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Handle {
    /// An interface spawns its tasks here, and they end with the node.
    pub(crate) tasks: Tasks,
    pub(crate) standing: Arc<Standing>,
    shared: Arc<Shared>,
}

struct Shared {
    events: mpsc::UnboundedSender<Event>,
    clients_opened: AtomicU64,
    max_message_bytes: AtomicU64,
    budget: Budget,
}

impl Handle {
    pub(crate) fn new(tls: Tls, max_message_bytes: u64) -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (events, inbox) = mpsc::unbounded_channel();
        let shared = Shared {
            events,
            clients_opened: AtomicU64::new(0),
            max_message_bytes: AtomicU64::new(max_message_bytes),
            budget: Budget::default(),
        };
        let standing = Arc::new(Standing::new(tls));
        (Self { tasks: Tasks::default(), standing, shared: Arc::new(shared) }, inbox)
    }

    /// Opens a client of the engine. Its leases and waiting takes end when it is dropped.
    pub(crate) fn connect(&self, caller: Caller) -> Connection {
        self.connect_on(self.budget().open_account(), caller)
    }

    /// Like [`Self::connect`], for a socket that has an account with the budget already.
    pub(crate) fn connect_on(&self, account: Account, caller: Caller) -> Connection {
        let client = ClientId(self.shared.clients_opened.fetch_add(1, Ordering::Relaxed));
        let (sender, responses) = mpsc::unbounded_channel();
        let held = HeldRequests::default();
        let answers = Answers { sender, account: account.clone(), held: held.clone() };
        self.tell(Event::ClientOpened(client, caller, answers));
        Connection { node: self.clone(), client, responses, account, held }
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.shared.budget
    }

    /// Runs one command on a connection of its own. Dropping the future closes that connection.
    pub(crate) async fn call(&self, caller: Caller, command: Command) -> Result<Reply, Error> {
        self.connect(caller).call(command).await
    }

    pub(crate) fn welcome(&self) -> Welcome {
        let machine = self.standing.tls().member.name.clone();
        let max_message_bytes = self.shared.max_message_bytes.load(Ordering::Relaxed);
        Welcome { machine, max_message_bytes }
    }

    /// Changes the limit that programs are told when they connect.
    pub(crate) fn set_max_message_bytes(&self, limit: u64) {
        self.shared.max_message_bytes.store(limit, Ordering::Relaxed);
    }

    pub(crate) fn tell(&self, event: Event) {
        // Without a driver the event is dropped, which closes what it carries.
        let _ = self.shared.events.send(event);
    }
}

/// One client of the engine. Its owner keeps to `limits::OPEN_REQUESTS`.
pub(crate) struct Connection {
    node: Handle,
    client: ClientId,
    responses: mpsc::UnboundedReceiver<Answer>,
    account: Account,
    held: HeldRequests,
}

/// A response, and its share of the memory budget. Each large body carries a share of its own.
pub(crate) struct Answer {
    pub(crate) response: Response,
    /// To be kept until the response has been written. `None` if it is too small to count.
    pub(crate) share: Option<Share>,
}

/// The shares of unanswered requests, by request id. The driver drops each when it answers, so that
/// the memory is free again even if the client never reads the answer.
#[derive(Clone, Default)]
struct HeldRequests(Arc<Mutex<HashMap<u64, Share>>>);

impl HeldRequests {
    fn shares(&self) -> MutexGuard<'_, HashMap<u64, Share>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    /// Call this before the request is sent.
    pub(crate) fn hold_until_answered(&self, id: u64, share: Share) {
        self.held.shares().insert(id, share);
    }

    /// The requests take effect in order, and are answered in any.
    pub(crate) fn send(&self, requests: Vec<Request>) {
        self.node.tell(Event::Requests(self.client, requests));
    }

    /// `None` once the node has closed the connection; what is unanswered then has an unknown
    /// outcome. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Option<Answer> {
        self.responses.recv().await
    }

    /// Runs one command, while no other is open.
    pub(crate) async fn call(&mut self, command: Command) -> Result<Reply, Error> {
        self.send(vec![Request { id: 0, command }]);
        let Some(Answer { response, .. }) = self.next().await else {
            let cause = "the node stopped before it answered, so the outcome is unknown";
            return Err(Error::new(ErrorCode::StoreFailed, cause));
        };
        response.result
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.responses.is_closed()
    }

    /// A response that is already there.
    pub(crate) fn try_next(&mut self) -> Option<Answer> {
        self.responses.try_recv().ok()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.node.tell(Event::ClientClosed(self.client));
    }
}

/// The driver's end of a [`Connection`].
pub(crate) struct Answers {
    sender: mpsc::UnboundedSender<Answer>,
    account: Account,
    held: HeldRequests,
}

impl Answers {
    /// `false` if the client has left too much unread.
    pub(crate) fn send(&self, id: u64, mut result: Result<Reply, Error>) -> bool {
        self.held.shares().remove(&id);
        let has_room = self.account.unread_bytes() < UNREAD_BYTES;
        let bytes = match &mut result {
            Ok(Reply::Messages(all)) => all.iter_mut().map(|one| self.charge_large_body(one)).sum(),
            other => postcard::experimental::serialized_size(other).unwrap_or(0),
        };
        let share = (bytes >= COUNTED_ANSWER_BYTES).then(|| self.account.charge_answer(bytes));
        // If the connection is gone, its `ClientClosed` is on the way.
        let _ = self.sender.send(Answer { response: Response { id, result }, share });
        has_room
    }

    /// Interfaces write a large body without copying it, so its share goes wherever it does.
    /// Returns the bytes of the delivery that are still to be counted.
    fn charge_large_body(&self, delivery: &mut Delivery) -> usize {
        let bytes = size_of::<Delivery>() + delivery.weight();
        let body = &mut delivery.message.body;
        if body.len() < SMALL_BYTES {
            return bytes;
        }
        *body = self.account.charge_body(std::mem::take(body));
        bytes - body.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_answer_counts_until_it_is_read_and_a_request_until_it_is_answered() {
        let account = Budget::default().open_account();
        let (sender, unread) = mpsc::unbounded_channel();
        let answers = Answers { sender, account: account.clone(), held: HeldRequests::default() };
        answers.held.shares().insert(1, account.intake().finish(UNREAD_BYTES));
        assert!(!account.may_pipeline());

        let earlier = account.charge_answer(UNREAD_BYTES - SMALL_BYTES);
        let taken = [1, 2].map(|id| answers.send(id, Ok(Reply::Contract("x".repeat(SMALL_BYTES)))));
        assert_eq!(taken, [true, false]);
        assert!(account.may_pipeline());
        drop((earlier, unread));
        assert_eq!(account.unread_bytes(), 0);
    }
}
