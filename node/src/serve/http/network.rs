//! Other machines: what waits for them, and where they are.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use waypost_api::{
    Address, Command, GroupView, Host, LaneReport, MachineName, Outgoing, PeerReport, Priority,
    QueueName, Rate, Steer, Subqueue, Term, Timestamp,
};

use super::asker::{Asker, ask};
use super::extract::{Json, Path, Query};
use super::problem::{Answer, Count, json};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Spelling {
    address: Address,
}

#[derive(Serialize, ToSchema)]
struct AddressParts {
    address: Address,
    host: Host,
    queue: QueueName,
    subqueue: Option<Subqueue>,
    /// The host means this node.
    is_here: bool,
}

/// Show how an address is read
#[utoipa::path(get, path = "/v1/address", tag = "network", params(Spelling),
    responses((status = OK, description = "Its parts", body = AddressParts)))]
pub(super) async fn read_address(asker: Asker, Query(spelling): Query<Spelling>) -> Answer {
    let Address { host, queue } = spelling.address.clone();
    let is_here = ask!(asker, Command::IsHere(host.clone()), Count) > 0;
    let address = spelling.address;
    let subqueue = queue.subqueue;
    json(&AddressParts { address, host, queue: queue.name, subqueue, is_here })
}

/// List the outgoing queues, why each waits, and what its receiver has not finished with
#[utoipa::path(get, path = "/v1/outgoing", tag = "network",
    responses((status = OK, description = "One for each destination and priority",
        body = Vec<LaneReport>)))]
pub(super) async fn list_outgoing(asker: Asker) -> Answer {
    let lanes = ask!(asker, Command::OutgoingReport, OutgoingReport);
    json(&LaneReport::join(lanes, ask!(asker, Command::ListKept, Kept)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct OneQueue {
    /// Only this queue on that machine.
    queue: Option<QueueName>,
}

/// Pause or resume what goes to a machine, try it now, or forget what it has not finished with
#[utoipa::path(post, path = "/v1/outgoing/{host}/{steer}", tag = "network",
    params(("host" = Host, Path), ("steer" = Steer, Path), OneQueue),
    responses((status = OK, description = "The outgoing queues that it concerns", body = Count)))]
pub(super) async fn steer(
    asker: Asker,
    Path((host, steer)): Path<(Host, Steer)>,
    Query(OneQueue { queue }): Query<OneQueue>,
) -> Answer {
    asker.count(Command::Steer { outgoing: Outgoing { host, queue }, steer }).await
}

/// List the machines that the node knows, and their links
#[utoipa::path(get, path = "/v1/peers", tag = "network",
    responses((status = OK, description = "By name", body = Vec<PeerReport>)))]
