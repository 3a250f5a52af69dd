//! Bodies that say who sent them and in what place.
//!
//! A body is printable, so that it can be a line. It has 16 hexadecimal digits for the sender and
//! the number, a mark, and random letters that depend on both.

use std::ops::Range;

use anyhow::{Context, ensure};
use bytes::Bytes;

use crate::pace::log_uniform;
use crate::workload::Workload;

const TAG_BYTES: usize = 16;
const HEADER_BYTES: usize = TAG_BYTES + 1;
const NUMBER_BITS: u32 = 48;
/// There are this many different runs of letters. A prime, so that all are used.
const VARIANTS: usize = 65_521;
const MORE: u8 = b' ';
const LAST: u8 = b'!';
const USUAL_BYTES: Range<usize> = 32..16 << 10;
/// One in a hundred of the mixed sizes.
const LARGE_BYTES: Range<usize> = 16 << 10..512 << 10;

#[derive(Clone, Copy)]
pub struct Place {
    pub sender: usize,
    pub number: u64,
    pub is_last: bool,
}

pub struct Bodies {
    /// One, or one for each variant.
    sizes: Vec<usize>,
    pool: Vec<u8>,
}

impl Bodies {
    pub fn new(workload: &Workload, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mixed_size = |_| {
            let range = if random.u8(..100) == 0 { LARGE_BYTES } else { USUAL_BYTES };
            log_uniform(&mut random, range)
        };
        let sizes = match workload.mixed_sizes {
            true => (0..VARIANTS).map(mixed_size).collect(),
            false => vec![workload.body_bytes],
        };
        let pool_bytes = VARIANTS + workload.body_bytes.max(LARGE_BYTES.end);
        Self { sizes, pool: (0..pool_bytes).map(|_| random.alphanumeric() as u8).collect() }
    }

    pub fn make(&self, place: Place) -> Bytes {
        let tag = (place.sender as u64) << NUMBER_BITS | place.number;
        let letters = self.letters(tag);
        let mut body = Vec::with_capacity(HEADER_BYTES + letters.len());
        let digit = |index: usize| b"0123456789abcdef"[(tag >> (4 * index)) as usize & 15];
        body.extend((0..TAG_BYTES).rev().map(digit));
        body.push(if place.is_last { LAST } else { MORE });
        body.extend_from_slice(letters);
        body.into()
    }

    /// Fails unless the body is as it was made.
    pub fn read(&self, body: &[u8]) -> anyhow::Result<Place> {
        let (header, letters) = body.split_at_checked(HEADER_BYTES).context("a body was cut")?;
        let tag = u64::from_str_radix(str::from_utf8(&header[..TAG_BYTES])?, 16)?;
        let (sender, number) = ((tag >> NUMBER_BITS) as usize, tag & ((1 << NUMBER_BITS) - 1));
        ensure!(letters == self.letters(tag), "message {number} was changed");
        Ok(Place { sender, number, is_last: header[TAG_BYTES] == LAST })
    }

    fn letters(&self, tag: u64) -> &[u8] {
        let variant = (tag % VARIANTS as u64) as usize;
        let size = self.sizes.get(variant).unwrap_or(&self.sizes[0]);
        &self.pool[variant..][..size - HEADER_BYTES]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::PLAIN;

    #[test]
    fn only_an_unchanged_body_is_read() {
        let bodies = Bodies::new(&PLAIN, 1);
        let mut body = bodies.make(Place { sender: 3, number: 70_000, is_last: true }).to_vec();
        let place = bodies.read(&body).unwrap();
        assert_eq!((body.len(), place.sender, place.number, place.is_last), (256, 3, 70_000, true));
        assert!(bodies.read(&body[..255]).is_err());
        body[40] ^= 1;
        assert!(bodies.read(&body).is_err());
    }

    #[test]
    fn mixed_sizes_follow_the_seed() {
        let mut mixed = PLAIN;
        mixed.mixed_sizes = true;
        let sizes = |seed| Bodies::new(&mixed, seed).sizes;
        assert!(sizes(1) == sizes(1) && sizes(1) != sizes(2));
        assert!((3500..4500).contains(&(sizes(1).iter().sum::<usize>() / VARIANTS)));
    }
}
