//! One connection: routes the client's frames and the engine's answers to the parts that handle them.

use std::time::Duration;

use fe2o3_amqp_types::definitions::{AmqpError, ConnectionError};
use fe2o3_amqp_types::performatives::{
    Attach, ChannelMax, Close, Detach, MaxFrameSize, Open, Performative,
};
use tokio::time::Instant;
use waypost_api::wire::client::Welcome;
use waypost_api::{Caller, MachineName, Reply, limits};

use super::attach::Attacher;
use super::delivering::{self, Delivering};
use super::fault::{Fault, fault, refusal};
use super::frames::{FRAME_BYTES, Frame};
use super::receiving::{self, Receiving};
use super::requests::{Asked, Requests};
use super::sessions::{SESSIONS, Sessions};
use super::shape;
use super::transfers::LinkId;
use crate::Clock;
use crate::handle::{Answer, Handle};

const SMALLEST_FRAME_BYTES: usize = 512;
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(50);

#[derive(PartialEq, Eq)]
enum Stage {
    Opening,
    Open,
    Closed,
}

pub(super) struct Peer {
    pub(super) sessions: Sessions,
    pub(super) requests: Requests,
    attacher: Attacher,
    receiving: Receiving,
    delivering: Delivering,
    /// This node's name.
    machine: MachineName,
    clock: Clock,
    stage: Stage,
    heartbeat: Option<Duration>,
}

impl Peer {
    pub(super) fn new(node: Handle, caller: Caller, clock: Clock) -> Self {
        let Welcome { machine, max_message_bytes } = node.welcome();
        // A message is gathered in memory, so the limit of streamed bodies does not apply.
        let largest_body_bytes = max_message_bytes.min(limits::LARGEST_MESSAGE_BYTES);
        let largest_message_bytes = largest_body_bytes as usize + limits::PROPERTIES_BYTES;
        Self {
            sessions: Sessions::new(),
            requests: Requests::new(node.connect(caller.clone())),
            attacher: Attacher::new(node, caller, largest_message_bytes),
            receiving: Receiving::new(largest_message_bytes, clock.now()),
            delivering: Delivering::new(machine.clone(), clock.clone()),
            machine,
            clock,
            stage: Stage::Opening,
            heartbeat: None,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    /// How often the client wants to hear from the node.
    pub(super) fn heartbeat(&self) -> Option<Duration> {
        self.heartbeat
    }

    /// When [`Self::advance`] is due even if nothing arrives.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.delivering.next_deadline(&self.sessions)
    }

    /// Call this after each read from the socket, before its frames are handled.
    pub(super) fn note_read(&mut self) {
        self.receiving.note_read(self.clock.now());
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
            Performative::Begin(begin) => self.sessions.on_begin(channel, &begin),
            Performative::Attach(attach) => self.on_attach(channel, attach).await,
            Performative::Flow(flow) => self.sessions.on_flow(channel, &flow, &mut self.requests),
            Performative::Transfer(transfer) => {
                let piece = body.slice(length..);
                self.receiving.on_transfer(
                    channel,
                    &transfer,
                    piece,
                    &mut self.sessions,
                    &mut self.requests,
                )
            }
            Performative::Disposition(disposition) => delivering::on_disposition(
                channel,
                disposition,
                &mut self.sessions,
                &mut self.requests,
            ),
            Performative::Detach(detach) => self.on_detach(channel, detach).await,
            Performative::End(_) => self.on_end(channel).await,
            Performative::Close(close) => self.on_close(&close).await,
        }
    }

