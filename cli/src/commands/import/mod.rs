//! `waypost import`: the queues of a configuration, and what in it has no effect here.

mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use serde::Serialize;
use serde_json::{Value, json};
use waypost_client::api::{Setting, limits};
use waypost_client::configuration::{Entry, Retry, Role};
use waypost_client::{Client, Configuration, Endpoint, Period, QueueName, QueueSettings};

use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::{Format, Table, joined, or_dash, size};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An app.config, a web.config, or a .toml file of endpoints
    #[arg(value_name = "APP.CONFIG")]
    file: PathBuf,
    /// Only show the endpoints and the notes; needs no node
    #[arg(long)]
    dry_run: bool,
    /// Where the file is silent, use Move, no expiry and the node's size limit in place of WCF's
    /// Fault, one day and 64 KiB
    #[arg(long)]
    waypost_defaults: bool,
    /// Write the WCF file here with Waypost's bindings in place of MSMQ's, and create no queue. A file
    /// that is there, which may be the same one, is kept as FILE.bak
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dry_run", "waypost_defaults"])]
    write: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let mut configuration = Configuration::load(&arguments.file)?;
    if arguments.waypost_defaults {
        configuration = configuration.with_waypost_defaults();
    }
    if let Some(out) = arguments.write.as_ref().filter(|_| !configuration.entries.is_empty()) {
        configuration = write::write_edited(&configuration, out)?;
    }
    let Configuration { entries, notes, .. } = &configuration;
    notes.iter().for_each(|note| notice(note.to_string()));
    if entries.is_empty() {
        bail!(
            "{} has no endpoint on a queue; in XML, one has netMsmqBinding, msmqIntegrationBinding \
             or Waypost's equal of them",
            arguments.file.display()
        );
    }
    warn_of_wcf_defaults(entries);
    let rows: Vec<Row<'_>> = entries.iter().map(|entry| Row::new(&arguments.file, entry)).collect();
    let outcome = arguments.format.print(&rows, |_| table(entries))?;
    if !arguments.dry_run && arguments.write.is_none() {
        create_queues(&context.client().await?, entries).await?;
    }
    Ok(outcome)
}

fn warn_of_wcf_defaults(entries: &[Entry]) {
    let warn = |role: Role, is_silent: fn(&Endpoint) -> bool, what: &str| {
        let affected = entries.iter().filter(|entry| {
            entry.role == role && entry.endpoint.wcf_defaults && is_silent(&entry.endpoint)
        });
        let names: Vec<&str> = affected.map(|entry| entry.name.as_str()).collect();
        if !names.is_empty() {
            notice(format!("{role} {}: by WCF's default, {what}", joined(&names)));
        }
    };
    warn(
        Role::Service,
        |endpoint| endpoint.retry.on_error.is_none() && endpoint.address.queue.subqueue.is_none(),
        "a call that fails every attempt stops the queue (Fault); set receiveErrorHandling, or \
         import with --waypost-defaults",
    );
    warn(
        Role::Service,
        |endpoint| endpoint.max_message_bytes.is_none(),
        "a call over 64 KiB goes to ;poison; set maxReceivedMessageSize",
    );
    warn(
        Role::Client,
        |endpoint| endpoint.time_to_live.is_none(),
        "a call that waits for one day becomes a dead letter; set timeToLive=\"Infinite\"",
    );
}

async fn create_queues(client: &Client, entries: &[Entry]) -> anyhow::Result<()> {
    // A queue that only a subqueue's endpoint or a client names gets no settings.
    let mut queues: BTreeMap<QueueName, Option<&Entry>> = BTreeMap::new();
    let mut elsewhere = Vec::new();
    for entry in entries {
        let Endpoint { address, dead_letter_queue, .. } = &entry.endpoint;
        if entry.role == Role::Client {
            dead_letter_queue.iter().for_each(|name| _ = queues.entry(name.clone()).or_default());
        } else if !client.is_this_machine(&address.host).await? {
            elsewhere.push(address);
        } else if !address.queue.name.is_system() {
            let owner = queues.entry(address.queue.name.clone()).or_default();
            if address.queue.subqueue.is_none() {
                let first = owner.get_or_insert(entry);
                if first.endpoint.queue_settings() != entry.endpoint.queue_settings() {
                    let first = &first.name;
                    let second = &entry.name;
                    bail!(
                        "{first} and {second} give {address} different retry settings; make them agree"
                    );
                }
            }
        }
    }
    for (name, owner) in &queues {
        let settings = owner.map(|entry| entry.endpoint.queue_settings());
        notice(format!("queue {name} {}", create_queue(client, name, settings).await?));
    }
    if let Some(first) = elsewhere.first() {
        let here = client.machine();
        let host = &first.host;
        bail!(
            "not created, because this machine is {here}: {}. Import there, write localhost, or \
             run `waypost peer alias {host} {here}`",
            joined(&elsewhere)
        );
    }
    if queues.is_empty() {
        notice("the file listens on no queue, so none was created");
    }
    Ok(())
}

