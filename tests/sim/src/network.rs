//! Links as the engine sees them: ordered streams that stall, and end without notice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};

use bytes::{Buf, Bytes, BytesMut};
use waypost_api::{DialFailure, Host, MachineName, PEER_PORT, Period, Transport};
use waypost_engine::io::{DialId, Input, LinkId, LinkOpened, PlainPart};
use waypost_engine::wire::LINK_FRAME_BYTES;
use waypost_engine::wire::compression::{Compressor, Decompressor, is_compressed};

use crate::machine::MachineEvent;
use crate::world::Event;
use crate::{Node, World, one_in};

/// A link that is broken for this long is closed.
const IDLE_TIMEOUT: u64 = 15_000;
const DIAL_TIMEOUT: u64 = 3000;

#[derive(Debug)]
pub(crate) struct Dial {
    pub(crate) id: DialId,
    pub(crate) peer: MachineName,
    pub(crate) address: Host,
    pub(crate) transport: Transport,
}

/// One end of a link. The two ends' numbers differ in the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EndId(u64);

impl EndId {
    fn other(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Debug)]
pub(crate) enum NetworkEvent {
    Arrival(EndId),
    /// Closes this end if its link is still broken.
    Timeout(EndId),
}

enum Packet {
    Open(LinkOpened),
    Frame(Bytes),
    Close,
}

struct End {
    node: Node,
    peer: Node,
    /// `Some` once the engine knows of it.
    link: Option<LinkId>,
    dial: Option<DialId>,
    /// With their times of arrival.
    incoming: VecDeque<(u64, Packet)>,
    /// What it has transmitted of its next frame.
    unfinished: BytesMut,
    compressor: Compressor,
    decompressor: Decompressor,
}

#[derive(Default)]
pub(crate) struct Network {
    names: BTreeMap<String, Node>,
    /// (from, to)
    cuts: BTreeSet<(Node, Node)>,
    /// Added to each packet's one to three milliseconds.
    delay: u64,
    /// What each direction of a connection carries in a second, if that is limited.
    bytes_per_second: Option<u64>,
    ends: BTreeMap<EndId, End>,
    by_link: BTreeMap<LinkId, EndId>,
    dials: u64,
    connections: u64,
    links_opened: u64,
    bytes_sent: BTreeMap<Node, u64>,
    recording: Option<(Node, Vec<Bytes>)>,
    transfers_resumed: u64,
}

/// Whether `frame` is an `OfferAnswered` that has its sender start after the first byte.
fn resumes_a_transfer(frame: &[u8]) -> bool {
    const OFFER_ANSWERED: u8 = 19;
    const SEND_FROM: u8 = 0;
    let fields = waypost_api::wire::decode::<(u8, u32, u32, u8, u64)>(frame);
    matches!(fields, Ok((OFFER_ANSWERED, _lane, _round, SEND_FROM, 1..)))
}

fn ip(node: Node) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, node.0 as u8 + 1)
}

impl World {
    /// Makes a host name resolve to this machine.
    pub fn point_name(&mut self, name: &str, node: Node) {
        self.network.names.insert(name.to_owned(), node);
    }

    /// Nothing gets through either way. Links stall, and close if it lasts.
    pub fn cut_link(&mut self, a: Node, b: Node) {
        self.cut_one_way(a, b);
        self.cut_one_way(b, a);
    }

    pub fn cut_one_way(&mut self, from: Node, to: Node) {
        self.network.cuts.insert((from, to));
        self.ends_between(from, to).into_iter().for_each(|end| self.time_out_later(end));
    }

    pub fn heal_link(&mut self, a: Node, b: Node) {
        self.network.cuts.retain(|cut| *cut != (a, b) && *cut != (b, a));
        for end in self.ends_between(a, b) {
            self.schedule(1, Event::Network(NetworkEvent::Arrival(end)));
        }
    }

    /// Ends the connections between two machines at once. What was on its way is lost.
    pub fn reset_link(&mut self, a: Node, b: Node) {
        self.ends_between(a, b).into_iter().for_each(|end| self.lose_end(end, "connection reset"));
    }

    /// How much longer every packet takes from now on, one way.
    pub fn set_network_delay(&mut self, delay: Period) {
        self.network.delay = delay.0;
    }

    /// Limits each direction of every connection from now on.
    pub fn set_bandwidth(&mut self, bytes_per_second: u64) {
        self.network.bytes_per_second = Some(bytes_per_second);
    }

    /// How many dials have been made in this world, answered or not.
    pub fn dials_made(&self) -> u64 {
        self.network.dials
    }

