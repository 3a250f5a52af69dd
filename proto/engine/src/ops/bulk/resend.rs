//! Sending a stored message anew, under its old id.
//!
//! Timers count from a clock reading inside the envelope. So to start them over, the envelope must
//! be sealed again, which writes its body a second time. The copies of a send to many share one
//! body in the log, and must go on sharing one, or resending them could fill the disk.

use std::collections::BTreeMap;

use waypost_api::{Period, Receipts};
use waypost_storage::backlog::{BacklogId, Entry};
use waypost_storage::io::Span;
use waypost_storage::record::envelope::Envelope;
use waypost_storage::state::Sender;
use waypost_storage::{LogOffset, Position, Purpose, Stall, Step, TimerTime};

use crate::cx::Cx;
use crate::directory::Target;
use crate::messages::{self, LoadedMessage, StoredEnvelope, Timing};

/// Smaller messages cost less to write again than to look up.
const SMALLEST_SHARED_BYTES: u32 = 1024;
const MAX_REMEMBERED: usize = 16_384;

/// Resends the messages of one job.
#[derive(Default)]
pub(super) struct Resender {
    /// For each envelope that was sealed again, by its old offset in the log: the latest entry that
    /// points to the new envelope. The new offset itself would not do, because only an entry keeps
    /// an envelope alive, and follows it when the log is compacted.
    resealed: BTreeMap<LogOffset, (BacklogId, Position)>,
}

impl Resender {
    /// Moves `message` to `target` as if it were sent now. Its timers start over, and what is left
    /// of its delay still holds.
    pub(super) fn send_again(
        &mut self,
        message: LoadedMessage,
        target: &Target,
        cx: &mut Cx,
    ) -> Step<()> {
        let LoadedMessage { backlog: old_backlog, entry: old, mut history, .. } = message;
        let resealed = self.resealed_copy_of(&old, cx)?;
        let source = resealed.as_ref().unwrap_or(&old);
        let (envelope, bytes) = cx.storage.reader().envelope(source)?;
        if let Target::Queue(name) = target {
            messages::admit_move(name, old.size(), cx)?;
        }
        let delay = delay_left(&envelope, old.from, cx.storage.clock());
        // On a lane, another machine's message becomes this one's. The queues that its sender chose
        // for receipts and dead letters must not be written to with this machine's rights.
        let changes_sender = matches!(target, Target::Lane { .. })
            && old.from != Sender::LOCAL
            && old.extra().watched;
        let must_reseal = resealed.is_none() && (has_timers(&envelope) || changes_sender);
        let (envelope, span) = if must_reseal {
            cx.storage.reserve_space(bytes.len() as u64, Purpose::Rearrange)?;
            let (id, sent_at, file) = (envelope.id, envelope.sent_at, envelope.file);
            let mut renewed = envelope.into_message(&bytes);
            let properties = renewed.properties_mut();
            properties.delay = delay;
            if changes_sender {
                properties.admin_queue = None;
                properties.receipts = Receipts::default();
                properties.dead_letter_queue = None;
            }
            cx.storage.append_envelope(id, sent_at, &renewed, file)
        } else {
            (envelope, source.message)
        };

        history.reason = None;
        history.destination = None;
        history.outcome_unknown = false;
        let stored = StoredEnvelope { from: old.from, ..StoredEnvelope::local(&envelope, span) };
        let timing = if delay.is_some() { Timing::Delayed } else { Timing::Immediate };
        let backlog = messages::open_target(target, stored.priority(), timing, cx);
        messages::remove(old_backlog, old.position, cx);
        let position = messages::enqueue(backlog, stored, &history, cx);
        if span != old.message {
            self.remember(old.message, backlog, position);
        }
        Ok(())
    }

    fn remember(&mut self, old: Span, backlog: BacklogId, position: Position) {
        if old.len >= SMALLEST_SHARED_BYTES {
            self.resealed.insert(old.at, (backlog, position));
        }
        if self.resealed.len() > MAX_REMEMBERED {
            self.resealed.pop_first();
        }
    }

    /// An entry that points to the new envelope of `old`, unless that entry has been delivered
    /// since or cannot be read.
    fn resealed_copy_of(&self, old: &Entry, cx: &mut Cx) -> Step<Option<Entry>> {
        let Some(&(backlog, position)) = self.resealed.get(&old.message.at) else {
            return Ok(None);
        };
        let entry = Stall::split_refusal(cx.storage.entry(backlog, position))?;
        Ok(entry.ok().flatten().filter(|entry| entry.id_digest == old.id_digest))
    }
}

fn has_timers(envelope: &Envelope) -> bool {
    let properties = envelope.properties();
    properties.time_to_reach_queue.or(properties.time_to_be_received).or(properties.delay).is_some()
}

/// What is left of a message's delay. Only this machine's own messages count on its timer clock, so
/// another machine's message has none.
fn delay_left(envelope: &Envelope, from: Sender, clock: TimerTime) -> Option<Period> {
    let delay = envelope.properties().delay.filter(|_| from == Sender::LOCAL)?;
    let due = envelope.timers_from + delay;
    (due > clock).then(|| due.since(clock))
}
