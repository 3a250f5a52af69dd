//! One connection to the node: its greeting, and frames in both directions.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use waypost_api::wire::Pieces;
use waypost_api::wire::client::{Carrier, FRAME_BYTES, Hello, Request, Response, VERSION, Welcome};
use waypost_api::{Command, Reply, SessionId, wire};

use crate::{Error, ErrorCode, Options, Refusal, Result, location};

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
            let welcome = frames.greet(&hello).await?;
            Ok(match (welcome, session) {
                (Err(refusal), _) => Err(refusal.into()),
                (Ok(welcome), Some(session)) => Ok(Self { frames, welcome, session }),
                (Ok(welcome), None) => match frames.open_session().await?.result {
                    Ok(Reply::Session(session)) => Ok(Self { frames, welcome, session }),
                    Ok(_) => Err(Error::unexpected_reply()),
                    Err(refusal) => Err(refusal.into()),
                },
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
    unwritten: Pieces,
}

impl Frames {
    fn new(stream: location::Stream) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let mut format = LengthDelimitedCodec::builder();
        let codec = format.little_endian().max_frame_length(FRAME_BYTES).new_codec();
        let reader = FramedRead::with_capacity(reader, codec, 64 << 10);
        Self { reader, writer, unwritten: Pieces::default() }
    }

    pub(crate) fn put(&mut self, request: &mut Request) {
        request.put(&mut self.unwritten);
    }

    pub(crate) fn unwritten_bytes(&self) -> usize {
        self.unwritten.remaining()
    }

    /// Writes while it waits for a response. Returns `None` when the last byte is written.
    /// Nothing is lost if this is cancelled. `InvalidData` means a response that cannot be read.
    pub(crate) async fn exchange(&mut self) -> io::Result<Option<Response>> {
        let frame = self.exchange_bytes().await?;
        let response = frame.map(|frame| Response::decode(&frame)).transpose();
        response.map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
    }

    async fn exchange_bytes(&mut self) -> io::Result<Option<Bytes>> {
        let is_writing = self.unwritten.has_remaining();
        tokio::select! {
            biased;
            frame = self.reader.next() => {
                let frame = frame.ok_or_else(|| io::Error::other("it closed the connection"))??;
                Ok(Some(frame.freeze()))
            }
            written = self.writer.write_all_buf(&mut self.unwritten), if is_writing => {
                written.map(|()| None)
            }
        }
    }

    async fn next_frame(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = self.exchange_bytes().await? {
                return Ok(frame);
            }
        }
    }

    async fn greet(&mut self, hello: &Hello) -> io::Result<std::result::Result<Welcome, Refusal>> {
        wire::put_frame(self.unwritten.end(), hello);
        wire::decode(&self.next_frame().await?).map_err(io::Error::other)
    }

    async fn open_session(&mut self) -> io::Result<Response> {
        self.put(&mut Request { id: 1, command: Command::OpenSession });
        Response::decode(&self.next_frame().await?).map_err(io::Error::other)
    }
}
