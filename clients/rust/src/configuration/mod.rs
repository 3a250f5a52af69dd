//! Endpoints by name, from a TOML file or from a WCF `app.config` or `web.config`.

mod endpoint;
mod entry;
mod native;
mod source;
mod wcf;

use std::path::{Path, PathBuf};

pub use endpoint::{Endpoint, Retry};
pub use entry::{Entry, Role};
pub use source::Remark;
pub use wcf::EditedFile;

use self::source::Source;

/// The endpoints that one configuration file declares.
#[derive(Clone, Debug)]
pub struct Configuration {
    path: PathBuf,
    /// In the file's order.
    pub entries: Vec<Entry>,
    /// What has no effect here, or another effect than its author may think.
    pub notes: Vec<Remark>,
}

impl Configuration {
    /// Reads TOML if the file's name ends in `.toml`, and WCF's XML otherwise.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Remark> {
        let source = Source::read(path.as_ref())?;
        let (entries, notes) = if is_toml(&source.path) {
            (native::read(&source)?, Vec::new())
        } else {
            wcf::read(&source)?
        };
        Ok(Self { path: source.path, entries, notes })
    }

    /// Where a WCF file is silent, replaces Fault by Move, and lifts the limits of one day to live
    /// and of 64 KiB.
    #[must_use]
    pub fn with_waypost_defaults(mut self) -> Self {
        self.entries.iter_mut().for_each(|entry| entry.endpoint.wcf_defaults = false);
        self
    }

    /// The WCF file with the bindings of `Waypost.Wcf` in place of MSMQ's, and all else as it was.
    /// The files that its sections name with `configSource` follow it. Nothing is written.
    pub fn rebound_to_waypost(&self) -> Result<Vec<EditedFile>, Remark> {
        if is_toml(&self.path) {
            return Err(Remark::about(&self.path, "only a WCF file has bindings to edit"));
        }
        wcf::rebind(&Source::read(&self.path)?)
    }

    /// The endpoint to listen on that has this name, contract or service.
    pub fn service(&self, name: &str) -> Result<Endpoint, Remark> {
        self.find(Role::Service, name)
    }

    /// The endpoint to call that has this name or contract.
    pub fn client(&self, name: &str) -> Result<Endpoint, Remark> {
        self.find(Role::Client, name)
    }

    fn find(&self, role: Role, name: &str) -> Result<Endpoint, Remark> {
        let wanted = name.trim().to_lowercase();
        let is_it = |known: &String| known.to_lowercase() == wanted;
        let ends_in_it = |known: &String| known.to_lowercase().ends_with(&format!(".{wanted}"));
        let all: Vec<&Entry> = self.entries.iter().filter(|entry| entry.role == role).collect();
        let mut found: Vec<&Entry> = all.iter().copied().filter(|one| is_it(&one.name)).collect();
        if found.is_empty() {
            let is_near = |known| is_it(known) || ends_in_it(known);
            found.extend(all.iter().filter(|entry| entry.other_names.iter().any(is_near)));
        }
        let names = |entries: &[&Entry]| {
            entries.iter().map(|entry| entry.name.as_str()).collect::<Vec<_>>().join(", ")
        };
        let cause = match found[..] {
            [only] => return Ok(only.endpoint.clone()),
            [] if all.is_empty() => format!("it has no {role} endpoint on a queue; add one"),
            [] => format!("it has no {role} endpoint {name:?}; there are {}", names(&all)),
            _ => format!(
                "{name:?} fits several {role} endpoints ({}); use a name that only one has",
                names(&found)
            ),
        };
        Err(Remark::about(&self.path, cause))
    }
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
}
