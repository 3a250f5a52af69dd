//! How a change is written. The two that come with every commit have short forms, which leave out
//! what the data before them tells, so that a message sent by itself takes little more than its body.

use serde::{Deserialize, Serialize};
use waypost_api::{Committed, Error, MessageId, SessionId, wire};

use super::envelope::Envelope;
use super::payload::{Payload, damaged};
use crate::change::Change;
use crate::format::{Frozen, Record};
use crate::ids::{BacklogId, Sender};
use crate::io::Span;
use crate::units::{ClockShift, LogOffset, Position};

/// A change as it is written. postcard stores a variant by its index, so their order is fixed.
#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "it lives only while one change is coded")]
enum Written {
    Whole(Record),
    /// An `Add` of all of the frame's latest data.
    Add {
        backlog: BacklogId,
        rank: u8,
        number: u64,
        from: Sender,
        shift: ClockShift,
        /// How far before the first message its transaction begins.
        unit: Option<u64>,
    },
    /// An `Answered` with nothing refused, whose first message begins the frame's latest data.
    Accepted {
        session: SessionId,
        number: u64,
        unconfirmed: u64,
        count: u32,
    },
}

fn first_id(payload: Payload<'_>, data: Span) -> Option<MessageId> {
    Envelope::id_of(payload.get(data)?)
}

/// Appends `change` to a payload that begins at offset `at`, and whose latest data is `data`.
pub(crate) fn put(change: &Change, data: Span, at: LogOffset, buffer: &mut Vec<u8>) {
    let written = match *change {
        Change::Add { backlog, first, messages, from, shift, unit, origin: None }
            if messages == data =>
        {
            let (rank, number) = (first.rank() as u8, first.number());
            let unit = unit.map(|start| first.0.wrapping_sub(start.0));
            Written::Add { backlog, rank, number, from, shift, unit }
        }
        Change::Answered {
            session,
            number,
            confirmed_below,
            halts: false,
            answer: Ok(ref all),
        } if all.exceptions.is_empty()
            && all.refused_settles.is_empty()
            && first_id(Payload { at, bytes: buffer }, data) == Some(all.first_id) =>
        {
            let unconfirmed = number.wrapping_sub(confirmed_below);
            Written::Accepted { session, number, unconfirmed, count: all.count }
        }
        _ => Written::Whole(Record::freeze(change)),
    };
    wire::put(buffer, &written);
}

impl<'a> Payload<'a> {
    /// The payload's changes. They end after the first that cannot be read.
    pub(crate) fn changes(self) -> impl Iterator<Item = Result<Change, Error>> + 'a {
        let mut rest = self.bytes;
        let mut data = Span::default();
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let next = postcard::take_from_bytes(std::mem::take(&mut rest)).ok();
            let change = next.and_then(|(written, after): (Written, &[u8])| {
                let change = written.into_change(self, data);
                rest = match change {
                    Change::Data { len } => {
                        data = Span { at: self.at + (self.bytes.len() - after.len()) as u64, len };
                        after.get(len as usize..)?
                    }
                    _ => after,
                };
                Some(change)
            });
            Some(change.ok_or_else(|| damaged("a record", self.at)))
        })
    }
}

impl Written {
    /// `data` is the last data that comes before this change in `payload`.
    fn into_change(self, payload: Payload<'_>, data: Span) -> Change {
        match self {
            Self::Whole(record) => record.thaw(),
            Self::Add { backlog, rank, number, from, shift, unit } => {
                let first =
                    Position::start_of_rank(usize::from(rank & 7)) + Position(number).number();
                let unit = unit.map(|back| Position(first.0.wrapping_sub(back)));
                Change::Add { backlog, first, messages: data, from, shift, unit, origin: None }
            }
            Self::Accepted { session, number, unconfirmed, count } => {
                // Only a repair reads data that has no id, and it passes over answers there.
                let first_id = first_id(payload, data).unwrap_or_default();
                let answer = Ok(Committed { first_id, count, ..Committed::default() });
                let confirmed_below = number.wrapping_sub(unconfirmed);
                Change::Answered { session, number, confirmed_below, halts: false, answer }
            }
        }
    }
}
