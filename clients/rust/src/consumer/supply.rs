//! The messages that a consumer has fetched, and the fetching of more.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::breaker::Breaker;
use crate::prefetch::Prefetcher;
use crate::{Address, Client, ConsumeOptions, Error, MachineName, Period, Received, Result, lock};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// An outage ends if no message comes for a trial in this time, since it then holds nothing up.
const TRIAL_WAIT: Period = Period::seconds(5);
/// Transactions that may await their sync after their worker has gone on.
const COMMITTING: u32 = 1024;

/// What one worker handles at a stretch.
pub(super) enum Job {
    One(Received),
    /// Each must have succeeded before the next begins.
    Sequence(Vec<Received>),
    /// Shows whether an outage is over. Nothing is fetched for as long as the guard lives.
    Trial(Received, OwnedMutexGuard<Fetching>),
}

/// The steps by which a consumer with `until_idle` makes sure that its queue is empty. A take that
/// finds nothing leads to the next step, and one that finds a message leads back to the first.
#[derive(Clone, Copy, PartialEq)]
enum Look {
    /// Waits for the idle time.
    Usual,
    /// Waits for as long as any handler runs, since it may put its message back or free its group.
    WhileBusy,
    /// Asks once more without waiting, now that the node has every verdict.
    Last,
    /// Outside of those steps, asks for a message with which to try whether an outage is over.
    Trial,
}

/// A share of `Supply::activity`. `None` only if the semaphore were closed, which it never is.
pub(super) type Permit = Option<OwnedSemaphorePermit>;

/// What only the fetching worker needs.
#[derive(Default)]
pub(super) struct Fetching {
    /// The connection that brought the last messages.
    generation: Option<u64>,
    ordered: bool,
    /// The trouble last reported, so that it is reported once.
    trouble: Option<Error>,
    troubled_since: Option<Instant>,
}

pub(super) struct Supply {
    pub(super) client: Client,
    pub(super) prefetcher: Prefetcher,
    pub(super) breaker: Breaker,
    queue: Address,
    options: ConsumeOptions,
    jobs: Mutex<VecDeque<Job>>,
    fetching: Arc<tokio::sync::Mutex<Fetching>>,
    /// Each busy worker and each transaction in flight holds one permit. Acquiring all of them
    /// therefore waits until nothing else runs, and keeps anything else from starting.
    activity: Arc<Semaphore>,
    stopped: CancellationToken,
    /// The same as `stopped`, and cheap enough to read for each message.
    stopping: AtomicBool,
}