    /// How many connections have been made in this world.
    pub fn connections_made(&self) -> u64 {
        self.network.connections
    }

    /// How much the machine has transmitted in this world.
    pub fn bytes_sent(&self, node: Node) -> u64 {
        self.network.bytes_sent.get(&node).copied().unwrap_or(0)
    }

    /// How often a receiver has told a sender to leave out what it holds of a transfer.
    pub(crate) fn transfers_resumed(&self) -> u64 {
        self.network.transfers_resumed
    }

    /// Keeps the frames that reach this machine from now on.
    pub fn record_frames_to(&mut self, node: Node) {
        self.network.recording = Some((node, Vec::new()));
    }

    pub fn recorded_frames(&mut self) -> Vec<Bytes> {
        self.network.recording.take().map_or_else(Vec::new, |(_, frames)| frames)
    }

    pub(crate) fn dial(&mut self, node: Node, dial: Dial) {
        self.network.dials += 1;
        let host = dial.address.name();
        let by_ip = || self.nodes().find(|other| host.parse() == Ok(ip(*other)));
        let (after, failure) = match self.network.names.get(host).copied().or_else(by_ip) {
            None => (1, DialFailure::Unresolved(format!("{host} is not known"))),
            Some(peer) if !self.answers(node, peer, dial.transport) => {
                (DIAL_TIMEOUT, DialFailure::NoAnswer(format!("no answer from {}", dial.address)))
            }
            Some(peer) if *self.name(peer) != dial.peer => {
                (1, DialFailure::WrongName(self.name(peer).clone()))
            }
            Some(peer) => return self.connect_nodes(node, peer, &dial),
        };
        let failed = Input::DialFailed { dial: dial.id, failure };
        self.schedule_on(node, after, MachineEvent::Input(failed));
    }

    fn answers(&self, node: Node, peer: Node, transport: Transport) -> bool {
        let (near, far) = (&self.machine(node).setup, &self.machine(peer).setup);
        let blocked = transport == Transport::Quic && (near.udp_blocked || far.udp_blocked);
        self.is_running(peer) && !self.is_cut(node, peer) && !far.behind_nat && !blocked
    }

    fn is_cut(&self, a: Node, b: Node) -> bool {
        self.network.cuts.contains(&(a, b)) || self.network.cuts.contains(&(b, a))
    }

    fn connect_nodes(&mut self, caller: Node, called: Node, dial: &Dial) {
        let first = EndId(self.network.connections * 2);
        self.network.connections += 1;
        let ends = [(first, caller, called, Some(dial.id)), (first.other(), called, caller, None)];
        for (id, node, peer, dial_id) in ends {
            let (incoming, unfinished, compressor, decompressor) = Default::default();
            let end = End {
                node,
                peer,
                link: None,
                dial: dial_id,
                incoming,
                unfinished,
                compressor,
                decompressor,
            };
            self.network.ends.insert(id, end);
            let opened = LinkOpened {
                peer: self.name(peer).clone(),
                generation: self.machine(peer).setup.generation,
                needs_admission: false,
                transport: dial.transport,
                remote: SocketAddr::from((ip(peer), PEER_PORT)),
                dial: dial_id,
            };
            self.post(id, Packet::Open(opened));
        }
    }

    pub(crate) fn transmit(&mut self, link: LinkId, pieces: &[Bytes]) {
        pieces.iter().for_each(|piece| self.witness(piece));
        let Some(&id) = self.network.by_link.get(&link) else { return };
        let Some(end) = self.network.ends.get_mut(&id) else { return };
        for piece in pieces {
            end.unfinished.extend_from_slice(piece);
            *self.network.bytes_sent.entry(end.node).or_default() += piece.len() as u64;
        }
        let mut frames = Vec::new();
        while let Some(length) = end.unfinished.first_chunk().copied().map(u32::from_le_bytes) {
            assert!(length as usize <= LINK_FRAME_BYTES, "a frame of {length} bytes on a link");
            if end.unfinished.len() < 4 + length as usize {
                break;
            }
            end.unfinished.advance(4);
            frames.push(end.unfinished.split_to(length as usize).freeze());
        }
        let resumed = frames.iter().filter(|frame| resumes_a_transfer(frame)).count();
        self.network.transfers_resumed += resumed as u64;
        frames.into_iter().for_each(|frame| self.post(id.other(), Packet::Frame(frame)));
    }

    /// Returns the size of the part's frame, unless the link has closed.
    pub(crate) fn transmit_compressed(&mut self, link: LinkId, part: PlainPart) -> Option<u64> {
        let end = self.network.ends.get_mut(self.network.by_link.get(&link)?)?;
        let frame = end.compressor.compress(part);
        let bytes = frame.len() as u64;
        self.transmit(link, &[frame]);
        Some(bytes)
    }

