//! Receiving one message after another, fetched ahead in batches.

use std::time::Duration;
use std::vec;

use tokio::time::Instant;
use waypost_api::{Take, limits};

use crate::prefetch::{Prefetcher, ReceiveOptions};
use crate::{Address, Client, Filter, MessageId, Pending, Period, Received, Result};

/// A stream of messages from one queue.
///
/// When a message is failed or released, what was fetched ahead goes back too, so that the queue's
/// order holds. Dropping the receiver releases what it has not handed out.
#[derive(Debug)]
pub struct Receiver {
    client: Client,
    prefetcher: Prefetcher,
    fetched: vec::IntoIter<Received>,
    /// When the program began on the fetched messages, and how many they were.
    begun: Option<(Instant, usize)>,
    /// The take in flight, and how long it waits.
    taking: Option<(Pending<Vec<Received>>, Period)>,
    /// The program has put a message back, so the messages fetched behind it must go back too.
    /// This stays set until they have, even if the call that began releasing them is cancelled.
    must_give_back: bool,
}

impl Receiver {
    /// Waits for a message. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Result<Received> {
        loop {
            if let Some(message) = self.next_within(Period::MAX.into()).await? {
                return Ok(message);
            }
        }
    }

    /// Like [`Self::next`], but gives `None` after `wait`, which may be zero.
    pub async fn next_within(&mut self, wait: Duration) -> Result<Option<Received>> {
        let wait = Period::from(wait);
        let mut asked = false;
        let mut waiting_since = None;
        loop {
            self.must_give_back |= self.prefetcher.take_returned();
            if self.must_give_back {
                self.give_back().await;
            }
            if let Some(mut message) = self.fetched.find(|message| message.lease.is_held()) {
                message.hand_out();
                return Ok(Some(message));
            }
            if let Some((since, count)) = self.begun.take() {
                self.prefetcher.record_speed(count, since.elapsed());
            }
            let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
            if self.taking.is_none() {
                asked = true;
                self.ask(Period(wait.0.saturating_sub(waited.as_millis() as u64)));
            }
            let messages = self.answer(wait).await?;
            if messages.is_empty() && asked {
                return Ok(None);
            }
            self.begin(messages);
        }
    }

    /// Releases what was fetched and not handed out, and waits until the node has all verdicts.
    pub async fn close(mut self) {
        self.give_back().await;
    }

    fn ask(&mut self, wait: Period) {
        self.taking = Some((self.prefetcher.take_batch(wait), wait));
    }

    /// The answer to the take in flight, which is cut short if it would wait longer than `wait`.
    async fn answer(&mut self, wait: Period) -> Result<Vec<Received>> {
        let Some((taking, its_wait)) = &mut self.taking else { return Ok(Vec::new()) };
        if *its_wait > wait {
            taking.cancel();
        }
        let answer = taking.await;
        self.taking = None;
        answer
    }

    /// Makes `messages` the batch to hand out. A full batch suggests that the queue holds more, so
    /// the next take is sent at once.
    fn begin(&mut self, messages: Vec<Received>) {
        let bytes: u64 = messages.iter().map(|message| message.size).sum();
        let is_full_batch = messages.len() >= self.prefetcher.batch_size() as usize
            || bytes >= limits::BATCH_BYTES as u64 / 2;
        let alone = messages.iter().any(|message| message.alone);
        if is_full_batch && !alone && self.prefetcher.batch_size() > 1 {
            self.ask(Period::ZERO);
        }
        self.begun = (!messages.is_empty()).then(|| (Instant::now(), messages.len()));
        self.fetched = messages.into_iter();
    }

    async fn give_back(&mut self) {
        self.fetched = Vec::new().into_iter();
        self.begun = None;
        self.prefetcher.reset_batch_size();
        drop(self.answer(Period::ZERO).await);
        self.client.flush().await;
        self.must_give_back = false;
    }
}

impl Client {
    /// A stream of the queue's messages. Nothing is taken until the first one is asked for.
    pub fn receiver(&self, queue: Address, options: ReceiveOptions) -> Receiver {
        Receiver {
            client: self.clone(),
            // One batch is handed out while the next is fetched.
            prefetcher: Prefetcher::new(self.clone(), queue, &options, 2),
            fetched: Vec::new().into_iter(),
            begun: None,
            taking: None,
            must_give_back: false,
        }
    }

    /// The first message, or `None` after `wait`. For many messages, a [`Receiver`] is faster.
    pub async fn receive(&self, queue: &Address, wait: Duration) -> Result<Option<Received>> {
        self.receive_matching(queue, Filter::Any, wait).await
    }

    /// The message with this id, or `None` if it has not come after `wait`.
    pub async fn receive_by_id(
        &self,
        queue: &Address,
        id: MessageId,
        wait: Duration,
    ) -> Result<Option<Received>> {
        self.receive_matching(queue, Filter::Id(id), wait).await
    }

    /// The first message with this correlation id, or `None` after `wait`.
    pub async fn receive_by_correlation_id(
        &self,
        queue: &Address,
        correlation_id: &str,
        wait: Duration,
    ) -> Result<Option<Received>> {
        self.receive_matching(queue, Filter::CorrelationId(correlation_id.into()), wait).await
    }

    async fn receive_matching(
        &self,
        queue: &Address,
        filter: Filter,
        wait: Duration,
    ) -> Result<Option<Received>> {
        let take = Take { filter, wait: wait.into(), ..Take::one(queue.clone()) };
        Ok(self.take(take).await?.pop())
    }
}
