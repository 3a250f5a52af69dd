//! Reads Python's arguments into the client's types.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDelta, PyDict, PyString};
use waypost_client::api::Machines;
use waypost_client::{Message, Period, Properties, Receipts, Refusal, serde_json};

use crate::errors::exception;

pub(crate) fn parse<T: FromStr<Err = Refusal>>(text: &str) -> PyResult<T> {
    text.parse().map_err(exception)
}

/// Reads seconds or a `timedelta`.
pub(crate) fn period(value: &Bound<'_, PyAny>) -> PyResult<Period> {
    if value.is_instance_of::<PyDelta>() {
        return Ok(value.extract::<Duration>()?.into());
    }
    let seconds: f64 = value.extract().map_err(|_| wrong_type("seconds or a timedelta", value))?;
    if seconds.is_nan() || seconds < 0.0 {
        return Err(PyValueError::new_err(format!("a time must be 0 or more, not {seconds}")));
    }
    Ok(Duration::try_from_secs_f64(seconds).map_or(Period::MAX, Period::from))
}

/// Writes seconds or a `timedelta` as the node's JSON has them.
#[pyfunction]
pub(crate) fn duration_text(value: &Bound<'_, PyAny>) -> PyResult<String> {
    Ok(period(value)?.to_string())
}

/// Writes a list of machines as the node's JSON has it. The list may be `["all"]` or `["none"]`.
#[pyfunction]
pub(crate) fn machines_json(names: Vec<String>) -> PyResult<String> {
    let machines = Machines::listed(names.iter().map(String::as_str)).map_err(exception)?;
    Ok(serde_json::json!(machines).to_string())
}

/// Copies a body, since the client's threads must not refer to Python's memory.
pub(crate) fn body(value: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(bytes.as_bytes().to_vec())
    } else if let Ok(text) = value.cast::<PyString>() {
        Ok(text.to_cow()?.into_owned().into_bytes())
    } else {
        let buffer = PyBuffer::<u8>::get(value);
        buffer.map_err(|_| wrong_type("bytes or text as the body", value))?.to_vec(value.py())
    }
}

/// A message with an empty body, and the properties that `keywords` name.
pub(crate) fn template(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Message> {
    let Some(keywords) = keywords.filter(|keywords| !keywords.is_empty()) else {
        return Ok(Message::default());
    };
    let mut properties = Properties::default();
    for (name, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
        let name: Cow<'_, str> = name.extract()?;
        set_property(&mut properties, &name, &value).inspect_err(|error| {
            // The error is still raised if the note cannot be added.
            let _ = error.add_note(value.py(), format!("in the property `{name}`"));
        })?;
    }
    properties.check().map_err(exception)?;
    Ok(Message::default().with_properties(properties))
}

fn set_property(properties: &mut Properties, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    let text = || value.extract::<String>();
    match name {
        "label" => properties.label = text()?,
        "priority" => properties.priority = parse(&value.extract::<i64>()?.to_string())?,
        "content_type" => properties.content_type = Some(text()?),
        "headers" => properties.headers = value.extract()?,
        "correlation_id" => properties.correlation_id = Some(text()?),
        "reply_to" => properties.reply_to = Some(parse(&text()?)?),
        "group" => properties.group = Some(text()?),
        "key" => properties.key = Some(text()?),
        "time_to_reach_queue" => properties.time_to_reach_queue = Some(period(value)?),
        "time_to_be_received" => properties.time_to_be_received = Some(period(value)?),
        "delay" => properties.delay = Some(period(value)?),
        "dead_letter_queue" => properties.dead_letter_queue = Some(parse(&text()?)?),
        "journal" => properties.journal = value.extract()?,
        "admin_queue" => properties.admin_queue = Some(parse(&text()?)?),
        "receipts" => properties.receipts = receipts(value.extract()?)?,
        "body_type" => properties.body_type = unsigned(value)?,
        "app_specific" => properties.app_specific = unsigned(value)?,
        "extension" => properties.extension = body(value)?.into(),
        _ => return Err(PyTypeError::new_err(format!("a message has no property `{name}`"))),
    }
    Ok(())
}

fn unsigned(value: &Bound<'_, PyAny>) -> PyResult<u32> {
    let number: i64 = value.extract()?;
    u32::try_from(number)
        .map_err(|_| PyValueError::new_err(format!("expected 0 to {}, not {number}", u32::MAX)))
}

fn receipts(names: Vec<String>) -> PyResult<Receipts> {
    let mut receipts = Receipts::default();
    for name in names {
        match name.trim().to_lowercase().as_str() {
            "arrived" => receipts.arrived = true,
            "received" => receipts.received = true,
            "not_arrived" => receipts.not_arrived = true,
            "not_received" => receipts.not_received = true,
            _ => {
                return Err(PyValueError::new_err(format!(
                    "there is no receipt {name:?}; use arrived, received, not_arrived or \
                     not_received"
                )));
            }
        }
    }
    Ok(receipts)
}

fn wrong_type(wanted: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(name) => PyTypeError::new_err(format!("expected {wanted}, not {name}")),
        Err(error) => error,
    }
}
