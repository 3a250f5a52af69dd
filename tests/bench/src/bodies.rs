//! Bodies that say who sent them and in what place, and the check of what arrives.
//!
//! A body is printable, so that it can be a line. It has 16 hexadecimal digits for the sender and
//! the number, a mark, and random letters that depend on both.

use anyhow::{Context, ensure};
use bytes::Bytes;

const HEADER_BYTES: usize = 17;
const NUMBER_BITS: u32 = 48;
/// The letters start at one of this many places in the pool. A prime, so that all are used.
const STARTS: usize = 65_521;
const MORE: u8 = b' ';
const LAST: u8 = b'!';

#[derive(Clone)]
pub struct Bodies {
    bytes: usize,
    pool: Bytes,
}

impl Bodies {
    pub fn new(bytes: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self { bytes, pool: (0..bytes + STARTS).map(|_| random.alphanumeric() as u8).collect() }
    }

    pub fn make(&self, sender: usize, number: u64, is_last: bool) -> Bytes {
        let tag = (sender as u64) << NUMBER_BITS | number;
        let mut body = Vec::with_capacity(self.bytes);
        body.extend(
            (0..16).rev().map(|digit| b"0123456789abcdef"[(tag >> (4 * digit)) as usize & 15]),
        );
        body.push(if is_last { LAST } else { MORE });
        body.extend_from_slice(self.letters(tag));
        body.into()
    }

    fn letters(&self, tag: u64) -> &[u8] {
        &self.pool[(tag % STARTS as u64) as usize..][..self.bytes - HEADER_BYTES]
    }
}

/// Fails on any message that is lost, doubled, out of order or changed.
pub struct Checker {
    bodies: Bodies,
    /// How many have arrived from each sender.
    pub arrived: Vec<u64>,
    unfinished: usize,
}

impl Checker {
    pub fn new(bodies: Bodies, senders: usize) -> Self {
        Self { bodies, arrived: vec![0; senders], unfinished: senders }
    }

    /// Whether each sender's last message has arrived.
    pub fn is_complete(&self) -> bool {
        self.unfinished == 0
    }

    pub fn check(&mut self, body: &[u8]) -> anyhow::Result<()> {
        ensure!(body.len() == self.bodies.bytes, "a body arrived with {} bytes", body.len());
        let (header, letters) = body.split_at(HEADER_BYTES);
        let tag = u64::from_str_radix(str::from_utf8(&header[..16])?, 16)?;
        let (sender, number) = ((tag >> NUMBER_BITS) as usize, tag & ((1 << NUMBER_BITS) - 1));
        let due = self.arrived.get_mut(sender).context("a body names no sender")?;
        ensure!(number == *due, "sender {sender}'s message {number} arrived when {due} was due");
        ensure!(letters == self.bodies.letters(tag), "message {number} was changed");
        *due += 1;
        self.unfinished -= usize::from(header[16] == LAST);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(numbers: &[u64], change: impl Fn(&mut Vec<u8>)) -> bool {
        let bodies = Bodies::new(64);
        let mut checker = Checker::new(bodies.clone(), 1);
        let all_pass = numbers.iter().all(|number| {
            let mut body = bodies.make(0, *number, *number == 2).to_vec();
            change(&mut body);
            checker.check(&body).is_ok()
        });
        all_pass && checker.is_complete()
    }

    #[test]
    fn only_the_whole_unchanged_sequence_passes() {
        assert!(accepts(&[0, 1, 2], |_| {}));
        for wrong in [&[0, 2][..], &[0, 1], &[0, 1, 1, 2], &[1, 0, 2]] {
            assert!(!accepts(wrong, |_| {}), "{wrong:?}");
        }
        assert!(!accepts(&[0, 1, 2], |body| body[40] ^= 1));
        assert!(!accepts(&[0, 1, 2], |body| body.truncate(63)));
    }
}
