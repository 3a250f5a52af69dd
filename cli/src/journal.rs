//! Gives each line its priority in systemd's journal, so that `journalctl --priority` finds errors.
//!
//! The journal takes a prefix such as `<3>` off a line of standard error, and reads it as a syslog
//! priority. See sd-daemon(3).

use std::io::{self, Write};
use std::sync::Arc;

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use crate::logging::LogBuffer;

/// What a line of `level` on standard error begins with. It is empty unless that is the journal.
pub(crate) fn prefix(level: Level) -> &'static str {
    if is_standard_error() { priority(level) } else { "" }
}

fn priority(level: Level) -> &'static str {
    match level {
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        Level::INFO => "<6>",
        _ => "<7>",
    }
}

/// A service's children inherit `JOURNAL_STREAM` even if their output goes elsewhere. So it names
/// the stream's device and inode, which are compared here.
#[cfg(unix)]
fn is_standard_error() -> bool {
    let Ok(journal) = std::env::var("JOURNAL_STREAM") else { return false };
    rustix::fs::fstat(io::stderr())
        .is_ok_and(|stream| journal == format!("{}:{}", stream.st_dev, stream.st_ino))
}

#[cfg(not(unix))]
fn is_standard_error() -> bool {
    false
}

/// Passes the log's lines on to its buffer, each with its [`prefix`].
pub(crate) struct Priorities {
    log: Arc<LogBuffer>,
    is_journal: bool,
}

impl Priorities {
    pub(crate) fn new(log: Arc<LogBuffer>) -> Self {
        Self { log, is_journal: is_standard_error() }
    }
}

impl<'a> MakeWriter<'a> for Priorities {
    type Writer = Prefixed<'a>;

    fn make_writer(&'a self) -> Prefixed<'a> {
        Prefixed { prefix: "", log: &self.log }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Prefixed<'a> {
        let prefix = if self.is_journal { priority(*event.level()) } else { "" };
        Prefixed { prefix, log: &self.log }
    }
}

/// Writes a prefix and a line in one piece, since the buffer keeps or drops each write whole.
pub(crate) struct Prefixed<'a> {
    prefix: &'static str,
    log: &'a LogBuffer,
}

impl Write for Prefixed<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.log.write_all(&[self.prefix.as_bytes(), line].concat())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.log.flush()
    }
}
