//! The anchor file: what kind of store this is, and where recovery starts.
//!
//! Its two slots are overwritten in turn and in place, so a torn write leaves the other one, and a
//! full disk cannot stop a checkpoint.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::{Disk, DiskFile, StoreError};

pub(crate) const ANCHOR: &str = "anchor";
const UNFINISHED: &str = "anchor.new";
const MAGIC: &[u8; 8] = b"WAYPOST\n";
/// The store format that this program writes. It reads every format from 1 on.
pub(super) const VERSION: u32 = 2;
/// Every format keeps the magic, the version and the closing checksum where they are.
const SLOT_BYTES: usize = 64;
/// Each slot has a disk page to itself.
const SLOT_SPACING: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    pub(super) version: u32,
    pub(super) salt: u32,
    pub(super) segment_bytes: u64,
    /// 0 until the first checkpoint.
    pub(super) checkpoint: u64,
}

enum Content {
    Valid(Slot),
    /// `sure` if its checksum holds; otherwise the version itself may be what is damaged.
    OtherVersion {
        found: u32,
        sure: bool,
    },
    Invalid,
}

impl Slot {
    /// Whether this slot shows that the frame at `at` was synced.
    pub(super) fn shows_synced(self, at: u64) -> bool {
        self.checkpoint > 0 && at <= self.checkpoint
    }

    fn encode(self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(self.version);
        bytes.put_u32_le(self.salt);
        bytes.put_u64_le(self.segment_bytes);
        bytes.put_u64_le(self.checkpoint);
        bytes.resize(SLOT_BYTES - 4, 0);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    fn decode(bytes: &[u8; SLOT_BYTES]) -> Content {
        let (covered, mut checksum) = bytes.split_at(SLOT_BYTES - 4);
        let sure = crc32fast::hash(covered) == checksum.get_u32_le();
        let Some(mut fields) = covered.strip_prefix(MAGIC) else { return Content::Invalid };
        let found = fields.get_u32_le();
        let slot = Self {
            version: found,
            salt: fields.get_u32_le(),
            segment_bytes: fields.get_u64_le(),
            checkpoint: fields.get_u64_le(),
        };
        match found {
            1..=VERSION if sure && slot.segment_bytes > 0 => Content::Valid(slot),
            1..=VERSION => Content::Invalid,
            found => Content::OtherVersion { found, sure },
        }
    }
}

pub(super) struct Anchor {
    disk: Arc<dyn Disk>,
    file: Arc<dyn DiskFile>,
    /// Which of the two slots holds `newest`.
    place: usize,
    pub(super) newest: Slot,
    /// `None` if the other slot is torn or damaged.
    pub(super) older: Option<Slot>,
}

impl Anchor {
    /// The file appears whole or not at all.
    pub(super) fn create(disk: &dyn Disk, slot: Slot) -> Result<(), StoreError> {
        let mut page = slot.encode();
        page.resize(SLOT_SPACING, 0);
        let create = || {
            let file = disk.create(UNFINISHED)?;
            file.write_at(&page.repeat(2), 0)?;
            file.sync()?;
            disk.rename(UNFINISHED, ANCHOR)?;
            disk.sync_names()
        };
        create().map_err(StoreError::io("create", || disk.path(ANCHOR)))
    }

    pub(super) fn read(disk: Arc<dyn Disk>) -> Result<Self, StoreError> {
        let path = || disk.path(ANCHOR);
        let file = disk.open(ANCHOR).map_err(StoreError::io("open", path))?;
        let read = |place: usize| {
            let mut bytes = [0; SLOT_BYTES];
            match file.read_at(&mut bytes, (place * SLOT_SPACING) as u64) {
                Ok(()) => Ok(Slot::decode(&bytes)),
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(Content::Invalid),
                Err(cause) => Err(StoreError::io("read", path)(cause)),
            }
        };
        use Content::{Invalid, OtherVersion, Valid};
        let unknown = |found| StoreError::UnknownVersion { path: path(), found, known: VERSION };
        let (place, newest, older) = match (read(0)?, read(1)?) {
            (OtherVersion { found, sure: true }, _) | (_, OtherVersion { found, sure: true }) => {
                return Err(unknown(found));
            }
            (Valid(a), Valid(b)) if a.checkpoint >= b.checkpoint => (0, a, Some(b)),
            (Valid(a), Valid(b)) => (1, b, Some(a)),
            (Valid(a), _) => (0, a, None),
            (_, Valid(b)) => (1, b, None),
            (OtherVersion { found, .. }, _) | (_, OtherVersion { found, .. }) => {
                return Err(unknown(found));
            }
            (Invalid, Invalid) => {
                let cause = "both of its slots fail their checksums".to_owned();
                return Err(StoreError::Damaged { path: path(), cause });
            }
        };
        Ok(Self { disk, file, place, newest, older })
    }

    /// Writes the newest slot again: it may have been read from a cache that the disk never got.
    pub(super) fn confirm(&self) -> Result<(), StoreError> {
        self.write(self.place, self.newest)
    }

    /// Gives both slots the current version, so that no earlier release opens the log once this
    /// one has appended to it. Each slot is synced before the next is written, so a power cut
    /// leaves one intact. Returns whether the version was older.
    pub(super) fn upgrade(&mut self) -> Result<bool, StoreError> {
        let mut was_older = false;
        if let Some(older) = self.older.filter(|older| older.version < VERSION) {
            let older = Slot { version: VERSION, ..older };
            self.write(1 - self.place, older)?;
            self.older = Some(older);
            was_older = true;
        }
        if self.newest.version < VERSION {
            self.newest.version = VERSION;
            self.write(self.place, self.newest)?;
            was_older = true;
        }
        Ok(was_older)
    }

    /// Overwrites the older slot.
    pub(super) fn advance(&mut self, checkpoint: u64) -> Result<(), StoreError> {
        let slot = Slot { checkpoint, ..self.newest };
        self.write(1 - self.place, slot)?;
        self.place = 1 - self.place;
        self.older = Some(self.newest);
        self.newest = slot;
        Ok(())
    }

    fn write(&self, place: usize, slot: Slot) -> Result<(), StoreError> {
        let written = self.file.write_at(&slot.encode(), (place * SLOT_SPACING) as u64);
        let synced = written.and_then(|()| self.file.sync());
        synced.map_err(StoreError::io("write", || self.disk.path(ANCHOR)))
    }
}