    /// Handles an answer of the engine. `None` means that the engine has closed the connection.
    pub(super) fn on_response(&mut self, answer: Option<Answer>) -> Result<(), Fault> {
        let stopped = || fault(ConnectionError::ConnectionForced, "the node is stopping");
        let answer = answer.ok_or_else(stopped)?;
        let Self { sessions, requests, delivering, .. } = self;
        let asked = requests.answered(answer.response.id);
        if let Some(Asked::Take(link)) = asked {
            return delivering.on_taken(link, answer, sessions, requests);
        }
        match (asked, answer.response.result) {
            (Some(Asked::Commit(batch)), Ok(Reply::Committed(committed))) => {
                receiving::on_stored(&batch.arrivals, &committed, sessions, requests)?;
                delivering.on_settled(batch, committed.refused_settles, sessions, requests)
            }
            // The commit may be stored all the same. AMQP has no outcome for "unknown", so the
            // connection ends, and the client treats its unsettled messages as in doubt.
            (_, Err(error)) => Err(refusal(error)),
            _ => Ok(()),
        }
    }

    /// Sends what the frames and answers so far have made possible.
    pub(super) fn advance(&mut self) -> Result<(), Fault> {
        self.sessions.transmit()?;
        self.delivering.repeat_postponed_verdicts(&mut self.requests);
        self.requests.commit();
        self.delivering.ask_for_messages(&mut self.sessions, &mut self.requests);
        self.sessions.transmit()?;
        self.requests.send();
        Ok(())
    }

    /// Waits until all that the client has sent and settled is on disk, and it has been told.
    async fn catch_up(&mut self) -> Result<(), Fault> {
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
        self.sessions.writer.put(0, &Close { error })
    }

    fn on_open(&mut self, open: &Open) -> Result<(), Fault> {
        self.sessions
            .writer
            .limit_frames((open.max_frame_size.0 as usize).max(SMALLEST_FRAME_BYTES));
        let patience = open.idle_time_out.filter(|millis| *millis > 0);
        self.heartbeat = patience
            .map(|millis| Duration::from_millis(u64::from(millis) / 2).max(SHORTEST_HEARTBEAT));
        self.stage = Stage::Open;
        self.put_open()
    }

    fn put_open(&mut self) -> Result<(), Fault> {
        let open = Open {
            container_id: self.machine.to_string(),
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
        self.sessions.writer.put(0, &open)
    }

    async fn on_attach(&mut self, channel: u16, attach: Attach) -> Result<(), Fault> {
        let id = (channel, attach.handle.0);
        self.sessions.validate_new_link(id)?;
        let (answer, link) = self.attacher.attach(attach).await;
        self.sessions.writer.put(channel, &answer)?;
        self.sessions.add_link(id, link)
    }

    async fn on_detach(&mut self, channel: u16, detach: Detach) -> Result<(), Fault> {
        let id = (channel, detach.handle.0);
        let was_attached = self.end_links(&[id]).await?;
        self.sessions.remove_link(id)?;
        if !was_attached {
            // The node has detached it first, so the client's frame was the answer.
            return Ok(());
        }
        self.sessions.writer.put(channel, &Detach { error: None, ..detach })
    }

    async fn on_end(&mut self, channel: u16) -> Result<(), Fault> {
        let links = self.sessions.links_of(channel)?;
        self.end_links(&links).await?;
        self.sessions.end(channel)
    }

    async fn on_close(&mut self, close: &Close) -> Result<(), Fault> {
        // After an error the messages count as held by a consumer that died.
        let links = if close.error.is_none() { self.sessions.all_links() } else { Vec::new() };
        self.end_links(&links).await?;
        self.close(None)
    }

    /// Returns whether any of the links was still attached.
    ///
    /// Links on which the client sends stay until their messages are on disk, so that the client
    /// still gets the dispositions. The second wait is for the releases of what the links held.
    async fn end_links(&mut self, links: &[LinkId]) -> Result<bool, Fault> {
        let mut was_attached = false;
        for link in links {
            was_attached |= self.sessions.forget_receiver(*link, &mut self.requests);
        }
        self.catch_up().await?;
        for link in links {
            was_attached |= self.sessions.forget_link(*link, &mut self.requests);
        }
        self.catch_up().await?;
        Ok(was_attached)
    }
}
