//! A session: its links, its windows, and the frames that wait for room in the client's.

use std::collections::{BTreeMap, VecDeque};

use bytes::Buf;
use fe2o3_amqp_types::definitions::Handle;
use fe2o3_amqp_types::performatives::{Begin, Flow, Transfer};
use waypost_api::LeaseId;

use super::fault::Fault;
use super::frames::Writer;
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::transfers::{Credit, Departure};

/// The socket holds a sender back, so the node's window is only ever wide open.
const WINDOW: u32 = i32::MAX as u32;
/// Transfers are gathered up to this size for one write.
pub(super) const WRITE_BYTES: usize = 256 << 10;

pub(super) enum Link {
    /// The client sends.
    Inbound(Box<Inbound>),
    /// The client receives.
    Outbound(Box<Outbound>),
    /// The node has detached it, and ignores it until the client does too.
    Detached,
}

/// The node uses the client's channel number and handles as its own.
pub(super) struct AmqpSession {
    channel: u16,
    pub(super) links: BTreeMap<u32, Link>,
    /// By delivery id, the messages that the client has been sent and has not settled.
    pub(super) unsettled: BTreeMap<u32, (u32, LeaseId)>,
    pub(super) next_incoming_id: u32,
    next_outgoing_id: u32,
    next_delivery_id: u32,
    remote_window: u32,
    waiting: VecDeque<Waiting>,
    pub(super) waiting_bytes: usize,
}

enum Waiting {
    /// With its delivery id, once its first frame has gone.
    Message(Departure, Option<u32>),
    /// It counts the messages before it, so it must not overtake them.
    Flow(Credit),
}

impl AmqpSession {
    pub(super) fn begin(channel: u16, begin: &Begin, writer: &mut Writer) -> Result<Self, Fault> {
        let answer = Begin {
            remote_channel: Some(channel),
            next_outgoing_id: 0,
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle_max: begin.handle_max.clone(),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        writer.put(channel, &answer)?;
        Ok(Self {
            channel,
            links: BTreeMap::new(),
            unsettled: BTreeMap::new(),
            next_incoming_id: begin.next_outgoing_id,
            next_outgoing_id: 0,
            next_delivery_id: 0,
            remote_window: begin.incoming_window,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
        })
    }

    pub(super) fn note_window(&mut self, flow: &Flow) {
        let unseen = self.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        self.remote_window = flow.incoming_window.saturating_sub(unseen);
    }

    pub(super) fn put_flow(&self, link: Option<Credit>, writer: &mut Writer) -> Result<(), Fault> {
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW,
            handle: link.map(|link| Handle(link.handle)),
            delivery_count: link.map(|link| link.delivery_count),
            link_credit: link.map(|link| link.credit),
            available: None,
            drain: link.is_some_and(|link| link.drain),
            echo: false,
            properties: None,
        };
        writer.put(self.channel, &flow)
    }

    pub(super) fn queue_message(&mut self, departure: Departure) {
        self.waiting_bytes += departure.payload.remaining();
        self.waiting.push_back(Waiting::Message(departure, None));
    }

    /// A link's newer flow says all that an older one would.
    pub(super) fn queue_flow(&mut self, credit: Credit) {
        self.waiting
            .retain(|old| !matches!(old, Waiting::Flow(old) if old.handle == credit.handle));
        self.waiting.push_back(Waiting::Flow(credit));
    }

    /// Writes what the client's window allows.
    pub(super) fn transmit(&mut self, writer: &mut Writer) -> Result<(), Fault> {
        while writer.output.remaining() < WRITE_BYTES
            && let Some(next) = self.waiting.pop_front()
        {
            let (mut departure, begun) = match next {
                Waiting::Flow(credit) => {
                    self.put_flow(Some(credit), writer)?;
                    continue;
                }
                message if self.remote_window == 0 => {
                    self.waiting.push_front(message);
                    break;
                }
                Waiting::Message(departure, begun) => (departure, begun),
            };
            let id = begun.unwrap_or(self.next_delivery_id);
            self.next_delivery_id = id.wrapping_add(1);
            if begun.is_none() && !departure.settled {
                self.unsettled.insert(id, (departure.handle, departure.lease));
            }
            self.put_piece(id, &mut departure, writer)?;
            if departure.payload.has_remaining() {
                self.waiting.push_front(Waiting::Message(departure, Some(id)));
            }
        }
        Ok(())
    }

    fn put_piece(&mut self, id: u32, of: &mut Departure, writer: &mut Writer) -> Result<(), Fault> {
        let length = of.payload.remaining().min(writer.payload_bytes());
        self.waiting_bytes -= length;
        self.remote_window -= 1;
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        let transfer = Transfer {
            handle: Handle(of.handle),
            delivery_id: Some(id),
            delivery_tag: Some(id.to_be_bytes().to_vec().into()),
            message_format: Some(0),
            settled: Some(of.settled),
            more: length < of.payload.remaining(),
            rcv_settle_mode: None,
            state: None,
            resume: false,
            aborted: false,
            batchable: false,
        };
        writer.begin(self.channel, Some(&transfer), length)?;
        writer.output.take_from(&mut of.payload, length);
        Ok(())
    }

    /// Forgets a link's messages, sent or not, and returns their leases.
    pub(super) fn withdraw(&mut self, link: u32) -> Vec<LeaseId> {
        let sent = self.unsettled.extract_if(.., |_, (handle, _)| *handle == link);
        let mut leases: Vec<LeaseId> = sent.map(|(_, (_, lease))| lease).collect();
        self.waiting.retain(|waiting| match waiting {
            Waiting::Message(departure, begun) if departure.handle == link => {
                self.waiting_bytes -= departure.payload.remaining();
                leases.extend((begun.is_none() && !departure.settled).then_some(departure.lease));
                false
            }
            Waiting::Message(..) => true,
            Waiting::Flow(credit) => credit.handle != link,
        });
        leases
    }

    /// The leases of the messages of which the client has been sent nothing.
    pub(super) fn unsent(&self) -> impl Iterator<Item = LeaseId> {
        self.waiting.iter().filter_map(|waiting| match waiting {
            Waiting::Message(departure, None) if !departure.settled => Some(departure.lease),
            _ => None,
        })
    }

    /// Messages that the client holds or is about to be sent.
    pub(super) fn held(&self) -> usize {
        self.unsettled.len() + self.waiting.len()
    }
}
