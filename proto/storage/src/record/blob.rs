//! A value that is read back by itself, so it carries its own checksum: an index page, a
//! message's history, a block of look-up records or a checkpoint.

use serde::Serialize;
use serde::de::DeserializeOwned;
use waypost_api::{Error, History, wire};

use super::payload::damaged;
use crate::format::{self, Frozen};
use crate::ids::LookupKey;
use crate::units::LogOffset;
use crate::values::LookupRecord;

/// A live value that is stored as a blob of its frozen type.
pub(crate) trait Blob: Sized {
    type Format: Frozen<Live = Self> + Serialize + DeserializeOwned;
}

impl Blob for History {
    type Format = format::History;
}

/// The content of a block of look-up records.
pub(crate) type LookupRecords = Vec<(LookupKey, LookupRecord)>;

impl Blob for LookupRecords {
    type Format = Vec<(LookupKey, format::LookupRecord)>;
}

/// Appends `value` to `buffer`, whose end is at offset `at`.
pub(crate) fn put<B: Blob>(buffer: &mut Vec<u8>, at: LogOffset, value: &B) {
    put_with(buffer, at, |buffer| wire::put(buffer, &B::Format::freeze(value)));
}

/// Appends what `write` adds, and its checksum. The checksum covers the offset, so bytes left in
/// a recycled segment never pass.
pub(crate) fn put_with(buffer: &mut Vec<u8>, at: LogOffset, write: impl FnOnce(&mut Vec<u8>)) {
    let start = buffer.len();
    write(buffer);
    let checksum = checksum(at, &buffer[start..]);
    buffer.extend_from_slice(&checksum);
}

/// Reads the blob that lies at offset `at`. An error calls it `what`.
pub(crate) fn open<B: Blob>(what: &str, at: LogOffset, bytes: &[u8]) -> Result<B, Error> {
    open_with(what, at, bytes, wire::decode::<B::Format>).map(Frozen::thaw)
}

/// Gives a blob's content to `read`, once its checksum has held.
pub(crate) fn open_with<'a, T>(
    what: &str,
    at: LogOffset,
    bytes: &'a [u8],
    read: impl FnOnce(&'a [u8]) -> Result<T, Error>,
) -> Result<T, Error> {
    let checked = bytes.split_last_chunk().filter(|(value, sum)| checksum(at, value) == **sum);
    checked.and_then(|(value, _)| read(value).ok()).ok_or_else(|| damaged(what, at))
}

fn checksum(at: LogOffset, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&at.0.to_le_bytes());
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}
