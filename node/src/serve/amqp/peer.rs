//! One connection's state, and the frames that open and close its parts.

use std::collections::BTreeMap;
use std::time::Duration;

use fe2o3_amqp_types::definitions::{AmqpError, ConnectionError, SessionError};
use fe2o3_amqp_types::performatives::{
    Begin, ChannelMax, Close, End, Flow, MaxFrameSize, Open, Performative,
};
use tokio::time::Instant;
use waypost_api::wire::client::{Response, Welcome};
use waypost_api::{Caller, Reply};
use waypost_engine::io::Now;

use super::fault::{Fault, fault, refusal};
use super::frames::{FRAME_BYTES, Frame, Layer, Writer};
use super::postponed::Postponed;
use super::requests::{Asked, Requests};
use super::session::{Link, Session};
use super::shape;
use super::timers::Timeline;
use crate::Clock;
use crate::handle::{Answer, Handle};

const SESSIONS: u16 = 1024;
const SMALLEST_FRAME_BYTES: usize = 512;
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(50);

/// A link's channel and handle.
pub(super) type LinkId = (u16, u32);

#[derive(PartialEq, Eq)]
pub(super) enum Stage {
    Opening,
    Open,
    Closed,
}

pub(super) struct Peer {
    pub(super) node: Handle,
    pub(super) caller: Caller,
    pub(super) clock: Clock,
    /// The time of the latest read.
    pub(super) now: Now,
    pub(super) timeline: Timeline,
    pub(super) welcome: Welcome,
    pub(super) requests: Requests,
    pub(super) postponed: Postponed,
    pub(super) writer: Writer,
    pub(super) sessions: BTreeMap<u16, Session>,
    pub(super) stage: Stage,
    /// How often the client wants to hear from the node.
    pub(super) heartbeat: Option<Duration>,
    /// In messages whose last frame has not come.
    pub(super) partial_bytes: usize,
}

pub(super) fn session_on(
    sessions: &mut BTreeMap<u16, Session>,
    channel: u16,
) -> Result<&mut Session, Fault> {
    let missing = || fault(AmqpError::IllegalState, format!("channel {channel} has no session"));
    sessions.get_mut(&channel).ok_or_else(missing)
}

pub(super) fn unattached(handle: u32) -> Fault {
    fault(SessionError::UnattachedHandle, format!("handle {handle} has no link"))
}

impl Peer {
    pub(super) fn new(node: Handle, caller: Caller, clock: Clock) -> Self {
        Self {
            welcome: node.welcome(),
            requests: Requests::new(node.connect(caller.clone())),
            node,
            caller,
            now: clock.now(),
            timeline: Timeline::new(clock.now()),
            postponed: Postponed::default(),
            clock,
            writer: Writer::new(Layer::Amqp),
            sessions: BTreeMap::new(),
            stage: Stage::Opening,
            heartbeat: None,
            partial_bytes: 0,
        }
    }

    /// An error ends the connection.
    pub(super) async fn on_frame(&mut self, Frame { channel, body }: Frame) -> Result<(), Fault> {
        if body.is_empty() {
            return Ok(());
        }
        let (performative, length) = shape::decode(&body)?;
        if matches!(performative, Performative::Open(_)) != (self.stage == Stage::Opening) {
            return Err(fault(AmqpError::IllegalState, "open must come first, and only once"));
        }
        match performative {
            Performative::Open(open) => self.on_open(&open),
            Performative::Begin(begin) => self.on_begin(channel, &begin),
            Performative::Attach(attach) => self.on_attach(channel, attach).await,
            Performative::Flow(flow) => self.on_flow(channel, &flow),
            Performative::Transfer(transfer) => {
                self.on_transfer(channel, &transfer, body.slice(length..))
            }
            Performative::Disposition(disposition) => self.on_disposition(channel, disposition),
            Performative::Detach(detach) => self.on_detach(channel, detach).await,
            Performative::End(_) => self.on_end(channel).await,
            Performative::Close(close) => self.on_close(&close).await,
        }
    }

    pub(super) fn on_response(&mut self, answer: Option<Answer>) -> Result<(), Fault> {
        let stopped = || fault(ConnectionError::ConnectionForced, "the node is stopping");
        let Answer { response: Response { id, result }, share } = answer.ok_or_else(stopped)?;
        match (self.requests.answered(id), result) {
            (Some(Asked::Take(link)), result) => self.on_taken(link, id, result, share),
            (Some(Asked::Commit(batch)), Ok(Reply::Committed(committed))) => {
                self.on_stored(&batch.arrivals, &committed)?;
                self.on_settled(batch, committed.refused_settles)
            }
            // Whether it was stored may not be known, and only a lost connection says that.
            (_, Err(error)) => Err(refusal(error)),
            _ => Ok(()),
        }
    }

