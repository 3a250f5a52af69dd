//! Attaching and detaching links.

use fe2o3_amqp_types::definitions::{
    AmqpError, Handle, ReceiverSettleMode, Role, SenderSettleMode, SessionError,
};
use fe2o3_amqp_types::messaging::{DistributionMode, TargetArchetype};
use fe2o3_amqp_types::performatives::{Attach, Detach};
use fe2o3_amqp_types::primitives::{Array, Symbol};
use waypost_api::{Address, Command, Destination, Peek, Period, Reply, Source, Verdict};

use super::fault::{Fault, fault, no_topics, refusal, unsupported};
use super::inbound::Inbound;
use super::outbound::{Outbound, verdict_of};
use super::peer::{LinkId, Peer, session_on, unattached};
use super::session::Link;

/// On one connection.
const LINKS: usize = 1024;
const NO_TEMPORARY_QUEUES: &str =
    "there are no temporary queues; make one with `waypost queue create NAME` and name it";

/// JMS clients name the kind of a destination among the capabilities of a source or target.
fn is_topic(capabilities: &Option<Array<Symbol>>) -> bool {
    let mut names = capabilities.iter().flat_map(|names| names.iter());
    names.any(|name| matches!(name.as_str(), "topic" | "temporary-topic"))
}

impl Peer {
    pub(super) async fn on_attach(&mut self, channel: u16, attach: Attach) -> Result<(), Fault> {
        let handle = attach.handle.0;
        if session_on(&mut self.sessions, channel)?.links.contains_key(&handle) {
            return Err(fault(SessionError::HandleInUse, format!("handle {handle} is in use")));
        }
        if self.sessions.values().map(|session| session.links.len()).sum::<usize>() >= LINKS {
            let cause = format!("a connection has at most {LINKS} links; open another");
            return Err(fault(AmqpError::ResourceLimitExceeded, cause));
        }
        let link = match attach.role {
            Role::Sender => self.inbound_link(&attach).await,
            Role::Receiver => self.outbound_link(&attach).await,
        };
        let answer = self.answer_to(attach, link.is_ok());
        self.writer.put(channel, &answer)?;
        let links = &mut session_on(&mut self.sessions, channel)?.links;
        match link {
            Ok(link) => {
                links.insert(handle, link);
                self.grant_credit((channel, handle))
            }
            Err(error) => {
                links.insert(handle, Link::Detached);
                self.put_detach((channel, handle), true, Some(error))
            }
        }
    }

    async fn inbound_link(&self, attach: &Attach) -> Result<Link, Fault> {
        let address = match attach.target.as_deref() {
            Some(TargetArchetype::Coordinator(_)) => {
                return Err(unsupported(
                    "AMQP transactions are not supported; use the annotation x-opt-waypost-key \
                     to make a send safe to repeat",
                ));
            }
            Some(TargetArchetype::Target(target)) if is_topic(&target.capabilities) => {
                return Err(no_topics());
            }
            Some(TargetArchetype::Target(target)) if target.dynamic => {
                return Err(unsupported(NO_TEMPORARY_QUEUES));
            }
            Some(TargetArchetype::Target(target)) => target.address.as_deref(),
            None => None,
        };
        let to = address.filter(|text| !text.is_empty()).map(str::parse::<Destination>);
        let to = to.transpose().map_err(refusal)?;
        if let Some(to) = to.clone() {
            // It needs the same right and the same queues as a send, and changes nothing.
            self.probe(Command::AwaitDelivery { to, wait: Period::ZERO, or_blocked: true }).await?;
        }
        Ok(Link::Inbound(Box::new(Inbound::new(to, attach.initial_delivery_count.unwrap_or(0)))))
    }

