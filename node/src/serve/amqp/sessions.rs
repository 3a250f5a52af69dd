//! One connection's sessions and links, and the writer through which they reach the client.

use std::collections::BTreeMap;

use bytes::Bytes;
use fe2o3_amqp_types::definitions::{AmqpError, ConnectionError, Handle, SessionError};
use fe2o3_amqp_types::performatives::{Begin, Detach, End, Flow, Transfer};
use waypost_api::Verdict;

use super::fault::{Fault, fault};
use super::frames::{Layer, Writer};
use super::inbound::{Assembly, Inbound};
use super::outbound::Outbound;
use super::requests::Requests;
use super::session::{AmqpSession, Link};
use super::transfers::LinkId;

/// The most sessions on one connection.
pub(super) const SESSIONS: u16 = 1024;

/// The most links on one connection.
const LINKS: usize = 1024;

pub(super) struct Sessions {
    pub(super) writer: Writer,
    by_channel: BTreeMap<u16, AmqpSession>,
    /// The sum of the inbound links' unfinished messages.
    partial_bytes: usize,
}

impl Sessions {
    pub(super) fn new() -> Self {
        Self { writer: Writer::new(Layer::Amqp), by_channel: BTreeMap::new(), partial_bytes: 0 }
    }

    pub(super) fn on(&mut self, channel: u16) -> Result<&mut AmqpSession, Fault> {
        session_on(&mut self.by_channel, channel)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&u16, &mut AmqpSession)> {
        self.by_channel.iter_mut()
    }

    pub(super) fn inbound(&mut self, id: LinkId) -> Option<&mut Inbound> {
        if let Link::Inbound(link) = self.link(id)? { Some(link) } else { None }
    }

    pub(super) fn outbound(&mut self, id: LinkId) -> Option<&mut Outbound> {
        if let Link::Outbound(link) = self.link(id)? { Some(link) } else { None }
    }

    fn link(&mut self, (channel, handle): LinkId) -> Option<&mut Link> {
        self.by_channel.get_mut(&channel)?.links.get_mut(&handle)
    }

    /// The links on which the client receives.
    pub(super) fn receivers(&self) -> impl Iterator<Item = &Outbound> {
        let links = self.by_channel.values().flat_map(|session| session.links.values());
        links.filter_map(|link| if let Link::Outbound(link) = link { Some(&**link) } else { None })
    }

    pub(super) fn all_links(&self) -> Vec<LinkId> {
        let sessions = self.by_channel.iter();
        sessions
            .flat_map(|(channel, session)| session.links.keys().map(|handle| (*channel, *handle)))
            .collect()
    }

    pub(super) fn partial_bytes(&self) -> usize {
        self.partial_bytes
    }

    /// The bytes of messages that wait to be written to the client.
    pub(super) fn waiting_bytes(&self) -> usize {
        self.by_channel.values().map(|session| session.waiting_bytes).sum()
    }

    pub(super) fn held_messages(&self) -> usize {
        self.by_channel.values().map(AmqpSession::held).sum()
    }

    /// Writes the frames that each session's window allows.
    pub(super) fn transmit(&mut self) -> Result<(), Fault> {
        self.by_channel.values_mut().try_for_each(|session| session.transmit(&mut self.writer))
    }

    pub(super) fn on_begin(&mut self, channel: u16, begin: &Begin) -> Result<(), Fault> {
        if channel >= SESSIONS || self.by_channel.contains_key(&channel) {
            let cause = format!("channel {channel} is in use, or over channel-max");
            return Err(fault(ConnectionError::FramingError, cause));
        }
        self.by_channel.insert(channel, AmqpSession::begin(channel, begin, &mut self.writer)?);
        Ok(())
    }

    pub(super) fn on_flow(
        &mut self,
        channel: u16,
        flow: &Flow,
        requests: &mut Requests,
    ) -> Result<(), Fault> {
        let session = session_on(&mut self.by_channel, channel)?;
        session.note_window(flow);
        let Some(handle) = flow.handle.as_ref().map(|handle| handle.0) else {
            return if flow.echo { session.put_flow(None, &mut self.writer) } else { Ok(()) };
        };
        let credit = match session.links.get_mut(&handle).ok_or_else(|| unattached(handle))? {
            Link::Inbound(link) => link.credit(handle),
            Link::Outbound(link) => link.note_credit(handle, flow, requests),
            Link::Detached => return Ok(()),
        };
        if flow.echo {
            session.queue_flow(credit);
        }
        Ok(())
    }

    pub(super) fn links_of(&mut self, channel: u16) -> Result<Vec<LinkId>, Fault> {
        let handles = session_on(&mut self.by_channel, channel)?.links.keys();
        Ok(handles.map(|handle| (channel, *handle)).collect())
    }

    /// Call this once the session's links are forgotten.
    pub(super) fn end(&mut self, channel: u16) -> Result<(), Fault> {
        self.by_channel.remove(&channel);
        self.writer.put(channel, &End { error: None })
    }

