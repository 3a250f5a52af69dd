//! `waypost call`: one call of a queued service, checked against its contract.

mod arguments;
mod check;

use std::time::Duration;

use waypost_client::contract::{Contract, Encoding, short_name};
use waypost_client::{Address, Client, Period};

use super::send::{self, PropertyFlags};
use crate::context::Context;
use crate::outcome::{Outcome, WrongCall, notice};
use crate::output::Format;

/// A call must not wait long for a machine that is off.
const CONTRACT_WAIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(mut_arg("label", |flag| flag.hide(true)), mut_arg("content_type", |flag| flag.hide(true)))]
pub(crate) struct Arguments {
    /// The service's queue, by name or address
    address: Address,
    /// In any spelling: SendLockMessage or send_lock_message
    #[arg(conflicts_with_all = ["label", "content_type"])]
    operation: String,
    /// An object with a member for each argument
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Do not ask for the contract
    #[arg(long)]
    no_check: bool,
    /// Wait until the call is in its queue; exit 3 if it still waits after this long
    #[arg(long, value_name = "D")]
    wait_delivered: Option<Period>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    properties: PropertyFlags,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let Arguments { address, operation, arguments: json, mut properties, .. } = arguments;
    let mut label = operation.trim();
    let json = json.trim_start_matches('\u{feff}');
    if short_name(label).is_empty() {
        Err(WrongCall("name an operation; `waypost contract show` lists them".into()))?;
    }
    let values = arguments::read(json)?;
    let client = context.client().await?;
    let contract = if arguments.no_check { None } else { contract(&client, &address).await };
    if let Some(contract) = &contract {
        label = &check::call(contract, label, &values)?.name;
    }
    properties.label = Some(label.into());
    properties.content_type = Some(Encoding::Json.content_type().into());
    let wait = arguments.wait_delivered;
    let format = arguments.format;
    let sending = send::Arguments::one(address.into(), json.into(), properties, wait, format);
    let outcome = send::send(sending, &client).await;
    client.close().await;
    outcome
}

async fn contract(client: &Client, address: &Address) -> Option<Contract> {
    let why = match tokio::time::timeout(CONTRACT_WAIT, client.contract(address.clone())).await {
        Ok(Ok(contract)) => return Some(contract),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("{} has not answered", address.host),
    };
    notice(format!("the call is not checked: {why}"));
    None
}
