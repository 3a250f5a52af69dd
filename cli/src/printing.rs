//! Messages on standard output, for `receive` and `peek`.

use std::io::{self, IsTerminal, Write};

use indicatif::ProgressBar;
use waypost_client::Delivery;
pub(crate) use waypost_node::MessageView;

use crate::progress;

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

    pub(crate) fn render<'a>(
        self,
        messages: impl Iterator<Item = &'a Delivery> + Clone,
    ) -> io::Result<Vec<u8>> {
        let bytes = messages.clone().map(|delivery| delivery.message.body.len() + 1).sum();
        let mut text = Vec::with_capacity(bytes);
        for delivery in messages {
            match self {
                Self::Json => serde_json::to_writer(&mut text, &MessageView::of(delivery))?,
                _ => text.extend_from_slice(&delivery.message.body),
            }
            if !matches!(self, Self::Bytes) {
                text.push(b'\n');
            }
        }
        Ok(text)
    }
}

/// Writes and flushes on another thread, so that leases are renewed while a reader is slow.
pub(crate) async fn write_out(text: Vec<u8>) -> io::Result<()> {
    tokio::task::spawn_blocking(move || {
        let mut output = io::stdout().lock();
        output.write_all(&text)?;
        output.flush()
    })
    .await?
}

/// Hidden when the messages themselves go to the terminal.
pub(crate) fn counter(verb: &'static str, total: Option<u64>) -> ProgressBar {
    if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress::counter(verb, total) }
}
