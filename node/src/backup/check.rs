//! Reading a stopped node's whole store for damage, and repairing it.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use waypost_storage::repair::Findings;

use super::dated;
use crate::folder::{Folder, IDENTITY};
use crate::store::{self, Inspection, LOG_FOLDER, StoreError};
use crate::trust::Identity;
use crate::{Clock, NodeError};

/// What a check has found.
#[derive(Clone, Debug, Serialize)]
pub struct Checked {
    /// What the store holds, and any damage in it.
    #[serde(flatten)]
    pub findings: Findings,
    /// Where a repair has put the damaged bytes.
    pub kept_aside: Option<PathBuf>,
    /// What is wrong with the node's identity, which no repair can mend.
    pub identity_problem: Option<String>,
}

/// Reads everything that a stopped node holds. Only with `repair` does it change anything.
pub fn check(data: &Path, repair: bool) -> Result<Checked, NodeError> {
    let log = data.join(LOG_FOLDER);
    if !log.exists() {
        Identity::require(data)?;
        return Err(StoreError::NothingToSave { path: log }.into());
    }
    let _locked = Folder::lock(data)?;
    let identity_problem = match Identity::load(data) {
        Ok(Some(_)) => None,
        Ok(None) => Some(format!(
            "{} is missing; copy it from a backup, or start with --invite FILE, which keeps the messages",
            data.join(IDENTITY).display()
        )),
        Err(error) => Some(error.to_string()),
    };
    let disk = if repair { store::Folder::open(&log)? } else { store::Folder::read_only(&log) };
    let inspection = Inspection::of(Arc::new(disk))?;
    let findings = inspection.findings().clone();
    let kept_aside = (repair && !findings.damage.is_empty()).then(|| dated(data, "damaged"));
    if let Some(aside) = &kept_aside {
        let now = Clock::default().now().wall;
        let random = RandomState::new().hash_one(aside);
        inspection.repair(&store::Folder::open(aside)?, now, random)?;
    }
    Ok(Checked { findings, kept_aside, identity_problem })
}
