//! The state of one process, kept apart from that which a fork has copied from its parent.
//!
//! A child has none of its parent's threads, and any lock may have been held at the fork. So it
//! never touches inherited state, not even to drop it.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::{io, mem, process};

use pyo3::PyResult;
use pyo3::exceptions::PyRuntimeError;
use tokio::runtime::{Builder, Runtime};

/// News for Python from a thread that must not call it.
pub(crate) enum Event {
    /// The operation that was polled with this token can make progress.
    Woken(u64),
    Warning(String),
    Notice(String),
}

pub(crate) struct Process {
    id: u32,
    /// Runs the connections, and so renews leases while Python is busy.
    pub(crate) runtime: Runtime,
    pub(crate) events: mpsc::Sender<Event>,
    pub(crate) unread_events: Mutex<mpsc::Receiver<Event>>,
    /// Set only in the child of a fork. A chain of these can be read without a lock.
    child: OnceLock<&'static Process>,
}

impl Process {
    /// Starts the runtime at the first call in each process.
    pub(crate) fn current() -> io::Result<&'static Self> {
        static FIRST: OnceLock<&'static Process> = OnceLock::new();
        let (mut latest, mut next) = (None, &FIRST);
        while let Some(known) = next.get() {
            (latest, next) = (Some(*known), &known.child);
        }
        if let Some(own) = latest.filter(|latest| latest.id == process::id()) {
            return Ok(own);
        }
        let started = Self::start()?;
        Ok(next.get_or_init(|| Box::leak(Box::new(started))))
    }

    fn start() -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("waypost").enable_all().build()?;
        let (events, unread) = mpsc::channel();
        let unread_events = Mutex::new(unread);
        Ok(Self { id: process::id(), runtime, events, unread_events, child: OnceLock::new() })
    }
}

/// A value that only the process which made it may use or drop.
pub(crate) struct ProcessLocal<T> {
    owner: u32,
    /// `None` only while it is dropped.
    value: Option<T>,
}

impl<T> ProcessLocal<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { owner: process::id(), value: Some(value) }
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        self.value.as_ref().filter(|_| self.owner == process::id()).ok_or_else(|| {
            PyRuntimeError::new_err("this was begun before a fork, so only the parent can end it")
        })
    }
}

impl<T> ProcessLocal<Mutex<T>> {
    /// Python code must not run under this lock: it could pass the GIL to a thread that then waits
    /// for the lock.
    pub(crate) fn lock(&self) -> PyResult<MutexGuard<'_, T>> {
        Ok(self.get()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.owner != process::id() {
            mem::forget(self.value.take());
        }
    }
}
