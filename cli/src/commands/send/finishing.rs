//! `send --wait-finished`: waiting until the receiver has finished with what was sent.

use std::time::{Duration, Instant};

use anyhow::bail;
use waypost_client::api::FinishCounts;
use waypost_client::{Client, MessageId, Period};

use super::delivery::Stored;
use crate::outcome::{Outcome, notice};
use crate::output::counted;
use crate::progress;

/// Waits for delivery first. The node takes every message that it no longer holds for finished, so
/// only that wait can tell that one was discarded before it left.
pub(super) async fn wait(
    client: &Client,
    stored: &Stored,
    ids: &[MessageId],
    wait: Period,
) -> anyhow::Result<Outcome> {
    let begun = Instant::now();
    if stored.await_delivery(client, wait).await? == Outcome::NotInTime {
        return Ok(Outcome::NotInTime);
    }
    let wait = Duration::from(wait).saturating_sub(begun.elapsed());
    let waiting = client.await_finished(&stored.to, ids, wait);
    match progress::during("waiting for the receiver to finish", waiting).await {
        Ok(counts) => judge(counts),
        Err(error) => {
            notice(format!("delivered, but not known to be finished: {error}"));
            Ok(Outcome::NotInTime)
        }
    }
}

fn judge(counts: FinishCounts) -> anyhow::Result<Outcome> {
    let FinishCounts { outgoing, stored, dead, unknown, finished: _ } = counts;
    if dead > 0 {
        bail!(
            "the send has ended in {}; `waypost peek 'system$;deadletter' --table` says why",
            counted(dead, "dead letter")
        );
    }
    let unfinished = [
        (stored, "delivered, and not finished yet"),
        (outgoing, "waiting to be sent again; see `waypost outgoing`"),
        (
            unknown,
            "delivered, and not known to be finished: no copy is kept here, or the receiver is \
             too old to report",
        ),
    ];
    let mut outcome = Outcome::Done;
    for (count, state) in unfinished.into_iter().filter(|(count, _)| *count > 0) {
        notice(format!("{} {state}", counted(count, "message")));
        outcome = Outcome::NotInTime;
    }
    Ok(outcome)
}
