//! Receipts. They ask for no receipts and have no timers, so they cannot loop.
//!
//! A sender chooses where its receipts go and what they carry, so a receipt must never do what its
//! sender could not. For a message from another machine:
//!
//! | the administration queue is | the receipt |
//! |---|---|
//! | on the sender's machine | is forwarded there |
//! | here, open to the sender, and has room | is stored as the sender's message |
//! | anything else | returns to the sender's node, which sends it on as its own |
//!
//! A node sends on only receipts for administration queues that it has named to that peer, so
//! returning a receipt gives the peer no rights either.

use waypost_api::{
    Address, Class, Event, EventKind, History, Host, IncidentKind, MachineName, Message, MessageId,
    Properties, QueueName,
};
use waypost_storage::backlog::{Entry, Stage};
use waypost_storage::io::Span;
use waypost_storage::record::envelope::{self, Envelope};
use waypost_storage::state::Sender;

use super::{Engine, Subject, Target};
use crate::log::Purpose;
use crate::queue::ENTRY_CHANGE_BYTES;

/// The header that names the reporting machine, where a receipt's `from` does not.
const REPORTED_BY: &str = "reported-by";

/// What became of one message.
pub(crate) struct Fate<'a> {
    pub(crate) id: MessageId,
    pub(crate) message: &'a Message,
    pub(crate) sender: Sender,
    pub(crate) class: Class,
    pub(crate) outcome_unknown: bool,
}

impl Fate<'_> {
    /// The receipt and its administration queue, if the sender asked to hear of this.
    fn receipt(&self) -> Option<(Message, &Address)> {
        let asked = self.message.properties.as_deref()?;
        let admin_queue =
            asked.admin_queue.as_ref().filter(|_| self.class.is_wanted(asked.receipts))?;
        let mut properties = Properties {
            label: asked.label.clone(),
            correlation_id: Some(self.id.to_string()),
            app_specific: asked.app_specific,
            class: self.class,
            ..Properties::default()
        };
        let mut receipt = Message::default();
        if !matches!(self.class, Class::Arrived | Class::Received) {
            receipt.body = self.message.body.clone();
            properties.content_type = asked.content_type.clone();
            properties.body_type = asked.body_type;
        }
        if self.outcome_unknown {
            properties.headers.insert("outcome".into(), "unknown".into());
        }
        Some((receipt.with_properties(properties), admin_queue))
    }
}

impl Engine {
    pub(crate) fn report_fate(&mut self, subject: &Subject, class: Class) {
        if let Some((id, message)) = &subject.message {
            let (sender, outcome_unknown) = (subject.entry.from, subject.history.outcome_unknown);
            self.report_to_sender(&Fate { id: *id, message, sender, class, outcome_unknown });
        }
    }

    /// Tells the program here that sent `message` that it is in its queue, if it asked.
    pub(crate) fn report_local_arrival(&mut self, id: MessageId, message: &Message) {
        let (sender, class) = (Sender::LOCAL, Class::Arrived);
        self.report_to_sender(&Fate { id, message, sender, class, outcome_unknown: false });
    }

    pub(crate) fn report_to_sender(&mut self, fate: &Fate<'_>) {
        let Some((receipt, admin_queue)) = fate.receipt() else { return };
        if !self.disk_has_room(ENTRY_CHANGE_BYTES + receipt.weight() as u64, Purpose::Exchange) {
            // Otherwise the message could not be removed, and the node could not be drained.
            let sender = self.state.sender_name(fate.sender).clone();
            self.drop_receipt(
                sender,
                "the disk is full; free some space, or receive or purge messages",
            );
        } else if fate.sender == Sender::LOCAL {
            let (envelope, span) = self.seal_receipt(&receipt);
            self.send_own_receipt(&envelope, span, admin_queue);
        } else {
            self.send_receipt_for(fate.sender, receipt, admin_queue);
        }
    }

    fn send_receipt_for(&mut self, sender: Sender, mut receipt: Message, admin_queue: &Address) {
        let name = self.state.sender_name(sender).clone();
        let senders_host = Host::from(name.clone());
        let to_sender = |queue| Target::Lane { host: senders_host.clone(), queue, port: None };
        let target = self.target(admin_queue).ok();
        let is_for_sender =
            matches!(&target, Some(Target::Lane { host, .. }) if *host == senders_host);
        if !is_for_sender {
            let here = self.state.name().to_string();
            receipt.properties_mut().headers.insert(REPORTED_BY.into(), here);
        }
        let bytes = (receipt.weight() + envelope::OVERHEAD_BYTES) as u64;
        let target = match target {
            Some(Target::Lane { queue, .. }) if is_for_sender => to_sender(queue),
            Some(Target::Queue(queue))
                if self.is_open_to(&queue, &name)
                    && self.has_room(&Target::Queue(queue.clone()), bytes) =>
            {
                Target::Queue(queue)
            }
            _ => to_sender(QueueName::system()),
        };
        if !self.has_room(&target, bytes) {
            let cause = "the messages that wait for it are at max_outgoing_size; see `waypost outgoing`, or raise that limit";
            return self.drop_receipt(name, cause);
        }
        let (envelope, span) = self.seal_receipt(&receipt);
        if target.address().queue.name.is_system() {
            let why = "only the machine that asked for this receipt may send it on; `waypost resend` does that";
            self.set_receipt_aside(&envelope, span, &target, admin_queue, why);
        } else {
            self.enqueue_receipt(&envelope, span, sender, &target);
        }
    }

