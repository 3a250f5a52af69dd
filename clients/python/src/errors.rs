//! Turns the client's errors into the exceptions of `_errors.py`.

use pyo3::{PyErr, import_exception};
use waypost_client::serde::Serialize;
use waypost_client::{Error, serde_json};

import_exception!(waypost._errors, NotRunning);
import_exception!(waypost._errors, OutcomeUnknown);
import_exception!(waypost._errors, Refused);

pub(crate) fn exception(error: impl Into<Error>) -> PyErr {
    match error.into() {
        Error::Refused(refusal) => Refused::new_err((refusal.message, word(refusal.code))),
        error @ Error::Unknown(_) => OutcomeUnknown::new_err(error.to_string()),
        Error::NotRunning(cause) => NotRunning::new_err(cause),
    }
}

/// The name that a code or a class has in every interface, such as `queue_full`.
pub(crate) fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}
