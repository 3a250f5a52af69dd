//! A message as it is stored and forwarded. The sending node seals it once, and the same bytes,
//! with the same checksum, lie in both logs.
//!
//! | bytes | what |
//! |---|---|
//! | varint | length of the rest |
//! | 4 | CRC-32 of what follows |
//! | 16 | id |
//! | varint | time of sending |
//! | postcard | an [`EnvelopeHead`]: nothing, or the properties |
//! | the rest | body |

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use waypost_api::{Message, MessageId, Period, Properties, Timestamp, wire};

use crate::backlog::{Entry, Extra, Stage, text_hash};
use crate::format::{EnvelopeHead, Frozen};
use crate::ids::Sender;
use crate::io::Span;
use crate::units::{ClockShift, LogOffset, TimerTime};

/// The most that sealing adds to a message's weight.
pub const OVERHEAD_BYTES: usize = 24;

/// Properties, and the clock reading that their timers count from.
type Timed = Option<(Arc<Properties>, TimerTime)>;

/// A message's envelope, as it was read.
pub struct Envelope {
    /// The message's id.
    pub id: MessageId,
    /// When the message was sent.
    pub sent_at: Timestamp,
    /// `None` for a plain message.
    pub properties: Option<Arc<Properties>>,
    /// The sender's timer clock when the message's timers started.
    pub timers_from: TimerTime,
    /// Where the body lies within the envelope's bytes. It ends where they do.
    pub body: Range<usize>,
    /// Where the bytes begin that the checksum covers.
    checked_from: usize,
}

/// Appends the envelope of `message`, whose timers start at `clock`.
pub fn seal(
    buffer: &mut Vec<u8>,
    id: MessageId,
    sent_at: Timestamp,
    clock: TimerTime,
    message: &Message,
) {
    let properties = match message.properties.as_deref() {
        Some(live) => {
            EnvelopeHead::Properties { properties: Frozen::freeze(live), timers_from: clock }
        }
        None => EnvelopeHead::Plain,
    };
    let head = (sent_at.0, properties);
    let head_len = postcard::experimental::serialized_size(&head).expect("properties encode");
    let len = 4 + id.0.len() + head_len + message.body.len();
    buffer.reserve(len + 5);
    wire::put(buffer, &(len as u32, [0u8; 4]));
    let start = buffer.len();
    buffer.extend_from_slice(&id.0);
    wire::put(buffer, &head);
    buffer.extend_from_slice(&message.body);
    let checksum = checksum(&buffer[start..]);
    buffer[start - 4..start].copy_from_slice(&checksum);
}

/// Reads envelopes one after another. Neighbours often have the same properties, and share them.
#[derive(Default)]
pub struct Parser {
    /// The latest properties, as they were stored and as they were read.
    latest: (Vec<u8>, Timed),
}

impl Parser {
    /// Reads the envelope at the start of `bytes`, without looking at its checksum.
    pub fn parse(&mut self, bytes: &[u8]) -> Option<Envelope> {
        let (len, rest): (u32, _) = postcard::take_from_bytes(bytes).ok()?;
        let start = bytes.len() - rest.len();
        let (id, rest) = rest.get(..len as usize)?.get(4..)?.split_first_chunk()?;
        let (sent_at, rest) = postcard::take_from_bytes(rest).ok()?;
        let (timed, body) = self.take_properties(rest)?;
        let (properties, timers_from) = timed.unzip();
        let end = start + len as usize;
        Some(Envelope {
            id: MessageId(*id),
            sent_at: Timestamp(sent_at),
            properties,
            timers_from: timers_from.unwrap_or_default(),
            body: end - body.len()..end,
            checked_from: start + 4,
        })
    }

    /// Like `parse`, for bytes that come from a disk or a link.
    pub fn open(&mut self, bytes: &[u8]) -> Option<Envelope> {
        let envelope = self.parse(bytes)?;
        let (head, checked) = bytes[..envelope.len()].split_at(envelope.checked_from);
        head.ends_with(&checksum(checked)).then_some(envelope)
    }

    fn take_properties<'a>(&mut self, bytes: &'a [u8]) -> Option<(Timed, &'a [u8])> {
        let (stored, latest) = &mut self.latest;
        if latest.is_some()
            && let Some(body) = bytes.strip_prefix(stored.as_slice())
        {
            return Some((latest.clone(), body));
        }
        let (head, body) = postcard::take_from_bytes(bytes).ok()?;
        let EnvelopeHead::Properties { properties, timers_from } = head else {
            return Some((None, body));
        };
        bytes[..bytes.len() - body.len()].clone_into(stored);
        *latest = Some((Arc::new(properties.thaw()), timers_from));
        Some((latest.clone(), body))
    }
}

impl Envelope {
    /// Reads the envelope at the start of `bytes`, and verifies its checksum.
    pub fn open(bytes: &[u8]) -> Option<Self> {
        Parser::default().open(bytes)
    }

    pub(super) fn id_of(bytes: &[u8]) -> Option<MessageId> {
        let ((_, _, id), _): ((u32, [u8; 4], _), _) = postcard::take_from_bytes(bytes).ok()?;
        Some(id)
    }

    /// Whether this is the whole of the message that `entry` points to.
    pub(crate) fn belongs_to(&self, entry: &Entry) -> bool {
        self.id.tag() == entry.id_digest && self.len() == entry.message.len as usize
    }

    /// The size of the whole envelope.
    #[expect(clippy::len_without_is_empty, reason = "an envelope is never empty")]
    pub fn len(&self) -> usize {
        self.body.end
    }

    /// The properties, which have their defaults for a plain message.
    pub fn properties(&self) -> &Properties {
        self.properties.as_deref().unwrap_or(Properties::plain())
    }

    /// The message, whose body shares `bytes`, the bytes of this envelope.
    pub fn into_message(self, bytes: &Bytes) -> Message {
        Message { properties: self.properties, body: bytes.slice(self.body) }
    }
}

impl Entry {
    /// The entry for an envelope that lies at `at`. Its position and arrival are still to be set.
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
        entry.extra = (extra != Extra::default()).then(|| Box::new(extra));
        entry
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    // Making a hasher asks what the processor can do, which costs as much as a small message.
    static FRESH: LazyLock<crc32fast::Hasher> = LazyLock::new(crc32fast::Hasher::new);
    let mut hasher = FRESH.clone();
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}
