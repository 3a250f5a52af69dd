//! Bytes on their way out. Small pieces are copied together, and large ones stay where they lie.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

/// Below this, a copy costs less than a piece of its own.
const COPIED_BYTES: usize = 16 << 10;

/// Written at its end, and read as a [`Buf`].
#[derive(Clone, Debug, Default)]
pub struct Pieces {
    /// None is empty.
    closed: VecDeque<Bytes>,
    closed_bytes: usize,
    open: Vec<u8>,
}

impl Pieces {
    /// For `count` pieces of about one size, which have `bytes` in all.
    pub fn with_room_for(count: usize, bytes: usize) -> Self {
        Vec::with_capacity(if bytes < count * COPIED_BYTES { bytes } else { 0 }).into()
    }

    /// The last piece, to append to.
    pub fn end(&mut self) -> &mut Vec<u8> {
        &mut self.open
    }

    /// Appends bytes. A large piece is shared instead of copied.
    pub fn push(&mut self, piece: &Bytes) {
        if piece.len() < COPIED_BYTES {
            return self.open.extend_from_slice(piece);
        }
        self.close();
        self.closed_bytes += piece.len();
        self.closed.push_back(piece.clone());
    }

    pub(super) fn push_all(&mut self, pieces: &[Bytes]) {
        self.open.reserve(pieces.iter().map(Bytes::len).filter(|len| *len < COPIED_BYTES).sum());
        pieces.iter().for_each(|piece| self.push(piece));
    }

    /// Moves the first `count` bytes of `other` here.
    pub fn take_from(&mut self, other: &mut Self, mut count: usize) {
        while let length @ 1.. = count.min(other.chunk().len()) {
            if length < COPIED_BYTES {
                self.open.extend_from_slice(&other.chunk()[..length]);
            } else {
                other.close();
                self.push(&other.closed[0].slice(..length));
            }
            other.advance(length);
            count -= length;
        }
    }

    /// The unread pieces, in order.
    pub fn into_vec(mut self) -> Vec<Bytes> {
        self.close();
        self.closed.into()
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.closed_bytes += self.open.len();
            self.closed.push_back(std::mem::take(&mut self.open).into());
        }
    }
}

impl From<Vec<u8>> for Pieces {
    fn from(open: Vec<u8>) -> Self {
        Self { open, ..Self::default() }
    }
}

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.closed_bytes + self.open.len()
    }

    fn chunk(&self) -> &[u8] {
        self.closed.front().map_or(&self.open, |first| first)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let open = (!self.open.is_empty()).then_some(&self.open[..]);
        let chunks = self.closed.iter().map(|piece| &piece[..]).chain(open);
        slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        if count == self.remaining() {
            // A quiet connection holds no buffer.
            return *self = Self::default();
        }
        if count > self.closed_bytes {
            self.close();
        }
        self.closed_bytes -= count;
        while let Some(whole) = self.closed.pop_front_if(|first| first.len() <= count) {
            count -= whole.len();
        }
        if let Some(first) = self.closed.front_mut() {
            first.advance(count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_as_they_went_in_however_they_are_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut first = Pieces::default();
        let mut second = Pieces::default();
        let mut put = Vec::new();
        let mut got = Vec::new();
        for _ in 0..2000 {
            let length = rng.usize(..3 * COPIED_BYTES) >> rng.usize(..3).pow(4);
            match rng.u8(..3) {
                0 => {
                    let piece: Vec<u8> = (put.len()..).take(length).map(|at| at as u8).collect();
                    put.extend_from_slice(&piece);
                    first.push(&piece.into());
                }
                1 => second.take_from(&mut first, length),
                _ => got.extend(second.copy_to_bytes(length.min(second.remaining()))),
            }
            assert_eq!(put.len(), first.remaining() + second.remaining() + got.len());
        }
        got.extend([second.into_vec(), first.into_vec()].concat().concat());
        assert!(got == put);
    }
}