impl Supply {
    pub(super) fn new(client: Client, queue: Address, options: ConsumeOptions) -> Self {
        Self {
            prefetcher: Prefetcher::new(client.clone(), queue.clone(), &options.receive, 1),
            breaker: Breaker::new(client.outage(Some(queue.clone()))),
            client,
            queue,
            jobs: Mutex::default(),
            fetching: Arc::default(),
            activity: Arc::new(Semaphore::new(permits(&options) as usize)),
            options,
            stopped: CancellationToken::new(),
            stopping: AtomicBool::new(false),
        }
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.stopped.cancel();
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Waits before another try, unless the consumer stops first.
    pub(super) async fn pause(&self) {
        self.stopped.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await;
    }

    pub(super) async fn finish(&self) {
        lock(&self.jobs).clear();
        self.wait_until_idle().await;
        self.breaker.close();
    }

    pub(super) fn next_job(&self) -> Option<Job> {
        if self.breaker.is_open() {
            lock(&self.jobs).clear();
        }
        if self.is_stopping() { None } else { lock(&self.jobs).pop_front() }
    }

    pub(super) fn spare_permit(&self) -> Permit {
        self.activity.clone().try_acquire_owned().ok()
    }

    /// Waits until there is a job, and lets the caller work. `None` once the consumer stops.
    pub(super) async fn await_job(&self) -> Result<Option<(Job, Permit)>> {
        let mut fetching = self.fetching.clone().lock_owned().await;
        let mut look = Look::Usual;
        // Nothing is fetched while a message is handled alone.
        let mut permit = self.activity.clone().acquire_owned().await.ok();
        while !self.is_stopping() {
            if let Some(job) = self.next_job() {
                return Ok(Some((job, permit)));
            }
            drop(permit);
            if self.breaker.is_open() {
                look = Look::Trial;
                lock(&self.jobs).clear();
                if self.stopped.run_until_cancelled(self.breaker.back_off()).await.is_none() {
                    break;
                }
                self.prefetcher.reset_batch_size();
            }
            let mut messages = match self.fetch(&mut fetching, look).await {
                Ok(messages) => messages,
                Err(error) => {
                    self.wait_out(error, &mut fetching).await?;
                    permit = self.activity.clone().acquire_owned().await.ok();
                    continue;
                }
            };
            fetching.trouble = None;
            fetching.troubled_since = None;
            // A lost connection ends its leases, so the node may deliver again the very messages that
            // handlers still work on. Those handlers must finish before the new messages start.
            let generation = messages.first().map(|first| first.lease.generation());
            if generation.is_some() && generation != fetching.generation {
                fetching.generation = generation;
                self.wait_until_idle().await;
            }
            // An earlier consumer died holding this message. It runs with no other beside it, so that
            // a second death is blamed on the right message.
            let is_alone = messages.iter().any(|message| message.alone);
            if (is_alone || look == Look::Trial) && !messages.is_empty() {
                messages.truncate(1);
                let permit = match is_alone {
                    true => self.wait_until_idle().await,
                    false => self.activity.clone().acquire_owned().await.ok(),
                };
                let job = match look {
                    Look::Trial => Job::Trial(messages.remove(0), fetching),
                    _ => Job::Sequence(messages),
                };
                return Ok(Some((job, permit)));
            }
            match look {
                Look::Trial => {
                    self.breaker.close();
                    look = Look::Usual;
                }
                // The take was cut short, so it does not show that the queue is empty.
                _ if self.breaker.is_open() => {}
                _ if !messages.is_empty() || self.options.until_idle.is_none() => {
                    look = Look::Usual
                }
                Look::Usual => look = Look::WhileBusy,
                Look::WhileBusy => look = Look::Last,
                Look::Last => self.stop(),
            }
            self.share_out(messages, fetching.ordered);
            permit = self.activity.clone().acquire_owned().await.ok();
        }
        Ok(None)
    }

    async fn fetch(&self, fetching: &mut Fetching, look: Look) -> Result<Vec<Received>> {
        if fetching.generation != Some(self.client.generation()) {
            let Some(ordered) = self.stopped.run_until_cancelled(self.is_ordered()).await else {
                return Ok(Vec::new());
            };
            fetching.ordered = ordered?;
        }
        let wait = match look {
            Look::Usual => self.options.until_idle.map_or(Period::MAX, Period::from),
            Look::WhileBusy => Period::MAX,
            Look::Last => Period::ZERO,
            Look::Trial => TRIAL_WAIT,
        };
        let mut taking = self.prefetcher.take_batch(wait);
        tokio::select! {
            biased;
            answer = &mut taking => return answer,
            () = self.stopped.cancelled() => {}
            () = self.breaker.opened(), if look != Look::Trial => {}
            _ = self.wait_until_idle(), if look == Look::WhileBusy => {}
        }
        taking.cancel();
        taking.await
    }

    /// Whether a take's messages need sorting by group.
    async fn is_ordered(&self) -> Result<bool> {
        // The settings of another machine's queue cannot be read, so it may be ordered.
        Ok(self.options.receive.ordered
            || !self.client.is_this_machine(&self.queue.host).await?
            || self.client.queue(self.queue.queue.name.clone()).await?.settings.ordered)
    }

    /// Pauses if the error may pass, and returns it if not.
    async fn wait_out(&self, error: Error, fetching: &mut Fetching) -> Result<()> {
        let lasted = fetching.troubled_since.get_or_insert_with(Instant::now).elapsed();
        let is_idle = self.options.until_idle.is_some_and(|idle| lasted >= idle);
        if !error.may_pass() || is_idle || self.client.shared.closed.is_cancelled() {
            return Err(error);
        }
        if fetching.trouble.as_ref() != Some(&error) {
            tracing::warn!("waiting to receive from {}: {error}", self.queue.queue);
            fetching.trouble = Some(error);
        }
        self.pause().await;
        Ok(())
    }

    /// Waits until no handler runs, and the node has every verdict.
    async fn wait_until_idle(&self) -> Permit {
        let all = self.activity.clone().acquire_many_owned(permits(&self.options)).await.ok();
        self.client.flush().await;
        all
    }

    fn share_out(&self, messages: Vec<Received>, ordered: bool) {
        let mut jobs = lock(&self.jobs);
        if self.options.concurrency.get() == 1 {
            jobs.extend((!messages.is_empty()).then_some(Job::Sequence(messages)));
        } else if ordered {
            jobs.extend(by_group(messages).into_iter().map(Job::Sequence));
        } else {
            jobs.extend(messages.into_iter().map(Job::One));
        }
    }
}

fn permits(options: &ConsumeOptions) -> u32 {
    u32::from(options.concurrency.get()) + COMMITTING
}

/// Each group's messages, in the order of their first ones.
fn by_group(messages: Vec<Received>) -> Vec<Vec<Received>> {
    let mut places: HashMap<std::result::Result<&str, &MachineName>, usize> = HashMap::new();
    let place_of_each: Vec<usize> = messages
        .iter()
        .map(|message| {
            let group = message.message.properties().group.as_deref().ok_or(&message.from);
            let next = places.len();
            *places.entry(group).or_insert(next)
        })
        .collect();
    let mut groups: Vec<Vec<Received>> = (0..places.len()).map(|_| Vec::new()).collect();
    for (message, place) in messages.into_iter().zip(place_of_each) {
        groups[place].push(message);
    }
    groups
}
