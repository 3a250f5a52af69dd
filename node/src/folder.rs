//! The data folder, and the small files that lie in it beside the store.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::placement::Placement;
use crate::store::{FolderLock, LOG_FOLDER, TABLES_FOLDER};
use crate::{NodeError, platform};

/// The node's certificate and keys.
pub(crate) const IDENTITY: &str = "identity";
/// Where the node last listened.
const LISTEN: &str = "listen";

/// A data folder that this process has locked.
pub(crate) struct Folder {
    path: PathBuf,
    /// Shared with its watcher, which must not keep the folder locked.
    pub(crate) placement: Arc<Placement>,
    _lock: FolderLock,
}

impl Folder {
    /// Makes the folder if it is missing, locks it, and closes it to other users.
    pub(crate) fn prepare(path: &Path) -> Result<Self, NodeError> {
        let path = &std::path::absolute(path).map_err(NodeError::file("find", path))?;
        let missing: Vec<&Path> = path.ancestors().take_while(|path| !path.exists()).collect();
        platform::create_folder(path).map_err(NodeError::file("create the folder", path))?;
        for parent in missing.into_iter().filter_map(Path::parent) {
            platform::sync_folder(parent).map_err(NodeError::file("sync", parent))?;
        }
        let folder = Self::lock(path)?;
        folder.keep_private().map_err(NodeError::file("keep other users out of", path))?;
        Ok(folder)
    }

    /// Like [`Self::prepare`], for a folder that must be new or empty.
    pub(crate) fn prepare_empty(path: &Path) -> Result<Self, NodeError> {
        if fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some()) {
            let cause = format!("{} is not empty; name a new folder", path.display());
            return Err(NodeError::Invalid(cause));
        }
        Self::prepare(path)
    }

    pub(crate) fn lock(path: &Path) -> Result<Self, NodeError> {
        Ok(Self {
            _lock: FolderLock::acquire(path)?,
            path: path.to_owned(),
            placement: Arc::default(),
        })
    }

    fn keep_private(&self) -> io::Result<()> {
        let first_start = !self.has(IDENTITY);
        if platform::is_private(&self.path)? {
            return Ok(());
        }
        // Closing a home folder or a drive that was named by mistake would do harm.
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let expected = |name: &&str| entry.file_name() == *name;
            let is_foreign = !["lost+found", LOG_FOLDER, TABLES_FOLDER].iter().any(expected);
            if first_start && is_foreign && entry.file_type()?.is_dir() {
                let cause = "it holds other folders; give the node a folder of its own";
                return Err(io::Error::other(cause));
            }
        }
        platform::make_private(&self.path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.path.join(file).exists()
    }

    /// `None` if the file is not there.
    pub(crate) fn read(&self, file: &str) -> Result<Option<String>, NodeError> {
        read_if_there(&self.path.join(file))
    }

    /// After a power cut the file is whole: as it was or, once this has returned, as written.
    pub(crate) fn write(&self, file: &str, text: &str) -> Result<(), NodeError> {
        self.replace(file, text, platform::file_options(false))
    }

    /// Like [`Self::write`], for a file that only the node's own user may read.
    pub(crate) fn write_secret(&self, file: &str, text: &str) -> Result<(), NodeError> {
        self.replace(file, text, platform::file_options(true))
    }

    fn replace(&self, file: &str, text: &str, mut options: OpenOptions) -> Result<(), NodeError> {
        let path = self.path.join(file);
        let draft = self.path.join(format!("{file}.new"));
        let mut replace = || {
            options.write(true).create(true).truncate(true);
            let mut file = platform::patiently(|| options.open(&draft))?;
            platform::give_to_folders_owner(&draft);
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            drop(file);
            platform::rename(&draft, &path)?;
            platform::sync_folder(&self.path)
        };
        replace().map_err(NodeError::file("write", &path))
    }

    pub(crate) fn listen_address(&self) -> Result<Option<SocketAddr>, NodeError> {
        let parse = |text: String| {
            text.trim().parse().map_err(|_| {
                let path = self.path.join(LISTEN);
                NodeError::Invalid(format!("{} holds no IP:PORT; delete it", path.display()))
            })
        };
        self.read(LISTEN)?.map(parse).transpose()
    }

    pub(crate) fn remember_listen_address(&self, address: SocketAddr) -> Result<(), NodeError> {
        self.write(LISTEN, &format!("{address}\n"))
    }
}

pub(crate) fn read_if_there(path: &Path) -> Result<Option<String>, NodeError> {
    match platform::patiently(|| fs::read(path)) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(NodeError::file("read", path)(cause)),
    }
}
