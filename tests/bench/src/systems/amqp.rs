//! One stock AMQP 1.0 client, `fe2o3-amqp`, for every server that speaks the protocol.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{Data, Header, Message};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::timeout;

use super::waypost::{self, ADDRESS, QUEUE};
use crate::route::{Consumer, Producer, Reconnect, Route};
use crate::server::{Server, output_of};
use crate::workload::Workload;

/// The client scans every byte of a message that comes in several frames.
pub const FRAME_BYTES: u32 = 1 << 20;
const CREDIT_BYTES: usize = 16 << 20;
const CREDIT_MESSAGES: usize = 4096;
/// Messages are accepted in runs, with one frame each.
const ACCEPTS_PER_CREDIT: usize = 4;
const ATTACH_TRIES: usize = 6;
/// Long enough for a server to hand over a message that it still has.
const LEFT_OVER_TIME: Duration = Duration::from_millis(300);

/// A server's URL with its credentials, and the address to use there.
#[derive(Clone)]
pub struct End {
    pub url: String,
    pub address: &'static str,
}

struct Line {
    session: SessionHandle<()>,
    _connection: ConnectionHandle<()>,
}

impl End {
    async fn open(&self) -> anyhow::Result<Line> {
        let url: url::Url = self.url.parse()?;
        let stream = tokio::net::TcpStream::connect(&*url.socket_addrs(|| None)?).await?;
        stream.set_nodelay(true)?;
        let profile = fe2o3_amqp::sasl_profile::SaslProfile::try_from(&url);
        let builder = Connection::builder().container_id("bench").max_frame_size(FRAME_BYTES);
        let builder = builder.sasl_profile(profile.ok().context("the URL has no credentials")?);
        let mut connection = builder.open_with_stream(stream).await?;
        Ok(Line { session: Session::begin(&mut connection).await?, _connection: connection })
    }
}

pub async fn start_waypost(
    program: &Path,
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let ([mut a, mut b], _) = waypost::start_nodes(program, folder).await?;
    let end =
        async |server: &mut Server, node: &str, address: &'static str| -> anyhow::Result<End> {
            let token = output_of(
                waypost::command(program, folder, node).args(["token", "create", "bench"]),
            )?;
            let rest = server.await_output("AMQP is on ").await?;
            let place = rest.split(';').next().unwrap_or_default();
            let token = token.lines().next().unwrap_or_default();
            Ok(End { url: format!("amqp://bench:{token}@{place}"), address })
        };
    let ends = [end(&mut a, "a", ADDRESS).await?, end(&mut b, "b", QUEUE).await?];
    start(ends, vec![a, b], workload).await
}

pub async fn start(
    [from, to]: [End; 2],
    servers: Vec<Server>,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let mut line = from.open().await?;
    let mut senders = Vec::new();
    for number in 0..workload.senders {
        senders.push(Sender::attach(&mut line.session, format!("{number}"), from.address).await?);
    }
    let line = Rc::new(line);
    let mut producers: Vec<Sending> =
        senders.into_iter().map(|sender| Sending { sender, _line: line.clone() }).collect();

    let credit = (CREDIT_BYTES / workload.body_bytes).min(CREDIT_MESSAGES);
    let mut consumer = Receiving::attach(to, credit).await?;

    producers[0].send("first".into()).await?.await?;
    let first = timeout(Duration::from_secs(60), consumer.next(|_| Ok(())));
    first.await.context("the servers did not connect")??;
    Ok(Route { producers, consumer, servers })
}

pub struct Sending {
    sender: Sender,
    _line: Rc<Line>,
}

impl Producer for Sending {
    type Confirmation = LocalBoxFuture<'static, anyhow::Result<()>>;

    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation> {
        let header = Header { durable: true, ..Header::default() };
        let message = Message::builder().header(header).data(Data(Vec::from(body).into())).build();
        let outcome = self.sender.send_batchable(message).await?;
        let confirmation = async {
            let outcome = outcome.await?;
            ensure!(outcome.is_accepted(), "a message was not accepted: {outcome:?}");
            Ok(())
        };
        Ok(confirmation.boxed_local())
    }
}

pub struct Receiving {
    receiver: Option<Receiver>,
    unaccepted: Vec<DeliveryInfo>,
    credit: usize,
    line: Line,
    end: End,
}

impl Receiving {
    async fn attach(end: End, credit: usize) -> anyhow::Result<Self> {
        let mut line = end.open().await?;
        let builder = Receiver::builder().name("receiver").source(end.address);
        let builder = builder.credit_mode(CreditMode::Auto(credit as u32));
        let receiver = Some(builder.attach(&mut line.session).await?);
        Ok(Self { receiver, unaccepted: Vec::new(), credit, line, end })
    }
}

impl Reconnect for Receiving {
    fn disconnect(self) -> impl AsyncFnOnce() -> anyhow::Result<Self> {
        let Self { end, credit, .. } = self;
        // RabbitMQ times a consumer out that comes while its queue is still recovering.
        async move || {
            for _ in 1..ATTACH_TRIES {
                if let Ok(attached) = Self::attach(end.clone(), credit).await {
                    return Ok(attached);
                }
            }
            Self::attach(end, credit).await
        }
    }
}

impl Consumer for Receiving {
    async fn next(
        &mut self,
        check: impl FnOnce(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let receiver = self.receiver.as_mut().context("the consumer has finished")?;
        let (delivery, message) = receiver.recv::<Data>().await?.into_parts();
        check(&message.body.0)?;
        self.unaccepted.push(delivery);
        if self.unaccepted.len() >= self.credit / ACCEPTS_PER_CREDIT {
            receiver.accept_all(self.unaccepted.drain(..)).await?;
        }
        Ok(())
    }

    /// A server answers the detach after the outcomes before it.
    async fn finish(&mut self) -> anyhow::Result<()> {
        let receiver = self.receiver.take().context("the consumer has finished")?;
        receiver.accept_all(self.unaccepted.drain(..)).await?;
        Ok(receiver.close().await?)
    }

    /// AMQP has no count, so this says only whether there is one.
    async fn left_over(&mut self) -> anyhow::Result<u64> {
        let mut receiver =
            Receiver::attach(&mut self.line.session, "rest", self.end.address).await?;
        Ok(timeout(LEFT_OVER_TIME, receiver.recv::<Data>()).await.is_ok().into())
    }
}
