//! Orders and questions for other machines.

use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use waypost_api::{
    Command, FleetCommand, FleetReply, FleetTarget, Host, Instruction, LaneReport, MachineName,
    OrderCommand, OrderId, OrderView, Outgoing, PeerReport, Period, QueueName, QueueSettings,
    QueueView, Reply, StatusReport, Steer, Timestamp, USUAL_ORDER_LIFETIME,
};

use super::asker::{Asker, ask, wrong_reply};
use super::extract::{Json, Path, Query, object};
use super::network::OwnTerms;
use super::problem::{Answer, Problem, json};
use super::queues::{NewQueue, Transfer, changes, transfer_command};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewOrder {
    /// The machine that is to carry it out.
    machine: Option<MachineName>,
    /// In the place of `machine`: each member of this group.
    group: Option<MachineName>,
    /// How long it waits for a machine that is off. By default 7 days.
    expires_in: Option<Period>,
    action: OrderedAction,
}

/// Each does there what the request of that name does here.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum OrderedAction {
    CreateQueue(#[serde(deserialize_with = "object")] NewQueue),
    ChangeQueue(#[serde(deserialize_with = "object")] QueueChange),
    DeleteQueue(QueueName),
    ReleaseQueue(QueueName),
    Transfer(#[serde(deserialize_with = "object")] Transfer),
    Steer(#[serde(deserialize_with = "object")] Steering),
    SetTerms(#[serde(deserialize_with = "object")] PeerTerms),
    /// Those up to this time on the machine's clock.
    DismissIncidents(Timestamp),
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct QueueChange {
    name: QueueName,
    /// Settings that are left out stay as they are.
    #[schema(value_type = QueueSettings)]
    settings: Map<String, Value>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Steering {
    host: Host,
    queue: Option<QueueName>,
    steer: Steer,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PeerTerms {
    peer: MachineName,
    #[serde(deserialize_with = "object")]
    terms: OwnTerms,
}

impl OrderedAction {
    fn into_command(self) -> Answer<Command> {
        Ok(match self {
            Self::CreateQueue(new) => new.into_command(),
            Self::ChangeQueue(QueueChange { name, settings }) => {
                // Only the fields of the settings are taken, as by a change on this machine.
                QueueSettings::deserialize(Value::Object(settings.clone()))
                    .map_err(|cause| Problem::invalid(cause.to_string()))?;
                Command::ChangeQueue { name, changes: changes(settings)? }
            }
            Self::DeleteQueue(name) => Command::DeleteQueue(name),
            Self::ReleaseQueue(name) => Command::ReleaseQueue(name),
            Self::Transfer(transfer) => transfer_command(transfer)?,
            Self::Steer(Steering { host, queue, steer }) => {
                Command::Steer { outgoing: Outgoing { host, queue }, steer }
            }
            Self::SetTerms(PeerTerms { peer, terms }) => terms.into_command(peer),
            Self::DismissIncidents(through) => Command::DismissIncidents(through),
        })
    }
}

async fn orders(asker: &Asker, command: OrderCommand) -> Answer<Vec<OrderView>> {
    match ask!(asker, Command::Fleet(FleetCommand::Orders(command)), Fleet) {
        FleetReply::Orders(orders) => Ok(orders),
        _ => Err(wrong_reply()),
    }
}

async fn one_order(asker: &Asker, command: OrderCommand) -> Answer {
    json(&orders(asker, command).await?.pop().ok_or_else(wrong_reply)?)
}

/// Have other machines carry out a change, each as soon as it has a link
#[utoipa::path(post, path = "/v1/orders", tag = "fleet", request_body = NewOrder,
    responses((status = OK, description = "It is on disk; no machine has answered yet",
        body = OrderView)))]
pub(super) async fn give_order(asker: Asker, Json(new): Json<NewOrder>) -> Answer {
    let target = match (new.machine, new.group) {
        (Some(machine), None) => FleetTarget::Machine(machine),
        (None, Some(group)) => FleetTarget::Group(group),
        _ => return Err(Problem::invalid("say for whom: one of `machine` and `group`")),
    };
    let instruction = Instruction::new(&new.action.into_command()?);
    let expires_in = new.expires_in.unwrap_or(USUAL_ORDER_LIFETIME);
    one_order(&asker, OrderCommand::Give { target, instruction, expires_in }).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct OneMachine {
    /// Only the orders for this machine, and of each only its part.
    machine: Option<MachineName>,
}

/// List the orders, and what each machine has answered
#[utoipa::path(get, path = "/v1/orders", tag = "fleet", params(OneMachine),
    responses((status = OK, description = "The latest first", body = Vec<OrderView>)))]
pub(super) async fn list_orders(asker: Asker, Query(only): Query<OneMachine>) -> Answer {
    json(&orders(&asker, OrderCommand::List { id: None, machine: only.machine }).await?)
}

/// Show an order, and what each machine has answered
#[utoipa::path(get, path = "/v1/orders/{id}", tag = "fleet", params(("id" = u64, Path)),
    responses((status = OK, description = "The order", body = OrderView)))]
pub(super) async fn show_order(asker: Asker, Path(id): Path<u64>) -> Answer {
    one_order(&asker, OrderCommand::List { id: Some(OrderId(id)), machine: None }).await
}

/// Take an order back from the machines that have not begun it
#[utoipa::path(post, path = "/v1/orders/{id}/cancel", tag = "fleet", params(("id" = u64, Path)),
    responses((status = OK, description = "The order", body = OrderView)))]
