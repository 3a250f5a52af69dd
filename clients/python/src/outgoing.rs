//! A message on its way out, and the node's answer to it.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use waypost_client::{Destination, Message};

use crate::arguments;

/// A message with its address. A handler returns these to have them sent.
#[pyclass(frozen, name = "Send", module = "waypost")]
pub(crate) struct Outgoing {
    pub(crate) to: Destination,
    pub(crate) message: Message,
}

#[pymethods]
impl Outgoing {
    #[new]
    #[pyo3(signature = (address, body, **properties))]
    fn new(
        address: &str,
        body: &Bound<'_, PyAny>,
        properties: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let body = arguments::body(body)?.into();
        let message = Message { body, ..arguments::template(properties)? };
        Ok(Self { to: arguments::parse(address)?, message })
    }
}

/// The node's word that a message is on its disk.
#[pyclass(frozen, module = "waypost")]
pub(crate) struct Sent(pub(crate) waypost_client::Sent);

#[pymethods]
impl Sent {
    /// The message's id. For a duplicate, that of the message which was stored first.
    #[getter]
    fn id(&self) -> String {
        self.0.id.to_string()
    }

    /// Whether its key was seen before, so that nothing new was stored.
    #[getter]
    fn duplicate(&self) -> bool {
        self.0.duplicate
    }

    /// Whether some of its copies are dead letters, because their machines' backlogs are full.
    #[getter]
    fn passed_over(&self) -> bool {
        self.0.passed_over
    }

    fn __repr__(&self) -> String {
        format!("<Sent {}{}>", self.0.id, if self.0.duplicate { ", a duplicate" } else { "" })
    }
}
