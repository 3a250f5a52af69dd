//! Units: the messages that one transaction put on a lane, or a single message. A batch never splits
//! a unit, so the receiver stores a transaction whole or not at all.

use std::ops::ControlFlow;

use waypost_storage::backlog::{BacklogId, Entry};
use waypost_storage::{Position, Step, TimerTime};

use crate::cx::Storage;
use crate::wire::link::Need;

/// A summary of one unit, or of several neighbours that have been joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Unit {
    pub(super) first: Position,
    pub(super) last: Position,
    /// The room that the messages take at the receiver.
    pub(super) need: Need,
    /// How much of `need` lies in body files.
    pub(super) file_bytes: u64,
    /// The largest of those files, or zero.
    pub(super) largest_file: u64,
    pub(super) count: u64,
    /// The digest of the last message's id, which goes into the mark.
    pub(super) last_id_digest: u32,
    /// When the first of the messages expires, or the clock's maximum if none does.
    pub(super) expires: TimerTime,
    /// Whether any of the messages has timers, and is sent again from its copy.
    pub(super) any_has_reached: bool,
}

impl Unit {
    fn of(entry: &Entry) -> Self {
        let file_bytes = entry.file().map_or(0, |file| file.content.len);
        let in_log: u64 = entry.spans().map(|span| u64::from(span.len)).sum();
        Self {
            first: entry.position,
            last: entry.position,
            need: Need { bytes: in_log + file_bytes, largest_body: entry.body_size() },
            file_bytes,
            largest_file: file_bytes,
            count: 1,
            last_id_digest: entry.id_digest,
            expires: entry.extra().expires.unwrap_or(TimerTime::MAX),
            any_has_reached: entry.extra().has_reached,
        }
    }

    /// These messages together with the `next` ones.
    pub(super) fn joined(self, next: Self) -> Self {
        Self {
            first: self.first,
            last: next.last,
            need: Need {
                bytes: self.need.bytes + next.need.bytes,
                largest_body: self.need.largest_body.max(next.need.largest_body),
            },
            file_bytes: self.file_bytes + next.file_bytes,
            largest_file: self.largest_file.max(next.largest_file),
            count: self.count + next.count,
            last_id_digest: next.last_id_digest,
            expires: self.expires.min(next.expires),
            any_has_reached: self.any_has_reached || next.any_has_reached,
        }
    }

    /// The bytes of the envelopes and histories.
    pub(super) fn bytes_in_log(&self) -> u64 {
        self.need.bytes - self.file_bytes
    }

    /// Whether any position between `from` and the last message has no message here.
    pub(super) fn leaves_gaps(&self, from: Position) -> bool {
        self.last + 1 - from != self.count
    }
}

/// Shows `visit` each unit from `position` on, until it breaks. Only units that are wholly on disk
/// are shown: a crash could undo any other, and give its positions to new messages.
pub(super) fn visit_from(
    lane: BacklogId,
    mut position: Position,
    storage: &mut Storage,
    mut visit: impl FnMut(Unit) -> ControlFlow<()>,
) -> Step<()> {
    // The unit being summed up, with its id. Only the next entry shows whether it is complete.
    let mut current = None;
    'pages: while let Some(key) = storage.load_from(lane, position)? {
        let backlog = &storage.state().backlogs[&lane];
        let page = &backlog.pages[&key];
        for entry in page.entries_from(position) {
            if !backlog.is_visible(entry.position) {
                current = current.filter(|(id, _)| *id != entry.unit());
                break 'pages;
            }
            let mut unit = Unit::of(entry);
            if let Some((id, before)) = current {
                if id == entry.unit() {
                    unit = Unit::joined(before, unit);
                } else if visit(before).is_break() {
                    return Ok(());
                }
            }
            current = Some((entry.unit(), unit));
        }
        position = page.last + 1;
    }
    if let Some((_, last)) = current {
        _ = visit(last);
    }
    Ok(())
}

/// The lane's first unit from `position` on, if that is on disk.
pub(super) fn first_from(
    lane: BacklogId,
    position: Position,
    storage: &mut Storage,
) -> Step<Option<Unit>> {
    let mut first = None;
    visit_from(lane, position, storage, |unit| {
        first = Some(unit);
        ControlFlow::Break(())
    })?;
    Ok(first)
}
