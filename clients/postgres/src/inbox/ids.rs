//! Sets of message ids, stored as runs. The messages of one commit have consecutive ids.

use std::ops::RangeInclusive;

use waypost_client::MessageId;

/// A stored run has its first id, and then in four bytes how many ids follow that one.
const RUN_BYTES: usize = 20;

/// Stores ids in about 20 bytes for each commit that they come from.
pub(super) fn pack(ids: &[MessageId]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for run in ids.chunk_by(|one, next| one.plus(1) == *next) {
        bytes.extend(run[0].0);
        bytes.extend((run.len() as u32 - 1).to_be_bytes());
    }
    bytes
}

/// The runs that [`pack`] has stored.
pub(super) fn unpack(bytes: &[u8]) -> impl Iterator<Item = RangeInclusive<MessageId>> {
    bytes.as_chunks::<RUN_BYTES>().0.iter().map(|[first @ .., a, b, c, d]| {
        let first = MessageId(*first);
        first..=first.plus(u32::from_be_bytes([*a, *b, *c, *d]).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ids_of_a_commit_become_one_run_and_a_gap_begins_another() {
        let id = |salt, counter| MessageId::new(7, salt, counter);
        let packed = pack(&[id(1, 1), id(1, 2), id(1, 3), id(1, 5), id(2, 6)]);
        let runs: Vec<_> = unpack(&packed).collect();
        assert_eq!(runs, [id(1, 1)..=id(1, 3), id(1, 5)..=id(1, 5), id(2, 6)..=id(2, 6)]);
        assert_eq!(packed.len(), 3 * RUN_BYTES);
    }
}
