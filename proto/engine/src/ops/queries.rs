//! The commands that only look: listings, the status, traces and pings.

use waypost_api::{
    Caller, Command, FleetCommand, FleetReply, LaneState, Pong, QueueName, Reply, Source,
    Whereabouts,
};
use waypost_storage::Step;

use super::status::Status;
use super::{fleet, outgoing, peers, trace};
use crate::clients::tokens;
use crate::cx::Cx;
use crate::fleet::Roster;
use crate::links::Links;
use crate::queues::{self, Queues};
use crate::receivers::Receivers;
use crate::senders::Senders;
use crate::wire::link::Answer;
use crate::{access, directory, messages};

/// Read-only access to the parts that have something to show.
pub(crate) struct Inspector<'a> {
    pub(crate) client_count: usize,
    pub(crate) queues: &'a Queues,
    pub(crate) senders: &'a Senders,
    pub(crate) receivers: &'a Receivers,
    pub(crate) links: &'a Links,
    pub(crate) status: &'a Status,
    pub(crate) roster: &'a Roster,
}

impl Inspector<'_> {
    /// The answer to `command`, or `None` if the command would change something. The context is
    /// mutable because an answer may need pages from the disk.
    pub(crate) fn answer(
        &self,
        caller: &Caller,
        command: &mut Command,
        files: messages::FileBodies,
        cx: &mut Cx,
    ) -> Step<Option<Reply>> {
        let Self { client_count, queues, senders, receivers, links, status, roster } = *self;
        Ok(Some(match command {
            Command::Peek(peek) if let Source::Outgoing(source) = &peek.source => {
                let lanes = outgoing::lanes_of(source, cx);
                Reply::Messages(messages::peek(&lanes, peek, files, cx)?)
            }
            Command::ReadBody(range) => Reply::Body(messages::read_range(caller, *range, cx)?),
            Command::ShowQueue(name) => Reply::Queues(vec![queues.show_queue(caller, name, cx)?]),
            Command::ListQueues => Reply::Queues(queues.list_queues(caller, cx)),
            Command::ReadContract(address) => {
                Reply::Contract(queues::contract(&address.queue.name, cx)?)
            }
            Command::ShowOutgoing(source) => {
                Reply::Outgoing(outgoing::show(source, senders, links, cx))
            }
            Command::ListOutgoing => {
                let reports = outgoing::list(caller, senders, links, cx);
                Reply::Outgoing(reports.into_iter().map(|(view, ..)| view).collect())
            }
            Command::OutgoingReport => {
                Reply::OutgoingReport(outgoing::list(caller, senders, links, cx))
            }
            Command::Trace(id) => {
                let mut found = trace::trace(caller, *id, queues, senders, links, cx)?;
                found.retain(|(_, whereabouts)| *whereabouts != Whereabouts::Stored);
                Reply::Trace(found.into_iter().map(|(sighting, _)| sighting).collect())
            }
            Command::Locate(id) => {
                Reply::Located(trace::trace(caller, *id, queues, senders, links, cx)?)
            }
            Command::ListKept => Reply::Kept(outgoing::list_kept(caller, cx)),
            Command::ListOutages => Reply::Outages(status.outages.list(caller, cx)),
            Command::ListPeers => Reply::Peers(peers::list(links, cx)),
            Command::PeerReport => Reply::PeerReport(peers::report(links, cx)),
            Command::Fleet(FleetCommand::List) => {
                Reply::Fleet(FleetReply::Machines(fleet::list(roster, links, cx)))
            }
            Command::ListGroups => Reply::Groups(directory::list_groups(cx.state())),
            Command::Ping { queue, .. } => Reply::Pong(pong(caller, queue.as_ref(), cx)?),
            Command::IsHere(host) => Reply::Count(directory::is_here(host, cx).into()),
            Command::ListTokens => Reply::Tokens(tokens::list(cx.state())),
            Command::WhoAmI => {
                Reply::Tokens(access::token_of(caller, cx.state()).into_iter().cloned().collect())
            }
            Command::Status => {
                let (view, _) =
                    status.report(caller, client_count, queues, senders, receivers, links, cx);
                Reply::Status(Box::new(view))
            }
            Command::StatusReport => Reply::StatusReport(Box::new(status.report(
                caller,
                client_count,
                queues,
                senders,
                receivers,
                links,
                cx,
            ))),
            _ => return Ok(None),
        }))
    }
}

/// Says who this node is, and whether `queue` would take the caller's messages now.
fn pong(caller: &Caller, queue: Option<&QueueName>, cx: &mut Cx) -> Step<Pong> {
    let name = cx.state().name().clone();
    let sender = match caller {
        Caller::Machine(machine) => machine,
        Caller::Local(_) | Caller::Token(_) => &name,
    };
    let admit = |queue| messages::admit_forwarded(sender, queue, messages::Room::default(), cx);
    let obstacle = match queue.map(admit).transpose()? {
        // A queue's list of senders applies only to other machines.
        Some(Answer::Wait { state: LaneState::Forbidden, .. }) if *sender == name => None,
        Some(Answer::Wait { state, reason }) => Some((state, reason)),
        _ => None,
    };
    Ok(Pong { name, version: env!("CARGO_PKG_VERSION").into(), now: cx.env.now.wall, obstacle })
}
