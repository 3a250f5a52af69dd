//! The log. Whoever logs only appends to a bounded buffer, and a thread writes that out, so a
//! full pipe or a stalled disk never holds up the node.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use tracing::Level;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::{FormatFields, format};
use waypost_api::text::escaped;

/// Lines that would take the buffer past this are dropped, and counted.
const BUFFER_BYTES: usize = 2 << 20;
/// How long an exit waits for the last lines.
const LAST_LINES_WAIT: Duration = Duration::from_secs(1);

/// Formats an event's fields as text, with users' control characters escaped.
pub(crate) fn escaped_fields() -> impl for<'a> FormatFields<'a> + Send + Sync + 'static {
    let field = format::debug_fn(|line, field, value| {
        let value = escaped(&format!("{value:?}"));
        match field.name() {
            "message" => write!(line, "{value}"),
            name => write!(line, "{name}={value}"),
        }
    });
    field.delimited(" ")
}

/// Sets up the log of a command that is no node: each warning is a plain line on standard error.
pub(crate) fn print_warnings() {
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(Level::WARN);
    let logs = logs.fmt_fields(escaped_fields());
    logs.without_time().with_level(false).with_target(false).with_ansi(false).init();
}

/// A buffer in front of the log's destination. Each `write` is one line, and is never split.
#[derive(Default)]
pub(crate) struct LogBuffer {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    pending: Vec<u8>,
    dropped_lines: u64,
    is_writing: bool,
}

impl LogBuffer {
    /// Starts the thread that writes to `destination`, and that logs how many lines were dropped.
    pub(crate) fn start(destination: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let buffer = Arc::new(Self::default());
        let shared = buffer.clone();
        thread::Builder::new().name("log".into()).spawn(move || shared.write_out(destination))?;
        Ok(buffer)
    }

    /// Waits briefly until every line is written. Returns `false` if the destination is stalled.
    pub(crate) fn drain(&self) -> bool {
        let is_busy = |state: &mut State| state.is_writing || !state.pending.is_empty();
        let waited = self.changed.wait_timeout_while(self.lock(), LAST_LINES_WAIT, is_busy);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn write_out(&self, mut destination: impl Write) {
        loop {
            let (lines, dropped_lines) = self.next_lines();
            if dropped_lines > 0 {
                // The buffer has just been emptied, so this line finds room, where the gap is.
                tracing::error!(dropped_lines, "the log was not read in time, and has a gap here");
            }
            // There is nowhere to report that the log cannot be written.
            let _ = destination.write_all(&lines).and_then(|()| destination.flush());
        }
    }

    /// Blocks until there is something to write or to report.
    fn next_lines(&self) -> (Vec<u8>, u64) {
        let mut state = self.lock();
        state.is_writing = false;
        self.changed.notify_all();
        let is_idle = |state: &mut State| state.pending.is_empty() && state.dropped_lines == 0;
        state = self.changed.wait_while(state, is_idle).unwrap_or_else(PoisonError::into_inner);
        state.is_writing = true;
        (mem::take(&mut state.pending), mem::take(&mut state.dropped_lines))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for &LogBuffer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.lock();
        // Once a line is dropped, shorter ones are too, so that the gap is in one piece.
        if state.dropped_lines > 0 || state.pending.len() + line.len() > BUFFER_BYTES {
            state.dropped_lines += 1;
        } else {
            state.pending.extend_from_slice(line);
        }
        self.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_buffer_drops_whole_lines_and_counts_them_once() {
        let mut buffer = &LogBuffer::default();
        let line = [b'x'; 1000];
        (0..3000).for_each(|_| buffer.write_all(&line).unwrap());
        buffer.write_all(b"short").unwrap();
        let kept = BUFFER_BYTES / line.len();
        assert_eq!(buffer.next_lines(), (line.repeat(kept), 3001 - kept as u64));
        buffer.write_all(b"later").unwrap();
        assert_eq!(buffer.next_lines(), (b"later".to_vec(), 0));
    }
}
