//! `waypost trace`: where a message is now, and why.

use waypost_client::MessageId;
use waypost_client::api::{Sighting, Whereabouts};
use waypost_node::SightingView;

use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::{Format, Table, or_dash, word};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The message's id, as `send` prints it
    id: MessageId,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let sightings = client.locate(arguments.id).await?;
    let views: Vec<_> = sightings.iter().map(SightingView::of).collect();
    arguments.format.print(&views, |_| describe(&sightings))?;
    if sightings.is_empty() {
        notice(format!(
            "{} does not hold this message: it is finished or deleted, was delivered without a \
             copy being kept, or was never here",
            client.machine()
        ));
        return Ok(Outcome::NotInTime);
    }
    Ok(Outcome::Done)
}

fn describe(sightings: &[(Sighting, Whereabouts)]) -> Table {
    let mut table = Table::default();
    for (Sighting { place, why, message, .. }, whereabouts) in sightings {
        let preposition = match whereabouts {
            Whereabouts::Queued => "in",
            Whereabouts::Outgoing => "outgoing to",
            Whereabouts::Stored => "stored in",
        };
        table.row(&[&preposition, place]);
        table.row(&[&"  why", why]);
        table.row(&[&"  sent", &format!("{} by {}", message.sent_at, message.from)]);
        let label = &message.message.properties().label;
        table.row(&[&"  label", &or_dash((!label.is_empty()).then_some(label))]);
        table.row(&[&"  attempts", &message.attempts]);
        if message.is_possibly_doubled() {
            table.row(&[&"  flagged", &"possibly doubled"]);
        }
        for event in message.history.iter().flat_map(|history| &history.events) {
            table.row(&[
                &format!("  {}", word(event.kind)),
                &format!("{} {}", event.at, event.text),
            ]);
        }
    }
    table
}
