//! The native protocol, on a Unix socket or a named pipe.

mod measure;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use interprocess::local_socket::tokio::Stream;
use interprocess::local_socket::tokio::prelude::*;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use waypost_api::wire::client::{
    Carrier, FRAME_BYTES, HELLO_BYTES, Hello, Request, Response, VERSION, Welcome,
};
use waypost_api::{Caller, Command, Error, ErrorCode, limits, wire};

use self::measure::{Measured, measure};
use crate::NodeError;
use crate::accepting::next_connection;
use crate::budget::Intake;
use crate::framing::Frames;
use crate::handle::{Connection, Handle};
use crate::platform::LocalListener;

const HELLO_TIME: Duration = Duration::from_secs(10);
/// Clients over the limit that are being told so, and how long each may take to say hello.
const REFUSALS: usize = 8;
const REFUSAL_TIME: Duration = Duration::from_millis(500);
/// No more requests are taken from a client while its unanswered ones hold this much.
const OPEN_BYTES: usize = 32 << 20;
/// Smaller requests are bounded well enough by their count.
const COUNTED_REQUEST_BYTES: usize = 2 << 10;
/// Responses are gathered up to this size for one write.
const WRITE_BYTES: usize = 256 << 10;
/// Read even from a client that has to wait, to notice when it hangs up.
const READ_AHEAD_BYTES: usize = 64 << 10;

/// Serves the socket of `data`, whose lock the caller holds.
pub(crate) fn start(node: &Handle, data: &Path, max_clients: usize) -> Result<(), NodeError> {
    let listener = LocalListener::open(data);
    let listener = listener.map_err(NodeError::file("open the socket for programs in", data))?;
    node.tasks.spawn(accept(node.clone(), listener, max_clients));
    Ok(())
}

async fn accept(node: Handle, listener: LocalListener, max_clients: usize) {
    let places = Arc::new(Semaphore::new(max_clients));
    let refusals = Arc::new(Semaphore::new(REFUSALS));
    while let Ok(refusal) = refusals.clone().acquire_owned().await {
        let stream = next_connection(|| listener.accept()).await;
        let handle = node.clone();
        let place = places.clone().try_acquire_owned();
        match place {
            Ok(place) => node.tasks.spawn_connection(async move {
                if let Err(cause) = serve(&handle, &stream).await {
                    tracing::debug!(%cause, "a program's connection ended");
                }
                drop(place);
            }),
            Err(_) => node.tasks.spawn(async move {
                let _ = timeout(REFUSAL_TIME, refuse(&stream, max_clients)).await;
                drop(refusal);
            }),
        }
    }
}

async fn refuse(stream: &Stream, max_clients: usize) -> io::Result<()> {
    let cause = format!(
        "the node already has its limit of {max_clients} clients; close some, or raise \
         max_clients and the limit of open files"
    );
    answer_hello(stream, Err(Error::new(ErrorCode::Busy, cause))).await?;
    // Closing before its hello is written would show the client a broken pipe instead.
    read_hello(stream, &mut Frames::default()).await.map(drop)
}

/// Names a program for the log. Only its name is its own word; the numbers come from the system.
fn describe_caller(program: &str, stream: &Stream) -> String {
    let program: String = program.chars().filter(|letter| !letter.is_control()).collect();
    let Ok(peer) = stream.peer_creds() else { return program };
    let Some(pid) = peer.pid() else { return program };
    #[cfg(unix)]
    if let Some(uid) = peer.euid() {
        return format!("{program} (pid {pid}, uid {uid})");
    }
    format!("{program} (pid {pid})")
}

async fn serve(node: &Handle, stream: &Stream) -> io::Result<()> {
    let mut frames = Frames::default();
    let hello = match timeout(HELLO_TIME, read_hello(stream, &mut frames)).await?? {
        Ok(hello) => hello,
        Err(error) => return answer_hello(stream, Err(error)).await,
    };
    let caller = describe_caller(&hello.program, stream);
    let connection = node.connect(Caller::Local(caller.clone()));
    answer_hello(stream, Ok(node.welcome())).await?;
    let account = connection.account().clone();
    let result = account.unless_evicted(relay(stream, frames, connection)).await.unwrap_or(Ok(()));
    if let Err(cause) = &result
        && cause.kind() == io::ErrorKind::InvalidData
    {
        tracing::warn!(program = caller, %cause, "disconnected a program");
    }
    result
}

