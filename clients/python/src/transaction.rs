//! Sends and completions that take effect together or not at all.

use std::sync::Mutex;

use futures_util::TryFutureExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use waypost_client::Verdict;

use crate::errors::exception;
use crate::lease::Lease;
use crate::operation::Operation;
use crate::outgoing::{Outgoing, Sent};
use crate::process::ProcessLocal;

/// Gathers sends. The leases stay with Python until the commit, so that it can fail them with the
/// text of an exception.
#[pyclass(frozen, module = "waypost._native")]
pub(crate) struct Transaction(ProcessLocal<Mutex<Option<waypost_client::Transaction>>>);

impl Transaction {
    pub(crate) fn new(transaction: waypost_client::Transaction) -> Self {
        Self(ProcessLocal::new(Mutex::new(Some(transaction))))
    }
}

#[pymethods]
impl Transaction {
    fn send(&self, outgoing: &Outgoing) -> PyResult<()> {
        let mut transaction = self.0.lock()?;
        let transaction = transaction.as_mut().ok_or_else(ended)?;
        transaction.send(&outgoing.to, outgoing.message.clone()).map_err(exception)
    }

    /// Queues the commit now, with these messages completed.
    fn commit(&self, leases: Vec<Bound<'_, Lease>>) -> PyResult<Operation> {
        let mut transaction = self.0.lock()?.take().ok_or_else(ended)?;
        for lease in leases {
            transaction.settle(lease.get().take()?, Verdict::Complete);
        }
        let commit = transaction.commit();
        Ok(Operation::new(commit.map_ok(|sent| sent.into_iter().map(Sent).collect::<Vec<_>>())))
    }
}

fn ended() -> PyErr {
    PyRuntimeError::new_err("the transaction has ended; begin another")
}
