//! The stored form of an index page.
//!
//! Each of an entry's numbers is stored as a step from the entry before, and is mostly the same step
//! as last time. So an entry is written as a mask of the steps that have changed, and then those.

use std::collections::VecDeque;
use std::num::NonZeroU32;

use waypost_api::{Error, Timestamp, wire};

use super::blob;
use crate::backlog::{Entry, Extra};
use crate::format::{Attributes, Frozen, StoredPage, migration};
use crate::ids::{InflowId, Origin, Sender};
use crate::io::Span;
use crate::units::{LogOffset, Position};

const FIELDS: usize = 12;
/// Each field's bit in a mask. The origin's two fields come after [`HAS_EXTRA`].
const BITS: [u32; FIELDS] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12];
const HAS_EXTRA: i64 = 1 << 10;

/// An entry's numbers, in their stored order.
fn numbers_of(entry: &Entry) -> [u64; FIELDS] {
    [
        entry.position.0,
        entry.message.at.0,
        entry.arrived.0,
        entry.id_digest.into(),
        entry.message.len.into(),
        entry.body_len.into(),
        entry.from.0.into(),
        entry.id_block.into(),
        entry.group.into(),
        entry.unit_offset.into(),
        entry.origin.map_or(0, |origin| origin.inflow.0.get().into()),
        entry.origin.map_or(0, |origin| origin.position.0),
    ]
}

fn entry_from(numbers: [u64; FIELDS], extra: Option<Box<Extra>>) -> Entry {
    let [position, at, arrived, small @ .., origin] = numbers;
    let [id_digest, len, body_len, from, id_block, group, unit_offset, inflow] =
        small.map(|number| number as u32);
    Entry {
        position: Position(position),
        message: Span { at: LogOffset(at), len },
        body_len,
        arrived: Timestamp(arrived),
        from: Sender(from),
        id_digest,
        id_block,
        group,
        unit_offset,
        origin: NonZeroU32::new(inflow)
            .map(|inflow| Origin { inflow: InflowId(inflow), position: Position(origin) }),
        leased: false,
        extra,
    }
}

/// Appends `entries` to `buffer`, whose end is at offset `at`. Returns where they lie.
pub(crate) fn encode(entries: &VecDeque<Entry>, buffer: &mut Vec<u8>, at: LogOffset) -> Span {
    let mut previous = [0; FIELDS];
    let mut steps = [0; FIELDS];
    let mut stored = Vec::with_capacity(3 * entries.len());
    let mut attributes = Vec::new();
    for entry in entries {
        let numbers = numbers_of(entry);
        let mask_index = stored.len();
        stored.push(if entry.extra.is_some() { HAS_EXTRA } else { 0 });
        for (field, last_step) in steps.iter_mut().enumerate() {
            let step = numbers[field].wrapping_sub(previous[field]) as i64;
            if step != *last_step {
                *last_step = step;
                stored[mask_index] |= 1 << BITS[field];
                stored.push(step);
            }
        }
        attributes.extend(entry.extra.as_ref().map(Attributes::freeze));
        previous = numbers;
    }
    let start = buffer.len();
    let page = StoredPage::Steps { numbers: stored, attributes };
    blob::put_with(buffer, at, |buffer| wire::put(buffer, &page));
    Span { at, len: (buffer.len() - start) as u32 }
}

/// The entries of the page at `span`, including those that were removed after it was stored.
pub(crate) fn decode(span: Span, bytes: &[u8]) -> Result<Vec<Entry>, Error> {
    let StoredPage::Steps { numbers, attributes } =
        blob::open_with("an index page", span.at, bytes, migration::page)?;
    let mut stored = numbers.into_iter();
    let mut extras = attributes.into_iter().map(Frozen::thaw);
    let mut numbers = [0u64; FIELDS];
    let mut steps = [0; FIELDS];
    let entries = std::iter::from_fn(|| {
        let mask = stored.next()?;
        for (field, step) in steps.iter_mut().enumerate() {
            if mask & 1 << BITS[field] != 0 {
                *step = stored.next()?;
            }
            numbers[field] = numbers[field].wrapping_add_signed(*step);
        }
        let extra = if mask & HAS_EXTRA != 0 { extras.next() } else { None };
        Some(entry_from(numbers, extra))
    });
    Ok(entries.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_reads_back_only_at_the_offset_where_it_was_written() {
        let mut rng = fastrand::Rng::with_seed(1);
        let entries = (0..50).map(|attempts| {
            let extra =
                (attempts % 3 == 1).then(|| Box::new(Extra { attempts, ..Extra::default() }));
            entry_from(std::array::from_fn(|_| rng.u64(..)), extra)
        });
        let (entries, mut buffer) = (entries.collect(), Vec::new());
        let span = encode(&entries, &mut buffer, LogOffset(700));
        assert_eq!(decode(span, &buffer), Ok(entries.into()));
        assert!(decode(Span { at: LogOffset(701), ..span }, &buffer).is_err());
    }
}
