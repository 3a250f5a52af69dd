//! A message in a queue, as Python reads it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use pyo3::prelude::*;
use pyo3::types::PyString;
use waypost_client::{Class, Properties, Timestamp};

use crate::errors::word;

/// A message, with what the nodes know about it.
#[pyclass(frozen, subclass, name = "Message", module = "waypost")]
pub(crate) struct Delivery(pub(crate) waypost_client::Delivery);

impl Delivery {
    fn properties(&self) -> &Properties {
        self.0.message.properties()
    }
}

#[pymethods]
impl Delivery {
    /// Copies `message`, so that a subclass can add to it.
    #[new]
    fn new(message: &Self) -> Self {
        Self(message.0.clone())
    }

    /// The body.
    #[getter]
    fn body(&self) -> &[u8] {
        &self.0.message.body
    }

    /// The body as UTF-8 text, without a byte order mark.
    #[getter]
    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        let body = self.body();
        PyString::from_bytes(py, body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
    }

    /// The id that the sender was given.
    #[getter]
    fn id(&self) -> String {
        self.0.id.to_string()
    }

    /// The sending machine, as its certificate names it.
    #[getter]
    fn sender(&self) -> &str {
        self.0.from.as_str()
    }

    /// When it was sent, by the sender's clock.
    #[getter]
    fn sent_at(&self) -> SystemTime {
        moment(self.0.sent_at)
    }

    /// When this machine stored it.
    #[getter]
    fn arrived_at(&self) -> SystemTime {
        moment(self.0.arrived_at)
    }

    /// The failed attempts so far, and this one if the message was received.
    #[getter]
    fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// Whether it may have been processed before, as after the loss of a disk.
    #[getter]
    fn possibly_doubled(&self) -> bool {
        self.0.is_possibly_doubled()
    }

    /// The texts of its latest failures and moves, oldest first.
    #[getter]
    fn history(&self) -> Vec<&str> {
        let events = self.0.history.iter().flat_map(|history| &history.events);
        events.map(|event| event.text.as_str()).collect()
    }

    /// Why it is a dead letter, or what it reports as a receipt.
    #[getter]
    fn reason(&self) -> Option<String> {
        let death = self.0.history.as_ref().and_then(|history| history.reason);
        death.or(Some(self.properties().class)).filter(|class| *class != Class::Normal).map(word)
    }

    #[getter]
    fn label(&self) -> &str {
        &self.properties().label
    }

    #[getter]
    fn priority(&self) -> u8 {
        self.properties().priority.get()
    }

    #[getter]
    fn content_type(&self) -> Option<&str> {
        self.properties().content_type.as_deref()
    }

    #[getter]
    fn headers(&self) -> &BTreeMap<String, String> {
        &self.properties().headers
    }

    #[getter]
    fn correlation_id(&self) -> Option<&str> {
        self.properties().correlation_id.as_deref()
    }

    #[getter]
    fn reply_to(&self) -> Option<String> {
        self.properties().reply_to.as_ref().map(ToString::to_string)
    }

    #[getter]
    fn group(&self) -> Option<&str> {
        self.properties().group.as_deref()
    }

    #[getter]
    fn key(&self) -> Option<&str> {
        self.properties().key.as_deref()
    }

    #[getter]
    fn body_type(&self) -> u32 {
        self.properties().body_type
    }

    #[getter]
    fn app_specific(&self) -> u32 {
        self.properties().app_specific
    }

    #[getter]
    fn extension(&self) -> &[u8] {
        &self.properties().extension
    }

    fn __repr__(&self) -> String {
        format!("<Message {} from {}, {} bytes>", self.0.id, self.0.from, self.0.size)
    }
}

fn moment(timestamp: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(timestamp.0)
}
