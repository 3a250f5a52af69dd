//! A message as it is stored and forwarded. The sending node seals it once, and the same bytes,
//! with the same checksum, lie in both logs.
//!
//! | bytes | what |
//! |---|---|
//! | varint | length of the rest |
//! | 4 | CRC-32 of what follows |
//! | 16 | id |
//! | varint | time of sending |
//! | postcard | an [`EnvelopeHead`]: nothing, the properties, or a body file with them |
//! | the rest | the body, unless it lies in a file |

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use waypost_api::{Message, MessageId, Period, Properties, Timestamp, wire};

use crate::backlog::{Entry, Extra, Stage, text_hash};
use crate::body::{BodyRef, Content};
use crate::format::{EnvelopeHead, Frozen};
use crate::ids::Sender;
use crate::io::Span;
use crate::units::{ClockShift, LogOffset, TimerTime};

/// The most that sealing adds to a message's weight.
pub const OVERHEAD_BYTES: usize = 24;

/// The most that a reference to a body file adds to an envelope.
pub const FILE_REFERENCE_BYTES: usize = 32;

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
    /// The file in which the body lies. If there is one, `body` is empty.
    pub file: Option<BodyRef>,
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
    let properties = message.properties.as_deref();
    seal_parts(buffer, id, sent_at, clock, properties, Body::Inline(&message.body));
}

/// Where the body of an envelope lies.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// In the envelope.
    Inline(&'a [u8]),
    /// In a finished body file.
    File(BodyRef),
}

impl<'a> Body<'a> {
    /// The body of `message`, or `file` if there is one.
    pub fn of(message: &'a Message, file: Option<BodyRef>) -> Self {
        file.map_or(Self::Inline(&message.body), Self::File)
    }
}

/// Like [`seal`], for a message whose body may lie in a file.
pub fn seal_parts(
    buffer: &mut Vec<u8>,
    id: MessageId,
    sent_at: Timestamp,
    clock: TimerTime,
    properties: Option<&Properties>,
    body: Body<'_>,
) {
    let (head, body) = match (properties.map(Frozen::freeze), body) {
        (None, Body::Inline(body)) => (EnvelopeHead::Plain, body),
        (Some(properties), Body::Inline(body)) => {
            (EnvelopeHead::Properties { properties, timers_from: clock }, body)
        }
        (properties, Body::File(file)) => {
            let properties = properties.map(|properties| (properties, clock));
            (EnvelopeHead::File { file, properties }, &[][..])
        }
    };
    let head = (sent_at.0, head);
    let head_len = postcard::experimental::serialized_size(&head).expect("properties encode");
    let len = 4 + id.0.len() + head_len + body.len();
    buffer.reserve(len + 5);
    wire::put(buffer, &(len as u32, [0u8; 4]));
    let start = buffer.len();
    buffer.extend_from_slice(&id.0);
    wire::put(buffer, &head);
    buffer.extend_from_slice(body);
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
        let (timed, file, body) = self.take_head(rest)?;
        let (properties, timers_from) = timed.unzip();
        let end = start + len as usize;
        Some(Envelope {
            id: MessageId(*id),
            sent_at: Timestamp(sent_at),
            properties,
            timers_from: timers_from.unwrap_or_default(),
            body: end - body.len()..end,
            file,
            checked_from: start + 4,
        })
    }

    /// Like `parse`, for bytes that come from a disk or a link.
    pub fn open(&mut self, bytes: &[u8]) -> Option<Envelope> {
        let envelope = self.parse(bytes)?;
        let (head, checked) = bytes[..envelope.len()].split_at(envelope.checked_from);
        head.ends_with(&checksum(checked)).then_some(envelope)
    }

    fn take_head<'a>(&mut self, bytes: &'a [u8]) -> Option<(Timed, Option<BodyRef>, &'a [u8])> {
        let (stored, latest) = &mut self.latest;
        if latest.is_some()
            && let Some(body) = bytes.strip_prefix(stored.as_slice())
        {
            return Some((latest.clone(), None, body));
        }
        let (head, body) = postcard::take_from_bytes(bytes).ok()?;
        let (properties, timers_from) = match head {
            EnvelopeHead::Plain => return Some((None, None, body)),
            EnvelopeHead::Properties { properties, timers_from } => (properties, timers_from),
            EnvelopeHead::File { file, properties } => {
                let timed = properties.map(|(frozen, from)| (Arc::new(frozen.thaw()), from));
                let makes_sense = body.is_empty() && file.content.len <= Content::MAX_LEN;
                return makes_sense.then_some((timed, Some(file), body));
            }
        };
        bytes[..bytes.len() - body.len()].clone_into(stored);
        *latest = Some((Arc::new(properties.thaw()), timers_from));
        Some((latest.clone(), None, body))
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
        self.id.tag() == entry.id_digest
            && self.len() == entry.message.len as usize
            && self.file.as_ref() == entry.file()
    }

    /// What the message counts against quotas and limits: its envelope, and its body file.
    pub fn size(&self) -> u64 {
        self.len() as u64 + self.file.map_or(0, |file| file.content.len)
    }

    /// The size of the body, wherever it lies.
    pub fn body_size(&self) -> u64 {
        self.file.map_or(self.body.len() as u64, |file| file.content.len)
    }

    /// Appends this envelope with its body in another place, such as a file of this machine's.
    pub fn reseal(&self, body: Body<'_>, buffer: &mut Vec<u8>) {
        let properties = self.properties.as_deref();
        seal_parts(buffer, self.id, self.sent_at, self.timers_from, properties, body);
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

    /// The message, whose body shares `bytes`, the bytes of this envelope. A body that lies in a
    /// file is left out.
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
        if envelope.file.is_some() {
            entry.extra_mut().file = envelope.file;
        }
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
            file: envelope.file,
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
