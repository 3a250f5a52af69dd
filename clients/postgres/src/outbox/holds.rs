//! The destinations that the node refuses for now. Their rows wait in the table, and others pass.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use waypost_client::Outage;

use super::row::Route;

const RETRY_AFTER: Duration = Duration::from_secs(2);

struct Hold {
    retry_at: Instant,
    cause: String,
}

/// Invariant: the status shows a reason exactly while there is a hold.
pub(super) struct Holds {
    all: BTreeMap<Route, Hold>,
    outage: Outage,
}

impl Holds {
    pub(super) fn new(outage: Outage) -> Self {
        Self { all: BTreeMap::new(), outage }
    }

    pub(super) fn hold(&mut self, route: Route, cause: String) {
        self.all.insert(route, Hold { retry_at: Instant::now() + RETRY_AFTER, cause });
        self.show();
    }

    /// The destinations and groups of the routes that are not yet to be tried again.
    pub(super) fn resting(&self) -> (Vec<&str>, Vec<&str>) {
        let now = Instant::now();
        let resting = self.all.iter().filter(|(_, hold)| hold.retry_at > now);
        resting.map(|(route, _)| (&*route.destination, &*route.group)).unzip()
    }

    /// Ends the holds that were due at `time`, since a try after that has met none of their rows
    /// or has sent them.
    pub(super) fn end_those_due(&mut self, time: Instant) {
        self.all.retain(|_, hold| hold.retry_at > time);
        self.show();
    }

    fn show(&self) {
        let Some((route, Hold { cause, .. })) = self.all.first_key_value() else {
            return self.outage.end();
        };
        let more = match self.all.len() - 1 {
            0 => String::new(),
            count => format!(" and for {count} more"),
        };
        self.outage.report(format!("rows for {route}{more} wait, while others go on: {cause}"));
    }
}
