//! What is sent: the whole input as one body, or a body for each line.

use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::Path;
use std::thread;

use anyhow::{Context as _, anyhow, ensure};
use bytes::{Buf, Bytes, BytesMut};
use tokio::sync::mpsc;
use waypost_client::{Message, Properties};

use crate::outcome::notice;
use crate::output::size;

const READ_BYTES: usize = 256 << 10;
const LINES_AT_ONCE: usize = 2048;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Input {
    reader: Box<dyn Read + Send>,
    name: String,
}

impl Input {
    pub(super) fn open(body: Option<String>, file: Option<&Path>) -> anyhow::Result<Self> {
        Ok(match (body, file.filter(|path| *path != "-")) {
            (Some(body), _) => {
                Self { reader: Box::new(Cursor::new(body)), name: "the body".into() }
            }
            (None, Some(path)) => {
                let name = path.display().to_string();
                let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
                Self { reader: Box::new(file), name }
            }
            (None, None) => {
                if io::stdin().is_terminal() {
                    let end = if cfg!(windows) { "Ctrl-Z and Enter" } else { "Ctrl-D" };
                    notice(format!("reading from the terminal; end with {end}"));
                }
                // Fails if it is no pipe. A wider one wakes its writer less often.
                #[cfg(target_os = "linux")]
                let _ = rustix::pipe::fcntl_setpipe_size(io::stdin(), READ_BYTES);
                Self { reader: Box::new(io::stdin()), name: "standard input".into() }
            }
        })
    }

    /// The exact bytes. Stops reading as soon as there are more than `limit`.
    pub(super) async fn whole(self, limit: u64) -> anyhow::Result<Bytes> {
        tokio::task::spawn_blocking(move || {
            let mut body = Vec::new();
            let read = self.reader.take(limit + 1).read_to_end(&mut body);
            read.with_context(|| format!("cannot read {}", self.name))?;
            ensure!(body.len() as u64 <= limit, too_large("the message", limit));
            Ok(body.into())
        })
        .await?
    }

    /// A message for each line, in batches. A batch never waits for input that has not come.
    pub(super) fn lines(self, properties: Properties, limit: u64) -> Batches {
        let (batches, receiver) = mpsc::channel(2);
        thread::spawn(move || {
            let mut splitter = Splitter::new(properties, limit, &batches);
            let result = splitter.split(self);
            // If the receiver has gone, sending has stopped and nobody needs the error.
            let _ = splitter.flush().and(result).map_err(|error| batches.blocking_send(Err(error)));
        });
        receiver
    }
}

/// An error comes last, and is about the line after those given.
pub(super) type Batches = mpsc::Receiver<anyhow::Result<Vec<Message>>>;

fn too_large(what: &str, limit: u64) -> String {
    format!(
        "{what} is over the node's limit of {} ({limit} bytes); split it, or raise the limit in \
         the node's settings",
        size(limit)
    )
}

struct Splitter<'a> {
    template: Message,
    key: Option<String>,
    limit: u64,
    lines: u64,
    batch: Vec<Message>,
    batch_bytes: usize,
    /// What a message weighs without its body.
    overhead_bytes: usize,
    batches: &'a mpsc::Sender<anyhow::Result<Vec<Message>>>,
}

impl<'a> Splitter<'a> {
    fn new(
        mut properties: Properties,
        limit: u64,
        batches: &'a mpsc::Sender<anyhow::Result<Vec<Message>>>,
    ) -> Self {
        let key = properties.key.take();
        let template = Message::default().with_properties(properties);
        let overhead_bytes = template.weight();
        Self {
            template,
            key,
            limit,
            lines: 0,
            batch: Vec::new(),
            batch_bytes: 0,
            overhead_bytes,
            batches,
        }
    }

    fn split(&mut self, mut input: Input) -> anyhow::Result<()> {
        let mut chunk = vec![0; READ_BYTES];
        let mut unfinished = BytesMut::new();
        loop {
            let count = match input.reader.read(&mut chunk) {
                Ok(0)
                    if unfinished.is_empty()
                        || self.lines == 0 && unfinished == BYTE_ORDER_MARK =>
                {
                    return Ok(());
                }
                Ok(0) => return self.add(unfinished.freeze()),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                read => read.with_context(|| format!("cannot read {}", input.name))?,
            };
            unfinished.extend_from_slice(&chunk[..count]);
            if let Some(last) = memchr::memrchr(b'\n', &chunk[..count]) {
                let text = unfinished.split_to(unfinished.len() - count + last + 1).freeze();
                let mut start = 0;
                for end in memchr::memchr_iter(b'\n', &text) {
                    let carriage_return = usize::from(text[start..end].ends_with(b"\r"));
                    self.add(text.slice(start..end - carriage_return))?;
                    start = end + 1;
                }
                self.flush()?;
            }
            let longest = self.limit as usize + BYTE_ORDER_MARK.len() + "\r".len();
            ensure!(unfinished.len() <= longest, too_large("the line", self.limit));
        }
    }

    fn add(&mut self, mut body: Bytes) -> anyhow::Result<()> {
        if self.lines == 0 {
            ensure!(
                !body.starts_with(b"\xff\xfe") && !body.starts_with(b"\xfe\xff"),
                "the input is UTF-16, whose lines cannot be split as bytes; save it as UTF-8"
            );
            if body.starts_with(BYTE_ORDER_MARK) {
                body.advance(BYTE_ORDER_MARK.len());
            }
        }
        ensure!(body.len() as u64 <= self.limit, too_large("the line", self.limit));
        self.lines += 1;
        self.batch_bytes += self.overhead_bytes + body.len();
        let mut message = self.template.clone();
        message.body = body;
        if let Some(key) = &self.key {
            message.properties_mut().key = Some(format!("{key}#{}", self.lines));
        }
        self.batch.push(message);
        if self.batch.len() == LINES_AT_ONCE || self.batch_bytes >= 2 * READ_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.batch_bytes = 0;
        let next = Vec::with_capacity(self.batch.len());
        let sent = self.batches.blocking_send(Ok(std::mem::replace(&mut self.batch, next)));
        sent.map_err(|_| anyhow!("sending has stopped"))
    }
}
