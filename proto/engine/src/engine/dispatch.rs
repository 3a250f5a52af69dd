//! Routes each command to the module that carries it out.

use waypost_api::{Command, Reply, Source};

use super::{Asker, Engine, Step};
use crate::log::Purpose;

impl Engine {
    /// Answers `asker`, or arranges for that, unless it returns an error.
    pub(super) fn dispatch(&mut self, asker: Asker, command: &mut Command) -> Step<()> {
        if self.ask_remotely(asker, command)? {
            return Ok(());
        }
        let reply = match command {
            Command::Commit(commit) => return self.commit(asker, commit),
            Command::Take(take) => return Ok(self.begin_take(asker, take.clone())?),
            Command::Peek(peek) => match &peek.source {
                Source::Queue(address) => {
                    return Ok(self.begin_peek(asker, &address.queue, peek.clone())?);
                }
                Source::Outgoing(outgoing) => {
                    let lanes = self.lanes_of(&outgoing.clone());
                    Reply::Messages(self.peek(&lanes, peek)?)
                }
            },
            Command::Renew { leases, lease } => return Ok(self.renew(asker, leases, *lease)?),
            Command::Cancel { request } => {
                self.cancel(Asker { client: asker.client, id: *request })
            }
            Command::OpenSession => {
                let session = self.new_session(asker.client);
                self.after_start_is_synced(asker, Reply::Session(session));
                return Ok(());
            }
            Command::CloseSession(session) => self.close_session(*session),
            Command::AwaitDelivery { to, wait, or_blocked } => {
                return Ok(self.watch(asker, to, None, *wait, *or_blocked)?);
            }
            Command::AwaitDeliveryAt { to, priority, wait, or_blocked } => {
                return Ok(self.watch(asker, to, Some(*priority), *wait, *or_blocked)?);
            }
            Command::ShowOutgoing(outgoing) => {
                let lanes = self.lanes_of(outgoing).into_iter();
                Reply::Outgoing(lanes.map(|lane| self.lane_view(lane)).collect())
            }
            Command::ShowQueue(name) => Reply::Queues(vec![self.show_queue(asker.client, name)?]),
            Command::ListQueues => Reply::Queues(self.list_queues(asker.client)),
            Command::Trace(id) => Reply::Trace(self.trace(asker.client, *id)?),
            Command::ListOutgoing => Reply::Outgoing(
                self.list_outgoing(asker.client).into_iter().map(|(lane, _)| lane).collect(),
            ),
            Command::OutgoingReport => Reply::OutgoingReport(self.list_outgoing(asker.client)),
            Command::ListPeers => Reply::Peers(self.list_peers()),
            Command::ListGroups => Reply::Groups(self.list_groups()),
            Command::ReadContract(address) => Reply::Contract(self.contract(&address.queue.name)?),
            Command::Ping { queue, .. } => Reply::Pong(self.pong(asker.client, queue.as_ref())?),
            Command::IsHere(host) => Reply::Count(self.is_here(host).into()),
            Command::ListTokens => Reply::Tokens(self.list_tokens()),
            Command::WhoAmI => {
                Reply::Tokens(self.token_of(asker.client).into_iter().cloned().collect())
            }
            Command::Status => Reply::Status(Box::new(self.status().0)),
            Command::StatusReport => Reply::StatusReport(Box::new(self.status())),
            _ => return self.manage(asker, command),
        };
        self.answer(asker, Ok(reply));
        Ok(())
    }

    /// The commands that change settings or move messages. Each is logged with who gave it.
    fn manage(&mut self, asker: Asker, command: &Command) -> Step<()> {
        let contract_bytes = if let Command::PublishContract { contract, .. } = command {
            contract.len()
        } else {
            0
        };
        let purpose = if contract_bytes > 0 { Purpose::Rearrange } else { Purpose::Drain };
        self.room(contract_bytes.min(waypost_api::limits::CONTRACT_BYTES) as u64, purpose)?;
        let head = self.tail.head();
        let (action, reply) = match command {
            Command::CreateQueue { name, settings, if_missing } => (
                format!("create queue {name}"),
                Some(self.create_queue(name, settings, *if_missing)?),
            ),
            Command::SetQueue { name, settings } => {
                (format!("set queue {name}"), Some(self.set_queue(name, settings)?))
            }
            Command::ChangeQueue { name, changes } => {
                (format!("set queue {name}"), Some(self.change_queue(name, changes)?))
            }
            Command::ReleaseQueue(name) => {
                self.begin_release(asker, name)?;
                (format!("release queue {name}"), None)
            }
            Command::DeleteQueue(name) => {
                self.begin_delete(asker, name)?;
                (format!("delete queue {name}"), None)
            }
            Command::Transfer { source, select, action } => {
                (self.begin_transfer(asker, source, select, action)?, None)
            }
            Command::Steer { outgoing, steer } => (
                format!("{steer:?} outgoing {}", outgoing.host).to_lowercase(),
                Some(self.steer(outgoing, *steer)?),
            ),
            Command::SetPeer { name, address } => {
                (format!("set peer {name}"), Some(self.set_peer(name, address)?))
            }
            Command::Alias { alias, name } => {
                (format!("set alias {alias}"), Some(self.set_alias(alias, name)?))
            }
            Command::BlockPeer { name, blocked } => {
                let verb = if *blocked { "block" } else { "unblock" };
                (format!("{verb} peer {name}"), Some(self.block_peer(name, *blocked)?))
            }
            Command::RemovePeer(name) => {
                (format!("remove peer {name}"), Some(self.remove_peer(name)?))
            }
            Command::SetGroup { name, members } => {
                (format!("set group {name}"), Some(self.set_group(name, members)?))
            }
            Command::ChangeGroup { name, add, remove } => {
                (format!("change group {name}"), Some(self.change_group(name, add, remove)?))
            }
            Command::PublishContract { queue, contract } => (
                format!("publish the contract of {queue}"),
                Some(self.publish_contract(queue, contract)?),
            ),
            Command::CreateToken { name, hash, rights } => {
                (format!("create token {name:?}"), Some(self.create_token(name, *hash, rights)?))
            }
            Command::RevokeToken(name) => {
                (format!("revoke token {name:?}"), Some(self.revoke_token(name)?))
            }
            Command::DismissIncidents(through) => {
                ("dismiss incidents".into(), Some(self.dismiss_incidents(*through)))
            }
            Command::Node(command) => {
                self.check_invited_name(command)?;
                self.hand_over(asker, command.clone());
                (command.to_string(), None)
            }
            _ => unreachable!("`dispatch` answers the commands that manage nothing"),
        };
        let changed_nothing = self.tail.head() == head
            && reply.is_some()
            && !matches!(command, Command::Steer { .. });
        if let Some(client) = self.clients.get(&asker.client).filter(|_| !changed_nothing) {
            tracing::info!(by = %client.label, "{action}");
        }
        if let Some(reply) = reply {
            self.confirm(asker, Ok(reply));
        }
        Ok(())
    }
}
