//! Noticing that messages have a link and still get no further.
//!
//! Only time with a link counts. So a machine that returns after days is not taken for stalled, and
//! a link that breaks again and again before anything has arrived is.

use std::collections::BTreeMap;

use waypost_api::{Host, LaneState, Period, Problem, USUALLY_EXPECTED_WITHIN};

use super::reasons::wait_reason;
use crate::cx::Cx;
use crate::directory;
use crate::links::Links;
use crate::senders::Senders;

/// A shorter wait may be no more than a slow disk or a lost packet.
const SHORTEST_STALL: Period = Period::seconds(30);

/// The hosts for which messages wait, and how far each has got.
#[derive(Default)]
pub(crate) struct Stalls(BTreeMap<Host, Watch>);

#[derive(Default)]
struct Watch {
    /// The messages delivered in this run, and then the bytes that unfinished transfers have sent.
    /// The highest is kept, since bytes that are sent a second time are no progress.
    furthest: (u64, u64),
    /// For how long messages have had a link since `furthest` last rose.
    without_progress: Period,
}

impl Stalls {
    /// Looks at each linked host for which messages wait. It is called once in each `interval`.
    pub(crate) fn sample(&mut self, interval: Period, senders: &Senders, links: &Links, cx: &Cx) {
        let state = cx.state();
        let backlogs = &state.derived.outgoing_bytes;
        self.0.retain(|host, _| backlogs.get(host).is_some_and(|bytes| *bytes > 0));
        for (host, _) in backlogs.iter().filter(|(_, bytes)| **bytes > 0) {
            if directory::member(host, cx).and_then(|peer| links.link_to(&peer)).is_none() {
                continue;
            }
            let lanes = state.lanes_to(host, None);
            let mut reached = (0, 0);
            for activity in lanes.iter().map(|lane| senders.activity(*lane)) {
                reached.0 += activity.delivered_total;
                reached.1 += activity.transfer.map_or(0, |transfer| transfer.sent_bytes);
            }
            let is_sending =
                |lane| wait_reason(lane, senders, links, cx).state() == LaneState::Sending;
            let watch = self.0.entry(host.clone()).or_default();
            // Messages that are held up by something else have that as their problem.
            if reached > watch.furthest || !lanes.into_iter().any(is_sending) {
                *watch = Watch { furthest: reached, without_progress: Period::ZERO };
            } else {
                watch.without_progress.0 += interval.0;
            }
        }
    }

    /// A machine that may be away for days must still make progress within the usual time.
    pub(crate) fn problems(&self, cx: &Cx) -> Vec<Problem> {
        let state = cx.state();
        let problem = |(host, watch): (&Host, &Watch)| {
            let expected = directory::expected_within(&directory::member(host, cx)?, state);
            let period = watch.without_progress;
            let lanes = state.lanes_to(host, None);
            let messages: u64 = lanes.iter().map(|lane| state.backlogs[lane].count).sum();
            let is_stalled =
                messages > 0 && period > expected.clamp(SHORTEST_STALL, USUALLY_EXPECTED_WITHIN);
            is_stalled.then(|| Problem::Stalled { host: host.clone(), messages, period })
        };
        self.0.iter().filter_map(problem).collect()
    }
}
