//! Copies a log, also while a node is appending to it.

use std::sync::Arc;

use super::anchor::Anchor;
use super::recovery::list;
use super::scan::Found;
use super::segments::{file_name, numbers};
use super::{Disk, Log, StoreError};

/// Copies every frame that was written before the call, and returns the bytes copied. No segment
/// may be removed or reused meanwhile. The anchor comes last, so half a copy is no store.
pub fn copy_log(from: Arc<dyn Disk>, to: &dyn Disk) -> Result<u64, StoreError> {
    let log = Log::open_existing(from)?;
    let (segments, end) = (&log.segments, end_of(&log)?);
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
    to.sync_names().map_err(StoreError::io("sync", || to.path("")))?;
    Anchor::create(to, log.anchor.newest)?;
    Ok(copied)
}

fn end_of(log: &Log) -> Result<u64, StoreError> {
    let (mut scanner, anchored) = (log.scanner(), log.anchor.newest);
    let (mut at, mut previous) = (anchored.checkpoint, None);
    let found = loop {
        match scanner.frame_at(at, previous)? {
            Found::Frame(frame) => {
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
    Ok(at)
}
