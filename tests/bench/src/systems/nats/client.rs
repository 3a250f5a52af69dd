//! A lean NATS client: requests, and the messages that a pull delivers.
//!
//! The client shares the cores with the servers, so whatever it spends lowers their rate. This one
//! gathers all that its callers publish into one write, and copies nothing that it reads.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::Write;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::{Bytes, BytesMut};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Notify, mpsc, oneshot};

use super::protocol::{Incoming, Message, parse};

/// Publishers wait while this much is unwritten.
const WRITE_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 256 << 10;
const LONGEST_CALL: Duration = Duration::from_secs(60);
/// The ids of the connection's two subscriptions.
const REPLIES: u64 = 1;
const DELIVERIES: u64 = 2;

/// One connection. Its clones share it, and it ends with the run's `LocalSet`.
#[derive(Clone)]
pub struct Client(Rc<Shared>);

struct Shared {
    /// The prefix of this connection's reply subjects.
    inbox: String,
    unwritten: RefCell<Vec<u8>>,
    has_bytes: Notify,
    has_room: Notify,
    requests: Cell<u64>,
    unanswered: RefCell<HashMap<u64, oneshot::Sender<Message>>>,
    is_closed: Cell<bool>,
}

pub type Deliveries = mpsc::UnboundedReceiver<Message>;

impl Client {
    /// Connects to a server on loopback. The receiver gets what [`Self::pull`] asks for.
    pub async fn connect(port: u16) -> anyhow::Result<(Self, Deliveries)> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let inbox = format!("_I.{:x}", fastrand::u32(..));
        let options = r#"{"verbose":false,"protocol":1,"headers":true,"no_responders":true}"#;
        let greeting =
            format!("CONNECT {options}\r\nSUB {inbox}.* {REPLIES}\r\nSUB {inbox} {DELIVERIES}\r\n");
        let client = Self(Rc::new(Shared {
            inbox,
            unwritten: RefCell::new(greeting.into()),
            has_bytes: Notify::new(),
            has_room: Notify::new(),
            requests: Cell::default(),
            unanswered: RefCell::default(),
            is_closed: Cell::default(),
        }));
        let (deliver, deliveries) = mpsc::unbounded_channel();
        tokio::task::spawn_local(client.0.clone().run(stream, deliver));
        Ok((client, deliveries))
    }

    /// Publishes a message. The future gives the body of its reply.
    pub async fn request(
        &self,
        subject: &str,
        body: &[u8],
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<Bytes>> + use<>> {
        let shared = &self.0;
        while shared.unwritten.borrow().len() >= WRITE_BYTES && !shared.is_closed.get() {
            shared.has_room.notified().await;
        }
        ensure!(!shared.is_closed.get(), "the connection to NATS has ended");
        let number = shared.requests.replace(shared.requests.get() + 1);
        let (answer, reply) = oneshot::channel();
        shared.unanswered.borrow_mut().insert(number, answer);
        shared.publish(format_args!("{subject} {}.{number}", shared.inbox), body)?;
        Ok(async { reply.await.context("the connection to NATS has ended")?.into_body() })
    }

    /// Calls JetStream's API, and fails if the reply is an error. A null `body` is left out.
    pub async fn call(&self, subject: &str, body: &Value) -> anyhow::Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let reply = self.request(subject, body.as_bytes()).await?;
        let reply = tokio::time::timeout(LONGEST_CALL, reply).await;
        let reply: Value = serde_json::from_slice(&reply.context("NATS did not answer")??)?;
        ensure!(reply["error"].is_null(), "{subject}: {}", reply["error"]);
        Ok(reply)
    }

    /// Asks a consumer, by the subject of its pulls, for `count` more messages.
    pub fn pull(&self, subject: &str, count: usize) -> anyhow::Result<()> {
        self.0.publish(format_args!("{subject} {}", self.0.inbox), count.to_string().as_bytes())
    }

    /// Acknowledges a delivery without waiting.
    pub fn acknowledge(&self, delivery: &Message) -> anyhow::Result<()> {
        self.0.publish(format_args!("{}", delivery.reply_subject()?), b"")
    }
}

impl Shared {
    /// `subjects` is the subject, and the reply subject if there is one.
    fn publish(&self, subjects: std::fmt::Arguments<'_>, body: &[u8]) -> anyhow::Result<()> {
        let mut unwritten = self.unwritten.borrow_mut();
        write!(unwritten, "PUB {subjects} {}\r\n", body.len())?;
        unwritten.extend_from_slice(body);
        unwritten.extend_from_slice(b"\r\n");
        self.has_bytes.notify_one();
        Ok(())
    }

    async fn run(self: Rc<Self>, stream: TcpStream, deliver: mpsc::UnboundedSender<Message>) {
        let (reading, writing) = stream.into_split();
        if let Err(cause) = tokio::try_join!(self.read(reading, deliver), self.write(writing)) {
            eprintln!("the connection to NATS has ended: {cause:#}");
        }
        self.is_closed.set(true);
        self.unanswered.borrow_mut().clear();
        self.has_room.notify_waiters();
    }

    async fn write(&self, mut socket: OwnedWriteHalf) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        loop {
            std::mem::swap(&mut bytes, &mut *self.unwritten.borrow_mut());
            socket.write_all(&bytes).await?;
            bytes.clear();
            self.has_room.notify_waiters();
            self.has_bytes.notified().await;
        }
    }

    async fn read(
        &self,
        mut socket: OwnedReadHalf,
        deliver: mpsc::UnboundedSender<Message>,
    ) -> anyhow::Result<()> {
        let mut bytes = BytesMut::new();
        loop {
            if bytes.capacity() - bytes.len() < READ_BYTES / 4 {
                bytes.reserve(READ_BYTES);
            }
            ensure!(socket.read_buf(&mut bytes).await? > 0, "the server has closed it");
            while let Some(incoming) = parse(&mut bytes)? {
                match incoming {
                    Incoming::Message(message) if message.subscription == DELIVERIES => {
                        deliver.send(message).ok().context("nobody takes the deliveries")?;
                    }
                    Incoming::Message(reply) => self.answer(reply)?,
                    Incoming::Ping => {
                        self.unwritten.borrow_mut().extend_from_slice(b"PONG\r\n");
                        self.has_bytes.notify_one();
                    }
                    Incoming::Error(text) => bail!("{text}"),
                    Incoming::Other => {}
                }
            }
        }
    }

    fn answer(&self, reply: Message) -> anyhow::Result<()> {
        let number = reply.last_token_as_number()?;
        let waiting = self.unanswered.borrow_mut().remove(&number);
        // The caller may have stopped waiting.
        let _ = waiting.context("a reply matches no request")?.send(reply);
        Ok(())
    }
}
