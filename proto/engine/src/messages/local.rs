//! Storing the messages that programs on this machine send, once they are admitted.

use std::collections::BTreeMap;

use waypost_api::{Message, MessageId};
use waypost_storage::backlog::BacklogId;
use waypost_storage::record::envelope::{self, Body};
use waypost_storage::state::Sender;
use waypost_storage::{BodyRef, ClockShift, Few, Position};

use super::backlogs::{Timing, open_target};
use super::enqueue::{EnvelopeRange, enqueue_range};
use super::journals::journal_sent;
use super::receipts::report_arrival;
use super::size::stored_bytes;
use crate::cx::Cx;
use crate::directory::Target;

/// Where one transaction's messages begin on each lane. A lane forwards a transaction as a whole.
pub(crate) type TransactionStarts = BTreeMap<BacklogId, Position>;

/// Where the messages of one [`store_local`] went for one target. Their positions are consecutive.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) backlog: BacklogId,
    pub(crate) first: Position,
}

/// Writes `messages` to the log once, and adds them to every target. Returns one placement for each
/// target.
///
/// There must be at least one message. All must have one priority, and all or none a delay. `files`
/// has the bodies that lie in files.
pub(crate) fn store_local(
    messages: &[(MessageId, &Message)],
    files: &BTreeMap<MessageId, BodyRef>,
    targets: &[Target],
    mut transaction: Option<&mut TransactionStarts>,
    cx: &mut Cx,
) -> Few<Placement> {
    let (_, sample) = messages.first().expect("there is a message to store");
    let priority = sample.properties().priority;
    let timing =
        if sample.properties().delay.is_some() { Timing::Delayed } else { Timing::Immediate };
    let sent_at = cx.env.now.wall;
    let clock = cx.storage.clock();
    let span = cx.storage.append_data(|buffer| {
        buffer.reserve(
            messages.iter().map(|(_, message)| stored_bytes(message, None) as usize).sum(),
        );
        for (id, message) in messages {
            let body = Body::of(message, files.get(id).copied());
            envelope::seal_parts(buffer, *id, sent_at, clock, message.properties.as_deref(), body);
        }
    });
    let mut placements = Few::new();
    for target in targets {
        let backlog = open_target(target, priority, timing, cx);
        let is_lane = matches!(target, Target::Lane { .. });
        let transaction_start = transaction.as_mut().filter(|_| is_lane).map(|starts| {
            *starts.entry(backlog).or_insert(cx.state().backlogs[&backlog].next_position(priority))
        });
        let from = Sender::LOCAL;
        let range = EnvelopeRange {
            span,
            priority,
            from,
            shift: ClockShift::NONE,
            transaction_start,
            origin: None,
        };
        let placement = Placement { backlog, first: enqueue_range(backlog, range, cx) };
        if !is_lane {
            report_arrivals(messages, target, placement, cx);
        }
        placements.push(placement);
    }
    placements
}

/// A message for a local queue has arrived as soon as it is stored, so its copy in the source
/// journal and its receipt are due at once.
fn report_arrivals(
    messages: &[(MessageId, &Message)],
    target: &Target,
    placement: Placement,
    cx: &mut Cx,
) {
    for ((id, message), offset) in messages.iter().zip(0..) {
        let Some(properties) = &message.properties else { continue };
        if properties.journal {
            let destination = target.address_on(cx.state().name());
            journal_sent(placement.backlog, placement.first + offset, destination, cx);
        }
        report_arrival(*id, message, Sender::LOCAL, cx);
    }
}
