//! `waypost receive`: prints messages, and removes them once they are on disk or have been read.

mod output;
mod written;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use waypost_client::api::{Take, limits};
use waypost_client::{Address, Client, Error, Period, Received};

use self::output::Output;
use self::written::Written;
use crate::bodies::Bodies;
use crate::choosing::{Matching, conclude};
use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::counted;
use crate::printing::{self, Style};
use crate::reader::Reader;
use crate::signals;
use crate::stopping::{Awaited, see_through};

/// Each file needs a sync, so fewer messages are held at a time.
const FILES_AT_ONCE: u32 = 64;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const READER_ENDED: &str = "the reader of standard output has ended";

#[derive(clap::Args)]
#[command(
    after_help = "A message is removed once its file is synced, or once a pipe's reader has \
    taken it. To remove a message only when a program has handled it, use `waypost run`."
)]
pub(crate) struct Arguments {
    /// A queue's name or address
    queue: Address,
    /// Take this many messages, each ended by a newline
    #[arg(long, short = 'n', value_name = "N", group = "amount")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Take messages until there are none, each ended by a newline
    #[arg(long, group = "amount")]
    all: bool,
    /// Take messages as they arrive, each ended by a newline, until stopped
    #[arg(long, short, group = "amount")]
    follow: bool,
    /// Wait this long for each message that is not there yet
    #[arg(long, value_name = "D")]
    wait: Option<Period>,
    /// Print an object a line, with the properties and `body` or `body_base64`
    #[arg(long)]
    json: bool,
    /// Write each body to a file named by its id, and print the file's path
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Pass over groups of which another consumer holds a message
    #[arg(long)]
    ordered: bool,
    #[command(flatten)]
    matching: Matching,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let outcome = receive(arguments, &client).await;
    client.close().await;
    outcome
}

async fn receive(arguments: Arguments, client: &Client) -> anyhow::Result<Outcome> {
    let Arguments { queue, count, all, follow, wait, json, out_dir, ordered, matching } = arguments;
    let several = all || follow || count.is_some();
    let wanted = if several { count } else { Some(1) };
    let wait = wait.unwrap_or(if follow { Period::MAX } else { Period::ZERO });
    let take = Take { wait, ordered, filter: matching.into(), ..Take::one(queue) };
    let most = if out_dir.is_some() { FILES_AT_ONCE } else { limits::BATCH_MESSAGES };
    // With a folder, standard output only lists what is on disk, so its reader does not matter.
    let reader = Reader::of_standard_output()?.filter(|_| out_dir.is_none());
    let output = Output {
        style: Style::choose(json, several),
        folder: out_dir,
        bodies: Bodies::new(client),
    };
    let stop = signals::stop_token()?;
    let may_overlap = several
        && !ordered
        && stop.run_until_cancelled(is_unordered(client, &take.queue)).await == Some(true);
    let progress = printing::counter("received", wanted);
    let mut written = Written::new(reader.as_ref());
    let mut found = 0;
    let mut undelivered = Vec::new();
    let receiving = async {
        while wanted != Some(found) {
            let max = wanted.map_or(u64::MAX, |wanted| wanted - found).min(most.into()) as u32;
            let taking = stop.run_until_cancelled(next(
                client,
                Take { max, ..take.clone() },
                &output,
                follow,
            ));
            let messages = written.remove_during(taking, &stop).await.transpose()?;
            let Some(messages) = messages.filter(|messages| !messages.is_empty()) else { break };
            let delivering = deliver(messages, &output, reader.as_ref());
            let delivering = see_through(delivering, Awaited::Reader, &stop);
            let (messages, result) = written.remove_during(delivering, &stop).await?;
            if result.is_err() {
                undelivered = messages;
                return result;
            }
            found += messages.len() as u64;
            progress.set_position(found);
            // A reader that has taken the one message that was asked for may exit at once. And a
            // message that the node delivers alone must be settled before more are taken.
            let needs_grace = wanted != Some(1) && !messages.iter().any(|message| message.alone);
            written.add(messages, needs_grace);
            if !may_overlap {
                written.remove_all(&stop).await;
            }
        }
        Ok(())
    };
    let result = receiving.await;
    written.remove_all(&stop).await;
    drop(progress);
    undelivered.extend(written.take_kept());
    if !undelivered.is_empty() {
        let count = counted(undelivered.len() as u64, "message");
        undelivered.into_iter().for_each(|message| drop(message.release()));
        let cause = result.err().unwrap_or_else(|| anyhow!(READER_ENDED));
        bail!("{cause:#}; {count} went back to the queue");
    }
    result?;
    if written.failed_settles() > 0 && !follow {
        bail!("{} may be received again", counted(written.failed_settles(), "written message"));
    }
    Ok(conclude(found, wanted))
}

/// Writes `messages`, and waits until they are on disk or have left the pipe. Gives them back with
/// the result.
async fn deliver(
    messages: Vec<Received>,
    output: &Output,
    reader: Option<&Reader>,
) -> anyhow::Result<(Vec<Received>, anyhow::Result<()>)> {
    // On another thread, so that the leases are renewed while a reader is slow.
    let output = output.clone();
    let writing = tokio::task::spawn_blocking(move || (output.write(&messages), messages));
    let (mut result, messages) = writing.await?;
    if let (Ok(()), Some(reader)) = (&result, reader) {
        result = reader.wait_until_drained().await.context(READER_ENDED);
    }
    Ok((messages, result))
}

/// Only an unordered queue can be read on while a batch is still held. In an ordered one, a take
/// would pass over that batch's groups.
async fn is_unordered(client: &Client, queue: &Address) -> bool {
    client.is_this_machine(&queue.host).await.unwrap_or(false)
        && client.queue(queue.queue.name.clone()).await.is_ok_and(|queue| !queue.settings.ordered)
}

/// With `follow`, waits for a node that is away, however long.
async fn next(
    client: &Client,
    take: Take,
    output: &Output,
    follow: bool,
) -> Result<Vec<Received>, Error> {
    let mut has_told = false;
    loop {
        let taken = if output.can_stream() {
            client.take_streaming(take.clone()).await
        } else {
            client.take(take.clone()).await
        };
        match taken {
            Err(error) if follow && error.may_pass() => {
                if !has_told {
                    notice(format!("waiting: {error}"));
                    has_told = true;
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            result => return result,
        }
    }
}