    /// Where a message that `peer` has returned is to be sent on, if it is a receipt that this node
    /// has asked `peer` for.
    pub(crate) fn onward_address(
        &self,
        peer: &MachineName,
        envelope: &Envelope,
        history: Option<&History>,
    ) -> Option<Address> {
        let properties = envelope.properties();
        let is_receipt = properties.class != Class::Normal && properties.admin_queue.is_none();
        let returned = history.filter(|history| is_receipt && history.reason.is_none())?;
        let route = (peer.clone().into(), returned.destination.clone()?);
        self.state.receipt_routes.contains(&route).then_some(route.1)
    }

    /// Sends a receipt that lies in the log at `span` with this machine's own rights. One that
    /// cannot go to its queue is kept with the dead letters.
    pub(crate) fn send_own_receipt(
        &mut self,
        envelope: &Envelope,
        span: Span,
        admin_queue: &Address,
    ) {
        let why = match self.target(admin_queue) {
            Ok(target) if self.has_room(&target, span.len.into()) => {
                return self.enqueue_receipt(envelope, span, Sender::LOCAL, &target);
            }
            Ok(_) => format!("there was no room for this receipt in {admin_queue}"),
            Err(error) => error.message,
        };
        self.set_receipt_aside(
            envelope,
            span,
            &Target::Queue(QueueName::system()),
            admin_queue,
            &why,
        );
    }

    pub(crate) fn is_open_to(&self, queue: &QueueName, machine: &MachineName) -> bool {
        self.queue(queue).is_ok_and(|queue| queue.settings.allow_send.allows(machine))
    }

    fn has_room(&self, target: &Target, bytes: u64) -> bool {
        self.left_for(target).is_none_or(|left| left >= bytes)
    }

    fn seal_receipt(&mut self, receipt: &Message) -> (Envelope, Span) {
        let (id, sent_at, clock) = (self.new_ids(1), self.now.wall, self.time.clock());
        let span = self.tail.data(|buffer, _| envelope::seal(buffer, id, sent_at, clock, receipt));
        let sealed = self.tail.open().get(span).and_then(Envelope::open);
        (sealed.expect("the open frame holds what was sealed just now"), span)
    }

    fn enqueue_receipt(&mut self, envelope: &Envelope, span: Span, from: Sender, target: &Target) {
        let priority = envelope.properties().priority;
        let backlog = self.open_target(target, priority, false);
        let entry = Entry::new(envelope, span.at, from, self.state.backlogs[&backlog].stage(), 0);
        self.append_entry(backlog, priority, Entry { arrived: self.now.wall, ..entry });
    }

    /// Stores a receipt as a dead letter that names `admin_queue` as its destination.
    fn set_receipt_aside(
        &mut self,
        envelope: &Envelope,
        span: Span,
        target: &Target,
        admin_queue: &Address,
        why: &str,
    ) {
        let history = History {
            destination: Some(admin_queue.clone()),
            events: vec![Event { at: self.now.wall, kind: EventKind::Died, text: why.into() }],
            ..History::default()
        };
        let mut entry = Entry::new(envelope, span.at, Sender::LOCAL, Stage::Queued, 0);
        entry.mark_dead();
        let entry = self.with_history(Entry { arrived: self.now.wall, ..entry }, &history);
        let priority = envelope.properties().priority;
        let backlog = self.open_target(target, priority, false);
        self.append_entry(backlog, priority, entry);
    }

    /// Counts a receipt for which there is no room, and reports the 1st, the 10th, the 100th and so on.
    fn drop_receipt(&mut self, sender: MachineName, cause: &str) {
        let count = self.dropped_receipts.entry(sender.clone()).or_default();
        *count += 1;
        if *count == 10u64.pow(count.ilog10()) {
            let text = format!(
                "receipts for {sender} are dropped, {count} so far since {}, because {cause}",
                self.started_at
            );
            self.report(IncidentKind::ReceiptsDropped, text);
        }
    }
}
