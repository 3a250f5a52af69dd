//! All that the node does differently on each operating system.

pub use system::raise_descriptor_limit;
pub(crate) use system::{
    create_folder, descriptor_limit, file_options, give_to_owner_of, is_private, listen_locally,
    make_private, share_with_group, sync_folder,
};

/// On Unix the option lets a restarted node have its port back; on Windows it lets others take it.
pub(crate) const REUSE_TCP_ADDRESS: bool = cfg!(unix);

#[cfg(unix)]
mod system {
    use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
    use std::io;
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
    use std::path::Path;

    use interprocess::local_socket::ListenerOptions;
    use interprocess::local_socket::tokio::Listener;
    use waypost_client::location::Socket;

    pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    /// A folder that is closed to others but open to its group was shared on purpose.
    pub(crate) fn is_private(folder: &Path, _first_start: bool) -> io::Result<bool> {
        Ok(fs::metadata(folder)?.permissions().mode() & 0o007 == 0)
    }

    pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
        const STICKY: u32 = 0o1000;
        if fs::metadata(folder)?.permissions().mode() & STICKY != 0 {
            return Err(io::Error::other("all users share it; give the node a folder of its own"));
        }
        fs::set_permissions(folder, Permissions::from_mode(0o700))
    }

    pub(crate) fn file_options(secret: bool) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.mode(if secret { 0o600 } else { 0o644 });
        options
    }

    /// What root writes into a service's folder, as by `sudo waypost join`, must stay the service's.
    pub(crate) fn give_to_owner_of(folder: &Path, file: &File) -> io::Result<()> {
        let folder = fs::metadata(folder)?;
        if file.metadata()?.uid() != 0 || folder.uid() == 0 {
            return Ok(());
        }
        std::os::unix::fs::fchown(file, Some(folder.uid()), Some(folder.gid()))
    }

    /// Lets those read a secret file who may use the socket.
    pub(crate) fn share_with_group(file: &Path) -> io::Result<()> {
        fs::set_permissions(file, Permissions::from_mode(0o640))
    }

    pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    /// Whoever may enter the data folder may connect. The caller holds the folder's lock, so a
    /// socket that is there is stale.
    pub(crate) fn listen_locally(socket: &Socket) -> io::Result<Listener> {
        let options = ListenerOptions::new().name(socket.name()?).try_overwrite(true);
        let listener = options.reclaim_name(false).create_tokio()?;
        fs::set_permissions(socket.path(), Permissions::from_mode(0o660))?;
        Ok(listener)
    }

    pub(crate) fn descriptor_limit() -> usize {
        let limit = rlimit::Resource::NOFILE.get_soft().unwrap_or(1024);
        usize::try_from(limit).unwrap_or(usize::MAX)
    }

    /// Lets the process open as many files as the system allows it.
    pub fn raise_descriptor_limit() -> io::Result<()> {
        rlimit::increase_nofile_limit(u64::MAX).map(drop)
    }
}

#[cfg(windows)]
mod system {
    use std::fs::{self, OpenOptions};
    use std::io;
    use std::path::Path;
    use std::process::Command;

    use interprocess::local_socket::ListenerOptions;
    use interprocess::local_socket::tokio::Listener;
    use waypost_client::location::Socket;

    pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    /// The access list is set at the first start. What an administrator adds later stays.
    pub(crate) fn is_private(_folder: &Path, first_start: bool) -> io::Result<bool> {
        Ok(!first_start)
    }

    /// Ends what the folder inherits, such as every user's right to read `ProgramData`, and lets in
    /// the system, administrators and each file's owner.
    pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
        let grants = ["S-1-5-18", "S-1-5-32-544", "S-1-3-4"].map(|sid| format!("*{sid}:(OI)(CI)F"));
        let mut icacls = Command::new("icacls");
        let output = icacls.arg(folder).args(["/inheritance:r", "/grant"]).args(grants).output()?;
        if output.status.success() {
            return Ok(());
        }
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }

    /// Files take the folder's access list.
    pub(crate) fn file_options(_secret: bool) -> OpenOptions {
        OpenOptions::new()
    }

    /// Files take the folder's access list, whoever makes them.
    pub(crate) fn give_to_owner_of(_folder: &Path, _file: &fs::File) -> io::Result<()> {
        Ok(())
    }

    /// The folder's access list decides.
    pub(crate) fn share_with_group(_file: &Path) -> io::Result<()> {
        Ok(())
    }

    /// NTFS journals a rename, and has no call to sync a folder.
    pub(crate) fn sync_folder(_path: &Path) -> io::Result<()> {
        Ok(())
    }

    /// By default the system, administrators and the node's own account may write to the pipe.
    pub(crate) fn listen_locally(socket: &Socket) -> io::Result<Listener> {
        ListenerOptions::new().name(socket.name()?).create_tokio()
    }

    /// The handles that a process can have.
    pub(crate) fn descriptor_limit() -> usize {
        1 << 24
    }

    /// Windows has no lower limit to raise.
    pub fn raise_descriptor_limit() -> io::Result<()> {
        Ok(())
    }
}
