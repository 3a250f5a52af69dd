//! Preparing a data folder for a node that runs as a Windows service.

use std::fs;
use std::path::Path;

use crate::folder::Folder;
use crate::{NodeError, platform};

/// Makes `data` a folder for a service that runs as the account with this SID.
pub fn give_folder_to(data: &Path, sid: &str) -> Result<(), NodeError> {
    let failed = || NodeError::file("give the service", data);
    let mut accounts = platform::always_admitted().map_err(failed())?;
    accounts.push(sid.into());
    if data.exists() {
        require_owner(data, &accounts)?;
    }
    let _locked = Folder::prepare(data)?;
    if !platform::admits(data, sid).map_err(failed())? {
        platform::admit_only(data, &accounts).map_err(failed())?;
    }
    // Only now can nobody else add anything.
    require_owner(data, &accounts)?;
    fs::read_dir(data)
        .map_err(failed())?
        .try_for_each(|entry| require_owner(&entry.map_err(failed())?.path(), &accounts))
}

/// Any user may make a folder in `ProgramData`, put settings in it, and as its owner open it again.
fn require_owner(path: &Path, accounts: &[String]) -> Result<(), NodeError> {
    match platform::owner(path).map_err(NodeError::file("find the owner of", path))? {
        Some(owner) if !accounts.contains(&owner) => Err(NodeError::Invalid(format!(
            "{} belongs to another user ({owner}); remove it, or if you trust it, take it over \
             with `takeown /A /R /F`",
            path.display()
        ))),
        _ => Ok(()),
    }
}
