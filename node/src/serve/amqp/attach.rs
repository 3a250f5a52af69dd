//! Decides whether a client may attach a link, by asking the engine about its address.

use fe2o3_amqp_types::definitions::{ReceiverSettleMode, Role};
use fe2o3_amqp_types::messaging::{DistributionMode, TargetArchetype};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::{Array, Symbol};
use waypost_api::Caller;
use waypost_api::{Address, Command, Destination, Peek, Period, Reply, Source};

use super::fault::{Fault, no_topics, refusal, unsupported};
use super::inbound::Inbound;
use super::outbound::{Outbound, verdict_of};
use super::session::Link;
use crate::handle::Handle;

const NO_TEMPORARY_QUEUES: &str =
    "there are no temporary queues; make one with `waypost queue create NAME` and name it";

/// JMS clients name the kind of a destination among the capabilities of a source or target.
fn is_topic(capabilities: &Option<Array<Symbol>>) -> bool {
    let mut names = capabilities.iter().flat_map(|names| names.iter());
    names.any(|name| matches!(name.as_str(), "topic" | "temporary-topic"))
}

pub(super) struct Attacher {
    node: Handle,
    caller: Caller,
    largest_message_bytes: usize,
}

impl Attacher {
    pub(super) fn new(node: Handle, caller: Caller, largest_message_bytes: usize) -> Self {
        Self { node, caller, largest_message_bytes }
    }

    /// Returns the frame that answers `attach`, and the new link or why it is refused.
    pub(super) async fn attach(&self, attach: Attach) -> (Attach, Result<Link, Fault>) {
        let link = match attach.role {
            Role::Sender => self.inbound_link(&attach).await,
            Role::Receiver => self.outbound_link(&attach).await,
        };
        (self.answer_to(attach, &link), link)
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
        let settle_mode = attach.snd_settle_mode.clone();
        let fallback = source.default_outcome.and_then(|outcome| verdict_of(&outcome.into()));
        let largest = attach.max_message_size.filter(|bytes| *bytes > 0);
        Ok(Link::Outbound(Box::new(Outbound::new(queue, settle_mode, fallback, largest))))
    }

    async fn probe(&self, command: Command) -> Result<Reply, Fault> {
        self.node.call(self.caller.clone(), command).await.map_err(refusal)
    }

    /// A refusal leaves out the node's end of the link.
    fn answer_to(&self, attach: Attach, link: &Result<Link, Fault>) -> Attach {
        let accepted = link.is_ok();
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
                max_message_size: Some(self.largest_message_bytes as u64),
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
}
