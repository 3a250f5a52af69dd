//! Checks a whole store, and repairs it.
//!
//! A repair overwrites nothing that was in use. It writes a checkpoint beyond the log's end and
//! then a new anchor, so one that is interrupted can be run again.

use std::collections::BTreeSet;
use std::sync::Arc;

use waypost_api::Timestamp;
use waypost_storage::LogOffset;
use waypost_storage::io::{FRAME_HEADER_BYTES, Span};
use waypost_storage::repair::{DamagedLog, Findings, Salvage};

use super::anchor::{ANCHOR, Anchor, Slot, VERSION};
use super::disk::list;
use super::frame::{Header, marker};
use super::salvage_reader::{SalvageReader, ZeroFillDisk, guess_layout};
use super::scan::Found;
use super::segments::{file_name, numbers};
use super::writer::Output;
use super::{Disk, Segments, StoreError, body_file};

/// A store that has been read through, and not changed.
pub struct Inspection {
    segments: Arc<Segments>,
    present: BTreeSet<u64>,
    salt: u32,
    salvage: Salvage,
    /// Nothing that counts lies beyond this.
    end: u64,
}

impl Inspection {
    /// Reads the whole store on `disk`.
    pub fn of(disk: Arc<dyn Disk>) -> Result<Self, StoreError> {
        let disk: Arc<dyn Disk> = Arc::new(ZeroFillDisk(disk));
        let present = numbers(&list(&*disk)?);
        let anchored = match Anchor::read(disk.clone()) {
            Ok(anchor) => Some(anchor.newest),
            Err(error) if error.is_missing() || matches!(error, StoreError::Damaged { .. }) => None,
            Err(error) => return Err(error),
        };
        let (segment_bytes, salt) = match anchored {
            Some(slot) => (slot.segment_bytes, slot.salt),
            None => guess_layout(&*disk, &present)?
                .ok_or_else(|| StoreError::NothingToSave { path: disk.path("") })?,
        };
        let mut salvage = Salvage::new(segment_bytes);
        if anchored.is_none() {
            let path = disk.path(ANCHOR);
            salvage
                .note(format!("{} is damaged or missing; the segments replace it", path.display()));
        }
        let segments = Arc::new(Segments::new(disk, segment_bytes));
        let mut reader =
            SalvageReader { segments: &segments, present: &present, salt, failure: None };
        let end = replay(&mut reader, anchored, &mut salvage)?;
        salvage.verify(&mut reader);
        match reader.failure {
            Some(error) => Err(error),
            None => Ok(Self { segments, present, salt, salvage, end }),
        }
    }

    /// What is damaged, and what a repair would lose.
    pub fn findings(&self) -> &Findings {
        self.salvage.findings()
    }

    /// Copies the damaged bytes to `aside`, and makes the rest a sound store.
    pub fn repair(self, aside: &dyn Disk, now: Timestamp, random: u64) -> Result<(), StoreError> {
        self.keep_bad_bytes(aside)?;
        self.keep_stray_body_files()?;
        let Self { segments, salt, salvage, end, .. } = self;
        let size = segments.segment_bytes;
        // A fresh segment, because the last one may be cut short or lie on bad sectors.
        let checkpoint = (end / size + 1) * size;
        let remark = format!("the damaged bytes are kept in {}", aside.path("").display());
        let payload = salvage.into_checkpoint(LogOffset(checkpoint), now, random, &remark);
        let header =
            Header::seal(marker(salt, checkpoint / size), checkpoint, checkpoint, 0, &payload);
        segments.end_row_at(checkpoint / size);
        while segments.capacity() < header.end(checkpoint) + FRAME_HEADER_BYTES {
            let next = segments.capacity() / size;
            if segments.size(next)? >= size {
                segments.end_row_at(next + 1);
            } else {
                segments.grow("repair", false)?;
            }
        }
        let mut output = Output::new(segments.clone());
        output.write(&header.encode(), checkpoint)?;
        output.write(&payload, checkpoint + FRAME_HEADER_BYTES)?;
        output.sync()?;
        let disk = &*segments.disk;
        disk.sync_names().map_err(StoreError::io("sync", || disk.path("")))?;
        Anchor::create(disk, Slot { version: VERSION, salt, segment_bytes: size, checkpoint })
    }