    /// Sends what the frames and answers so far have made possible.
    pub(super) fn advance(&mut self) -> Result<(), Fault> {
        self.transmit()?;
        for settle in self.postponed.take_due(Instant::now()) {
            self.requests.settle(settle.lease, settle.verdict);
        }
        self.requests.commit();
        self.ask_for_messages();
        self.transmit()?;
        self.requests.send();
        Ok(())
    }

    /// Waits until all that the client has sent and settled is on disk, and it has been told.
    pub(super) async fn catch_up(&mut self) -> Result<(), Fault> {
        loop {
            self.requests.commit();
            self.requests.send();
            if !self.requests.has_open_commits() {
                return Ok(());
            }
            let response = self.requests.connection.next().await;
            self.on_response(response)?;
        }
    }

    pub(super) fn close(&mut self, error: Option<Fault>) -> Result<(), Fault> {
        if self.stage == Stage::Opening {
            self.put_open()?;
        }
        self.stage = Stage::Closed;
        self.writer.put(0, &Close { error })
    }

    fn on_open(&mut self, open: &Open) -> Result<(), Fault> {
        self.writer.limit_frames((open.max_frame_size.0 as usize).max(SMALLEST_FRAME_BYTES));
        let patience = open.idle_time_out.filter(|millis| *millis > 0);
        self.heartbeat = patience
            .map(|millis| Duration::from_millis(u64::from(millis) / 2).max(SHORTEST_HEARTBEAT));
        self.stage = Stage::Open;
        self.put_open()
    }

    fn put_open(&mut self) -> Result<(), Fault> {
        let open = Open {
            container_id: self.welcome.machine.to_string(),
            hostname: None,
            max_frame_size: MaxFrameSize(FRAME_BYTES as u32),
            channel_max: ChannelMax(SESSIONS - 1),
            idle_time_out: None,
            outgoing_locales: None,
            incoming_locales: None,
            offered_capabilities: Some(
                vec!["ANONYMOUS-RELAY".into(), "DELAYED_DELIVERY".into()].into(),
            ),
            desired_capabilities: None,
            properties: None,
        };
        self.writer.put(0, &open)
    }

    fn on_begin(&mut self, channel: u16, begin: &Begin) -> Result<(), Fault> {
        if channel >= SESSIONS || self.sessions.contains_key(&channel) {
            let cause = format!("channel {channel} is in use, or over channel-max");
            return Err(fault(ConnectionError::FramingError, cause));
        }
        self.sessions.insert(channel, Session::begin(channel, begin, &mut self.writer)?);
        Ok(())
    }

    fn on_flow(&mut self, channel: u16, flow: &Flow) -> Result<(), Fault> {
        let session = session_on(&mut self.sessions, channel)?;
        session.note_window(flow);
        let Some(handle) = flow.handle.as_ref().map(|handle| handle.0) else {
            return if flow.echo { session.put_flow(None, &mut self.writer) } else { Ok(()) };
        };
        let credit = match session.links.get_mut(&handle).ok_or_else(|| unattached(handle))? {
            Link::Inbound(link) => link.credit(handle),
            Link::Outbound(link) => link.note_credit(handle, flow, &mut self.requests),
            Link::Detached => return Ok(()),
        };
        if flow.echo {
            session.queue_flow(credit);
        }
        Ok(())
    }

    async fn on_end(&mut self, channel: u16) -> Result<(), Fault> {
        let links = self.links_of(channel)?;
        self.end_links(&links).await?;
        self.sessions.remove(&channel);
        self.writer.put(channel, &End { error: None })
    }

    async fn on_close(&mut self, close: &Close) -> Result<(), Fault> {
        // After an error the messages count as held by a consumer that died.
        let mut links = Vec::new();
        if close.error.is_none() {
            for channel in self.sessions.keys().copied().collect::<Vec<_>>() {
                links.extend(self.links_of(channel)?);
            }
        }
        self.end_links(&links).await?;
        self.close(None)
    }

    fn links_of(&mut self, channel: u16) -> Result<Vec<LinkId>, Fault> {
        let handles = session_on(&mut self.sessions, channel)?.links.keys();
        Ok(handles.map(|handle| (channel, *handle)).collect())
    }

    async fn end_links(&mut self, links: &[LinkId]) -> Result<(), Fault> {
        for link in links {
            self.forget_receiver(*link);
        }
        self.catch_up().await?;
        for link in links {
            self.forget_link(*link);
        }
        self.catch_up().await
    }
}