pub(super) async fn list_peers(asker: Asker) -> Answer {
    let peers = ask!(asker, Command::PeerReport, PeerReport);
    json(&peers.into_iter().map(PeerReport::from).collect::<Vec<_>>())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PeerAddress {
    /// Without it, the machine is dialled by its name.
    address: Option<Host>,
}

/// Say where a machine is
#[utoipa::path(put, path = "/v1/peers/{name}", tag = "network",
    params(("name" = MachineName, Path)), request_body = PeerAddress,
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn set_peer(
    asker: Asker,
    Path(name): Path<MachineName>,
    Json(PeerAddress { address }): Json<PeerAddress>,
) -> Answer {
    asker.done(Command::SetPeer { name, address }).await
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OwnTerms {
    /// Compress, keep the idle link quiet, and dial rarely.
    metered: bool,
    compress: bool,
    /// The cap on what each end sends.
    rate: Option<Rate>,
    /// Messages of a lower priority wait.
    min_priority: Option<Priority>,
}

/// Replace this node's terms for the link to a machine
///
/// A term that is left out is taken back. The other machine's terms hold too, and the stricter wins.
#[utoipa::path(put, path = "/v1/peers/{name}/terms", tag = "network",
    params(("name" = MachineName, Path)), request_body = OwnTerms,
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn set_terms(
    asker: Asker,
    Path(name): Path<MachineName>,
    Json(terms): Json<OwnTerms>,
) -> Answer {
    asker.done(terms.into_command(name)).await
}

impl OwnTerms {
    pub(super) fn into_command(self, name: MachineName) -> Command {
        let changes = vec![
            Term::Metered(self.metered),
            Term::Compress(self.compress),
            Term::Rate(self.rate),
            Term::MinPriority(self.min_priority),
        ];
        Command::ChangeTerms { name, changes }
    }
}

/// Forget a machine for which nothing waits
#[utoipa::path(delete, path = "/v1/peers/{name}", tag = "network",
    params(("name" = MachineName, Path)), responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn remove_peer(asker: Asker, Path(name): Path<MachineName>) -> Answer {
    asker.done(Command::RemovePeer(name)).await
}

/// Shut a machine out
#[utoipa::path(put, path = "/v1/peers/{name}/block", tag = "network",
    params(("name" = MachineName, Path)), responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn block_peer(asker: Asker, Path(name): Path<MachineName>) -> Answer {
    asker.done(Command::BlockPeer { name, blocked: true }).await
}

/// Let a machine in again
#[utoipa::path(delete, path = "/v1/peers/{name}/block", tag = "network",
    params(("name" = MachineName, Path)), responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn unblock_peer(asker: Asker, Path(name): Path<MachineName>) -> Answer {
    asker.done(Command::BlockPeer { name, blocked: false }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AliasTarget {
    name: MachineName,
}

/// Make a host name or IP address another spelling of a member
#[utoipa::path(put, path = "/v1/aliases/{alias}", tag = "network",
    params(("alias" = Host, Path)), request_body = AliasTarget,
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn set_alias(
    asker: Asker,
    Path(alias): Path<Host>,
    Json(target): Json<AliasTarget>,
) -> Answer {
    asker.done(Command::Alias { alias, name: Some(target.name) }).await
}

/// Forget an alias
#[utoipa::path(delete, path = "/v1/aliases/{alias}", tag = "network",
    params(("alias" = Host, Path)), responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn remove_alias(asker: Asker, Path(alias): Path<Host>) -> Answer {
    asker.done(Command::Alias { alias, name: None }).await
}

/// List the groups of machines
#[utoipa::path(get, path = "/v1/groups", tag = "network",
    responses((status = OK, description = "By name", body = Vec<GroupView>)))]
pub(super) async fn list_groups(asker: Asker) -> Answer {
    json(&ask!(asker, Command::ListGroups, Groups))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Members {
    members: Vec<MachineName>,
}

/// Create a group, or replace its members
#[utoipa::path(put, path = "/v1/groups/{name}", tag = "network",
    params(("name" = MachineName, Path)), request_body = Members,
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn set_group(
    asker: Asker,
    Path(name): Path<MachineName>,
    Json(Members { members }): Json<Members>,
) -> Answer {
    asker.done(Command::SetGroup { name, members }).await
}

/// Delete a group
#[utoipa::path(delete, path = "/v1/groups/{name}", tag = "network",
    params(("name" = MachineName, Path)), responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn delete_group(asker: Asker, Path(name): Path<MachineName>) -> Answer {
    asker.done(Command::SetGroup { name, members: Vec::new() }).await
}

#[derive(Serialize, ToSchema)]
struct Pong {
    name: MachineName,
    version: String,
    /// By that machine's clock.
    now: Timestamp,
    /// Why the queue that was named would not take a message from this machine.
    obstacle: Option<String>,
}

/// Call a machine, and ask whether a queue there would take a message
#[utoipa::path(get, path = "/v1/ping/{host}", tag = "network",
    params(("host" = Host, Path), OneQueue),
    responses((status = OK, description = "It answered", body = Pong)))]
pub(super) async fn ping(
    asker: Asker,
    Path(host): Path<Host>,
    Query(OneQueue { queue }): Query<OneQueue>,
) -> Answer {
    let pong = ask!(asker, Command::Ping { host, queue }, Pong);
    let obstacle = pong.obstacle.map(|(_, cause)| cause);
    json(&Pong { name: pong.name, version: pong.version, now: pong.now, obstacle })
}
