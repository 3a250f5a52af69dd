//! A damaged log as a repair reads it: whatever is there, with or without an anchor.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use waypost_storage::io::Span;
use waypost_storage::repair::DamagedLog;
use waypost_storage::{BodyRef, LogOffset};

use super::frame::{HEADER_BYTES, Header, marker};
use super::scan::Scanner;
use super::segments::file_name;
use super::{Disk, DiskFile, Segments, StoreError, body_file};

const SECTOR_BYTES: usize = 512;
/// Without the salt every offset is tried as a frame, so only short ones are.
const GUESSED_PAYLOAD_BYTES: usize = 64 << 10;

pub(super) struct SalvageReader<'a> {
    pub(super) segments: &'a Segments,
    pub(super) present: &'a BTreeSet<u64>,
    pub(super) salt: u32,
    /// A file could not be opened. That is no damage, so nothing may be concluded from it.
    pub(super) failure: Option<StoreError>,
}

impl<'a> SalvageReader<'a> {
    pub(super) fn scanner(&self) -> Scanner<'a> {
        Scanner::new(self.segments, self.present, self.salt)
    }

    fn try_read(&self, buffer: &mut [u8], at: u64) -> Result<(), StoreError> {
        for (segment, offset, part) in self.segments.pieces(at, buffer.len()) {
            let there = self.segments.size(segment)?.saturating_sub(offset).min(part.len() as u64);
            let at = at + part.start as u64;
            self.segments.read_into(&mut buffer[part][..there as usize], at)?;
        }
        Ok(())
    }
}

impl DamagedLog for SalvageReader<'_> {
    fn read(&mut self, span: Span) -> Bytes {
        let mut buffer = vec![0; span.len as usize];
        if let Err(error) = self.try_read(&mut buffer, span.at.0) {
            self.failure = Some(error);
        }
        buffer.into()
    }

    fn frames_below(&mut self, LogOffset(end): LogOffset, visit: &mut dyn FnMut(LogOffset, &[u8])) {
        let (mut scanner, mut from) = (self.scanner(), 0);
        loop {
            match scanner.next_frame(from) {
                Ok(Some(frame)) if frame.at < end => {
                    visit(LogOffset(frame.at), &frame.payload);
                    from = frame.end();
                }
                Ok(_) => return,
                Err(error) => return self.failure = Some(error),
            }
        }
    }

    fn check_body_file(&mut self, body: BodyRef) -> Result<(), String> {
        let (disk, name) = (&self.segments.disk, body_file::file_name(body.id));
        let verified = disk.open(&name).and_then(|file| body_file::verify(&*file, body));
        match verified.map_err(StoreError::io("read", || disk.path(&name))) {
            Err(error) if error.is_missing() || error.is_corrupt() => {
                let len = body.content.len;
                return Err(format!("a body of {len} bytes is damaged or missing: {error}"));
            }
            Err(error) => self.failure = Some(error),
            Ok(()) => {}
        }
        Ok(())
    }

    fn describe(&self, LogOffset(at): LogOffset) -> String {
        let (path, offset) = self.segments.place(at);
        format!("byte {offset} of {}", path.display())
    }
}

/// Works out the segment size and the salt from the segments themselves.
pub(super) fn guess_layout(
    disk: &dyn Disk,
    present: &BTreeSet<u64>,
) -> Result<Option<(u64, u32)>, StoreError> {
    for &segment in present {
        let name = file_name(segment);
        let read = || {
            let file = disk.open(&name)?;
            let mut bytes = vec![0; file.size()? as usize];
            file.read_at(&mut bytes, 0).map(|()| bytes)
        };
        let bytes = read().map_err(StoreError::io("read", || disk.path(&name)))?;
        let size = bytes.len() as u64;
        let found = (0..bytes.len()).find_map(|offset| {
            let (header, rest) = bytes[offset..].split_first_chunk::<HEADER_BYTES>()?;
            let header = Header::decode(header);
            let length = header.payload_bytes as usize;
            let salt = marker(header.marker, segment);
            let is_marked = marker(salt, segment) == header.marker;
            let payload =
                rest.get(..length).filter(|_| is_marked && length <= GUESSED_PAYLOAD_BYTES)?;
            let at = segment * size + offset as u64;
            (header.checksum_of(at, payload) == header.checksum).then_some((size, salt))
        });
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// A disk on which sectors that cannot be read hold zeros.
pub(super) struct ZeroFillDisk<T: ?Sized>(pub(super) Arc<T>);

impl Disk for ZeroFillDisk<dyn Disk> {
    fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(ZeroFillDisk(self.0.open(name)?)))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.0.create(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.0.sync_names()
    }

    fn unless_held(&self, work: &mut dyn FnMut()) -> io::Result<()> {
        self.0.unless_held(work)
    }
}

impl DiskFile for ZeroFillDisk<dyn DiskFile> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self.0.read_at(buffer, offset) {
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => {}
            outcome => return outcome,
        }
        let to_boundary = (offset.next_multiple_of(SECTOR_BYTES as u64) - offset) as usize;
        let (first, rest) = buffer.split_at_mut(to_boundary.min(buffer.len()));
        let mut at = offset;
        for sector in std::iter::once(first).chain(rest.chunks_mut(SECTOR_BYTES)) {
            if self.0.read_at(sector, at).is_err() {
                sector.fill(0);
            }
            at += sector.len() as u64;
        }
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_at(bytes, offset)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.0.allocate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}
