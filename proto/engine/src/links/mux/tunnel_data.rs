//! The data of relayed links that waits for the rate cap of the link that they run in.

use std::collections::VecDeque;

use bytes::Bytes;

/// An ending tunnel's data still goes out if it is no more than this, since it may be a goodbye.
const LAST_WORDS_BYTES: u64 = 4 << 10;

/// The waiting data of one link's tunnels, each piece with its tunnel's number, oldest first.
///
/// A tunnel's credit bounds its share, and that share goes when the tunnel ends.
#[derive(Default)]
pub(in crate::links) struct TunnelData(VecDeque<(u64, Bytes)>);

impl TunnelData {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::links) fn push(&mut self, tunnel: u64, bytes: Bytes) {
        self.0.push_back((tunnel, bytes));
    }

    /// Removes up to `most` bytes of the oldest piece.
    pub(super) fn pop(&mut self, most: u64) -> Option<(u64, Bytes)> {
        let (tunnel, bytes) = self.0.front_mut()?;
        if bytes.len() as u64 > most {
            return Some((*tunnel, bytes.split_to(most as usize)));
        }
        self.0.pop_front()
    }

    /// How many of the tunnel's bytes wait.
    pub(in crate::links) fn bytes_of(&self, tunnel: u64) -> u64 {
        self.pieces_of(tunnel).map(|bytes| bytes.len() as u64).sum()
    }

    /// Removes the data of a tunnel that ends, and returns what is still worth sending.
    pub(in crate::links) fn end(&mut self, tunnel: u64) -> Vec<Bytes> {
        let is_short = self.bytes_of(tunnel) <= LAST_WORDS_BYTES;
        let last_words = self.pieces_of(tunnel).filter(|_| is_short).cloned().collect();
        self.0.retain(|(number, _)| *number != tunnel);
        last_words
    }

    fn pieces_of(&self, tunnel: u64) -> impl Iterator<Item = &Bytes> {
        self.0.iter().filter(move |(number, _)| *number == tunnel).map(|(_, bytes)| bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_piece_leaves_in_slices_before_later_ones() {
        let mut data = TunnelData::default();
        data.push(1, "abcde".into());
        data.push(2, "f".into());
        let slices: Vec<_> = std::iter::from_fn(|| data.pop(3)).collect();
        assert_eq!(slices, [(1, "abc".into()), (1, "de".into()), (2, "f".into())]);
    }

    #[test]
    fn an_ending_tunnel_keeps_a_goodbye_but_no_backlog() {
        let mut data = TunnelData::default();
        data.push(1, vec![0; 5000].into());
        data.push(2, "goodbye".into());
        assert!(data.end(1).is_empty());
        assert_eq!(data.end(2), ["goodbye"]);
        assert!(data.is_empty());
    }
}
