//! Sending a message for each line.

use anyhow::{Context as _, anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use waypost_client::{Client, Destination, Error, MessageId, Sent};

use super::input::Batches;
use crate::progress;
use crate::stopping::{Awaited, see_through};

const BATCHES_IN_FLIGHT: usize = 32;

#[derive(Default, Serialize)]
pub(super) struct Tally {
    /// Lines that this run stored.
    pub(super) sent: u64,
    /// Lines that an earlier run with the same key stored.
    pub(super) duplicates: u64,
    /// Lines of which the copy for some machine became a dead letter.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) passed_over: u64,
    #[serde(skip)]
    pub(super) last_duplicate: Option<MessageId>,
    /// The id of each line. They are collected only on request, since the input may never end.
    #[serde(skip)]
    pub(super) ids: Option<Vec<MessageId>>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Tally {
    pub(super) fn new(collects_ids: bool) -> Self {
        Self { ids: collects_ids.then(Vec::new), ..Self::default() }
    }

    fn count(&mut self, sent: Sent) {
        if let Some(ids) = &mut self.ids {
            ids.push(sent.id);
        }
        *(if sent.duplicate { &mut self.duplicates } else { &mut self.sent }) += 1;
        self.passed_over += u64::from(sent.passed_over);
        self.last_duplicate = sent.duplicate.then_some(sent.id).or(self.last_duplicate);
    }

    pub(super) fn stored(&self) -> u64 {
        self.sent + self.duplicates
    }
}

/// What the node has said about a stream's lines, in their order.
#[derive(Default)]
struct Answers {
    /// Before the first failure.
    tally: Tally,
    /// Lines from there on that may be stored.
    unknown: u64,
    failure: Option<Error>,
}

impl Answers {
    fn add(&mut self, results: Vec<Result<Sent, Error>>) {
        for result in results {
            match result {
                Ok(sent) if self.failure.is_none() => self.tally.count(sent),
                Ok(_) => self.unknown += 1,
                Err(error) => {
                    self.unknown += u64::from(matches!(error, Error::Unknown(_)));
                    self.failure.get_or_insert(error);
                }
            }
        }
    }
}

/// Sends as the lines come. The client must be in-order, so that what is stored is a prefix.
pub(super) async fn stream(
    client: &Client,
    to: &Destination,
    mut batches: Batches,
    tally: Tally,
    stop: &CancellationToken,
) -> anyhow::Result<Tally> {
    let progress = progress::counter("sent", None);
    let mut in_flight = FuturesOrdered::new();
    let mut answers = Answers { tally, ..Answers::default() };
    let mut input_failure = None;
    let mut is_reading = true;
    let sending = async {
        while is_reading || !in_flight.is_empty() {
            let next_batch = async {
                client.ready().await;
                batches.recv().await
            };
            tokio::select! {
                biased;
                Some(results) = in_flight.next() => {
                    answers.add(results);
                    is_reading &= answers.failure.is_none();
                    progress.set_position(answers.tally.stored());
                }
                () = stop.cancelled(), if is_reading => {
                    is_reading = false;
                    input_failure = Some(anyhow!("stopped by a signal"));
                }
                batch = next_batch, if is_reading && in_flight.len() < BATCHES_IN_FLIGHT => match batch {
                    Some(Ok(messages)) => in_flight.push_back(client.send_batch(to, messages)),
                    Some(Err(error)) => (is_reading, input_failure) = (false, Some(error)),
                    None => is_reading = false,
                },
            }
        }
    };
    see_through(sending, Awaited::Confirmations, stop).await;
    let Answers { tally, unknown, failure } = answers;
    match failure.map(anyhow::Error::from).or(input_failure) {
        Some(cause) => Err(cause.context(what_was_stored(tally.stored(), unknown))),
        None => Ok(tally),
    }
}

fn what_was_stored(stored: u64, unknown: u64) -> String {
    let known = match stored {
        0 if unknown == 0 => return "nothing was stored; stopped at line 1".into(),
        0 => String::new(),
        1 => "line 1 was stored; ".into(),
        _ => format!("lines 1 to {stored} were stored; "),
    };
    let doubtful = match unknown {
        0 => String::new(),
        _ => format!("lines {} to {} may be stored; ", stored + 1, stored + unknown),
    };
    format!("{known}{doubtful}line {} and those after it were not", stored + unknown + 1)
}

/// Sends all lines or none.
pub(super) async fn transaction(
    client: &Client,
    to: &Destination,
    mut batches: Batches,
    mut tally: Tally,
    stop: &CancellationToken,
) -> anyhow::Result<Tally> {
    let progress = progress::counter("read", None);
    let mut transaction = client.transaction();
    let mut lines = 0;
    let failed_after = |lines: u64| format!("nothing was stored; stopped at line {}", lines + 1);
    loop {
        let Some(batch) = stop.run_until_cancelled(batches.recv()).await else {
            bail!("nothing was stored: stopped by a signal");
        };
        let Some(batch) = batch else { break };
        for message in batch.with_context(|| failed_after(lines))? {
            transaction.send(to, message).with_context(|| failed_after(lines))?;
            lines += 1;
        }
        progress.set_position(lines);
    }
    match see_through(transaction.commit(), Awaited::Confirmations, stop).await {
        Ok(results) => results.into_iter().for_each(|sent| tally.count(sent)),
        Err(error @ Error::Unknown(_)) => {
            return Err(error).context("all lines or none were stored");
        }
        Err(error) => return Err(error).context("nothing was stored"),
    }
    Ok(tally)
}
