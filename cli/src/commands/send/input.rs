//! What is sent: the whole input as one body, or a body for each line.

use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::Path;
use std::thread;

use anyhow::{Context as _, anyhow, ensure};
use bytes::{Buf, Bytes, BytesMut};
use tokio::sync::mpsc;
use waypost_client::api::limits;
use waypost_client::{BodySource, Message, Properties};

use crate::outcome::notice;
use crate::output::size;

const READ_BYTES: usize = 256 << 10;
const LINES_AT_ONCE: usize = 2048;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Input {
    origin: Origin,
    name: String,
}

enum Origin {
    Argument(String),
    File(File),
    StandardInput,
}

impl Input {
    pub(super) fn open(body: Option<String>, file: Option<&Path>) -> anyhow::Result<Self> {
        Ok(match (body, file.filter(|path| *path != "-")) {
            (Some(body), _) => Self { origin: Origin::Argument(body), name: "the body".into() },
            (None, Some(path)) => {
                let name = path.display().to_string();
                let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
                ensure!(!path.is_dir(), "cannot read {name}: it is a folder; name a file");
                Self { origin: Origin::File(file), name }
            }
            (None, None) => {
                if io::stdin().is_terminal() {
                    let end = if cfg!(windows) { "Ctrl-Z and Enter" } else { "Ctrl-D" };
                    notice(format!("reading from the terminal; end with {end}"));
                }
                // Fails if it is no pipe. A wider one wakes its writer less often.
                #[cfg(target_os = "linux")]
                let _ = rustix::pipe::fcntl_setpipe_size(io::stdin(), READ_BYTES);
                let origin = redirected_file().map_or(Origin::StandardInput, Origin::File);
                Self { origin, name: "standard input".into() }
            }
        })
    }

    /// The exact bytes, as one body.
    pub(super) fn whole(self) -> anyhow::Result<BodySource> {
        match self.origin {
            Origin::Argument(body) => Ok(BodySource::stream(Cursor::new(body))),
            Origin::File(file) => {
                BodySource::file(file).with_context(|| format!("cannot read {}", self.name))
            }
            Origin::StandardInput => Ok(BodySource::stream(tokio::io::stdin())),
        }
    }

    /// A message for each line, in batches. A batch never waits for input that has not come.
    pub(super) fn lines(self, properties: Properties, limit: u64) -> Batches {
        let limit = limit.min(limits::LARGEST_MESSAGE_BYTES);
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

/// Standard input, if it is a regular file. As a file it has a size, and can be read again.
fn redirected_file() -> Option<File> {
    #[cfg(unix)]
    let input = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned();
    #[cfg(windows)]
    let input = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned();
    let file = File::from(input.ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

fn too_large(limit: u64) -> String {
    if limit == limits::LARGEST_MESSAGE_BYTES {
        return format!("the line is over {}; send so large a body without --lines", size(limit));
    }
    format!(
        "the line is over the node's limit of {} ({limit} bytes); split it, or raise the limit in \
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

    fn split(&mut self, input: Input) -> anyhow::Result<()> {
        let mut reader: Box<dyn Read> = match input.origin {
            Origin::Argument(body) => Box::new(Cursor::new(body)),
            Origin::File(file) => Box::new(file),
            Origin::StandardInput => Box::new(io::stdin()),
        };
        let mut chunk = vec![0; READ_BYTES];
        let mut unfinished = BytesMut::new();
        loop {
            let count = match reader.read(&mut chunk) {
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
            ensure!(unfinished.len() <= longest, too_large(self.limit));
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
        ensure!(body.len() as u64 <= self.limit, too_large(self.limit));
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
