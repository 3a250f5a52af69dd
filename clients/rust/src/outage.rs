//! Telling the node that this program has paused, because something that it needs is down.

use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::Duration;

use waypost_api::text::{cut, escaped};
use waypost_api::{Command, OutageReport, limits};

use crate::{Address, Client, lock};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Shows in the node's status why a program has paused, and times its next tries.
///
/// [`Client::consume`] has one of its own. This is for a program that takes messages by hand, or
/// reads no queue. The report outlasts a restart of the node, and ends when this value is dropped.
#[derive(Debug)]
pub struct Outage {
    client: Client,
    id: u64,
    queue: Option<Address>,
    next_pause: Mutex<Duration>,
}

impl Client {
    /// An outage that is not reported yet. `queue` is the queue that the program reads, if any.
    pub fn outage(&self, queue: Option<Address>) -> Outage {
        let id = self.shared.calls_made.fetch_add(1, Ordering::Relaxed);
        Outage { client: self.clone(), id, queue, next_pause: Mutex::new(FIRST_PAUSE) }
    }
}

impl Outage {
    /// Shows `reason` in place of any earlier one, and logs it if it is new. It is cut to 1 KiB.
    pub fn report(&self, reason: impl ToString) {
        let reason = cut(&reason.to_string(), limits::OUTAGE_BYTES).to_owned();
        // The lock is held until the command is queued, so that the node hears the last word last.
        let mut reports = lock(&self.client.shared.outages);
        if reports.get(&self.id).is_some_and(|report| report.reason == reason) {
            return;
        }
        let shown = escaped(&reason);
        let queue = self.queue.clone();
        let report = OutageReport { id: self.id, queue, reason, detached: None };
        reports.insert(self.id, report.clone());
        self.client.tell(Command::ReportOutage(report));
        drop(reports);
        tracing::warn!("paused{}, because something is down: {shown}", self.activity());
    }

    /// Waits before the next try: 250 ms at first, then twice as long each time, up to 10 s.
    pub async fn back_off(&self) {
        let pause = *lock(&self.next_pause);
        *lock(&self.next_pause) = LONGEST_PAUSE.min(2 * pause);
        tokio::time::sleep(pause).await;
    }

    /// Withdraws the report, if there is one, and starts the back-off afresh.
    pub fn end(&self) {
        *lock(&self.next_pause) = FIRST_PAUSE;
        let mut reports = lock(&self.client.shared.outages);
        if reports.remove(&self.id).is_some() {
            self.client.tell(Command::EndOutage { id: self.id, detached: false });
        }
    }

    /// The reason that is reported now.
    pub fn reason(&self) -> Option<String> {
        lock(&self.client.shared.outages).get(&self.id).map(|report| report.reason.clone())
    }

    fn activity(&self) -> String {
        self.queue.as_ref().map_or(String::new(), |queue| format!(" reading {}", queue.queue))
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.end();
    }
}
