//! `waypost receive`: prints messages, and removes them once they are written.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail};
use waypost_client::api::{Take, limits};
use waypost_client::{Address, Client, Error, PendingSettle, Period, Received};

use crate::choosing::{Matching, conclude};
use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::counted;
use crate::printing::{self, Style};
use crate::signals;
use crate::stopping::{Awaited, see_through};

/// Each file needs a sync, so fewer messages are held at a time.
const FILES_AT_ONCE: u32 = 64;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "A message is removed once it is written. A pipe's reader can still drop \
    what it was given: to remove a message only when a program has handled it, use `waypost run`.")]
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
    let output = Output { style: Style::choose(json, several), folder: out_dir };
    let stop = signals::stop_token()?;
    // From a busy queue, the next batch is taken while one is written.
    let overlaps = several
        && !ordered
        && stop.run_until_cancelled(is_unordered(client, &take.queue)).await == Some(true);
    let progress = printing::counter("received", wanted);
    let mut settles = Settles::default();
    let (mut found, mut ahead) = (0, Vec::new());
    let take_after = |found: u64| {
        let max = wanted.map_or(u64::MAX, |wanted| wanted - found).min(most.into()) as u32;
        Take { max, ..take.clone() }
    };
    while wanted != Some(found) {
        let mut messages: Vec<Received> = std::mem::take(&mut ahead);
        if stop.is_cancelled() || messages.iter().any(|message| !message.lease.is_held()) {
            release(messages.drain(..));
        }
        if messages.is_empty() {
            let taking = stop.run_until_cancelled(next(client, take_after(found), follow));
            messages = tokio::join!(taking, settles.confirm()).0.transpose()?.unwrap_or_default();
        }
        if messages.is_empty() {
            break;
        }
        found += messages.len() as u64;
        let is_busy = overlaps && messages.len() > 1 && wanted != Some(found);
        let taking = async {
            stop.run_until_cancelled(take_ahead(client, is_busy.then(|| take_after(found))?)).await
        };
        // On another thread, so that the leases are renewed while a reader is slow.
        let output = output.clone();
        let writing = tokio::task::spawn_blocking(move || (output.write(&messages), messages));
        let writing = see_through(writing, Awaited::Reader, &stop, &progress);
        let (writing, taken, ()) = tokio::join!(writing, taking, settles.confirm());
        let (written, messages) = writing?;
        ahead = taken.unwrap_or_default();
        if let Err(cause) = written {
            let stay = counted(messages.len() as u64, "message");
            release(messages.into_iter().chain(ahead));
            bail!("{cause:#}; {stay} went back to the queue");
        }
        progress.set_position(found);
        settles.pending.extend(messages.into_iter().map(Received::complete));
    }
    settles.confirm().await;
    drop(progress);
    if settles.failed > 0 && !follow {
        bail!("{} may be received again", counted(settles.failed, "written message"));
    }
    Ok(conclude(found, wanted))
}

/// In an ordered queue, a take passes over the groups of a batch that is still held.
async fn is_unordered(client: &Client, queue: &Address) -> bool {
    client.is_this_machine(&queue.host).await.unwrap_or(false)
        && client.queue(queue.queue.name.clone()).await.is_ok_and(|queue| !queue.settings.ordered)
}

/// A failure shows again at the next take.
async fn take_ahead(client: &Client, take: Take) -> Vec<Received> {
    let mut messages = client.take(Take { wait: Period::ZERO, ..take }).await.unwrap_or_default();
    // It would be charged an attempt if this program died of the batch before.
    if messages.iter().any(|message| message.alone) {
        release(messages.drain(..));
    }
    messages
}

fn release(messages: impl Iterator<Item = Received>) {
    messages.for_each(|message| drop(message.release()));
}

/// With `follow`, waits for a node that is away, however long.
async fn next(client: &Client, take: Take, follow: bool) -> Result<Vec<Received>, Error> {
    let mut has_told = false;
    loop {
        match client.take(take.clone()).await {
            Err(error) if follow && error.may_pass() => {
                if !std::mem::replace(&mut has_told, true) {
                    notice(format!("waiting: {error}"));
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            result => return result,
        }
    }
}

#[derive(Default)]
struct Settles {
    pending: Vec<PendingSettle>,
    failed: u64,
}

impl Settles {
    async fn confirm(&mut self) {
        let (mut failed, mut cause) = (0, None);
        for settle in self.pending.drain(..) {
            if let Err(error) = settle.await {
                (failed, cause) = (failed + 1, Some(error));
            }
        }
        if let Some(cause) = cause {
            notice(format!("wrote {} but could not settle: {cause}", counted(failed, "message")));
            self.failed += failed;
        }
    }
}

#[derive(Clone)]
struct Output {
    style: Style,
    folder: Option<PathBuf>,
}

impl Output {
    fn write(&self, messages: &[Received]) -> anyhow::Result<()> {
        if let Some(folder) = &self.folder {
            save(folder, messages)
                .with_context(|| format!("cannot write to {}", folder.display()))?;
        }
        let printed = printing::print(|output| {
            messages.iter().try_for_each(|message| match (&self.folder, self.style) {
                (None, _) | (_, Style::Json) => self.style.write(output, message),
                (Some(folder), _) => writeln!(output, "{}", file_for(folder, message).display()),
            })
        });
        printed.context("cannot write to standard output")
    }
}

fn file_for(folder: &Path, message: &Received) -> PathBuf {
    folder.join(message.id.to_string())
}

/// Each file appears whole, and is on disk with its name when this returns.
fn save(folder: &Path, messages: &[Received]) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(&folder)?;
    let unfinished = folder.join(format!(".waypost-{}.part", std::process::id()));
    for message in messages {
        let mut file = File::create(&unfinished)?;
        file.write_all(&message.message.body)?;
        file.sync_all()?;
        drop(file);
        fs::rename(&unfinished, file_for(&folder, message))?;
    }
    folder.ancestors().take(missing + 1).try_for_each(waypost_node::platform::sync_folder)
}
