//! A commit's answer, shared by all the sends and settles in it.

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use waypost_api::{Committed, LeaseId};

use crate::{Error, Result, Sent, lock};

#[derive(Debug, Default)]
pub(crate) struct Answer {
    result: OnceLock<Result<Committed>>,
    wakers: Mutex<Vec<Waker>>,
}

impl Answer {
    pub(crate) fn failed(error: Error) -> Arc<Self> {
        Arc::new(Self { result: OnceLock::from(Err(error)), wakers: Mutex::default() })
    }

    pub(crate) fn resolve(&self, result: Result<Committed>) {
        self.result.get_or_init(|| result);
        let wakers = std::mem::take(&mut *lock(&self.wakers));
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// One task's interest in an answer.
#[derive(Debug)]
pub(crate) struct Waiter {
    answer: Arc<Answer>,
    /// Its place among the answer's wakers.
    place: Option<u32>,
}

impl Waiter {
    pub(crate) fn new(answer: Arc<Answer>) -> Self {
        Self { answer, place: None }
    }

    fn poll(&mut self, context: &Context<'_>) -> Poll<Result<&Committed>> {
        if self.answer.result.get().is_none() {
            let mut wakers = lock(&self.answer.wakers);
            // `resolve` sets the result first and takes the wakers second. So if the result is still
            // missing under this lock, the waker stored here is certain to be woken.
            if self.answer.result.get().is_none() {
                match self.place {
                    Some(place) => wakers[place as usize].clone_from(context.waker()),
                    None => {
                        self.place = Some(wakers.len() as u32);
                        wakers.push(context.waker().clone());
                    }
                }
            }
        }
        let result = self.answer.result.get();
        result.map_or(Poll::Pending, |result| Poll::Ready(result.as_ref().map_err(Error::clone)))
    }

    pub(crate) async fn wait(mut self) -> Result<Committed> {
        std::future::poll_fn(|context| self.poll(context).map_ok(Committed::clone)).await
    }
}

/// Ends when the message is on the node's disk. Dropping it does not take the send back.
#[derive(Debug)]
#[must_use = "the message may be refused; await this to know"]
pub struct PendingSend {
    pub(crate) waiter: Waiter,
    pub(crate) index: u32,
    /// Whether the refusal of an earlier message in its commit also refuses this one.
    pub(crate) in_order: bool,
}

impl Future for PendingSend {
    type Output = Result<Sent>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (index, in_order) = (self.index, self.in_order);
        self.waiter.poll(context).map(|committed| {
            let committed = committed?;
            committed.outcome(index).map_err(|refusal| {
                // The node gives one cause for the rest of the commit, and it is the first one's.
                let follows_refused =
                    in_order && index > 0 && committed.outcome(index - 1).is_err();
                if follows_refused { Error::earlier_refused() } else { refusal.into() }
            })
        })
    }
}

/// Ends when the verdict is on the node's disk. Dropping it does not take the verdict back.
///
/// If a settle fails the message is delivered again, so there is no need to await this.
#[derive(Debug)]
pub struct PendingSettle {
    pub(crate) waiter: Waiter,
    pub(crate) lease: LeaseId,
}

impl Future for PendingSettle {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let own = self.lease;
        self.waiter.poll(context).map(|committed| {
            let refused = committed?.refused_settles.iter().find(|(lease, _)| *lease == own);
            refused.map_or(Ok(()), |(_, refusal)| Err(refusal.clone().into()))
        })
    }
}
