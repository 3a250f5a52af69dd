//! Compressing a link's parts with zstd. The node runs this beside the engine, on other threads.
//!
//! Each part becomes a zstd frame of its own, whose prefix is the end of what its lane has sent
//! before. So even single small messages shrink, and yet no zstd context outlives a call: between
//! parts, a link keeps only a few short histories. Both ends update theirs by the same rule.
//!
//! A compressed length tells what a part has in common with its prefix. A history therefore never
//! spans lanes, and remote calls, whose one channel serves all programs, have none.

use std::collections::VecDeque;

use bytes::Bytes;
use waypost_api::Error;
use waypost_api::wire::{self, malformed};
use zstd::zstd_safe::{CCtx, CParameter, DCtx};

use super::LINK_FRAME_BYTES;
use super::link::{CALLS, Frame};
use crate::io::PlainPart;

/// Links that compress are slow, so bytes count for more than processor time.
const LEVEL: i32 = 9;
/// The length of a history. Like the next constant, this is part of the protocol.
const HISTORY_BYTES: usize = 8 << 10;
/// Only this many lanes of a link have a history: those that have sent last.
const HISTORIES: usize = 16;
/// The first byte of a [`Frame::CompressedPart`].
const FRAME_TAG: u8 = 22;

/// The latest plain bytes of each lane, with the lane that sent last at the back.
///
/// Invariant: there are at most [`HISTORIES`], of at most [`HISTORY_BYTES`] each.
#[derive(Default)]
struct Histories(VecDeque<(u32, Vec<u8>)>);

impl Histories {
    /// Removes the channel's history, which is empty if it has none.
    fn take(&mut self, channel: u32) -> Vec<u8> {
        let place = self.0.iter().position(|(lane, _)| *lane == channel);
        place.and_then(|place| self.0.remove(place)).map(|(_, bytes)| bytes).unwrap_or_default()
    }

    /// Puts back the history that was taken, with `plain` appended.
    fn put_back(&mut self, channel: u32, history: &[u8], plain: &[u8]) {
        if channel == CALLS {
            return;
        }
        if self.0.len() == HISTORIES {
            self.0.pop_front();
        }
        let newer = tail(plain, HISTORY_BYTES);
        let older = tail(history, HISTORY_BYTES - newer.len());
        self.0.push_back((channel, [older, newer].concat()));
    }
}

fn tail(bytes: &[u8], most: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(most)..]
}

/// The sending end of one link. Each frame that it makes must reach the peer, in order.
#[derive(Default)]
pub struct Compressor(Histories);

impl Compressor {
    /// Returns the part's frame, with its length. A part that does not shrink goes as it is.
    pub fn compress(&mut self, part: PlainPart) -> Bytes {
        let PlainPart { channel, last, pieces } = part;
        let plain = pieces.concat();
        let history = self.0.take(channel);
        let compressed = compress(&plain, &history).expect("zstd has room for its worst case");
        self.0.put_back(channel, &history, &plain);

        let content = if compressed.len() < plain.len() { &compressed } else { &plain };
        let head = Frame::CompressedPart { channel, last, plain_bytes: plain.len() as u32 };
        let mut frame = Vec::new();
        wire::begin_frame(&mut frame, &head, content.len());
        frame.extend_from_slice(content);
        frame.into()
    }
}

fn compress(plain: &[u8], history: &[u8]) -> Result<Vec<u8>, zstd::zstd_safe::ErrorCode> {
    let mut compressed = Vec::with_capacity(zstd::zstd_safe::compress_bound(plain.len()));
    let mut context = CCtx::create();
    context.set_parameter(CParameter::CompressionLevel(LEVEL))?;
    context.ref_prefix(history)?;
    context.compress2(&mut compressed, plain)?;
    Ok(compressed)
}

/// Whether a received frame must pass through the link's [`Decompressor`] before the engine gets it.
pub fn is_compressed(frame: &[u8]) -> bool {
    frame.first() == Some(&FRAME_TAG)
}

