//! `waypost invite`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use tempfile::NamedTempFile;
use waypost_client::{Client, Error};
use waypost_node::{Invitation, StoppedNode};
use waypost_proto::api::{Command, NodeCommand, Reply};
use waypost_proto::{Host, MachineName};

use crate::context::Context;
use crate::outcome::{Outcome, notice};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The name that the new machine will have in addresses
    name: MachineName,
    /// Where it will reach this machine [default: this node's address, else the host's name]
    #[arg(long, value_name = "HOST:PORT")]
    via: Option<Host>,
    /// Give a machine that was invited before a new key, which shuts out the old one
    #[arg(long)]
    replace: bool,
    /// The secret file to write, or - for standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let Arguments { name, via, replace, out } = arguments;
    let cannot_write = || format!("cannot write {}", out.display());
    // Made first, so that a bad path does not use the name up.
    let draft = (out != Path::new("-")).then(|| draft(&out, replace)).transpose();
    let draft = draft.with_context(cannot_write)?;
    let data = context.data()?;
    let invitation = match Client::connect(&data).await {
        Err(Error::NotRunning(_)) => StoppedNode::open(&data)?.invite(name, via, replace)?,
        client => {
            match client?.call(Command::Node(NodeCommand::Invite { name, via, replace })).await? {
                Reply::Invitation(text) => Invitation::parse(&text)?,
                _ => bail!("the node answered without an invitation; use matching versions"),
            }
        }
    };
    save(&invitation, draft, &out).with_context(cannot_write)?;
    let (name, (inviter, address)) = (invitation.name(), invitation.inviter());
    notice(format!(
        "invited {name}, which will call {inviter} at {address}; the invitation is a secret: take \
         it to {name} safely, and there run `waypost serve --invite FILE`"
    ));
    Ok(Outcome::Done)
}

/// A file beside `out` that only its owner can read.
fn draft(out: &Path, replace: bool) -> anyhow::Result<NamedTempFile> {
    if out.exists() && !(replace && Invitation::read(out).is_ok()) {
        bail!("it is already there; delete it, or name another file");
    }
    let out = std::path::absolute(out)?;
    Ok(NamedTempFile::new_in(out.parent().unwrap_or(&out))
        .map_err(|cause| io::Error::from(cause.kind()))?)
}

fn save(invitation: &Invitation, draft: Option<NamedTempFile>, out: &Path) -> io::Result<()> {
    let text = invitation.to_text();
    let Some(mut draft) = draft else { return io::stdout().write_all(text.as_bytes()) };
    draft.write_all(text.as_bytes())?;
    draft.persist(out)?.sync_all()
}
