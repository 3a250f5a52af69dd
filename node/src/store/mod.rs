//! The store: a log in segment files, a file for each large body, and look-up tables that can be
//! rebuilt from the log.
//!
//! Everything but [`Store`] is synchronous code over the [`Disk`] and [`Tables`] traits. A node
//! calls it from threads and the simulator calls it directly. `docs/store-format.md` describes
//! the files.

mod anchor;
mod bodies;
mod body_file;
mod copy;
mod disk;
mod error;
mod folder;
mod frame;
mod indexer;
mod log_search;
mod records;
mod recovery;
mod repair;
mod salvage_reader;
mod scan;
mod segments;
mod sled_tables;
mod space;
mod threads;
mod writer;

pub(crate) use anchor::ANCHOR;
pub use bodies::Bodies;
pub use copy::copy_log;
pub use disk::{Disk, DiskFile};
pub use error::StoreError;
pub use folder::{Folder, FolderLock};
pub use indexer::{Indexer, Tables};
pub use log_search::LogSearch;
pub use records::{ScratchFile, ScratchFiles};
pub use recovery::{Log, NewStore, Reopened, Replay};
pub use repair::Inspection;
pub use segments::Segments;
pub use sled_tables::SledTables;
pub use space::Space;
pub use threads::{DiskWrapper, Store, StoreOptions};
pub use writer::Writer;

/// The file in the data folder that a running node locks.
pub const LOCK_FILE: &str = "lock";
/// The log's place in the data folder.
pub const LOG_FOLDER: &str = "log";
/// The look-up tables' place in the data folder.
pub const TABLES_FOLDER: &str = "tables";
