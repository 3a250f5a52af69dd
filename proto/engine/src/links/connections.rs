//! The table of open connections, and writing frames to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use bytes::Buf;
use waypost_api::MachineName;
use waypost_api::wire::{self, Pieces};
use waypost_storage::backlog::BacklogId;
use waypost_storage::{SteadyTime, Step};

use super::connection::{Connection, Link, Phase};
use super::mux::Mux;
use crate::cx::{Cx, Env, Event, Task};
use crate::io::{LinkId, Output, TunnelId, TunnelPiece};
use crate::wire::link::{BatchLimit, Frame};

/// All open connections. Indexing is for a connection that the caller knows to be open.
///
/// Invariant: `links` names exactly the connections in [`Phase::Linked`], so a peer has at most one.
#[derive(Default)]
pub(super) struct Connections {
    open: BTreeMap<LinkId, Connection>,
    links: BTreeMap<MachineName, LinkId>,
    /// The connections that may have output or an ack for the network. Some may have closed since.
    unflushed: BTreeSet<LinkId>,
}

impl Connections {
    pub(super) fn insert(&mut self, id: LinkId, connection: Connection) {
        self.open.insert(id, connection);
    }

    pub(super) fn remove(&mut self, id: LinkId) -> Option<Connection> {
        let connection = self.open.remove(&id)?;
        if connection.link().is_some() {
            self.links.remove(&connection.opened.peer);
        }
        Some(connection)
    }

    /// Makes a connection its peer's link.
    pub(super) fn promote(&mut self, id: LinkId, link: Link) {
        self[id].phase = Phase::Linked(Box::new(link));
        let former = self.links.insert(self[id].opened.peer.clone(), id);
        assert!(former.is_none(), "two links to one peer could store a batch twice");
    }

    pub(super) fn get(&self, id: LinkId) -> Option<&Connection> {
        self.open.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: LinkId) -> Option<&mut Connection> {
        self.open.get_mut(&id)
    }

    /// The multiplexer of a link, unless the link has closed.
    pub(super) fn mux(&mut self, id: LinkId) -> Option<&mut Mux> {
        Some(&mut self.get_mut(id)?.link_mut()?.mux)
    }

    pub(super) fn count(&self) -> usize {
        self.open.len()
    }

    /// All connections, oldest first. The list is a copy, so the caller may close some on the way.
    pub(super) fn ids(&self) -> Vec<LinkId> {
        self.open.keys().copied().collect()
    }

    /// The connections to `peer` in any phase, oldest first. This searches the whole table.
    pub(super) fn ids_of(&self, peer: &MachineName) -> Vec<LinkId> {
        let of_peer = self.open.iter().filter(|(_, connection)| connection.opened.peer == *peer);
        of_peer.map(|(id, _)| *id).collect()
    }

    pub(super) fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    pub(super) fn link_to(&self, peer: &MachineName) -> Option<LinkId> {
        self.links.get(peer).copied()
    }

    /// The link to `peer`, unless it runs through a relay.
    pub(super) fn direct_link_to(&self, peer: &MachineName) -> Option<LinkId> {
        self.link_to(peer).filter(|link| self[*link].is_direct())
    }

    /// The link to the relay, if `inner` is relayed.
    pub(super) fn link_around(&self, inner: LinkId) -> Option<LinkId> {
        let inner = Some(&self[inner]).filter(|inner| !inner.is_direct())?;
        self.links.values().copied().find(|outer| inner.runs_inside(&self[*outer]))
    }

    /// This node's links that are relayed through `outer`. This searches the whole table.
    pub(super) fn links_inside(&self, outer: LinkId) -> Vec<LinkId> {
        let links = self.links.values().copied();
        links.filter(|inner| self[*inner].runs_inside(&self[outer])).collect()
    }

    /// Queues a frame for the next flush. It is dropped if the connection has closed.
    pub(super) fn send(&mut self, id: LinkId, frame: &Frame) {
        if let Some(connection) = self.open.get_mut(&id) {
            wire::put_frame(connection.output.end(), frame);
            self.unflushed.insert(id);
        }
    }

