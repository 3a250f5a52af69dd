//! The commands that change settings or move messages. Each is logged with who gave it, and answered
//! only when its changes are on disk.

use waypost_api::{Command, FleetCommand, FleetTarget, Reply, limits};
use waypost_storage::{Purpose, Step};

use super::bulk::BulkJobs;
use super::{fleet, outgoing, peers, status};
use crate::clients::{Clients, tokens};
use crate::cx::{Asker, Client, Cx};
use crate::directory;
use crate::fleet::Roster;
use crate::links::Links;
use crate::queues::{self, IfExists, Queues};
use crate::senders::Senders;

/// The parts that a management command may change.
pub(crate) struct Manager<'a> {
    pub(crate) clients: &'a mut Clients,
    pub(crate) queues: &'a mut Queues,
    pub(crate) senders: &'a mut Senders,
    pub(crate) links: &'a mut Links,
    pub(crate) bulk_jobs: &'a mut BulkJobs,
    pub(crate) roster: &'a Roster,
}

/// How far a command has come. Each variant has the command's description for the log.
enum Progress {
    Done(String, Reply),
    /// A bulk job or the node goes on with it, and answers at the end.
    Begun(String),
}

impl Manager<'_> {
    pub(crate) fn carry_out(
        &mut self,
        asker: Asker,
        client: &Client,
        command: &Command,
        cx: &mut Cx,
    ) -> Step<()> {
        reserve_space(command, cx)?;
        let head_before = cx.storage.head();
        match self.begin(asker, command, cx)? {
            Progress::Begun(action) => tracing::info!(by = %client.label, "{action}"),
            Progress::Done(action, reply) => {
                // Programs declare their queues at each start, which would fill the log with lines
                // that report no change. A retry records nothing, and is still worth a line.
                if cx.storage.head() != head_before || matches!(command, Command::Steer { .. }) {
                    tracing::info!(by = %client.label, "{action}");
                }
                cx.reply_after_sync(asker, Ok(reply));
            }
        }
        Ok(())
    }

    /// Begins a hub's order. Returns its reply, unless a bulk job goes on with it and answers `asker`.
    pub(super) fn begin_order(
        &mut self,
        asker: Asker,
        command: &Command,
        cx: &mut Cx,
    ) -> Step<Option<Reply>> {
        reserve_space(command, cx)?;
        Ok(match self.begin(asker, command, cx)? {
            Progress::Done(_, reply) => Some(reply),
            Progress::Begun(_) => None,
        })
    }

    fn begin(&mut self, asker: Asker, command: &Command, cx: &mut Cx) -> Step<Progress> {
        use Progress::{Begun, Done};
        let Self { clients, queues, senders, links, bulk_jobs, roster } = self;
        Ok(match command {
            Command::CreateQueue { name, settings, if_missing } => {
                let if_exists = if *if_missing { IfExists::Keep } else { IfExists::Refuse };
                Done(
                    format!("create queue {name}"),
                    queues.create_queue(name, settings, if_exists, cx)?,
                )
            }
            Command::SetQueue { name, settings } => {
                Done(format!("set queue {name}"), queues.set_queue(name, settings, cx)?)
            }
            Command::ChangeQueue { name, changes } => {
                Done(format!("set queue {name}"), queues.change_queue(name, changes, cx)?)
            }
            Command::ReleaseQueue(name) => {
                bulk_jobs.begin_release(asker, name, queues, cx)?;
                Begun(format!("release queue {name}"))
            }
            Command::DeleteQueue(name) => {
                bulk_jobs.begin_delete(asker, name, queues, cx)?;
                Begun(format!("delete queue {name}"))
            }
            Command::Transfer { source, select, action } => {
                Begun(bulk_jobs.begin_transfer(asker, source, select, action, senders, cx)?)
            }
            Command::PublishContract { queue, contract } => Done(
                format!("publish the contract of {queue}"),
                queues::publish_contract(queue, contract, cx)?,
            ),
            Command::Steer { outgoing: lanes, steer } => {
                let action = format!("{steer:?} outgoing {}", lanes.host).to_lowercase();
                Done(action, outgoing::steer(lanes, *steer, senders, links, cx)?)
            }
            Command::SetPeer { name, address } => {
                Done(format!("set peer {name}"), peers::set(name, address, links, cx)?)
            }
            Command::ChangeTerms { name, changes } => Done(
                format!("set the terms of peer {name}"),
                peers::change_terms(name, changes, links, cx)?,
            ),
            Command::Alias { alias, name: Some(name) } => {
                Done(format!("set alias {alias}"), peers::set_alias(alias, name, links, cx)?)
            }
            Command::Alias { alias, name: None } => {
                Done(format!("set alias {alias}"), peers::remove_alias(alias, cx)?)
            }
            Command::BlockPeer { name, blocked: true } => {
                Done(format!("block peer {name}"), peers::block(name, links, cx)?)
            }
            Command::BlockPeer { name, blocked: false } => {
                Done(format!("unblock peer {name}"), peers::unblock(name, links, cx)?)
            }
            Command::RemovePeer(name) => {
                Done(format!("remove peer {name}"), peers::remove(name, links, cx)?)
            }
            Command::SetGroup { name, members } => {
                Done(format!("set group {name}"), directory::set_group(name, members, cx)?)
            }
            Command::ChangeGroup { name, add, remove } => Done(
                format!("change group {name}"),
                directory::change_group(name, add, remove, cx)?,
            ),
            Command::Fleet(FleetCommand::Expect { target, within }) => {
                if let FleetTarget::Machine(name) = target {
                    fleet::check_known(name, roster, cx)?;
                }
                let action = format!("set the expected time of {target}");
                Done(action, directory::set_expected(target, *within, cx)?)
            }
            Command::CreateToken { name, hash, rights } => {
                Done(format!("create token {name:?}"), tokens::create(name, *hash, rights, cx)?)
            }
            Command::RevokeToken(name) => {
                Done(format!("revoke token {name:?}"), tokens::revoke(name, cx)?)
            }
            Command::DismissIncidents(through) => {
                Done("dismiss incidents".into(), status::dismiss_incidents(*through, cx))
            }
            Command::Node(command) => {
                peers::check_invited_name(command, cx.state())?;
                clients.hand_to_node(asker, command.clone(), &mut cx.env);
                Begun(command.to_string())
            }
            _ => unreachable!("the engine and `queries` take the commands that manage nothing"),
        })
    }
}

/// Settings are tiny and may use the disk's reserve, so that a full node can still be managed. Only
/// a contract is large enough to count as new data.
fn reserve_space(command: &Command, cx: &mut Cx) -> Step<()> {
    match command {
        Command::PublishContract { contract, .. } if !contract.is_empty() => {
            let bytes = contract.len().min(limits::CONTRACT_BYTES) as u64;
            cx.storage.reserve_space(bytes, Purpose::Rearrange)
        }
        _ => cx.storage.reserve_space(0, Purpose::Drain),
    }
}
