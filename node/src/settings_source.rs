//! Where a node's settings come from, so that it can read them again.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use waypost_api::MachineName;

use crate::{Listen, NodeError, Settings};

/// A settings file, and the options of `waypost serve` that override its keys.
#[derive(Clone, Debug, Default)]
pub struct SettingsSource {
    /// By default the data folder's settings file, if it has one.
    pub file: Option<PathBuf>,
    /// Overrides `name`.
    pub name: Option<MachineName>,
    /// Overrides `listen`.
    pub listen: Option<SocketAddr>,
    /// Overrides `listen` under `[http]`.
    pub http: Option<Listen>,
    /// Overrides `listen` under `[amqp]`.
    pub amqp: Option<Listen>,
}

impl SettingsSource {
    /// The settings of the node in `data`, as they are now.
    pub fn read(&self, data: &Path) -> Result<Settings, NodeError> {
        let mut settings = match &self.file {
            Some(path) => Settings::read(path)?,
            None => Settings::of_folder(data)?,
        };
        settings.name = self.name.clone().or(settings.name);
        settings.listen = self.listen.or(settings.listen);
        settings.http.listen = self.http.or(settings.http.listen);
        settings.amqp.listen = self.amqp.or(settings.amqp.listen);
        Ok(settings)
    }

    /// Like [`Self::read`], but refuses a pipe. That would read as empty, and lift every limit.
    pub(crate) fn read_again(&self, data: &Path) -> Result<Settings, NodeError> {
        match &self.file {
            Some(path) if path.exists() && !path.is_file() => Err(NodeError::Invalid(format!(
                "{} cannot be read a second time; start the node with an ordinary file",
                path.display()
            ))),
            _ => self.read(data),
        }
    }
}
