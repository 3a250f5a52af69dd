//! Receipts, which tell a sender what became of its message. A receipt asks for no receipts and has
//! no timers, so receipts cannot loop.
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
use waypost_storage::io::Span;
use waypost_storage::record::envelope::Envelope;
use waypost_storage::state::{Sender, State};
use waypost_storage::{BodyRef, Purpose};

use super::admission::{check_quota, check_room, check_sender};
use super::backlogs::{Timing, open_target};
use super::enqueue::{StoredEnvelope, enqueue, enqueue_dead};
use super::loaded::{ENTRY_CHANGE_BYTES, LoadedMessage};
use super::size::stored_bytes;
use crate::cx::Cx;
use crate::directory::{self, Target};

/// The header that names the reporting machine, where a receipt's `from` does not.
const REPORTED_BY: &str = "reported-by";

/// What became of one message.
struct Fate<'a> {
    id: MessageId,
    message: &'a Message,
    /// The file in which the message's body lies.
    file: Option<BodyRef>,
    sender: Sender,
    class: Class,
    outcome_unknown: bool,
}

/// A receipt that is not stored yet.
struct Receipt {
    message: Message,
    /// The body file that it shares with the message that it is about.
    file: Option<BodyRef>,
}

impl Fate<'_> {
    /// The receipt and its administration queue, if the sender asked to hear of this.
    fn receipt(&self) -> Option<(Receipt, &Address)> {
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
        let mut file = None;
        if !matches!(self.class, Class::Arrived | Class::Received) {
            receipt.body = self.message.body.clone();
            file = self.file;
            properties.content_type = asked.content_type.clone();
            properties.body_type = asked.body_type;
        }
        if self.outcome_unknown {
            properties.headers.insert("outcome".into(), "unknown".into());
        }
        Some((Receipt { message: receipt.with_properties(properties), file }, admin_queue))
    }
}

/// Tells the sender of `loaded` that it has met the fate `class`, if the sender asked for that.
pub(crate) fn report_fate(loaded: &LoadedMessage, class: Class, cx: &mut Cx) {
    if let Some((id, message)) = &loaded.message {
        let sender = loaded.entry.from;
        let outcome_unknown = loaded.history.outcome_unknown;
        let file = loaded.entry.file().copied();
        report(&Fate { id: *id, message, file, sender, class, outcome_unknown }, cx);
    }
}

/// Tells the sender of `message` that it is in its queue, if the sender asked for that.
pub(super) fn report_arrival(id: MessageId, message: &Message, sender: Sender, cx: &mut Cx) {
    report(
        &Fate { id, message, file: None, sender, class: Class::Arrived, outcome_unknown: false },
        cx,
    );
}

fn report(fate: &Fate<'_>, cx: &mut Cx) {
    let Some((receipt, admin_queue)) = fate.receipt() else { return };
    if !cx
        .storage
        .disk_has_room(ENTRY_CHANGE_BYTES + receipt.message.weight() as u64, Purpose::Exchange)
    {
        // If the receipt had to wait for space, its message could not be removed, and a full node
        // could never be drained.
        let sender = cx.state().sender_name(fate.sender).clone();
        drop_receipt(sender, "the disk is full; free some space, or receive or purge messages", cx);
    } else if fate.sender == Sender::LOCAL {
        let (envelope, span) = write_receipt(&receipt, cx);
        send_own_receipt(StoredEnvelope::local(&envelope, span), admin_queue, cx);
    } else {
        send_receipt_for_peer(fate.sender, receipt, admin_queue, cx);
    }
}

