//! One message's place in a backlog, and all that the engine needs without reading the message.

use waypost_api::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use crate::body::BodyRef;
use crate::ids::{Origin, Sender};
use crate::io::Span;
use crate::units::{Position, TimerTime};

/// One message in the index of a backlog.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// Its place in the order of delivery.
    pub position: Position,
    /// Where its envelope lies in the log.
    pub message: Span,
    /// The size of the body in its envelope, which is 0 if the body lies in a file.
    pub body_len: u32,
    /// When it was put into this backlog.
    pub arrived: Timestamp,
    /// The machine that sent it.
    pub from: Sender,
    /// A 32-bit digest of the message id. It detects a different message at the same position.
    pub id_digest: u32,
    /// A hash that neighbouring message ids share. The look-up tables find pages by it.
    pub id_block: u32,
    /// Its ordering group: the sender's number, or a hash of the group's name with the top bit set.
    /// Two groups with the same hash only wait for each other.
    pub group: u32,
    /// On a lane, how many positions earlier its transaction begins.
    pub unit_offset: u32,
    /// Set while its sender waits to hear that it is finished. An entry that leaves its queue, other
    /// than to return as a dead letter, must drop this.
    pub origin: Option<Origin>,
    /// A consumer holds it. This is not stored.
    pub leased: bool,
    /// The fields that a plain message does without.
    pub extra: Option<Box<Extra>>,
}

/// The fields of an entry that most messages do without.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extra {
    /// Where its `History` lies in the log.
    pub history: Option<Span>,
    /// When it expires.
    pub expires: Option<TimerTime>,
    /// When it leaves `;retry` or `;delayed`.
    pub due: Option<TimerTime>,
    /// Its position in its queue, while it waits in `;retry` and holds back its ordering group.
    pub original_position: Option<Position>,
    /// No consumer had asked for order when it went to `;retry`. Unless one has by the end of the
    /// retry delay, it goes to the end of its queue instead of `original_position`.
    pub may_requeue: bool,
    /// A hash of its correlation id.
    pub correlation: Option<u32>,
    /// Failed attempts in all.
    pub attempts: u32,
    /// Failed attempts in this retry cycle.
    pub cycle_attempts: u32,
    /// How often it has waited in `;retry`.
    pub cycles: u32,
    /// How often it has been moved to another queue or subqueue.
    pub moves: u32,
    /// Its sender wants receipts or has its own dead-letter queue, so its properties must be read
    /// when it is settled or given up.
    pub watched: bool,
    /// Its sender wants a copy in the source journal.
    pub journal: bool,
    /// A dead letter. It causes no further receipt, and is not returned again.
    pub dead: bool,
    /// A consumer died while it held this message among others.
    pub suspect: bool,
    /// It was delivered alone, and its consumer has not settled it yet.
    pub trying: bool,
    /// It failed every attempt, and stops its queue.
    pub faulted: bool,
    /// For a journal's copy: the timer clock when it was made, if `arrived` cannot stand for that.
    pub copied_at: Option<TimerTime>,
    /// The file in which its body lies. Every copy of the entry must keep this, or the file is
    /// deleted too early.
    pub file: Option<BodyRef>,
    /// It is possibly doubled, whatever its history says.
    pub doubled: bool,
    /// It has timers, and has been in its queue once. If it is sent again, its time to reach the
    /// queue no longer counts.
    pub has_reached: bool,
}

static NO_EXTRA: Extra = Extra {
    history: None,
    expires: None,
    due: None,
    original_position: None,
    may_requeue: false,
    correlation: None,
    attempts: 0,
    cycle_attempts: 0,
    cycles: 0,
    moves: 0,
    watched: false,
    journal: false,
    dead: false,
    suspect: false,
    trying: false,
    faulted: false,
    copied_at: None,
    file: None,
    doubled: false,
    has_reached: false,
};

/// Which of a message's timers run where it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// On a lane, where the time to reach the queue runs too.
    Outgoing,
    /// In `;delayed`, where the delay runs too.
    Delayed,
    /// In any other queue, where only the time to be received runs.
    Queued,
}

/// The hash that entries keep of a group's name or a correlation id.
pub fn text_hash(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

impl Entry {
    /// The extra fields, which have their defaults for a plain message.
    pub fn extra(&self) -> &Extra {
        self.extra.as_deref().unwrap_or(&NO_EXTRA)
    }

    /// The extra fields, made if need be.
    pub fn extra_mut(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    /// The file in which its body lies, unless the envelope holds the body.
    pub fn file(&self) -> Option<&BodyRef> {
        self.extra.as_ref()?.file.as_ref()
    }

    /// The size of its body, wherever that lies.
    pub fn body_size(&self) -> u64 {
        self.file().map_or(self.body_len.into(), |file| file.content.len)
    }

    /// What it counts against quotas and limits: its envelope, and its body file.
    pub fn size(&self) -> u64 {
        u64::from(self.message.len) + self.file().map_or(0, |file| file.content.len)
    }

    /// Makes it a dead letter, which has no timers and causes no receipts or journal copies.
    pub fn mark_dead(&mut self) {
        let extra = self.extra_mut();
        extra.expires = None;
        extra.due = None;
        extra.watched = false;
        extra.journal = false;
        extra.dead = true;
    }

    /// When the first of its timers runs out.
    pub fn wake(&self) -> Option<TimerTime> {
        let extra = self.extra.as_deref()?;
        [extra.expires, extra.due].into_iter().flatten().min()
    }

    /// Whether its time is up at `clock`.
    pub fn has_expired(&self, clock: TimerTime) -> bool {
        self.extra().expires.is_some_and(|expires| expires <= clock)
    }

    /// The stretches of the log that it keeps alive.
    pub fn spans(&self) -> impl Iterator<Item = Span> + use<> {
        std::iter::once(self.message).chain(self.extra().history)
    }

    /// The position at which its transaction begins on this lane.
    pub fn unit(&self) -> Position {
        Position(self.position.0.wrapping_sub(self.unit_offset.into()))
    }

    /// Gives a new entry its place. `unit` is the position at which its transaction begins.
    pub(crate) fn placed(
        self,
        position: Position,
        arrived: Timestamp,
        unit: Option<Position>,
        origin: Option<Origin>,
    ) -> Self {
        let unit_offset = unit.map_or(0, |start| position.0.wrapping_sub(start.0) as u32);
        Self { position, arrived, unit_offset, origin, ..self }
    }
}
