//! The bytes of a body file.
//!
//! The body is cut into chunks, and each is followed by the CRC-32 of the whole body up to there. A
//! range can so be verified without reading the rest, a chunk that lies in the wrong place fails, and
//! the file's last four bytes are the digest that its envelope names.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use waypost_storage::io::BodySpan;
use waypost_storage::{BodyId, BodyRef, Content};

use super::disk::list;
use super::{Disk, DiskFile, StoreError};

const CHECKSUM_BYTES: usize = 4;
/// With its checksum, a chunk fills one page of the disk.
const CHUNK_BYTES: usize = 4096 - CHECKSUM_BYTES;
/// The most that is read with one call.
const READ_BYTES: u64 = 256 * CHUNK_BYTES as u64;

pub(super) fn file_name(id: BodyId) -> String {
    format!("{id}.body")
}

fn id_of(name: &str) -> Option<BodyId> {
    let id = BodyId(u128::from_str_radix(name.strip_suffix(".body")?, 16).ok()?.to_be_bytes());
    (file_name(id) == name).then_some(id)
}

/// The body files on `disk`.
pub(super) fn present(disk: &dyn Disk) -> Result<Vec<BodyId>, StoreError> {
    Ok(list(disk)?.iter().filter_map(|name| id_of(name)).collect())
}

/// The body files on `disk`, each with its size.
pub(super) fn sizes(disk: &dyn Disk) -> Result<BTreeMap<BodyId, u64>, StoreError> {
    let with_size = |id| {
        let name = file_name(id);
        let size = disk.open(&name).and_then(|file| file.size());
        Ok((id, size.map_err(StoreError::io("open", || disk.path(&name)))?))
    };
    present(disk)?.into_iter().map(with_size).collect()
}

/// Where the body's byte at `offset` lies in the file.
fn place_of(offset: u64) -> u64 {
    offset + offset / CHUNK_BYTES as u64 * CHECKSUM_BYTES as u64
}

/// The size of the file for a body of `len` bytes.
pub(super) fn file_size(len: u64) -> u64 {
    len + len.div_ceil(CHUNK_BYTES as u64) * CHECKSUM_BYTES as u64
}

/// Writes `bytes` after the content `after`, over the checksum of a last chunk that is not full.
pub(super) fn append(file: &dyn DiskFile, after: Content, mut bytes: &[u8]) -> io::Result<()> {
    let mut stored = Vec::with_capacity(file_size(bytes.len() as u64) as usize + CHECKSUM_BYTES);
    let mut content = after;
    while !bytes.is_empty() {
        let room = CHUNK_BYTES - (content.len % CHUNK_BYTES as u64) as usize;
        let (part, rest) = bytes.split_at(room.min(bytes.len()));
        content = content.followed_by(part);
        stored.extend_from_slice(part);
        stored.extend_from_slice(&content.digest.to_le_bytes());
        bytes = rest;
    }
    file.write_at(&stored, place_of(after.len))
}

/// Reads a range. Damage is an error of the kind [`io::ErrorKind::InvalidData`].
pub(super) fn read(file: &dyn DiskFile, range: BodySpan) -> io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(range.len as usize);
    let end = range.offset + u64::from(range.len);
    visit(file, range.file, range.offset..end, |part| bytes.extend_from_slice(part))?;
    Ok(bytes.into())
}

/// Reads the whole file, and fails like [`read`].
pub(super) fn verify(file: &dyn DiskFile, body: BodyRef) -> io::Result<()> {
    visit(file, body, 0..body.content.len, |_| {})
}

/// Shows `take` the bytes of `range` in order, each part after its chunk has been verified.
fn visit(
    file: &dyn DiskFile,
    body: BodyRef,
    range: std::ops::Range<u64>,
    mut take: impl FnMut(&[u8]),
) -> io::Result<()> {
    let start = range.start - range.start % CHUNK_BYTES as u64;
    let end = range.end.next_multiple_of(CHUNK_BYTES as u64).min(body.content.len);
    let mut digest = [0; CHECKSUM_BYTES];
    if start > 0 {
        file.read_at(&mut digest, place_of(start) - CHECKSUM_BYTES as u64)?;
    }
    let mut content = Content { len: start, digest: u32::from_le_bytes(digest) };
    let mut stored = Vec::new();
    while content.len < end {
        stored.resize(file_size(READ_BYTES.min(end - content.len)) as usize, 0);
        file.read_at(&mut stored, place_of(content.len))?;
        for page in stored.chunks(CHUNK_BYTES + CHECKSUM_BYTES) {
            let (chunk, checksum) = page.split_at(page.len() - CHECKSUM_BYTES);
            let at = content.len;
            content = content.followed_by(chunk);
            let is_foreign = content.len == body.content.len && content != body.content;
            if checksum != content.digest.to_le_bytes() || is_foreign {
                let cause = format!("the chunk at byte {} fails its checksum", place_of(at));
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
            let within = |offset: u64| (offset.clamp(at, content.len) - at) as usize;
            take(&chunk[within(range.start)..within(range.end)]);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(bytes: &[u8], piece: usize) -> io::Result<(std::fs::File, BodyRef)> {
        let file = tempfile::tempfile()?;
        let mut content = Content::default();
        for part in bytes.chunks(piece) {
            append(&file, content, part)?;
            content = content.followed_by(part);
        }
        Ok((file, BodyRef { id: BodyId([1; 16]), content }))
    }

    #[test]
    fn any_range_reads_back_however_the_body_was_appended() -> io::Result<()> {
        for len in [1, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES, READ_BYTES as usize + 5] {
            let bytes: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
            for piece in [1000, CHUNK_BYTES, len] {
                let (file, body) = written(&bytes, piece)?;
                assert_eq!(file.size()?, file_size(len as u64));
                for (from, to) in [(0, len), (len / 2, len), (len / 3, len / 2), (len, len)] {
                    let range =
                        BodySpan { file: body, offset: from as u64, len: (to - from) as u32 };
                    assert_eq!(read(&file, range)?, bytes[from..to]);
                }
            }
        }
        Ok(())
    }

    #[test]
    fn a_changed_byte_and_another_body_of_the_same_length_are_noticed() -> io::Result<()> {
        let (file, body) = written(&[7; 10_000], 10_000)?;
        let (other, _) = written(&[8; 10_000], 10_000)?;
        verify(&file, body)?;
        file.write_at(&[6], 5000)?;
        for wrong in [file, other] {
            assert_eq!(verify(&wrong, body).unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
        Ok(())
    }
}