    /// Renames the body files that no message is left for, so that the next start does not delete
    /// them. They may be all that remains of lost messages, and are too large to copy.
    fn keep_stray_body_files(&self) -> Result<(), StoreError> {
        let (disk, needed) = (&*self.segments.disk, self.salvage.needed_body_files());
        for id in body_file::present(disk)?.into_iter().filter(|id| !needed.contains(id)) {
            let name = body_file::file_name(id);
            let renamed = disk.rename(&name, &format!("{name}.damaged"));
            renamed.map_err(StoreError::io("rename", || disk.path(&name)))?;
        }
        Ok(())
    }

    /// A file for each stretch, named after its segment and its offset there.
    fn keep_bad_bytes(&self, aside: &dyn Disk) -> Result<(), StoreError> {
        let (segments, present, salt) = (&*self.segments, &self.present, self.salt);
        let mut reader = SalvageReader { segments, present, salt, failure: None };
        for bad in self.salvage.bad_bytes() {
            for (segment, offset, part) in
                segments.pieces(bad.start.0, (bad.end - bad.start) as usize)
            {
                if segments.size(segment)? <= offset {
                    continue;
                }
                let bytes =
                    reader.read(Span { at: bad.start + part.start as u64, len: part.len() as u32 });
                let name = format!("{}.{offset}+{}", file_name(segment), bytes.len());
                let kept = aside
                    .create(&name)
                    .and_then(|file| file.write_at(&bytes, 0).and_then(|()| file.sync()));
                kept.map_err(StoreError::io("write", || aside.path(&name)))?;
            }
        }
        aside.sync_names().map_err(StoreError::io("sync", || aside.path("")))?;
        reader.failure.map_or(Ok(()), Err)
    }
}

/// Gives `salvage` every frame and gap from the best checkpoint on, and returns where they end.
fn replay(
    log: &mut SalvageReader<'_>,
    anchored: Option<Slot>,
    salvage: &mut Salvage,
) -> Result<u64, StoreError> {
    let (mut scanner, size) = (log.scanner(), log.segments.segment_bytes);
    let (mut at, mut previous) = (start(log, anchored, salvage)?, None);
    loop {
        let found = scanner.frame_at(at, previous)?;
        if let Found::Frame(frame) = found {
            salvage.frame(LogOffset(at), &frame.payload, log);
            at = frame.end();
            previous = Some(frame.header.checksum);
            continue;
        }
        let damaged_segment = match found {
            Found::Missing(segment) => segment,
            _ if anchored.is_some_and(|slot| slot.shows_synced(at))
                || scanner.is_known_synced(at)? =>
            {
                at / size
            }
            _ => return Ok(at),
        };
        let next = scanner.next_frame(at + 1)?.map(|frame| frame.at);
        let anchored_at = anchored.map_or(0, |slot| slot.checkpoint / size);
        let end = next.unwrap_or((damaged_segment.max(anchored_at) + 1) * size);
        salvage.gap(LogOffset(at)..LogOffset(end), log);
        if next.is_none() {
            return Ok(end);
        }
        at = end;
        previous = None;
    }
}

/// The anchored checkpoint if it is intact, else the last one that is, else the oldest byte.
fn start(
    log: &mut SalvageReader<'_>,
    anchored: Option<Slot>,
    salvage: &mut Salvage,
) -> Result<u64, StoreError> {
    if let Some(Slot { checkpoint, .. }) = anchored
        && (checkpoint == 0 || matches!(log.scanner().frame_at(checkpoint, None)?, Found::Frame(_)))
    {
        return Ok(checkpoint);
    }
    let mut found = None;
    log.frames_below(LogOffset(u64::MAX), &mut |at, payload| {
        if Salvage::is_checkpoint(payload) {
            found = Some(at);
        }
    });
    let oldest = log.present.first().map_or(0, |oldest| oldest * log.segments.segment_bytes);
    // Never beyond the anchored one, whose loss would otherwise go unseen.
    let start =
        found.unwrap_or(LogOffset(oldest.min(anchored.map_or(u64::MAX, |slot| slot.checkpoint))));
    if found.is_none() && start > LogOffset(0) {
        salvage.note(format!(
            "no checkpoint is intact, so the queues, messages and settings from before {} are lost",
            log.describe(start)
        ));
    }
    Ok(start.0)
}