    async fn outbound_link(&self, attach: &Attach) -> Result<Link, Fault> {
        let source = attach.source.as_deref().cloned().unwrap_or_default();
        if is_topic(&source.capabilities) {
            return Err(no_topics());
        }
        if source.dynamic {
            return Err(unsupported(NO_TEMPORARY_QUEUES));
        }
        if source.filter.is_some_and(|filters| !filters.is_empty()) {
            return Err(unsupported(
                "filters and selectors are not supported; use a queue for each",
            ));
        }
        if matches!(source.distribution_mode, Some(DistributionMode::Copy)) {
            return Err(unsupported("browsing is not supported; use `waypost peek` or HTTP"));
        }
        let Address { host, queue } =
            source.address.unwrap_or_default().parse().map_err(refusal)?;
        if self.probe(Command::IsHere(host.clone())).await? != Reply::Count(1) {
            return Err(unsupported(format!(
                "a source must be a queue on this machine; connect to the node on {host}"
            )));
        }
        let queue = Address::local(queue);
        let first = Peek::first(Source::Queue(queue.clone()));
        self.probe(Command::Peek(Peek { body_limit: Some(0), ..first })).await?;
        let settled = attach.snd_settle_mode == SenderSettleMode::Settled;
        let fallback = source.default_outcome.and_then(|outcome| verdict_of(&outcome.into()));
        let largest = attach.max_message_size.filter(|bytes| *bytes > 0);
        Ok(Link::Outbound(Box::new(Outbound::new(queue, settled, fallback, largest))))
    }

    async fn probe(&self, command: Command) -> Result<Reply, Fault> {
        self.node.call(self.caller.clone(), command).await.map_err(refusal)
    }

    /// A refusal leaves out the node's end of the link.
    fn answer_to(&self, attach: Attach, accepted: bool) -> Attach {
        let answer = Attach {
            unsettled: None,
            incomplete_unsettled: false,
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
            ..attach
        };
        match answer.role {
            Role::Sender => Attach {
                role: Role::Receiver,
                rcv_settle_mode: ReceiverSettleMode::First,
                target: answer.target.filter(|_| accepted),
                initial_delivery_count: None,
                max_message_size: Some(self.largest_message_bytes() as u64),
                ..answer
            },
            Role::Receiver => Attach {
                role: Role::Sender,
                source: answer.source.filter(|_| accepted),
                initial_delivery_count: Some(0),
                max_message_size: None,
                ..answer
            },
        }
    }

    pub(super) async fn on_detach(&mut self, channel: u16, detach: Detach) -> Result<(), Fault> {
        let handle = detach.handle.0;
        let was_receiver = self.forget_receiver((channel, handle));
        self.catch_up().await?;
        let was_attached = self.forget_link((channel, handle)) || was_receiver;
        self.catch_up().await?;
        session_on(&mut self.sessions, channel)?.links.remove(&handle).ok_or(unattached(handle))?;
        if was_attached { self.put_detach((channel, handle), detach.closed, None) } else { Ok(()) }
    }

    /// Detaches a link from the node's side.
    pub(super) fn refuse_link(&mut self, link: LinkId, error: Fault) -> Result<(), Fault> {
        if self.forget_link(link) { self.put_detach(link, true, Some(error)) } else { Ok(()) }
    }

    fn put_detach(
        &mut self,
        link: LinkId,
        closed: bool,
        error: Option<Fault>,
    ) -> Result<(), Fault> {
        self.writer.put(link.0, &Detach { handle: Handle(link.1), closed, error })
    }

    /// Like `forget_link`, but only if the client receives on it. Such a link goes before the node
    /// waits for the disk, so that nothing more is taken for it meanwhile.
    pub(super) fn forget_receiver(&mut self, id: LinkId) -> bool {
        self.outbound(id).is_some() && self.forget_link(id)
    }

    /// Gives back what a link holds. Returns whether it was attached.
    pub(super) fn forget_link(&mut self, (channel, handle): LinkId) -> bool {
        let Some(session) = self.sessions.get_mut(&channel) else { return false };
        let Some(link) = session.links.get_mut(&handle) else { return false };
        let link = std::mem::replace(link, Link::Detached);
        let leases = session.withdraw(handle);
        match link {
            Link::Inbound(link) => self.partial_bytes -= link.partial_bytes(),
            Link::Outbound(mut link) => {
                link.stop_taking(&mut self.requests);
                self.requests.cancel_removals((channel, handle));
                // Not the source's default-outcome: a client fetches ahead, so its application may
                // never have seen these, and Qpid JMS always asks for them to count as failed.
                leases.into_iter().for_each(|lease| self.requests.settle(lease, Verdict::Release));
            }
            Link::Detached => return false,
        }
        true
    }
}