/// The receiving end of one link.
#[derive(Default)]
pub struct Decompressor(Histories);

impl Decompressor {
    /// Turns a compressed part's frame into a plain part's, both without their lengths. After an
    /// error the link must be closed.
    pub fn decompress(&mut self, frame: &[u8]) -> Result<Bytes, Error> {
        let Ok((Frame::CompressedPart { channel, last, plain_bytes }, content)) =
            postcard::take_from_bytes(frame)
        else {
            return Err(malformed("a compressed part cannot be read"));
        };
        let plain_bytes = plain_bytes as usize;
        if plain_bytes > LINK_FRAME_BYTES {
            return Err(malformed("a compressed part states a size above the limit for frames"));
        }
        let mut part = Vec::new();
        wire::put(&mut part, &Frame::Part { channel, last });
        let start = part.len();
        let history = self.0.take(channel);
        if content.len() == plain_bytes {
            part.extend_from_slice(content);
        } else {
            // In a single pass zstd allocates no window, and fails when this buffer is full.
            part.resize(start + plain_bytes, 0);
            let mut context = DCtx::create();
            let written = context
                .ref_prefix(&history)
                .and_then(|_| context.decompress(&mut part[start..], content));
            if written != Ok(plain_bytes) {
                return Err(malformed("a compressed part does not expand to its stated size"));
            }
        }
        self.0.put_back(channel, &history, &part[start..]);
        Ok(part.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Ends(Compressor, Decompressor);

    impl Ends {
        /// Checks that `plain` arrives whole, and returns the size of its frame.
        fn pass(&mut self, channel: u32, plain: &[u8]) -> usize {
            let pieces = plain.chunks(1000).map(Bytes::copy_from_slice).collect();
            let frame = self.0.compress(PlainPart { channel, last: true, pieces }).slice(4..);
            assert!(is_compressed(&frame));
            let part = self.1.decompress(&frame).unwrap();
            let expected = (Frame::Part { channel, last: true }, plain);
            assert!(postcard::take_from_bytes(&part) == Ok(expected));
            frame.len()
        }
    }

    fn noise(seed: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    #[test]
    fn noise_grows_only_by_the_frames_head() {
        assert_eq!(Ends::default().pass(1, &noise(1, 300_000)), 300_006);
    }

    #[test]
    fn a_history_serves_its_own_lane_and_no_call() {
        let mut ends = Ends::default();
        let secret = noise(1, 500);
        let shrinks = [1, 2, 1, CALLS, CALLS].map(|channel| ends.pass(channel, &secret) < 500);
        assert_eq!(shrinks, [false, false, true, false, false]);
    }

    #[test]
    fn both_ends_keep_the_same_few_histories_among_many_lanes() {
        let mut ends = Ends::default();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let lane = rng.u32(..2 * HISTORIES as u32);
            ends.pass(lane, &noise(lane.into(), rng.usize(1..2 * HISTORY_BYTES)));
        }
        let Histories(kept) = &ends.1.0;
        assert_eq!(kept.len(), HISTORIES);
        assert!(kept.iter().all(|(_, history)| history.capacity() <= HISTORY_BYTES));
    }

    #[test]
    fn a_part_that_expands_to_another_size_than_it_states_is_refused() {
        let expands = |actual: usize, stated: usize| {
            let head = Frame::CompressedPart { channel: 1, last: true, plain_bytes: stated as u32 };
            let mut frame = Vec::new();
            wire::put(&mut frame, &head);
            frame.extend(compress(&vec![0; actual], &[]).unwrap());
            Decompressor::default().decompress(&frame).is_ok()
        };
        assert!(expands(5000, 5000));
        assert!(!expands(5001, 5000) && !expands(4999, 5000) && !expands(8 << 20, 5000));
        assert!(!expands(LINK_FRAME_BYTES + 1, LINK_FRAME_BYTES + 1));
    }
}
