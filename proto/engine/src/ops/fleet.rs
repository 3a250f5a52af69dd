//! The one view of the fleet: every machine, and how it is doing.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use waypost_api::{Error, ErrorCode, MachineName, MachineState, MachineView, Period, Timestamp};

use crate::cx::Cx;
use crate::directory;
use crate::fleet::Roster;
use crate::links::Links;
use crate::ops::peers;

/// The kinds of problem under which a machine takes or delivers no messages, or may have lost some.
const GRAVE_KINDS: [&str; 5] = ["disk_full", "store_limit", "incident", "damaged", "queue_faulted"];

/// Every machine that this node has invited or that reports to it, the worst first. A machine whose
/// keys are revoked is left out.
pub(crate) fn list(roster: &Roster, links: &Links, cx: &Cx) -> Vec<MachineView> {
    let state = cx.state();
    // These last linked before this node kept records of its members.
    let earlier = state.peers.iter().filter(|(_, peer)| cx.env.config.is_hub && peer.run.is_some());
    let recorded = state.fleet.members.keys().chain(earlier.map(|(name, _)| name));
    let names: BTreeSet<&MachineName> = roster.invited().keys().chain(recorded).collect();
    let is_member = |name: &&MachineName| {
        let shown = state.peers.get(*name).map(|peer| peer.generation);
        let generation = roster.invited().get(*name).copied().max(shown).unwrap_or_default();
        *name != state.name() && !links.is_revoked(name, generation)
    };
    let mut machines: Vec<MachineView> =
        names.into_iter().filter(is_member).map(|name| view(name, roster, links, cx)).collect();
    machines.sort_by_cached_key(|machine| {
        let is_grave = machine.problems.iter().any(|kind| GRAVE_KINDS.contains(&kind.as_str()));
        (machine.state, Reverse((is_grave, machine.problems.len())))
    });
    machines
}

fn view(name: &MachineName, roster: &Roster, links: &Links, cx: &Cx) -> MachineView {
    let state = cx.state();
    let now = cx.env.now.wall;
    let record = state.fleet.members.get(name);
    let report = record.and_then(|record| record.report.as_ref());
    let health = report.map(|(_, health)| health);
    let linked = links.link_to(name).is_some();
    let last_seen = if linked { Some(now) } else { record.map(|record| record.last_seen) };
    let has_linked =
        last_seen.is_some() || state.peers.get(name).is_some_and(|peer| peer.run.is_some());
    // The authority numbers an invitation by the second in which it is made.
    let invited_at = roster.invited().get(name).map(|second| Timestamp(Period::seconds(*second).0));
    let silent_since = last_seen.or(invited_at.filter(|_| !has_linked));
    let silence = Period(now.0.saturating_sub(silent_since.unwrap_or(cx.env.started_at).0));
    let expected_within = directory::expected_within(name, state);
    let is_overdue = !linked && silence >= expected_within;

    let mut problems: Vec<String> =
        health.into_iter().flat_map(|health| health.problems.keys().cloned()).collect();
    let machine_state = if !problems.is_empty() {
        MachineState::Faulty
    } else if is_overdue {
        MachineState::Overdue
    } else if linked {
        MachineState::Ok
    } else if has_linked {
        MachineState::Off
    } else {
        MachineState::Invited
    };
    if is_overdue {
        problems.push(if has_linked { "overdue" } else { "never_seen" }.into());
    }
    let groups = state.groups.keys().filter(|group| directory::is_in_group(name, group, state));
    MachineView {
        name: name.clone(),
        state: machine_state,
        problems,
        linked,
        last_seen,
        expected_within,
        groups: groups.cloned().collect(),
        waiting: peers::messages_waiting_for(name, state),
        sent_bytes: links.traffic(name).sent,
        received_bytes: links.traffic(name).received,
        reported_at: report.map(|(at, _)| *at),
        version: health.map(|health| health.version.clone()),
        queued: health.map(|health| health.queued),
        outgoing: health.map(|health| health.outgoing),
        oldest_outgoing_at: health.and_then(|health| health.oldest_outgoing_at),
        poison: health.map(|health| health.poison),
        dead_letters: health.map(|health| health.dead_letters),
        message_bytes: health.map(|health| health.message_bytes),
        managed: health.map(|health| health.managed),
        free_disk_bytes: health.and_then(|health| health.free_disk_bytes),
    }
}

/// Refuses a name that this node has never heard of, which is most likely misspelt.
pub(crate) fn check_known(name: &MachineName, roster: &Roster, cx: &Cx) -> Result<(), Error> {
    let state = cx.state();
    peers::check_other_machine(name, state)?;
    let is_addressed = state.derived.lanes.contains_key(&waypost_api::Host::from(name.clone()));
    if is_addressed || state.peers.contains_key(name) || roster.invited().contains_key(name) {
        return Ok(());
    }
    let text = format!("{} knows no machine {name}; see `waypost fleet`", state.name());
    Err(Error::new(ErrorCode::NotFound, text))
}
