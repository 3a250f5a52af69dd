//! `waypost invite`

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use tempfile::NamedTempFile;
use waypost_api::{ErrorCode, Host, MachineName, NodeCommand, Reply};
use waypost_node::{Invitation, NodeError};

use crate::context::Context;
use crate::keys::{Holder, Place, read_input};
use crate::outcome::{Outcome, WrongCall, notice};
use crate::output::counted;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The name that the new machine will have in addresses
    #[arg(required_unless_present = "list")]
    name: Option<MachineName>,
    /// Invite each machine in this file, a name on each line, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "name")]
    list: Option<PathBuf>,
    /// Where it will reach this machine [default: this node's address, else the host's name]
    #[arg(long, value_name = "HOST:PORT")]
    via: Option<Host>,
    /// Give a machine that was invited before a new key, and revoke the old one
    #[arg(long)]
    replace: bool,
    /// Give a member a new key; the old one works until the new one is used
    #[arg(long, conflicts_with = "replace")]
    renew: bool,
    /// Have the new machine start with its link to this one metered
    #[arg(long, conflicts_with = "renew")]
    metered: bool,
    /// Have the new machine take orders from this one, as with --at
    #[arg(long)]
    managed: bool,
    /// The secret file to write, or - for standard output; with --list, a folder for them
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    place: Place,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let mut holder = arguments.place.open(context).await?;
    if let Some(name) = &arguments.name {
        let invitation = invite(&arguments, &mut holder, name.clone(), &arguments.out).await?;
        let (inviter, address) = invitation.inviter();
        let command = if arguments.renew { "join" } else { "serve --invite" };
        let revoked = if arguments.replace { ", and revoked that name's earlier keys" } else { "" };
        notice(format!(
            "invited {name}, which will call {inviter} at {address}{revoked}; the invitation is a secret: \
             take it to {name} safely, and there run `waypost {command} FILE`"
        ));
    }
    if let Some(list) = &arguments.list {
        invite_all(&arguments, &mut holder, list).await?;
    }
    if arguments.replace {
        arguments.place.remind_of_list();
    }
    Ok(Outcome::Done)
}

/// A run that was cut short can be repeated: a machine that was invited before is passed over.
async fn invite_all(arguments: &Arguments, holder: &mut Holder, list: &Path) -> anyhow::Result<()> {
    let out = &arguments.out;
    ensure!(out != Path::new("-"), WrongCall("with --list, give --out a folder".into()));
    let names = names(&read_input(list)?).with_context(|| list.display().to_string())?;
    std::fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    let mut written = 0;
    for name in &names {
        let file = out.join(format!("{name}.invitation"));
        if file.exists() && !arguments.replace && !arguments.renew {
            continue;
        }
        match invite(arguments, holder, name.clone(), &file).await {
            Ok(_) => written += 1,
            Err(error) if was_invited(&error) => {}
            Err(error) => {
                let written = counted(written, "invitation");
                return Err(
                    error.context(format!("stopped after {written}, in the order of the alphabet"))
                );
            }
        }
    }
    let others = match names.len() as u64 - written {
        _ if arguments.replace => "revoked the earlier keys of those machines".to_owned(),
        count => format!("passed over {count} invited before"),
    };
    notice(format!(
        "wrote {} to {}, and {others}; each is a secret: take it to its machine safely",
        counted(written, "invitation"),
        out.display(),
    ));
    Ok(())
}

/// The error comes from the running node, or from its folder.
fn was_invited(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(waypost_client::Error::code);
    code == Some(ErrorCode::KeyConflict)
        || matches!(error.downcast_ref(), Some(NodeError::Invited(_)))
}

/// `#` starts a comment.
fn names(list: &[u8]) -> anyhow::Result<BTreeSet<MachineName>> {
    let text = std::str::from_utf8(list).ok().context("it is not UTF-8 text; save it as UTF-8")?;
    let mut names = BTreeSet::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let name = line.split_once('#').map_or(line, |(name, _)| name).trim();
        if !name.is_empty() {
            names.insert(name.parse().with_context(|| format!("line {number}"))?);
        }
    }
    ensure!(!names.is_empty(), "it names no machine; write a name on each line");
    Ok(names)
}

async fn invite(
    arguments: &Arguments,
    holder: &mut Holder,
    name: MachineName,
    out: &Path,
) -> anyhow::Result<Invitation> {
    let via = arguments.via.clone();
    let replace = arguments.replace;
    // Made first, so that a bad path does not use the name up.
    let destination = Destination::open(out, replace || arguments.renew)?;
    let command = if arguments.renew {
        NodeCommand::Renew { name, via }
    } else {
        NodeCommand::Invite { name, via, replace }
    };
    let Reply::Invitation(text) = holder.call(command).await? else {
        bail!("the node answered without an invitation; use matching versions");
    };
    let invitation = Invitation::parse(&text)?;
    let invitation = if arguments.metered { invitation.metered() } else { invitation };
    let invitation = if arguments.managed { invitation.managed() } else { invitation };
    destination.save(&invitation)?;
    Ok(invitation)
}

/// Where an invitation is about to be written.
pub(super) struct Destination<'a> {
    out: &'a Path,
    draft: Option<NamedTempFile>,
}

impl<'a> Destination<'a> {
    pub(super) fn open(out: &'a Path, replace: bool) -> anyhow::Result<Self> {
        let draft = (out != Path::new("-")).then(|| draft(out, replace)).transpose();
        Ok(Self { out, draft: draft.with_context(|| cannot_write(out))? })
    }

    pub(super) fn save(self, invitation: &Invitation) -> anyhow::Result<()> {
        save(invitation, self.draft, self.out).with_context(|| cannot_write(self.out))
    }
}

fn cannot_write(out: &Path) -> String {
    format!("cannot write {}", out.display())
}

/// A file beside `out` that only its owner can read.
fn draft(out: &Path, replace: bool) -> anyhow::Result<NamedTempFile> {
    if out.exists() && !(replace && Invitation::read(out).is_ok()) {
        bail!("it is already there; delete it, or name another file");
    }
    let out = std::path::absolute(out)?;
    let folder = out.parent().unwrap_or(&out);
    ensure!(folder.try_exists()?, "there is no folder {}; create it", folder.display());
    Ok(NamedTempFile::new_in(folder).map_err(|cause| io::Error::from(cause.kind()))?)
}

fn save(invitation: &Invitation, draft: Option<NamedTempFile>, out: &Path) -> io::Result<()> {
    let text = invitation.to_text();
    let Some(mut draft) = draft else { return io::stdout().write_all(text.as_bytes()) };
    draft.write_all(text.as_bytes())?;
    let mut draft = Some(draft);
    let file = waypost_node::platform::patiently(|| {
        let unmoved = draft.take().expect("a failed attempt puts the draft back");
        unmoved.persist(out).map_err(|failure| {
            draft = Some(failure.file);
            failure.error
        })
    });
    file?.sync_all()
}
