//! When a member reports to its hub: on each new link, and then when something has changed.
//!
//! Reports are paid for from an allowance that refills with time, so a busy member costs its hub and
//! its link a known amount. Changed counts may use only part of the allowance, which leaves the rest
//! for a problem that begins or ends.

use std::collections::BTreeMap;

use waypost_api::{Health, MachineName, Period};
use waypost_storage::SteadyTime;

use crate::cx::Cx;
use crate::io::{Config, LinkId};
use crate::wire::fleet::FleetFrame;
use crate::wire::link::Frame;

/// The allowance gains one report in this time.
const REFILL_TIME: Period = Period::seconds(60);
const METERED_REFILL_TIME: Period = Period::seconds(30 * 60);
/// How many reports in a row the allowance holds for changed counts, and for changed problems.
const COUNTS_BURST: u64 = 4;
const PROBLEMS_BURST: u64 = 10;
/// Other programs change the free space all the time, so only this share of it is news.
const FREE_DISK_STEP: u64 = 16;

/// The links that can carry reports. New settings can make any of their peers a hub of this node.
#[derive(Default)]
pub(super) struct Reporter(BTreeMap<LinkId, Peer>);

struct Peer {
    name: MachineName,
    /// What this link has last carried.
    told: Option<Health>,
    /// When the allowance is full again.
    refilled_at: SteadyTime,
}

impl Peer {
    /// A former manager stays one until it has been told that it no longer is.
    fn is_hub(&self, config: &Config) -> bool {
        config.inviter.as_ref().is_some_and(|(inviter, _)| *inviter == self.name)
            || config.is_managed_by(&self.name)
            || self.told.as_ref().is_some_and(|told| told.managed)
    }
}

impl Reporter {
    pub(super) fn on_link_up(&mut self, peer: &MachineName, link: LinkId, cx: &Cx) {
        self.0
            .insert(link, Peer { name: peer.clone(), told: None, refilled_at: cx.env.now.steady });
    }

    pub(super) fn on_link_down(&mut self, link: LinkId) {
        self.0.remove(&link);
    }

    /// Whether there is a hub to report to now.
    pub(super) fn has_hub(&self, cx: &Cx) -> bool {
        self.0.values().any(|peer| peer.is_hub(&cx.env.config))
    }

    /// Sends `health` to each hub for which it is news, as far as the allowance goes.
    pub(super) fn report(&mut self, health: &Health, cx: &mut Cx) {
        let now = cx.env.now;
        for (link, hub) in &mut self.0 {
            if !hub.is_hub(&cx.env.config) {
                continue;
            }
            let managed = cx.env.config.is_managed_by(&hub.name);
            let health = &Health { managed, ..health.clone() };
            let is_metered = cx.state().terms_with(&hub.name).in_force().metered;
            let refill_time = if is_metered { METERED_REFILL_TIME } else { REFILL_TIME };
            let burst = match &hub.told {
                Some(told)
                    if told.problems.keys().eq(health.problems.keys())
                        && told.managed == managed =>
                {
                    if !counts_differ(told, health) {
                        continue;
                    }
                    COUNTS_BURST
                }
                _ => PROBLEMS_BURST,
            };
            let refilled_at = hub.refilled_at.max(now.steady) + refill_time;
            if refilled_at.since(now.steady) > Period(burst * refill_time.0) {
                continue;
            }
            hub.refilled_at = refilled_at;
            hub.told = Some(health.clone());
            let report = FleetFrame::Report { now: now.wall, health: Box::new(health.clone()) };
            cx.env.send_frame(*link, Frame::Fleet(report));
        }
    }
}

fn counts_differ(told: &Health, now: &Health) -> bool {
    let disk_differs = match (told.free_disk_bytes, now.free_disk_bytes) {
        (Some(told), Some(now)) => told.abs_diff(now) > told / FREE_DISK_STEP,
        (told, now) => told != now,
    };
    disk_differs || *told != Health { free_disk_bytes: told.free_disk_bytes, ..now.clone() }
}