async fn read_hello(mut stream: &Stream, frames: &mut Frames) -> io::Result<Result<Hello, Error>> {
    let refusal = |cause: String| Err(Error::new(ErrorCode::Protocol, cause));
    let frame = loop {
        match frames.next(HELLO_BYTES) {
            Ok(Some(frame)) => break frame,
            Ok(None) if frames.fill(&mut stream).await? > 0 => {}
            Ok(None) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(_) => return Ok(refusal("this socket speaks Waypost's own protocol".into())),
        }
    };
    Ok(match postcard::take_from_bytes::<u32>(&frame) {
        Ok((version, _)) if version != VERSION => refusal(format!(
            "the program speaks protocol {version} and the node {VERSION}; upgrade the older one"
        )),
        _ => wire::decode(&frame),
    })
}

async fn answer_hello(mut stream: &Stream, answer: Result<Welcome, Error>) -> io::Result<()> {
    let mut frame = Vec::new();
    wire::put_frame(&mut frame, &answer);
    stream.write_all(&frame).await
}

/// Passes requests in and responses out, until either side closes.
async fn relay(stream: &Stream, mut frames: Frames, mut connection: Connection) -> io::Result<()> {
    let mut reader = stream;
    let mut writer = stream;
    let account = connection.account().clone();
    let mut intake = account.intake();
    let mut open = OpenRequests::default();
    let mut output = wire::Pieces::default();
    // The budget's shares of the answers in `output`.
    let mut unwritten = Vec::new();
    loop {
        let has_room = |open: &OpenRequests| open.has_room() && account.may_pipeline();
        let mut requests = Vec::new();
        while has_room(&open)
            && let Some(frame) = frames.next(FRAME_BYTES)?
        {
            match measure(&frame) {
                Measured::Fits(bytes) => {
                    let request = decode(&frame, bytes, &mut intake, &connection)?;
                    open.add(request.id, bytes);
                    requests.push(request);
                }
                Measured::Refused { id, error } => {
                    Response { id, result: Err(error) }.put(&mut output);
                }
            }
        }
        intake.set(frames.buffered_bytes());
        if !requests.is_empty() {
            connection.send(requests);
        }
        let is_writing = output.has_remaining();
        if !is_writing {
            unwritten.clear();
        }
        let may_read = has_room(&open) || frames.buffered_bytes() < READ_AHEAD_BYTES;
        let read = async {
            intake.wait_for_room().await;
            frames.fill(&mut reader).await
        };
        tokio::select! {
            biased;
            count = writer.write_buf(&mut output), if is_writing => account.note_progress(count?),
            first = connection.next(), if !is_writing => {
                let Some(mut answer) = first else { return Ok(()) };
                loop {
                    open.remove(answer.response.id);
                    answer.response.put(&mut output);
                    unwritten.extend(answer.share);
                    match (output.remaining() < WRITE_BYTES).then(|| connection.try_next()).flatten() {
                        Some(next) => answer = next,
                        None => break,
                    }
                }
            }
            count = read, if may_read => match count? {
                0 => return Ok(()),
                count => account.note_progress(count),
            },
        }
        // This socket's reads and writes do not count against the task's turn by themselves.
        tokio::task::consume_budget().await;
    }
}

/// Decodes a request that takes `bytes` of memory. A commit or a piece of an upload counts against
/// the budget until it is answered. Other commands do not, since they may wait for as long as the
/// client likes.
fn decode(
    frame: &Bytes,
    bytes: usize,
    intake: &mut Intake,
    connection: &Connection,
) -> io::Result<Request> {
    let request = Request::decode(frame)
        .map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
    let is_write = matches!(
        request.command,
        Command::Commit(_) | Command::CommitUploads(_) | Command::AppendUpload { .. }
    );
    if bytes >= COUNTED_REQUEST_BYTES && is_write {
        connection.hold_until_answered(request.id, intake.finish(bytes));
    }
    Ok(request)
}

/// What one client has asked and not been told.
#[derive(Default)]
struct OpenRequests {
    count: usize,
    bytes: usize,
    sizes: HashMap<u64, usize>,
}

impl OpenRequests {
    fn has_room(&self) -> bool {
        self.count < limits::OPEN_REQUESTS && self.bytes < OPEN_BYTES
    }

    fn add(&mut self, id: u64, bytes: usize) {
        self.count += 1;
        if bytes >= COUNTED_REQUEST_BYTES {
            self.bytes += bytes;
            *self.sizes.entry(id).or_default() += bytes;
        }
    }

    fn remove(&mut self, id: u64) {
        self.count = self.count.saturating_sub(1);
        self.bytes -= self.sizes.remove(&id).unwrap_or(0);
    }
}
