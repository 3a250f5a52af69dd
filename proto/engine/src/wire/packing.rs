//! Small envelopes on a link. Their ids and times mostly repeat those of the one before, so only
//! the bytes that differ are sent.
//!
//! | bytes | what |
//! |---|---|
//! | varint, 4 | the envelope's length and checksum |
//! | 3 | a bit for each of its next 23 bytes that differs from the envelope before |
//! | up to 23 | those bytes |
//! | the rest | as it is |
//!
//! Bodies are not compressed: a packet's length would then tell about their content.

use super::link::UNANNOUNCED_BYTES;

/// An id, a time, and whether there are properties.
const HEAD_BYTES: usize = 23;
const MASK_BYTES: usize = 3;
/// Larger envelopes would save under a hundredth.
const MEAN_BYTES: u64 = 2 << 10;

#[derive(Default)]
pub(crate) struct Packer {
    previous: [u8; HEAD_BYTES],
}

impl Packer {
    /// For `count` envelopes with `bytes` in all, if packing them pays.
    pub(crate) fn for_batch(count: u64, bytes: u64) -> Option<Self> {
        (count > 1 && bytes <= UNANNOUNCED_BYTES.min(count * MEAN_BYTES)).then(Self::default)
    }

    pub(crate) fn pack(&mut self, envelope: &[u8], output: &mut Vec<u8>) {
        let (lead, _, sealed) = split_lead(envelope).expect("a stored envelope has been read");
        let (head, rest) = sealed.split_at(sealed.len().min(HEAD_BYTES));
        let differing = head.iter().zip(&self.previous).map(|(new, old)| u32::from(new != old));
        let mask = differing.rev().fold(0, |mask, bit| mask << 1 | bit);
        output.extend_from_slice(lead);
        output.extend_from_slice(&mask.to_le_bytes()[..MASK_BYTES]);
        output.extend(places(mask).map(|place| head[place]));
        output.extend_from_slice(rest);
        self.previous[..head.len()].copy_from_slice(head);
    }
}

/// The envelopes as they were. Their checksums are still to be checked.
pub(crate) fn unpack(mut packed: &[u8]) -> Option<Vec<u8>> {
    let (mut head, mut output) = ([0; HEAD_BYTES], Vec::with_capacity(packed.len() * 9 / 8));
    while !packed.is_empty() {
        let (lead, sealed_bytes, mut rest) = split_lead(packed)?;
        let mask = rest.split_off(..MASK_BYTES)?;
        for place in places(u32::from_le_bytes([mask[0], mask[1], mask[2], 0])) {
            *head.get_mut(place)? = *rest.split_off_first()?;
        }
        let head = &head[..sealed_bytes.min(HEAD_BYTES)];
        output.extend_from_slice(lead);
        output.extend_from_slice(head);
        output.extend_from_slice(rest.split_off(..sealed_bytes - head.len())?);
        packed = (output.len() as u64 <= UNANNOUNCED_BYTES).then_some(rest)?;
    }
    Some(output)
}

/// An envelope's length and checksum, how many bytes those cover, and all that follows them.
fn split_lead(bytes: &[u8]) -> Option<(&[u8], usize, &[u8])> {
    let ((length, checksum), rest): ((u32, [u8; 4]), _) = postcard::take_from_bytes(bytes).ok()?;
    let sealed_bytes = (length as usize).checked_sub(checksum.len())?;
    Some((&bytes[..bytes.len() - rest.len()], sealed_bytes, rest))
}

/// Of the bits that are set, rising.
fn places(mut mask: u32) -> impl Iterator<Item = usize> {
    (0..mask.count_ones()).map(move |_| {
        let place = mask.trailing_zeros();
        mask &= mask - 1;
        place as usize
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use waypost_api::{Message, MessageId, Timestamp};
    use waypost_storage::record::envelope::seal;

    fn both_forms(messages: impl Iterator<Item = (MessageId, u64, usize)>) -> (Vec<u8>, Vec<u8>) {
        let (mut plain, mut packed, mut packer) = (Vec::new(), Vec::new(), Packer::default());
        for (id, time, size) in messages {
            let start = plain.len();
            seal(
                &mut plain,
                id,
                Timestamp(time),
                waypost_storage::TimerTime(0),
                &Message::new(vec![7; size]),
            );
            packer.pack(&plain[start..], &mut packed);
        }
        (plain, packed)
    }

    #[test]
    fn any_envelopes_come_back_and_no_damage_panics() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (plain, mut packed) = both_forms((0..20).map(|_| {
                let id = MessageId::new(rng.u64(..2), rng.u32(..2), rng.u64(..));
                (id, rng.u64(..) >> rng.u32(..64), rng.usize(..200) >> rng.u32(..8))
            }));
            assert!(unpack(&packed) == Some(plain.clone()));
            assert!(unpack(&packed[..packed.len() - 1]).is_none());
            let place = rng.usize(..packed.len());
            packed[place] ^= rng.u8(1..);
            assert!(unpack(&packed) != Some(plain));
        }
    }

    #[test]
    fn messages_of_one_commit_take_ten_bytes_besides_their_bodies() {
        let size = |count: u64| {
            let ids = (0..count).map(|counter| MessageId::new(9, 9, counter));
            both_forms(ids.map(|id| (id, 1_800_000_000_000, 256))).1.len()
        };
        assert_eq!(size(101) - size(1), 100 * (256 + 10));
    }

    #[test]
    fn what_would_unpack_past_a_batchs_limit_is_refused() {
        let empty = std::iter::repeat_n((MessageId::default(), 1_800_000_000_000, 0), 40_000);
        let (plain, packed) = both_forms(empty);
        assert!(packed.len() as u64 <= UNANNOUNCED_BYTES && plain.len() as u64 > UNANNOUNCED_BYTES);
        assert!(unpack(&packed).is_none());
    }
}
