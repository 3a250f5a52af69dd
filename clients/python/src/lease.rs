//! The right to settle a message that was received by hand.

use std::sync::Mutex;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use waypost_client::Verdict;

use crate::operation::Operation;
use crate::process::ProcessLocal;

/// Renewed until it is settled. If Python frees it before, the attempt has failed.
#[pyclass(frozen, module = "waypost._native")]
pub(crate) struct Lease(ProcessLocal<Mutex<Option<waypost_client::Lease>>>);

impl Lease {
    pub(crate) fn new(lease: waypost_client::Lease) -> Self {
        Self(ProcessLocal::new(Mutex::new(Some(lease))))
    }

    pub(crate) fn take(&self) -> PyResult<waypost_client::Lease> {
        let lease = self.0.lock()?.take();
        lease.ok_or_else(|| PyRuntimeError::new_err("the message is settled already"))
    }
}

#[pymethods]
impl Lease {
    /// Whether this process has yet to settle it.
    #[getter]
    fn is_open(&self) -> bool {
        self.0.lock().is_ok_and(|lease| lease.is_some())
    }

    /// Queues the verdict now. The operation ends when it is on the node's disk.
    fn settle(&self, name: &str, error: String) -> PyResult<Operation> {
        let verdict = verdict(name, error)?;
        Ok(Operation::new(self.take()?.settle(verdict)))
    }
}

/// Reads a verdict of `_verdicts.py`.
pub(crate) fn verdict(name: &str, error: String) -> PyResult<Verdict> {
    match name {
        "complete" => Ok(Verdict::Complete),
        "release" | "unavailable" => Ok(Verdict::Release),
        "fail" => Ok(Verdict::Fail { error }),
        "poison" => Ok(Verdict::Poison { error }),
        "reject" => Ok(Verdict::Reject { error }),
        _ => Err(PyValueError::new_err(format!("there is no verdict {name:?}"))),
    }
}
