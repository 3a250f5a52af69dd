//! Copies a log, also while a node is appending to it.

use std::sync::Arc;

use waypost_storage::{BodyId, LogOffset, Recovery};

use super::anchor::Anchor;
use super::disk::list;
use super::scan::Found;
use super::segments::{file_name, numbers};
use super::{Disk, Log, StoreError, body_file};

/// How much of a body file is in memory at a time.
const PIECE_BYTES: u64 = 1 << 20;

/// Copies every frame that was written before the call, with the body files that those frames need,
/// and returns the bytes copied. No segment or body file may be released meanwhile. The anchor comes
/// last, so half a copy is no store.
pub fn copy_log(from: Arc<dyn Disk>, to: &dyn Disk) -> Result<u64, StoreError> {
    let log = Log::open_existing(from)?;
    let (segments, Extent { end, body_files }) = (&log.segments, extent_of(&log)?);
    let (size, mut copied) = (segments.segment_bytes, 0);
    // Listed again, since the log may have grown into new segments.
    let present = numbers(&list(&*segments.disk)?);
    for &segment in present.range(..end.div_ceil(size)) {
        // What lies beyond the end may be half written, and is left as zeros.
        let length = segments.size(segment)?.min(size).min(end - segment * size);
        let (mut bytes, name) = (vec![0; size as usize], file_name(segment));
        segments.read_into(&mut bytes[..length as usize], segment * size)?;
        let written =
            to.create(&name).and_then(|file| file.write_at(&bytes, 0).and_then(|()| file.sync()));
        written.map_err(StoreError::io("write", || to.path(&name)))?;
        copied += size;
    }
    for id in body_files {
        copied += copy_body_file(id, &*segments.disk, to)?;
    }
    to.sync_names().map_err(StoreError::io("sync", || to.path("")))?;
    Anchor::create(to, log.anchor.newest)?;
    Ok(copied)
}

/// Returns the bytes copied. A missing file is left for the check of the copy to report, so that it
/// does not keep the other messages from being saved.
fn copy_body_file(id: BodyId, from: &dyn Disk, to: &dyn Disk) -> Result<u64, StoreError> {
    let name = body_file::file_name(id);
    let reading = || StoreError::io("read", || from.path(&name));
    let writing = || StoreError::io("write", || to.path(&name));
    let source = match from.open(&name).map_err(reading()) {
        Err(error) if error.is_missing() => return Ok(0),
        opened => opened?,
    };
    let (size, copy) = (source.size().map_err(reading())?, to.create(&name).map_err(writing())?);
    let mut piece = Vec::new();
    for offset in (0..size).step_by(PIECE_BYTES as usize) {
        piece.resize(PIECE_BYTES.min(size - offset) as usize, 0);
        source.read_at(&mut piece, offset).map_err(reading())?;
        copy.write_at(&piece, offset).map_err(writing())?;
    }
    copy.sync().map_err(writing())?;
    Ok(size)
}

/// What a copy must hold.
struct Extent {
    /// The end of the last whole frame.
    end: u64,
    /// The files that the log refers to at `end`. Each was complete before its frame was written.
    body_files: Vec<BodyId>,
}

fn extent_of(log: &Log) -> Result<Extent, StoreError> {
    let mut recovery = Some(Recovery::new(log.segments.segment_bytes));
    let (mut scanner, anchored) = (log.scanner(), log.anchor.newest);
    let (mut at, mut previous) = (anchored.checkpoint, None);
    let found = loop {
        match scanner.frame_at(at, previous)? {
            Found::Frame(frame) => {
                let read = &mut |span| log.segments.read(span);
                recovery.take_if(|state| {
                    state.replay(LogOffset(at), frame.payload.clone(), read).is_err()
                });
                at = frame.end();
                previous = Some(frame.header.checksum);
            }
            other => break other,
        }
    };
    let was_synced = matches!(found, Found::Missing(_))
        || anchored.shows_synced(at)
        || scanner.is_known_synced(at)?;
    // The writer may only have got there after the first look.
    if was_synced && !matches!(log.scanner().frame_at(at, previous)?, Found::Frame(_)) {
        return Err(log.damaged(at, "fails its checksum or is gone"));
    }
    let body_files = match recovery {
        Some(replayed) => {
            let recovered = replayed.finish(LogOffset(at), log.present.clone());
            recovered.body_files().referenced().collect()
        }
        // A damaged log cannot tell which files it needs, so all are saved for its repair.
        None => body_file::present(&*log.segments.disk)?,
    };
    Ok(Extent { end: at, body_files })
}