    /// Sends a piece of a tunnel. Data waits for the link's rate cap, if it has one.
    pub(super) fn send_piece(&mut self, tunnel: TunnelId, piece: TunnelPiece, env: &mut Env) {
        let TunnelId { link, number } = tunnel;
        match (piece, self.mux(link)) {
            (TunnelPiece::Data(bytes), Some(mux)) if mux.outbox.paces_tunnels() => {
                mux.outbox.tunnel_data.push(number, bytes);
                env.schedule.now(Task::Transmit(link));
            }
            (piece, _) => self.send(link, &Frame::Piece { number, piece }),
        }
    }

    /// Sends a ping. It carries the time, which the pong echoes.
    pub(super) fn ping(&mut self, id: LinkId, now: SteadyTime) {
        self[id].liveness.on_pinged(now);
        self.send(id, &Frame::Ping(now));
    }

    /// Fills the send window of a link with parts.
    pub(super) fn transmit(
        &mut self,
        id: LinkId,
        next_batch: impl FnMut(BacklogId, BatchLimit, &mut Cx) -> Step<Option<Pieces>>,
        cx: &mut Cx,
    ) -> Step<()> {
        let Some(Connection { phase: Phase::Linked(link), output, .. }) = self.open.get_mut(&id)
        else {
            return Ok(());
        };
        // Nothing can be flushed yet, so a compressed part could not be kept in its place.
        if !cx.storage.start_is_synced() {
            cx.storage.after_sync(Event::Run(Task::Transmit(id)));
            return Ok(());
        }
        let step = link.mux.outbox.transmit(id, link.capabilities, output, next_batch, cx);
        if let Some(part) = link.mux.outbox.take_part_to_compress() {
            self.flush(id, cx);
            cx.env.output(Output::Compress { link: id, part });
        } else if output.has_remaining() {
            self.unflushed.insert(id);
        }
        step
    }

    /// Acks what a link has received, however much that is. Returns the bytes newly acked.
    pub(super) fn ack(&mut self, id: LinkId) -> u64 {
        let Some(Connection { phase: Phase::Linked(link), output, .. }) = self.open.get_mut(&id)
        else {
            return 0;
        };
        self.unflushed.insert(id);
        link.mux.inbox.write_ack(output.end())
    }

    /// Has a small ack sent at `at`, unless a flush takes it along earlier.
    pub(super) fn ack_by(&mut self, id: LinkId, at: SteadyTime, env: &mut Env) {
        if at > env.now.steady {
            env.schedule.at(at, Task::Inbox(id));
        } else {
            self.unflushed.insert(id);
        }
    }

    /// Hands all queued output to the network.
    pub(super) fn flush_all(&mut self, cx: &mut Cx) {
        if !cx.storage.start_is_synced() {
            return;
        }
        while let Some(id) = self.unflushed.pop_first() {
            self.flush(id, cx);
        }
    }

    /// Hands one connection's output to the network, together with any small ack.
    ///
    /// Nothing is sent before the record of this run's start is on disk. If a peer heard of a run
    /// that a power cut then took back, the next start would look like a rollback.
    pub(super) fn flush(&mut self, id: LinkId, cx: &mut Cx) {
        if !cx.storage.start_is_synced() {
            return;
        }
        let Some(Connection { phase, output, .. }) = self.open.get_mut(&id) else { return };
        if let Phase::Linked(link) = phase
            && !link.mux.inbox.ack_needs_credit()
        {
            link.mux.inbox.write_ack(output.end());
        }
        if output.has_remaining() {
            let pieces = std::mem::take(output).into_vec();
            cx.env.output(Output::Transmit { link: id, pieces });
        }
    }

    pub(super) fn check_invariants(&self) {
        let mut linked = 0;
        for (id, connection) in &self.open {
            if let Some(link) = connection.link() {
                assert_eq!(self.link_to(&connection.opened.peer), Some(*id));
                link.mux.outbox.check_invariants();
                linked += 1;
            }
        }
        assert_eq!(linked, self.links.len());
    }
}

impl Index<LinkId> for Connections {
    type Output = Connection;

    fn index(&self, id: LinkId) -> &Connection {
        self.get(id).expect("the connection is open")
    }
}

impl IndexMut<LinkId> for Connections {
    fn index_mut(&mut self, id: LinkId) -> &mut Connection {
        self.get_mut(id).expect("the connection is open")
    }
}