    pub(crate) fn close_link(&mut self, link: LinkId) {
        if let Some(&id) = self.network.by_link.get(&link) {
            self.post(id.other(), Packet::Close);
            self.remove_end(id);
        }
    }

    /// The node has died. Some of what it transmitted may never have left it.
    pub(crate) fn abandon_links(&mut self, node: Node) {
        for id in self.ends_where(|end| end.node == node) {
            self.remove_end(id);
            if let Some(other) = self.network.ends.get_mut(&id.other()) {
                if self.random.bool() {
                    other.incoming.truncate(self.random.usize(..=other.incoming.len()));
                }
                if one_in(&mut self.random, 3) {
                    self.post(id.other(), Packet::Close);
                }
            }
        }
    }

    fn post(&mut self, to: EndId, packet: Packet) {
        let soonest = self.now + self.network.delay + self.random.u64(1..=3);
        if let Some(end) = self.network.ends.get_mut(&to) {
            let mut at = end.incoming.back().map_or(soonest, |(last, _)| soonest.max(*last));
            if let (Packet::Frame(frame), Some(rate)) = (&packet, self.network.bytes_per_second) {
                at += frame.len() as u64 * 1000 / rate;
            }
            end.incoming.push_back((at, packet));
            self.schedule(at - self.now, Event::Network(NetworkEvent::Arrival(to)));
        }
    }

    pub(crate) fn on_network_event(&mut self, event: NetworkEvent) {
        match event {
            NetworkEvent::Arrival(id) => while self.deliver_next(id).is_some() {},
            NetworkEvent::Timeout(id) => {
                let Some(end) = self.network.ends.get(&id) else { return };
                if self.is_cut(end.node, end.peer) || !self.network.ends.contains_key(&id.other()) {
                    self.lose_end(id, "timed out");
                }
            }
        }
    }

    fn deliver_next(&mut self, id: EndId) -> Option<()> {
        let network = &mut self.network;
        let end = network.ends.get_mut(&id)?;
        let passes = !network.cuts.contains(&(end.peer, end.node));
        let (_, packet) = end.incoming.pop_front_if(|(at, _)| passes && *at <= self.now)?;
        let node = end.node;
        if let (Packet::Frame(frame), Some((recorded, frames))) = (&packet, &mut network.recording)
            && *recorded == node
        {
            frames.push(frame.clone());
        }
        match (packet, end.link) {
            (Packet::Open(opened), _) => {
                network.links_opened += 1;
                let link = *end.link.insert(LinkId(network.links_opened));
                network.by_link.insert(link, id);
                self.input(node, Input::LinkOpened { link, opened });
            }
            (Packet::Frame(mut frame), Some(link)) => {
                if is_compressed(&frame) {
                    frame =
                        end.decompressor.decompress(&frame).expect("the peer has compressed it");
                }
                self.input(node, Input::LinkFrame { link, frame })
            }
            (Packet::Frame(_), None) | (Packet::Close, _) => {
                self.lose_end(id, "closed by the peer")
            }
        }
        Some(())
    }

    /// Removes an end, and tells its engine.
    fn lose_end(&mut self, id: EndId, cause: &str) {
        let Some(end) = self.remove_end(id) else { return };
        let cause = cause.to_owned();
        match (end.link, end.dial) {
            (Some(link), _) => self.input(end.node, Input::LinkClosed { link, cause }),
            (None, Some(dial)) => {
                let failure = DialFailure::NoAnswer(cause);
                self.input(end.node, Input::DialFailed { dial, failure });
            }
            (None, None) => {}
        }
    }

    fn remove_end(&mut self, id: EndId) -> Option<End> {
        let end = self.network.ends.remove(&id)?;
        if let Some(link) = end.link {
            self.network.by_link.remove(&link);
        }
        self.time_out_later(id.other());
        Some(end)
    }

    fn time_out_later(&mut self, end: EndId) {
        let after = IDLE_TIMEOUT + self.random.u64(..1000);
        self.schedule(after, Event::Network(NetworkEvent::Timeout(end)));
    }

    fn ends_between(&self, a: Node, b: Node) -> Vec<EndId> {
        self.ends_where(|end| [(a, b), (b, a)].contains(&(end.node, end.peer)))
    }

    fn ends_where(&self, wanted: impl Fn(&End) -> bool) -> Vec<EndId> {
        self.network.ends.iter().filter(|(_, end)| wanted(end)).map(|(id, _)| *id).collect()
    }
}
