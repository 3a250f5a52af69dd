//! Writing to standard output, and how `receive` and `peek` show a message there.

use std::io::{self, BufWriter, IsTerminal, Write};

use indicatif::ProgressBar;
use waypost_client::Delivery;
pub(crate) use waypost_node::MessageView;

use crate::bodies::Bodies;
use crate::{progress, terminal};

const BUFFER_BYTES: usize = 128 << 10;

/// How a message is printed.
#[derive(Clone, Copy)]
pub(crate) enum Style {
    Bytes,
    BytesAndNewline,
    Json,
}

impl Style {
    pub(crate) fn choose(json: bool, several: bool) -> Self {
        match (json, several) {
            (true, _) => Self::Json,
            (false, true) => Self::BytesAndNewline,
            (false, false) => Self::Bytes,
        }
    }

    /// Whether a body can be printed piece by piece. JSON needs the whole body to choose between
    /// text and Base64, and [`print`] escapes all its output at once for a terminal.
    pub(crate) fn can_stream(self) -> bool {
        !matches!(self, Self::Json) && !io::stdout().is_terminal()
    }

    pub(crate) fn write(
        self,
        output: &mut dyn Write,
        delivery: &Delivery,
        bodies: &Bodies,
    ) -> io::Result<()> {
        match self {
            Self::Bytes => return bodies.write(output, delivery),
            Self::BytesAndNewline => bodies.write(output, delivery)?,
            Self::Json => serde_json::to_writer(&mut *output, &MessageView::of(delivery))?,
        }
        output.write_all(b"\n")
    }
}

/// Lets `write` write to standard output, and flushes it. A file or a pipe gets the exact bytes,
/// and a terminal gets them escaped.
pub(crate) fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    if output.get_ref().is_terminal() {
        let mut exact = Vec::new();
        write(&mut exact)?;
        output.write_all(terminal::displayable(&exact).as_bytes())?;
    } else {
        write(&mut output)?;
    }
    output.flush()
}

/// Hidden when the messages themselves go to the terminal.
pub(crate) fn counter(verb: &'static str, total: Option<u64>) -> ProgressBar {
    if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress::counter(verb, total) }
}
