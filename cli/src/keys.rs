//! Reaches the keys, wherever they are: in a running node, a stopped one, or a folder apart.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use waypost_api::{Command, NodeCommand, Reply};
use waypost_client::{Client, Error};
use waypost_node::{Keys, REVOKED_FILE, read_within};

use crate::context::Context;
use crate::outcome::notice;

const LONGEST_INPUT_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub(crate) struct Place {
    /// The folder with the network's key, if that is kept apart from the nodes
    #[arg(long, value_name = "DIR")]
    pub(crate) authority: Option<PathBuf>,
}

pub(crate) enum Holder {
    Node(Client),
    Folder(Keys),
}

impl Place {
    pub(crate) async fn open(&self, context: &Context) -> anyhow::Result<Holder> {
        if let Some(folder) = &self.authority {
            return Ok(Holder::Folder(Keys::of_authority(folder)?));
        }
        Holder::of_node(context).await
    }

    /// A revocation that is signed apart from the nodes does nothing until one of them has it.
    pub(crate) fn remind_of_list(&self) {
        if let Some(list) = self.authority.as_ref().map(|folder| folder.join(REVOKED_FILE)) {
            notice(format!(
                "no member knows yet: take {} to any of them, and run `waypost revoke --signed FILE`",
                list.display()
            ));
        }
    }
}

impl Holder {
    /// The node if it runs, and else its folder.
    pub(crate) async fn of_node(context: &Context) -> anyhow::Result<Self> {
        let data = context.data()?;
        Ok(match Client::connect(&data).await {
            Err(Error::NotRunning(_)) => Self::Folder(Keys::of_node(&data)?),
            client => Self::Node(client?),
        })
    }

    pub(crate) async fn call(&mut self, command: NodeCommand) -> anyhow::Result<Reply> {
        Ok(match self {
            Self::Node(client) => client.call(Command::Node(command)).await?,
            Self::Folder(keys) => keys.call(command)?,
        })
    }
}

/// A small file that the user has named, or with `-` standard input.
pub(crate) fn read_input(path: &Path) -> anyhow::Result<Vec<u8>> {
    let read = match path == Path::new("-") {
        true => read_within(io::stdin(), LONGEST_INPUT_BYTES),
        false => File::open(path).and_then(|file| read_within(file, LONGEST_INPUT_BYTES)),
    };
    read.with_context(|| format!("cannot read {}", path.display()))
}