/// Sends a receipt with only the rights of the machine that asked for it. See the table above.
fn send_receipt_for_peer(sender: Sender, mut receipt: Receipt, admin_queue: &Address, cx: &mut Cx) {
    let peer = cx.state().sender_name(sender).clone();
    let peer_host = Host::from(peer.clone());
    let lane_to_peer = |queue| Target::Lane { host: peer_host.clone(), queue, port: None };
    let wanted = directory::target(admin_queue, cx).ok();
    let is_on_peer = matches!(&wanted, Some(Target::Lane { host, .. }) if *host == peer_host);
    if !is_on_peer {
        let here = cx.state().name().to_string();
        receipt.message.properties_mut().headers.insert(REPORTED_BY.into(), here);
    }
    let bytes = stored_bytes(&receipt.message, receipt.file);
    let target = match wanted {
        Some(Target::Lane { queue, .. }) if is_on_peer => lane_to_peer(queue),
        Some(Target::Queue(queue))
            if check_sender(&peer, &queue, cx).is_ok()
                && check_quota(&queue, bytes, cx).is_ok() =>
        {
            Target::Queue(queue)
        }
        _ => lane_to_peer(QueueName::system()),
    };
    if check_room(&target, bytes, cx).is_err() {
        let cause = "the messages that wait for it are at max_outgoing_size; see `waypost outgoing`, or raise that limit";
        return drop_receipt(peer, cause, cx);
    }
    let (envelope, span) = write_receipt(&receipt, cx);
    let stored = StoredEnvelope::local(&envelope, span);
    if target.address().queue.name.is_system() {
        let why = "only the machine that asked for this receipt may send it on; `waypost resend` does that";
        set_aside(stored, &target, admin_queue, why, cx);
    } else {
        enqueue_receipt(StoredEnvelope { from: sender, ..stored }, &target, cx);
    }
}

/// Where a message that `peer` has returned is to be sent on, if it is a receipt that this node has
/// asked `peer` for.
pub(super) fn onward_address(
    peer: &MachineName,
    envelope: &Envelope,
    history: Option<&History>,
    state: &State,
) -> Option<Address> {
    let properties = envelope.properties();
    let is_receipt = properties.class != Class::Normal && properties.admin_queue.is_none();
    let returned = history.filter(|history| is_receipt && history.reason.is_none())?;
    let route = (peer.clone().into(), returned.destination.clone()?);
    state.receipt_routes.contains(&route).then_some(route.1)
}

/// Sends a receipt with this machine's own rights. A receipt that cannot go to its queue is kept
/// with the dead letters.
pub(super) fn send_own_receipt(receipt: StoredEnvelope<'_>, admin_queue: &Address, cx: &mut Cx) {
    let why = match directory::target(admin_queue, cx) {
        Ok(target) if check_room(&target, receipt.envelope.size(), cx).is_ok() => {
            return enqueue_receipt(receipt, &target, cx);
        }
        Ok(_) => format!("there was no room for this receipt in {admin_queue}"),
        Err(error) => error.message,
    };
    set_aside(receipt, &Target::Queue(QueueName::system()), admin_queue, &why, cx);
}

fn write_receipt(receipt: &Receipt, cx: &mut Cx) -> (Envelope, Span) {
    let id = cx.new_message_ids(1);
    cx.storage.append_envelope(id, cx.env.now.wall, &receipt.message, receipt.file)
}

fn enqueue_receipt(receipt: StoredEnvelope<'_>, target: &Target, cx: &mut Cx) {
    let backlog = open_target(target, receipt.priority(), Timing::Immediate, cx);
    enqueue(backlog, receipt, &History::default(), cx);
}

/// Stores a receipt in `target` as a dead letter that names `admin_queue` as its destination.
fn set_aside(
    receipt: StoredEnvelope<'_>,
    target: &Target,
    admin_queue: &Address,
    why: &str,
    cx: &mut Cx,
) {
    let history = History {
        destination: Some(admin_queue.clone()),
        events: vec![Event { at: cx.env.now.wall, kind: EventKind::Died, text: why.into() }],
        ..History::default()
    };
    let backlog = open_target(target, receipt.priority(), Timing::Immediate, cx);
    enqueue_dead(backlog, receipt, &history, cx);
}

/// Counts a receipt for which there is no room, and reports the 1st, the 10th, the 100th and so on.
fn drop_receipt(sender: MachineName, cause: &str, cx: &mut Cx) {
    let count = cx.env.dropped_receipts.add(sender.clone());
    if count == 10u64.pow(count.ilog10()) {
        let text = format!(
            "receipts for {sender} are dropped, {count} so far since {}, because {cause}",
            cx.env.started_at
        );
        cx.storage.report_incident(IncidentKind::ReceiptsDropped, text);
    }
}
