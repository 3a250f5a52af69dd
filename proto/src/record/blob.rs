//! A value that is read back by itself, so it carries its own checksum: an index page, a
//! message's history, a block of facts or a checkpoint.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, wire};

/// The checksum covers the position, so bytes left in a recycled segment never pass.
pub(crate) fn put(buffer: &mut Vec<u8>, at: u64, value: &impl Serialize) {
    let start = buffer.len();
    wire::put(buffer, value);
    let checksum = checksum(at, &buffer[start..]);
    buffer.extend_from_slice(&checksum);
}

pub(crate) fn open<T: DeserializeOwned>(what: &str, at: u64, bytes: &[u8]) -> Result<T, Error> {
    let checked = bytes.split_last_chunk().filter(|(value, sum)| checksum(at, value) == **sum);
    checked.and_then(|(value, _)| wire::decode(value).ok()).ok_or_else(|| super::damaged(what, at))
}

fn checksum(at: u64, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&at.to_le_bytes());
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}