pub(super) async fn cancel_order(asker: Asker, Path(id): Path<u64>) -> Answer {
    one_order(&asker, OrderCommand::Cancel(OrderId(id))).await
}

async fn question(asker: &Asker, machine: MachineName, command: Command) -> Answer<Reply> {
    let question = OrderCommand::Ask { machine, instruction: Instruction::new(&command) };
    match ask!(asker, Command::Fleet(FleetCommand::Orders(question)), Fleet) {
        FleetReply::Findings(findings) => Ok(findings.reply()?),
        _ => Err(wrong_reply()),
    }
}

/// Ask a linked machine for its status
#[utoipa::path(get, path = "/v1/fleet/{name}/status", tag = "fleet",
    params(("name" = MachineName, Path)),
    responses((status = OK, description = "As of now", body = StatusReport)))]
pub(super) async fn status_there(asker: Asker, Path(name): Path<MachineName>) -> Answer {
    match question(&asker, name, Command::StatusReport).await? {
        Reply::StatusReport(report) => json(&StatusReport::from(report)),
        _ => Err(wrong_reply()),
    }
}

/// Ask a linked machine for its queues
#[utoipa::path(get, path = "/v1/fleet/{name}/queues", tag = "fleet",
    params(("name" = MachineName, Path)),
    responses((status = OK, description = "`system$` among them", body = Vec<QueueView>)))]
pub(super) async fn queues_there(asker: Asker, Path(name): Path<MachineName>) -> Answer {
    match question(&asker, name, Command::ListQueues).await? {
        Reply::Queues(queues) => json(&queues),
        _ => Err(wrong_reply()),
    }
}

/// Ask a linked machine for its outgoing queues
#[utoipa::path(get, path = "/v1/fleet/{name}/outgoing", tag = "fleet",
    params(("name" = MachineName, Path)),
    responses((status = OK, description = "One for each destination and priority",
        body = Vec<LaneReport>)))]
pub(super) async fn outgoing_there(asker: Asker, Path(name): Path<MachineName>) -> Answer {
    let lanes = question(&asker, name.clone(), Command::OutgoingReport).await?;
    match (lanes, question(&asker, name, Command::ListKept).await?) {
        (Reply::OutgoingReport(lanes), Reply::Kept(kept)) => json(&LaneReport::join(lanes, kept)),
        _ => Err(wrong_reply()),
    }
}

/// Ask a linked machine for its peers, and the terms of its links
#[utoipa::path(get, path = "/v1/fleet/{name}/peers", tag = "fleet",
    params(("name" = MachineName, Path)),
    responses((status = OK, description = "By name", body = Vec<PeerReport>)))]
pub(super) async fn peers_there(asker: Asker, Path(name): Path<MachineName>) -> Answer {
    match question(&asker, name, Command::PeerReport).await? {
        Reply::PeerReport(peers) => json(&Vec::from_iter(peers.into_iter().map(PeerReport::from))),
        _ => Err(wrong_reply()),
    }
}
