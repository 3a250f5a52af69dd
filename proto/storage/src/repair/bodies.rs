//! Checking the body files, and counting their references afresh.

use std::collections::BTreeSet;

use super::{DamagedLog, Salvage};
use crate::backlog::Entry;
use crate::body::{BodyId, BodyRef};

impl Salvage {
    /// Whether `entry` has its body. If so, and the body lies in a file, it counts as a reference.
    pub(super) fn keeps_body(&mut self, entry: &Entry, log: &mut dyn DamagedLog) -> bool {
        let Some(file) = entry.file() else { return true };
        let is_intact = self.is_intact(*file, log);
        if is_intact {
            self.bodies.counted.add_reference(file);
        }
        is_intact
    }

    fn is_intact(&mut self, file: BodyRef, log: &mut dyn DamagedLog) -> bool {
        *self.bodies.verdicts.entry(file).or_insert_with(|| {
            let checked = log.check_body_file(file);
            checked.map_err(|damage| self.findings.damage.push(damage)).is_ok()
        })
    }

    /// Takes over the counted references, and drops the loose messages whose files are not intact.
    /// Returns whether the counts were right. Call it after every entry has been seen.
    pub(super) fn recount_body_files(&mut self, log: &mut dyn DamagedLog) -> bool {
        for (at, entry) in std::mem::take(&mut self.loose) {
            if entry.file().is_none_or(|file| self.is_intact(*file, log)) {
                self.loose.insert(at, entry);
            } else {
                self.findings.lost += 1;
            }
        }
        let counted = std::mem::take(&mut self.bodies.counted);
        let were_right = self.state.body_files.references == counted.references;
        // This forgets the partial files, whose senders begin them again.
        self.state.replace_body_files(counted);
        were_right
    }

    /// The body files that the repaired store needs.
    pub fn needed_body_files(&self) -> BTreeSet<BodyId> {
        let loose = self.loose.values().filter_map(|entry| Some(entry.file()?.id));
        self.state.body_files.referenced().chain(loose).collect()
    }
}