    /// Fails unless the client may attach a link with this id.
    pub(super) fn validate_new_link(&mut self, (channel, handle): LinkId) -> Result<(), Fault> {
        if self.on(channel)?.links.contains_key(&handle) {
            return Err(fault(SessionError::HandleInUse, format!("handle {handle} is in use")));
        }
        if self.by_channel.values().map(|session| session.links.len()).sum::<usize>() >= LINKS {
            let cause = format!("a connection has at most {LINKS} links; open another");
            return Err(fault(AmqpError::ResourceLimitExceeded, cause));
        }
        Ok(())
    }

    /// Adds a link after the attach has been answered. A refused one is detached at once.
    pub(super) fn add_link(&mut self, id: LinkId, link: Result<Link, Fault>) -> Result<(), Fault> {
        let links = &mut self.on(id.0)?.links;
        match link {
            Ok(link) => {
                links.insert(id.1, link);
                self.grant_credit(id)
            }
            Err(error) => {
                links.insert(id.1, Link::Detached);
                self.put_refusal(id, error)
            }
        }
    }

    /// Frees the handle of a link that is forgotten, once the client has detached it too.
    pub(super) fn remove_link(&mut self, (channel, handle): LinkId) -> Result<(), Fault> {
        self.on(channel)?.links.remove(&handle).map(drop).ok_or_else(|| unattached(handle))
    }

    /// Passes a transfer frame to its link.
    pub(super) fn add_frame(
        &mut self,
        id: LinkId,
        transfer: &Transfer,
        piece: Bytes,
        largest_bytes: usize,
    ) -> Result<Assembly, Fault> {
        let session = session_on(&mut self.by_channel, id.0)?;
        session.next_incoming_id = session.next_incoming_id.wrapping_add(1);
        let link = match session.links.get_mut(&id.1) {
            Some(Link::Inbound(link)) => link,
            Some(Link::Detached) => return Ok(Assembly::Incomplete),
            Some(Link::Outbound(_)) | None => return Err(unattached(id.1)),
        };
        let other_bytes = self.partial_bytes - link.partial_bytes();
        let assembly = link.add_frame(id, transfer, piece, other_bytes, largest_bytes);
        self.partial_bytes = other_bytes + link.partial_bytes();
        Ok(assembly)
    }

    /// Lets the client send more on an inbound link, if its credit has run low.
    pub(super) fn grant_credit(&mut self, id: LinkId) -> Result<(), Fault> {
        let Some(credit) = self.inbound(id).and_then(|link| link.replenish_credit(id.1)) else {
            return Ok(());
        };
        session_on(&mut self.by_channel, id.0)?.put_flow(Some(credit), &mut self.writer)
    }

    /// Detaches a link from the node's side.
    pub(super) fn refuse_link(
        &mut self,
        link: LinkId,
        error: Fault,
        requests: &mut Requests,
    ) -> Result<(), Fault> {
        if self.forget_link(link, requests) { self.put_refusal(link, error) } else { Ok(()) }
    }

    /// Writes a detach frame that closes the link because of `error`.
    fn put_refusal(&mut self, (channel, handle): LinkId, error: Fault) -> Result<(), Fault> {
        self.writer
            .put(channel, &Detach { handle: Handle(handle), closed: true, error: Some(error) })
    }

    /// Like `forget_link`, but only if the client receives on it. Such a link goes before the node
    /// waits for the disk, so that nothing more is taken for it meanwhile.
    pub(super) fn forget_receiver(&mut self, id: LinkId, requests: &mut Requests) -> bool {
        self.outbound(id).is_some() && self.forget_link(id, requests)
    }

    /// Gives back what a link holds. Returns whether it was attached.
    pub(super) fn forget_link(
        &mut self,
        (channel, handle): LinkId,
        requests: &mut Requests,
    ) -> bool {
        let Some(session) = self.by_channel.get_mut(&channel) else { return false };
        let Some(link) = session.links.get_mut(&handle) else { return false };
        let link = std::mem::replace(link, Link::Detached);
        let leases = session.withdraw(handle);
        match link {
            Link::Inbound(link) => self.partial_bytes -= link.partial_bytes(),
            Link::Outbound(mut link) => {
                link.stop_taking(requests);
                requests.cancel_removals((channel, handle));
                // Not the source's default-outcome: a client fetches ahead, so its application may
                // never have seen these, and Qpid JMS always asks for them to count as failed.
                leases.into_iter().for_each(|lease| requests.settle(lease, Verdict::Release));
            }
            Link::Detached => return false,
        }
        true
    }

    /// The client has gone without closing, and the engine will treat what it holds as held by a
    /// consumer that died. This first gives back what cannot have been the cause.
    pub(super) fn release_unseen(&self, requests: &mut Requests) {
        let unsent = self.by_channel.values().flat_map(|session| session.unsent());
        let behind = self.receivers().flat_map(|link| link.suspects.behind_the_oldest());
        for lease in unsent.chain(behind) {
            requests.settle(lease, Verdict::Release);
        }
    }
}

fn session_on(
    sessions: &mut BTreeMap<u16, AmqpSession>,
    channel: u16,
) -> Result<&mut AmqpSession, Fault> {
    let missing = || fault(AmqpError::IllegalState, format!("channel {channel} has no session"));
    sessions.get_mut(&channel).ok_or_else(missing)
}

fn unattached(handle: u32) -> Fault {
    fault(SessionError::UnattachedHandle, format!("handle {handle} has no link"))
}
