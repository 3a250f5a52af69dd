//! What one connection holds of the budget.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::pool::{Pool, SMALL_BYTES};
use super::progress::Progress;

/// One connection's handle on the budget. Clones share one account.
#[derive(Clone)]
pub(crate) struct Account(pub(super) Arc<Ledger>);

pub(super) struct Ledger {
    pool: Arc<Pool>,
    balance: Mutex<Balance>,
    pub(super) evicted: CancellationToken,
}

#[derive(Default)]
pub(super) struct Balance {
    /// Bytes of requests that the client has not finished sending.
    arriving: usize,
    /// Bytes of whole requests that the engine has not answered.
    in_engine: usize,
    /// Bytes of answers that the client has not read.
    unread: usize,
    pub(super) waits_for_room: bool,
    /// Whether the request that is arriving has the overdraft.
    pub(super) has_overdraft: bool,
    pub(super) progress: Progress,
}

impl Balance {
    /// The bytes that only the client can free, by reading or by sending the rest.
    pub(super) fn held_by_client(&self) -> usize {
        // While the node itself has stopped reading, the client cannot be blamed for an unfinished
        // request.
        let node_may_not_be_reading = self.waits_for_room || self.in_engine > 0;
        self.unread + if node_may_not_be_reading { 0 } else { self.arriving }
    }
}

impl Ledger {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        Self { pool, balance: Mutex::default(), evicted: CancellationToken::new() }
    }

    pub(super) fn balance(&self) -> MutexGuard<'_, Balance> {
        self.balance.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Account {
    /// Counts an answer that exists already, so this never waits.
    pub(crate) fn charge_answer(&self, bytes: usize) -> Share {
        self.charge(Kind::Unread, bytes)
    }

    /// Counts part of an answer for as long as the returned bytes, or any slice of them, exist.
    pub(crate) fn charge_body(&self, body: Bytes) -> Bytes {
        struct Charged {
            body: Bytes,
            _share: Share,
        }

        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.body
            }
        }

        Bytes::from_owner(Charged { _share: self.charge_answer(body.len()), body })
    }

    /// An account has one intake at a time.
    pub(crate) fn intake(&self) -> Intake {
        Intake(self.charge(Kind::Arriving, 0))
    }

    pub(crate) fn unread_bytes(&self) -> usize {
        self.0.balance().unread
    }

    /// Whether the connection may pass the engine another request before earlier ones are answered.
    pub(crate) fn may_pipeline(&self) -> bool {
        let in_engine = self.0.balance().in_engine;
        in_engine < SMALL_BYTES || !self.0.pool.usage().is_exhausted()
    }

    /// Notes bytes that have crossed the socket, in either direction.
    pub(crate) fn note_progress(&self, bytes: usize) {
        self.0.balance().progress.note_progress(bytes);
    }

    /// Runs the connection's `work`, unless the client is evicted first.
    pub(crate) async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.evicted.run_until_cancelled(work).await
    }

    fn charge(&self, kind: Kind, bytes: usize) -> Share {
        let mut share = Share { ledger: self.0.clone(), kind, bytes: 0, overdraft: None };
        share.resize(bytes);
        share
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Arriving,
    InEngine,
    Unread,
}

/// Bytes that count against the budget until this is dropped.
pub(crate) struct Share {
    ledger: Arc<Ledger>,
    kind: Kind,
    bytes: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Share {
    fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if before == bytes {
            return;
        }
        let adjust = |total: &mut usize| *total = *total - before + bytes;
        match self.kind {
            Kind::Arriving => adjust(&mut self.ledger.balance().arriving),
            Kind::InEngine => adjust(&mut self.ledger.balance().in_engine),
            Kind::Unread => adjust(&mut self.ledger.balance().unread),
        }
        self.ledger.pool.change_usage(|usage| match self.kind {
            Kind::Arriving | Kind::InEngine => adjust(&mut usage.requests),
            Kind::Unread => adjust(&mut usage.answers),
        });
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Counts the request that a connection is reading.
pub(crate) struct Intake(Share);

impl Intake {
    /// Sets how many bytes of unfinished requests the connection holds.
    pub(crate) fn set(&mut self, bytes: usize) {
        if bytes < SMALL_BYTES {
            self.0.resize(0);
            drop(self.take_overdraft());
        } else {
            self.0.resize(bytes);
        }
    }

    /// Waits until the connection may read more, which is the backpressure on large requests.
    ///
    /// While the budget is exhausted, only the connection that holds the overdraft reads on. Its
    /// request can thus finish and free its memory, and then the overdraft passes to the next
    /// connection. Safe to cancel.
    pub(crate) async fn wait_for_room(&mut self) {
        if self.0.bytes == 0 {
            return;
        }
        let ledger = self.0.ledger.clone();
        if !ledger.pool.usage().is_exhausted() {
            return drop(self.take_overdraft());
        }
        if self.0.overdraft.is_some() {
            return;
        }
        let _waiting = Waiting::new(&ledger);
        let mut usage = ledger.pool.watch();
        self.0.overdraft = tokio::select! {
            permit = ledger.pool.overdraft.clone().acquire_owned() => permit.ok(),
            _ = usage.wait_for(|usage| !usage.is_exhausted()) => None,
        };
        ledger.balance().has_overdraft = self.0.overdraft.is_some();
    }

    /// Counts a whole request, which takes `bytes` once it is decoded, until it is answered. The
    /// overdraft goes with it. Call [`Self::set`] afterwards with what is still unfinished.
    pub(crate) fn finish(&mut self, bytes: usize) -> Share {
        let mut share = Account(self.0.ledger.clone()).charge(Kind::InEngine, bytes);
        share.overdraft = self.take_overdraft();
        share
    }

    fn take_overdraft(&mut self) -> Option<OwnedSemaphorePermit> {
        self.0.overdraft.take().inspect(|_| self.0.ledger.balance().has_overdraft = false)
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Marks a connection as waiting for room, until this is dropped.
struct Waiting<'a>(&'a Ledger);

impl<'a> Waiting<'a> {
    fn new(ledger: &'a Ledger) -> Self {
        ledger.balance().waits_for_room = true;
        Self(ledger)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.balance().waits_for_room = false;
    }
}
