//! `waypost trace`: where a message is now, and why.

use serde_json::{Value, json};
use waypost_client::MessageId;
use waypost_client::api::Sighting;

use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::{Format, Table, or_dash, word};
use crate::printing::MessageView;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The message's id, as `send` prints it
    id: MessageId,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let sightings = client.trace(arguments.id).await?;
    let views: Vec<Value> = sightings.iter().map(view).collect();
    arguments.format.print(&views, |_| describe(&sightings))?;
    if sightings.is_empty() {
        notice(format!(
            "{} does not hold this message: it was delivered, settled or deleted, or was never \
             here; trace it on the machine that it was sent to",
            client.machine()
        ));
        return Ok(Outcome::NotInTime);
    }
    Ok(Outcome::Done)
}

fn view(Sighting { place, outgoing, why, message }: &Sighting) -> Value {
    json!({"place": place, "outgoing": outgoing, "why": why, "message": MessageView::of(message)})
}

fn describe(sightings: &[Sighting]) -> Table {
    let mut table = Table::default();
    for Sighting { place, outgoing, why, message } in sightings {
        table.row(&[&if *outgoing { "outgoing to" } else { "in" }, place]);
        table.row(&[&"  why", why]);
        table.row(&[&"  sent", &format!("{} by {}", message.sent_at, message.from)]);
        let label = &message.message.properties().label;
        table.row(&[&"  label", &or_dash((!label.is_empty()).then_some(label))]);
        table.row(&[&"  attempts", &message.attempts]);
        for event in message.history.iter().flat_map(|history| &history.events) {
            table.row(&[
                &format!("  {}", word(event.kind)),
                &format!("{} {}", event.at, event.text),
            ]);
        }
    }
    table
}
