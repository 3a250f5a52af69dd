//! Managing queues, the messages in them, and their contracts.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};
use waypost_api::contract::Contract;
use waypost_api::{
    Action, Address, Command, Host, MessageId, QueueName, QueueReport, QueueSettings, Select,
    Setting,
};

use super::asker::{Asker, ask, wrong_reply};
use super::extract::{Json, Path, Query, Raw, object, parse};
use super::problem::{Answer, Count, JSON_UTF8, Problem, json};
use super::receiving::source;
use crate::files::without_byte_order_mark;

/// List the queues that the token may see
#[utoipa::path(get, path = "/v1/queues", tag = "queues",
    responses((status = OK, description = "`system$` among them", body = Vec<QueueReport>)))]
pub(super) async fn list_queues(asker: Asker) -> Answer {
    json(&reports(&asker, Command::ListQueues).await?)
}

async fn reports(asker: &Asker, command: Command) -> Answer<Vec<QueueReport>> {
    let queues = ask!(asker, command, Queues);
    Ok(QueueReport::join(queues, ask!(asker, Command::ListOutages, Outages)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewQueue {
    name: QueueName,
    #[serde(default, deserialize_with = "object")]
    settings: QueueSettings,
    /// If the queue is there, leave it as it is and succeed.
    #[serde(default)]
    if_missing: bool,
}

impl NewQueue {
    pub(super) fn into_command(self) -> Command {
        let Self { name, settings, if_missing } = self;
        Command::CreateQueue { name, settings, if_missing }
    }
}

#[derive(Serialize, ToSchema)]
struct QueueCreated {
    /// False if it was there already.
    created: bool,
}

/// Create a queue
#[utoipa::path(post, path = "/v1/queues", tag = "queues", request_body = NewQueue,
    responses((status = OK, description = "The queue is there", body = QueueCreated)))]
pub(super) async fn create_queue(asker: Asker, Json(new): Json<NewQueue>) -> Answer {
    let count = ask!(asker, new.into_command(), Count);
    json(&QueueCreated { created: count > 0 })
}

/// Show a queue, and what it waits for
#[utoipa::path(get, path = "/v1/queues/{name}", tag = "queues", params(("name" = QueueName, Path)),
    responses((status = OK, description = "The queue", body = QueueReport)))]
pub(super) async fn show_queue(asker: Asker, Path(name): Path<QueueName>) -> Answer {
    json(&reports(&asker, Command::ShowQueue(name)).await?.pop().ok_or_else(wrong_reply)?)
}

/// Change a queue's settings
///
/// Settings that are left out stay as they are, and null lifts a limit.
#[utoipa::path(patch, path = "/v1/queues/{name}", tag = "queues",
    params(("name" = QueueName, Path)), request_body = QueueSettings,
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn change_queue(
    asker: Asker,
    Path(name): Path<QueueName>,
    Raw(text): Raw,
) -> Answer {
    let given: Map<String, Value> = parse(&text)?;
    // Read as a whole, a mistake is named with its field.
    parse::<QueueSettings>(&text)?;
    asker.done(Command::ChangeQueue { name, changes: changes(given)? }).await
}

/// One change for each setting that is `given`.
pub(super) fn changes(given: Map<String, Value>) -> Answer<Vec<Setting>> {
    let changes =
        given.into_iter().map(|(field, value)| Setting::deserialize(json!({field: value})));
    changes.collect::<Result<_, _>>().map_err(|cause| Problem::invalid(cause.to_string()))
}

/// Delete a queue with its subqueues and messages
#[utoipa::path(delete, path = "/v1/queues/{name}", tag = "queues",
    params(("name" = QueueName, Path)),
    responses((status = OK, description = "The messages that it held", body = Count)))]
pub(super) async fn delete_queue(asker: Asker, Path(name): Path<QueueName>) -> Answer {
    asker.count(Command::DeleteQueue(name)).await
}

/// End a queue's leases, lift its fault and make its retries due
#[utoipa::path(post, path = "/v1/queues/{name}/release", tag = "queues",
    params(("name" = QueueName, Path)),
    responses((status = OK, description = "The messages that were freed", body = Count)))]
pub(super) async fn release_queue(asker: Asker, Path(name): Path<QueueName>) -> Answer {
    asker.count(Command::ReleaseQueue(name)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Transfer {
    queue: Option<Address>,
    /// The messages that wait for this machine; with `queue`, for that queue on it.
    outgoing: Option<Host>,
    /// Refused whole if one is not there.
    ids: Option<Vec<MessageId>>,
    /// Every message that is there now.
    #[serde(default)]
    all: bool,
    /// The dead letters, or copies in the source journal, that were sent to this machine.
    sent_to: Option<Host>,
    action: TransferAction,
    /// An address for `move`, a machine for `redirect`.
    to: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum TransferAction {
    Discard,
    DeadLetter,
    Resend,
    Move,
    Redirect,
}

/// Delete, purge, resend, move or redirect messages
#[utoipa::path(post, path = "/v1/transfers", tag = "queues", request_body = Transfer,
    responses((status = OK, description = "The messages that it took", body = Count)))]
pub(super) async fn transfer(asker: Asker, Json(transfer): Json<Transfer>) -> Answer {
    asker.count(transfer_command(transfer)?).await
}

pub(super) fn transfer_command(transfer: Transfer) -> Answer<Command> {
    let select = match (transfer.ids, transfer.all, transfer.sent_to) {
        (Some(ids), false, None) => Select::Ids(ids),
        (None, true, None) => Select::All,
        (None, false, Some(host)) => Select::SentTo(host),
        _ => return Err(Problem::invalid("say which messages: one of `ids`, `all` and `sent_to`")),
    };
    let action = match (transfer.action, transfer.to) {
        (TransferAction::Discard, None) => Action::Discard,
        (TransferAction::DeadLetter, None) => Action::DeadLetter,
        (TransferAction::Resend, None) => Action::Resend,
        (TransferAction::Move, Some(to)) => Action::Move(to.parse()?),
        (TransferAction::Redirect, Some(to)) => Action::Redirect(to.parse()?),
        _ => {
            return Err(Problem::invalid(
                "move and redirect need `to`, and no other action has it",
            ));
        }
    };
    let source = source(transfer.queue, transfer.outgoing)?;
    Ok(Command::Transfer { source, select, action })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Service {
    queue: Address,
}

/// Read the contract of the service behind a queue, here or on any member
#[utoipa::path(get, path = "/v1/contract", tag = "queues", params(Service),
    responses((status = OK, description = "As it was published", body = Value)))]
pub(super) async fn read_contract(asker: Asker, Query(service): Query<Service>) -> Answer {
    let contract = ask!(asker, Command::ReadContract(service.queue), Contract);
    Ok(([(CONTENT_TYPE, JSON_UTF8)], contract).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct OwnService {
    queue: QueueName,
}

/// Publish the contract of the service behind a queue of this machine
#[utoipa::path(put, path = "/v1/contract", tag = "queues", params(OwnService),
    request_body(content = Object, content_type = "application/json"),
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn publish_contract(
    asker: Asker,
    Query(OwnService { queue }): Query<OwnService>,
    Raw(text): Raw,
) -> Answer {
    // Bounds the nesting also of members that a contract's reader passes over.
    parse::<Value>(&text)?;
    parse::<Contract>(&text)?.check().map_err(|cause| Problem::invalid(cause.to_string()))?;
    // It is stored as it came, which keeps the order of its fields.
    let contract = String::from_utf8_lossy(without_byte_order_mark(&text)).into_owned();
    asker.done(Command::PublishContract { queue, contract }).await
}
