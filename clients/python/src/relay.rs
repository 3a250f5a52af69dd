//! Passes wake-ups and log lines to the Python thread that waits for them, in `_relay.py`.

use std::iter;
use std::sync::{Arc, PoisonError};
use std::task::{Wake, Waker};

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;

use crate::process::{Event, Process};

/// The levels of Python's `logging`.
const INFO: u8 = 20;
const WARNING: u8 = 30;

/// Tokens that were woken, and log lines with their levels.
type Events = (Vec<u64>, Vec<(u8, String)>);

/// Waits for at least one event, and returns all that there are.
#[pyfunction]
pub(crate) fn next_events(py: Python<'_>) -> PyResult<Events> {
    let process = Process::current()?;
    Ok(py.detach(|| {
        let unread = process.unread_events.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut tokens, mut lines) = Events::default();
        for event in iter::chain(unread.recv(), unread.try_iter()) {
            match event {
                Event::Woken(token) => tokens.push(token),
                Event::Warning(line) => lines.push((WARNING, line)),
                Event::Notice(line) => lines.push((INFO, line)),
            }
        }
        (tokens, lines)
    }))
}

/// A waker that reports `token` through [`next_events`].
pub(crate) fn waker(token: u64) -> Waker {
    Arc::new(TokenWaker(token)).into()
}

/// Has the client's log lines reported through [`next_events`].
pub(crate) fn capture_log() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

fn report(event: Event) {
    if let Ok(process) = Process::current() {
        // The receiver lives as long as the process.
        let _ = process.events.send(event);
    }
}

struct TokenWaker(u64);

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        report(Event::Woken(self.0));
    }
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let event = if record.level() <= Level::Warn { Event::Warning } else { Event::Notice };
        report(event(record.args().to_string()));
    }

    fn flush(&self) {}
}
