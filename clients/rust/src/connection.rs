//! One connection to the node: its greeting, and frames in both directions.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use waypost_proto::api::{Command, Reply};
use waypost_proto::wire::client::{FRAME_BYTES, Hello, Request, Response, VERSION, Welcome};
use waypost_proto::{SessionId, wire};

use crate::{Error, ErrorCode, Options, Refusal, Result, location};

/// What the buffer for writing keeps after a large message.
const KEPT_BYTES: usize = 4 << 20;
/// A greeting gets this long even from a client without patience.
const SHORTEST_GREETING: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    pub(crate) frames: Frames,
    pub(crate) welcome: Welcome,
    pub(crate) session: SessionId,
}

impl Connection {
    /// Connects and greets. Opens a session unless there is one to go on with.
    pub(crate) async fn open(
        data: &Path,
        options: &Options,
        session: Option<SessionId>,
    ) -> Result<Self> {
        let opening = async {
            let mut frames = Frames::new(location::connect(data).await?);
            let hello = Hello { version: VERSION, program: options.program.clone() };
            let welcome: std::result::Result<Welcome, Refusal> = frames.ask(&hello).await?;
            Ok(match (welcome, session) {
                (Err(refusal), _) => Err(refusal.into()),
                (Ok(welcome), Some(session)) => Ok(Self { frames, welcome, session }),
                (Ok(welcome), None) => {
                    let request = Request { id: 1, command: Command::OpenSession };
                    match frames.ask::<Response>(&request).await?.result {
                        Ok(Reply::Session(session)) => Ok(Self { frames, welcome, session }),
                        Ok(_) => Err(Error::unexpected_reply()),
                        Err(refusal) => Err(refusal.into()),
                    }
                }
            })
        };
        let opened = tokio::time::timeout(options.patience.max(SHORTEST_GREETING), opening).await;
        opened
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .unwrap_or_else(|cause: io::Error| Err(explain(data, &cause)))
    }
}

fn explain(data: &Path, cause: &io::Error) -> Error {
    let data = data.display();
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => Error::NotRunning(format!(
            "the node is not running in {data}; start it with `waypost serve`, or name its \
             folder with --data or WAYPOST_DATA"
        )),
        io::ErrorKind::PermissionDenied => Error::refused(
            ErrorCode::Forbidden,
            format!(
                "this user has no permission to use the node in {data}; run as the node's user, \
                 or join its group"
            ),
        ),
        _ => Error::NotRunning(format!(
            "the node in {data} does not answer ({cause}); check that it is running, and its log"
        )),
    }
}

pub(crate) struct Frames {
    reader: FramedRead<ReadHalf<location::Stream>, LengthDelimitedCodec>,
    writer: WriteHalf<location::Stream>,
    unwritten: Vec<u8>,
    written: usize,
}

impl Frames {
    fn new(stream: location::Stream) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let mut format = LengthDelimitedCodec::builder();
        let codec = format.little_endian().max_frame_length(FRAME_BYTES).new_codec();
        let reader = FramedRead::with_capacity(reader, codec, 64 << 10);
        Self { reader, writer, unwritten: Vec::new(), written: 0 }
    }

    pub(crate) fn put(&mut self, frame: &impl Serialize) {
        wire::put_frame(&mut self.unwritten, frame);
    }

    /// The bytes put since all were last written.
    pub(crate) fn buffered(&self) -> usize {
        self.unwritten.len()
    }

    /// Writes while it waits for a frame. Returns `None` when the last byte is written.
    /// Nothing is lost if this is cancelled.
    pub(crate) async fn exchange<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            let rest = &self.unwritten[self.written..];
            tokio::select! {
                biased;
                frame = self.reader.next() => {
                    let frame = frame.ok_or_else(|| io::Error::other("it closed the connection"))??;
                    return wire::decode(&frame).map(Some).map_err(io::Error::other);
                }
                count = self.writer.write(rest), if !rest.is_empty() => match count? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    count => self.written += count,
                },
            }
            if self.written == self.unwritten.len() {
                self.unwritten.clear();
                self.unwritten.shrink_to(KEPT_BYTES);
                self.written = 0;
                return Ok(None);
            }
        }
    }

    async fn ask<T: DeserializeOwned>(&mut self, frame: &impl Serialize) -> io::Result<T> {
        self.put(frame);
        loop {
            if let Some(answer) = self.exchange().await? {
                return Ok(answer);
            }
        }
    }
}
