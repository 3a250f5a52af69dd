//! What every command is given.

use std::path::PathBuf;

use waypost_client::{Client, Options, location};

pub(crate) struct Context {
    /// The folder named by `--data`.
    pub(crate) named_data: Option<PathBuf>,
}

impl Context {
    pub(crate) fn new(named_data: Option<PathBuf>) -> Self {
        Self { named_data }
    }

    /// The folder of the node to talk to.
    pub(crate) fn data(&self) -> anyhow::Result<PathBuf> {
        Ok(std::path::absolute(self.named_data.clone().unwrap_or_else(location::default_data))?)
    }

    pub(crate) async fn client(&self) -> anyhow::Result<Client> {
        self.client_with(Options::default()).await
    }

    pub(crate) async fn client_with(&self, options: Options) -> anyhow::Result<Client> {
        Ok(Client::connect_with(self.data()?, options).await?)
    }
}