/// Says what it did. A queue that is there keeps all but its retry settings.
async fn create_queue(
    client: &Client,
    name: &QueueName,
    settings: Option<QueueSettings>,
) -> anyhow::Result<&'static str> {
    if client.ensure_queue(name.clone(), settings.clone().unwrap_or_default()).await? {
        return Ok("is created");
    }
    if let Some(QueueSettings { retries, retry_cycles, retry_delay, on_error, .. }) = settings {
        let changes = vec![
            Setting::Retries(retries),
            Setting::RetryCycles(retry_cycles),
            Setting::RetryDelay(retry_delay),
            Setting::OnError(on_error),
        ];
        if client.change_queue(name.clone(), changes).await? {
            return Ok("was there, and now has the file's retry settings");
        }
    }
    Ok("is there already")
}

/// An endpoint with the defaults filled in, under WCF's names.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    file: String,
    endpoint: String,
    address: &'a str,
    receive_retry_count: u32,
    max_retry_cycles: u32,
    retry_cycle_delay_seconds: Value,
    receive_error_handling: String,
    time_to_live_seconds: Value,
    max_received_message_size: u64,
}

impl<'a> Row<'a> {
    fn new(file: &Path, Entry { role, name, written_address, endpoint, .. }: &'a Entry) -> Self {
        let (Retry { retries, cycles, delay, .. }, usual) =
            (endpoint.retry, QueueSettings::default());
        let size_limit = endpoint.effective_max_message_bytes();
        Self {
            file: file.file_name().unwrap_or_default().to_string_lossy().into(),
            endpoint: format!("{role}:{name}"),
            address: written_address,
            receive_retry_count: retries.unwrap_or(usual.retries),
            max_retry_cycles: cycles.unwrap_or(usual.retry_cycles),
            retry_cycle_delay_seconds: seconds(delay.unwrap_or(usual.retry_delay.into())),
            receive_error_handling: format!("{:?}", endpoint.effective_on_error()),
            time_to_live_seconds: seconds(
                endpoint.effective_time_to_live().unwrap_or(Duration::MAX),
            ),
            max_received_message_size: size_limit.unwrap_or(limits::MESSAGE_BYTES),
        }
    }
}

fn seconds(length: Duration) -> Value {
    match length {
        Duration::MAX => json!("infinite"),
        _ if length.subsec_nanos() == 0 => json!(length.as_secs()),
        _ => json!(length.as_secs_f64()),
    }
}

/// Each endpoint with the settings that count for its role.
fn table(entries: &[Entry]) -> Table {
    let mut table = Table::new("ENDPOINT ADDRESS SETTINGS");
    for Entry { role, name, written_address, endpoint, .. } in entries {
        let mut settings = Vec::new();
        if *role == Role::Client {
            settings.push(match endpoint.effective_time_to_live() {
                Some(limit) => format!("expires after {}", Period::from(limit)),
                None => "never expires".into(),
            });
        } else {
            if endpoint.address.queue.subqueue.is_none() {
                let QueueSettings { retries, retry_cycles, retry_delay, on_error, .. } =
                    endpoint.queue_settings();
                settings.push(format!(
                    "retries {retries}, cycles {retry_cycles}, delay {retry_delay}, then {on_error:?}"
                ));
            }
            let limit = endpoint.effective_max_message_bytes();
            settings.extend(limit.map(|limit| format!("up to {}", size(limit))));
        }
        let settings = or_dash((!settings.is_empty()).then(|| settings.join("; ")));
        table.row(&[&format!("{role}:{name}"), written_address, &settings]);
    }
    table
}
