//! `waypost peek`: prints messages, and leaves them where they are.

use std::io;

use waypost_client::api::{Peek, Source, limits};
use waypost_client::{Address, Class, Cursor, Delivery, Period};

use crate::bodies::{self, Bodies};
use crate::choosing::{Matching, conclude};
use crate::context::Context;
use crate::outcome::Outcome;
use crate::output::{Table, relative, size, word};
use crate::printing::{self, Style};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A queue's name or address
    queue: Address,
    #[command(flatten)]
    options: Options,
    /// Print an object a line, with the properties and `body` or `body_base64`
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct Options {
    /// Show this many messages, each ended by a newline
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Show every message, each ended by a newline
    #[arg(long, conflicts_with = "count")]
    all: bool,
    /// Wait this long for each message that is not there yet
    #[arg(long, value_name = "D")]
    wait: Option<Period>,
    /// Start after the message that has this `cursor`
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    /// List ids, senders, labels and errors, without bodies; all, unless --count is given
    #[arg(long, conflicts_with = "json")]
    table: bool,
    #[command(flatten)]
    matching: Matching,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    show(Source::Queue(arguments.queue), arguments.options, arguments.json, context).await
}

pub(super) async fn show(
    source: Source,
    options: Options,
    json: bool,
    context: &Context,
) -> anyhow::Result<Outcome> {
    let several = options.all || options.table || options.count.is_some();
    let wanted = if several { options.count } else { Some(1) };
    let style = Style::choose(json, several);
    let client = context.client().await?;
    let mut browser = client.browse(source);
    browser.streaming = style.can_stream() && !options.table;
    browser.peek = Peek {
        after: options.after,
        wait: options.wait.unwrap_or_default(),
        filter: options.matching.into(),
        body_limit: options.table.then_some(0),
        ..browser.peek
    };
    let progress = printing::counter("read", wanted);
    let mut found = 0;
    while wanted != Some(found) {
        let missing = wanted.map_or(u64::MAX, |wanted| wanted - found);
        browser.peek.max = missing.min(limits::BATCH_MESSAGES.into()) as u32;
        let page = browser.next_page().await?;
        if page.is_empty() {
            break;
        }
        found += page.len() as u64;
        let bodies = Bodies::new(&client);
        let printing = tokio::task::spawn_blocking(move || {
            printing::print(|output| match options.table {
                true => output.write_all(&list(&page).aligned().map_err(io::Error::other)?),
                false => {
                    page.iter().try_for_each(|delivery| style.write(output, delivery, &bodies))
                }
            })
        });
        match printing.await? {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(Outcome::Done),
            written => written.map_err(|error| bodies::explain(error, "standard output"))?,
        }
        progress.set_position(found);
    }
    drop(progress);
    Ok(conclude(found, wanted))
}

fn list(page: &[Delivery]) -> Table {
    let mut table = Table::new("ID FROM SENT SIZE ATTEMPTS LABEL NOTE");
    for delivery in page {
        let history = delivery.history.as_deref();
        let notes = [
            Some(delivery.class()).filter(|class| *class != Class::Normal).map(word),
            history.and_then(|history| history.destination.as_ref()).map(|to| format!("for {to}")),
            history.and_then(|history| history.last_error()).map(String::from),
            history.filter(|history| history.outcome_unknown).map(|_| "outcome unknown".into()),
            delivery.is_possibly_doubled().then(|| "possibly doubled".into()),
        ];
        table.row(&[
            &delivery.id,
            &delivery.from,
            &relative(Some(delivery.sent_at)),
            &size(delivery.size),
            &delivery.attempts,
            &delivery.message.properties().label,
            &notes.into_iter().flatten().collect::<Vec<String>>().join("; "),
        ]);
    }
    table
}
