//! One message's place in a backlog, and all that the engine needs without reading the message.

use waypost_api::{Period, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use crate::io::Span;
use crate::record::envelope::Envelope;
use crate::state::Sender;
use crate::{ClockShift, LogOffset, Position, TimerTime};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub position: Position,
    /// Its envelope in the log.
    pub message: Span,
    pub body_len: u32,
    pub arrived: Timestamp,
    pub from: Sender,
    /// Of its id.
    pub id_digest: u32,
    /// Of its id.
    pub id_block: u32,
    /// Its sender's number, or a hash of its group with the top bit set. Two groups with one hash
    /// only wait for each other.
    pub group: u32,
    /// On a lane, how far back its transaction begins.
    pub unit_offset: u32,
    pub leased: bool,
    pub extra: Option<Box<Extra>>,
}

/// What a plain message does without.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extra {
    /// Its `History` in the log.
    pub history: Option<Span>,
    /// On the timer clock.
    pub expires: Option<TimerTime>,
    /// When it leaves `;retry` or `;delayed`.
    pub due: Option<TimerTime>,
    /// Its place in its queue, while it rests in `;retry` and keeps ordered takes from its group.
    pub original_position: Option<Position>,
    /// Nobody had asked for order when it went to `;retry`. Unless somebody has by the end of its
    /// rest, it goes to the end of its queue instead of `original_position`.
    pub may_requeue: bool,
    /// A hash of its correlation id.
    pub correlation: Option<u32>,
    /// Failed attempts in all.
    pub attempts: u32,
    /// Failed attempts in this cycle.
    pub cycle_attempts: u32,
    pub cycles: u32,
    pub moves: u32,
    /// Its sender wants receipts or has its own dead-letter queue, so its fate needs its properties.
    pub watched: bool,
    /// Its sender wants a copy in the source journal.
    pub journal: bool,
    /// A dead letter. It causes no further receipt, and is not returned again.
    pub dead: bool,
    /// A consumer died holding it among others.
    pub suspect: bool,
    /// It was handed out by itself, and no verdict has come.
    pub trying: bool,
    /// It failed every attempt, and stops its queue.
    pub faulted: bool,
    /// For a journal's copy: the timer clock when it was made, if `arrived` cannot stand for that.
    pub copied_at: Option<TimerTime>,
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
};

/// Which of a message's timers run where it is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Outgoing,
    Delayed,
    Queued,
}

pub fn text_hash(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

impl Entry {
    /// For a message that has just been stored at `at`. Its position and arrival are still to set.
    pub fn new(
        envelope: &Envelope,
        at: LogOffset,
        from: Sender,
        stage: Stage,
        shift: ClockShift,
    ) -> Self {
        let mut entry = Self {
            message: Span { at, len: envelope.len() as u32 },
            body_len: envelope.body.len() as u32,
            from,
            id_digest: envelope.id.tag(),
            id_block: envelope.id.block(),
            group: from.0,
            ..Self::default()
        };
        let Some(properties) = &envelope.properties else { return entry };
        if let Some(group) = &properties.group {
            entry.group = text_hash(group) | 1 << 31;
        }
        let start = shift.apply(envelope.timers_from);
        let end = |period: Period| start + period;
        let to_reach = properties.time_to_reach_queue.filter(|_| stage == Stage::Outgoing);
        let extra = Extra {
            expires: [to_reach, properties.time_to_be_received]
                .into_iter()
                .flatten()
                .min()
                .map(end),
            due: properties.delay.filter(|_| stage == Stage::Delayed).map(end),
            correlation: properties.correlation_id.as_deref().map(text_hash),
            watched: properties.admin_queue.is_some() || properties.dead_letter_queue.is_some(),
            journal: properties.journal && stage == Stage::Outgoing,
            ..Extra::default()
        };
        entry.extra = (extra != NO_EXTRA).then(|| Box::new(extra));
        entry
    }

    pub fn extra(&self) -> &Extra {
        self.extra.as_deref().unwrap_or(&NO_EXTRA)
    }

    pub fn extra_mut(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    pub fn mark_dead(&mut self) {
        let extra = self.extra_mut();
        *extra = Extra {
            expires: None,
            due: None,
            watched: false,
            journal: false,
            dead: true,
            ..extra.clone()
        };
    }

    /// When one of its timers runs out.
    pub fn wake(&self) -> Option<TimerTime> {
        let extra = self.extra.as_deref()?;
        [extra.expires, extra.due].into_iter().flatten().min()
    }

    pub fn has_expired(&self, clock: TimerTime) -> bool {
        self.extra().expires.is_some_and(|expires| expires <= clock)
    }

    /// The stretches of the log that it keeps alive.
    pub fn spans(&self) -> impl Iterator<Item = Span> + use<> {
        std::iter::once(self.message).chain(self.extra().history)
    }

    /// The same for all entries that one transaction put on a lane.
    pub fn unit(&self) -> Position {
        Position(self.position.0.wrapping_sub(self.unit_offset.into()))
    }

    pub(super) fn numbers(&self) -> [u64; 10] {
        let Self {
            position,
            message,
            body_len,
            arrived,
            from,
            id_digest,
            id_block,
            group,
            unit_offset,
            ..
        } = *self;
        let small =
            [id_digest, message.len, body_len, from.0, id_block, group, unit_offset].map(u64::from);
        let [a, b, c, d, e, f, g] = small;
        [position.0, message.at.0, arrived.0, a, b, c, d, e, f, g]
    }

    pub(super) fn from_numbers(numbers: [u64; 10], extra: Option<Box<Extra>>) -> Self {
        let [position, at, arrived, small @ ..] = numbers;
        let [id_digest, len, body_len, from, id_block, group, unit_offset] =
            small.map(|number| number as u32);
        let (message, arrived, from) =
            (Span { at: LogOffset(at), len }, Timestamp(arrived), Sender(from));
        Self {
            position: Position(position),
            message,
            body_len,
            arrived,
            from,
            id_digest,
            id_block,
            group,
            unit_offset,
            leased: false,
            extra,
        }
    }
}
