//! Who may use a node on Windows. Accounts are written as SIDs, and lists in SDDL.

use std::io;
use std::path::Path;

use interprocess::os::windows::security_descriptor::SecurityDescriptor as PipeAccess;
use widestring::U16CString;
use windows_permissions::constants::SeObjectType::SE_FILE_OBJECT;
use windows_permissions::constants::{AccessRights, AceFlags, AceType, SecurityInformation};
use windows_permissions::utilities::current_process_sid;
use windows_permissions::wrappers::{
    ConvertSecurityDescriptorToStringSecurityDescriptor, GetNamedSecurityInfo, SetNamedSecurityInfo,
};
use windows_permissions::{LocalBox, SecurityDescriptor};

const SYSTEM: &str = "S-1-5-18";
const ADMINISTRATORS: &str = "S-1-5-32-544";
/// Everyone, interactive users, anonymous users, authenticated users, Users and Guests.
const CROWDS: [&str; 6] =
    ["S-1-1-0", "S-1-5-4", "S-1-5-7", "S-1-5-11", "S-1-5-32-545", "S-1-5-32-546"];
/// `FILE_READ_DATA`, which on a folder is the right to list it.
const READ: AccessRights = AccessRights::Bit0;

/// One entry of a folder's access list.
struct Entry {
    account: String,
    allows: bool,
    covers_reading_the_folder: bool,
}

/// `None` if there is no list, which lets everyone in.
fn entries(folder: &Path) -> io::Result<Option<Vec<Entry>>> {
    let security = GetNamedSecurityInfo(folder, SE_FILE_OBJECT, SecurityInformation::Dacl)?;
    // The library panics when it is asked for a null list, as FAT has.
    let text =
        ConvertSecurityDescriptorToStringSecurityDescriptor(&security, SecurityInformation::Dacl)?;
    let Some(list) = text.to_string_lossy().contains('(').then(|| security.dacl()).flatten() else {
        return Ok(None);
    };
    let entries = (0..list.len()).filter_map(|index| {
        let entry = list.get_ace(index)?;
        let allows = match entry.ace_type() {
            AceType::ACCESS_ALLOWED_ACE_TYPE => true,
            AceType::ACCESS_DENIED_ACE_TYPE => false,
            _ => return None,
        };
        let covers_reading_the_folder =
            entry.mask().contains(READ) && !entry.flags().contains(AceFlags::InheritOnly);
        Some(Entry { account: entry.sid()?.to_string(), allows, covers_reading_the_folder })
    });
    Ok(Some(entries.collect()))
}

/// The accounts that always have every right.
pub(crate) fn always_admitted() -> io::Result<Vec<String>> {
    Ok(vec![SYSTEM.into(), ADMINISTRATORS.into(), current_process_sid()?.to_string()])
}

/// A folder that is closed to the crowd but open to other accounts was shared on purpose.
pub(crate) fn is_private(folder: &Path) -> io::Result<bool> {
    let admits_crowd = |entry: &Entry| entry.allows && CROWDS.contains(&entry.account.as_str());
    Ok(entries(folder)?.is_some_and(|entries| !entries.iter().any(admits_crowd)))
}

pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
    admit_only(folder, &always_admitted()?)
}

/// The folder inherits nothing more, such as every user's rights in `ProgramData`, and all that
/// is in it inherits this list.
pub(crate) fn admit_only(folder: &Path, accounts: &[String]) -> io::Result<()> {
    let entries: String = accounts.iter().map(|sid| format!("(A;OICI;FA;;;{sid})")).collect();
    let security: LocalBox<SecurityDescriptor> = format!("D:P{entries}").parse()?;
    let parts = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    SetNamedSecurityInfo(folder, SE_FILE_OBJECT, parts, None, None, security.dacl(), None)
}

/// A pipe's default list lets everyone connect. This one admits those who may read the folder.
pub(super) fn for_pipe(folder: &Path) -> io::Result<PipeAccess> {
    let privileged = always_admitted()?.into_iter().map(|sid| format!("(A;;GA;;;{sid})"));
    let readers = entries(folder)?.into_iter().flatten();
    let readers = readers.filter(|entry| entry.covers_reading_the_folder).map(|entry| {
        format!("({};;GRGW;;;{})", if entry.allows { 'A' } else { 'D' }, entry.account)
    });
    let list = format!("D:P{}", privileged.chain(readers).collect::<String>());
    PipeAccess::deserialize(&U16CString::from_str_truncate(list))
}

/// Whether the folder's list has an entry that lets this account in.
pub(crate) fn admits(folder: &Path, sid: &str) -> io::Result<bool> {
    Ok(entries(folder)?.into_iter().flatten().any(|entry| entry.allows && entry.account == sid))
}

pub(crate) fn owner(path: &Path) -> io::Result<Option<String>> {
    let security = GetNamedSecurityInfo(path, SE_FILE_OBJECT, SecurityInformation::Owner)?;
    Ok(security.owner().map(ToString::to_string))
}
