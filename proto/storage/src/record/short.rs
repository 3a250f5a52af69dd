//! How a change is written. The two that come with every commit have short forms, which leave out
//! what the data before them tells, so that a message sent by itself takes little more than its body.

use serde::{Deserialize, Serialize};
use waypost_api::{Committed, MessageId, SessionId, wire};

use super::envelope::Envelope;
use super::{Change, Payload};
use crate::backlog::BacklogId;
use crate::format::{Frozen, Record};
use crate::io::Span;
use crate::state::Sender;
use crate::{ClockShift, LogOffset, Position};

/// Variants are stored by their place.
#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "it lives only while one change is coded")]
pub(super) enum Written {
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

impl Change {
    /// Appends it as it is.
    pub fn put(&self, buffer: &mut Vec<u8>) {
        wire::put(buffer, &Written::Whole(Record::freeze(self)));
    }

    /// Appends it to a payload that begins at log position `at`, and whose latest data is `data`.
    pub fn put_after(&self, data: Span, at: LogOffset, buffer: &mut Vec<u8>) {
        let written = match *self {
            Self::Add { backlog, first, messages, from, shift, unit } if messages == data => {
                let (rank, number) = (first.rank() as u8, first.number());
                let unit = unit.map(|start| first.0.wrapping_sub(start.0));
                Written::Add { backlog, rank, number, from, shift, unit }
            }
            Self::Answered {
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
            _ => Written::Whole(Record::freeze(self)),
        };
        wire::put(buffer, &written);
    }
}

impl Written {
    /// `data` is the latest before it in `payload`.
    pub(super) fn into_change(self, payload: Payload<'_>, data: Span) -> Change {
        match self {
            Self::Whole(record) => record.thaw(),
            Self::Add { backlog, rank, number, from, shift, unit } => {
                let first =
                    Position::start_of_rank(usize::from(rank & 7)) + Position(number).number();
                let unit = unit.map(|back| Position(first.0.wrapping_sub(back)));
                Change::Add { backlog, first, messages: data, from, shift, unit }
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
