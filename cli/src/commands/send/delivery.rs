//! What becomes of messages after they are stored: delivered, waiting or given up.

use std::time::Duration;

use anyhow::{Context as _, bail};
use waypost_client::api::LaneView;
use waypost_client::{Client, Destination, Host, MessageId, Period, Priority, Timestamp};

use crate::outcome::{Outcome, notice};
use crate::output::{counted, word};
use crate::progress;

/// Enough for a machine nearby to answer, and little enough for a script that sends in a loop.
const BRIEF_WAIT: Duration = Duration::from_millis(500);
const LANES_NAMED: usize = 10;

/// A send that has been stored.
pub(super) struct Stored {
    pub(super) to: Destination,
    /// Its one message, or of several the last that was a repeat.
    pub(super) id: Option<MessageId>,
    pub(super) begun_at: Timestamp,
    /// Each priority has its own outgoing queue. `None` if it is not known which one to watch.
    pub(super) priority: Option<Priority>,
}

/// What ends the wait for an outgoing queue, besides the time limit.
#[derive(Clone, Copy, PartialEq)]
enum Until {
    Delivered,
    /// Also once it is known why the messages cannot leave.
    DeliveredOrBlocked,
}

/// When to ask the node where the message is.
#[derive(Clone, Copy, PartialEq)]
enum Trace {
    /// Only if an outgoing queue has given messages up since the send began.
    AfterLoss,
    /// This also finds a message that died before this send began, or in a local queue.
    Always,
}

impl Stored {
    /// Notes that the send repeated an idempotency key, so that its message is the earlier one with
    /// this `id`. That message may have been given up at any time since, and may have another priority.
    pub(super) fn repeats(&mut self, id: MessageId) {
        self.id = Some(id);
        self.begun_at = Timestamp::default();
        self.priority = None;
    }

    async fn watch(
        &self,
        client: &Client,
        wait: Duration,
        until: Until,
    ) -> waypost_client::Result<Vec<LaneView>> {
        let to = self.to.clone();
        let or_blocked = until == Until::DeliveredOrBlocked;
        match self.priority {
            Some(priority) => client.await_delivery_at(to, priority, wait, or_blocked).await,
            None => client.await_delivery(to, wait, or_blocked).await,
        }
    }

    /// Says what is left waiting, and why. The send has succeeded whatever this finds.
    pub(super) async fn mention_waiting(&self, client: &Client) {
        if matches!(&self.to, Destination::One(address) if address.host == Host::local()) {
            return;
        }
        // A node that has just gone away is not waited for.
        let asking = self.watch(client, BRIEF_WAIT, Until::DeliveredOrBlocked);
        if let Ok(Ok(lanes)) = tokio::time::timeout(4 * BRIEF_WAIT, asking).await {
            name_waiting(&lanes);
            if let Err(loss) = self.check_not_given_up(client, &lanes, Trace::AfterLoss).await {
                notice(format!("{loss:#}"));
            }
        }
    }

    pub(super) async fn await_delivery(
        &self,
        client: &Client,
        wait: Period,
    ) -> anyhow::Result<Outcome> {
        let waiting = self.watch(client, wait.into(), Until::Delivered);
        let lanes = match progress::during("waiting for delivery", waiting).await {
            Ok(lanes) => lanes,
            Err(error) => {
                notice(format!("stored, but not known to be delivered: {error}"));
                return Ok(Outcome::NotInTime);
            }
        };
        self.check_not_given_up(client, &lanes, Trace::Always).await?;
        Ok(if name_waiting(&lanes) { Outcome::NotInTime } else { Outcome::Done })
    }

    /// Fails if the message has become a dead letter, or may have. An empty outgoing queue alone does
    /// not prove delivery, because messages also leave it when they expire or are purged.
    async fn check_not_given_up(
        &self,
        client: &Client,
        lanes: &[LaneView],
        trace: Trace,
    ) -> anyhow::Result<()> {
        let begun_at = Some(self.begun_at);
        let lossy = lanes.iter().find(|lane| lane.last_given_up >= begun_at);
        if let Some(id) = self.id.filter(|_| trace == Trace::Always || lossy.is_some()) {
            let sightings = client.trace(id).await.context("stored, but cannot be traced")?;
            for sighting in sightings.iter().filter(|sighting| !sighting.outgoing) {
                if let Some(history) = &sighting.message.history
                    && let Some(reason) = history.reason
                {
                    let reason = word(reason);
                    let queue = &sighting.place.queue;
                    bail!(
                        "the message became a dead letter ({reason}), and is in {queue}; `waypost resend` sends it again"
                    );
                }
            }
            // What was given up was another message, if this one still waits there.
            let waits_in = |lane: &LaneView| {
                sightings.iter().any(|sighting| sighting.outgoing && sighting.place == lane.to)
            };
            if lossy.is_some_and(waits_in) {
                return Ok(());
            }
        }
        if let Some(lane) = lossy {
            bail!(
                "messages for {} were given up or redirected meanwhile, so delivery is not \
                 certain; see `waypost outgoing` and `waypost peek 'system$;deadletter' --table`",
                lane.to
            );
        }
        Ok(())
    }
}

/// Returns whether anything waits.
fn name_waiting(lanes: &[LaneView]) -> bool {
    let waiting: Vec<&LaneView> = lanes.iter().filter(|lane| lane.messages > 0).collect();
    for lane in waiting.iter().take(LANES_NAMED) {
        let why = if lane.reason.is_empty() { word(lane.state) } else { lane.reason.clone() };
        notice(format!(
            "stored; {} waiting for {}: {why}",
            counted(lane.messages, "message"),
            lane.to
        ));
    }
    if waiting.len() > LANES_NAMED {
        notice(format!(
            "and for {} more queues; see `waypost outgoing`",
            waiting.len() - LANES_NAMED
        ));
    }
    !waiting.is_empty()
}
