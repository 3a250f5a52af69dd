//! Where a machine's node keeps its data, and where it listens for programs.

use std::path::{Path, PathBuf};
use std::{env, io};

/// The environment variable that names the data folder.
pub const DATA_VARIABLE: &str = "WAYPOST_DATA";

/// On Windows, the file in the data folder that names the running node's pipe.
pub const PIPE_FILE: &str = "waypost.pipe";

const PACKAGE_SETTINGS: &str = "/etc/waypost/waypost.toml";

/// The folder of the node that a program uses when it is told of none: `WAYPOST_DATA`, else the
/// user's own node, else the system-wide one.
pub fn default_data() -> PathBuf {
    let own = default_serve_data();
    let system = system_data();
    // The package's settings show that the system has a node, even if its folder has been lost.
    let has_system_node = system.exists() || cfg!(unix) && Path::new(PACKAGE_SETTINGS).exists();
    let chosen = variable(DATA_VARIABLE).is_some() || own.exists() || !has_system_node;
    if chosen { own } else { system }
}

/// The folder in which a node starts when it is told of none: `WAYPOST_DATA`, else the user's own.
pub fn default_serve_data() -> PathBuf {
    variable(DATA_VARIABLE).or_else(user_data).unwrap_or_else(system_data)
}

/// The folder of a node that runs as a service.
pub fn system_data() -> PathBuf {
    if cfg!(windows) {
        variable("ProgramData").unwrap_or_else(|| r"C:\ProgramData".into()).join("Waypost")
    } else {
        "/var/lib/waypost".into()
    }
}

fn user_data() -> Option<PathBuf> {
    if cfg!(windows) {
        Some(variable("LOCALAPPDATA")?.join("Waypost"))
    } else if cfg!(target_os = "macos") {
        Some(variable("HOME")?.join("Library/Application Support/Waypost"))
    } else {
        let in_home = || Some(variable("HOME")?.join(".local/share"));
        let base = variable("XDG_DATA_HOME").filter(|path| path.is_absolute()).or_else(in_home)?;
        Some(base.join("waypost"))
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The place where a node listens for programs.
#[derive(Debug)]
pub struct Socket {
    path: PathBuf,
    /// Keeps a path through `/proc/self/fd` valid.
    _folder: Option<std::fs::File>,
}

impl Socket {
    /// `waypost.sock` in the folder.
    #[cfg(unix)]
    pub fn of(data: &Path) -> io::Result<Self> {
        use std::os::fd::AsRawFd;
        const FILE: &str = "waypost.sock";
        /// A socket's address holds 104 to 108 bytes, by system.
        const LONGEST_PATH_BYTES: usize = 103;

        let path = data.join(FILE);
        if path.as_os_str().len() <= LONGEST_PATH_BYTES || !cfg!(target_os = "linux") {
            return Ok(Self { path, _folder: None });
        }
        let folder = std::fs::File::open(data)?;
        let path = format!("/proc/self/fd/{}/{FILE}", folder.as_raw_fd()).into();
        Ok(Self { path, _folder: Some(folder) })
    }

    /// The pipe that [`PIPE_FILE`] names. `ConnectionRefused` means that its node has ended.
    #[cfg(windows)]
    pub fn of(data: &Path) -> io::Result<Self> {
        use std::os::windows::fs::OpenOptionsExt;

        use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
        use windows_sys::Win32::Storage::FileSystem::FILE_SHARE_READ;

        // Anyone can take a dead node's pipe name. A live node has the file open for writing.
        let file = data.join(PIPE_FILE);
        let name = match std::fs::File::options().read(true).share_mode(FILE_SHARE_READ).open(&file)
        {
            Err(cause) if cause.raw_os_error() == Some(ERROR_SHARING_VIOLATION.cast_signed()) => {
                Some(std::fs::read_to_string(file)?).filter(|name| !name.is_empty())
            }
            opened => opened.map(|_| None)?,
        };
        Ok(Self { path: name.ok_or(io::ErrorKind::ConnectionRefused)?.into(), _folder: None })
    }

    /// The path to listen on or connect to. It is valid only while this value lives.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
