//! The listing of kept copies, and the problem that the status shows when some have given way.

use std::collections::BTreeMap;

use waypost_api::{Caller, Host, KeptView, Problem};

use crate::cx::Cx;
use crate::{access, directory};

/// The lanes that `caller` may see, and whose receivers report or have unfinished messages.
pub(crate) fn list_kept(caller: &Caller, cx: &Cx) -> Vec<KeptView> {
    let state = cx.state();
    let mut lanes: Vec<_> = state.keeping.iter().collect();
    lanes.retain(|(lane, keeping)| {
        (keeping.receiver.life.is_some() || state.has_unfinished(**lane))
            && access::may_see(caller, &directory::lane_key(**lane, state).queue, state)
    });
    lanes.sort_by_cached_key(|(lane, _)| (directory::lane_key(**lane, state), **lane));
    let views = lanes.into_iter().map(|(lane, keeping)| {
        let (key, copies) = (directory::lane_key(*lane, state), &state.backlogs[&keeping.copies]);
        KeptView {
            to: key.address(),
            priority: key.priority,
            kept: copies.count,
            kept_bytes: copies.bytes,
            oldest_kept_at: copies.oldest(),
            unprotected: keeping.unprotected.count(),
            unprotected_total: keeping.unprotected_total,
            resent_total: keeping.resent_total,
            lost_total: keeping.lost_total,
        }
    });
    views.collect()
}

/// One problem for each machine with unprotected messages, unless keeping is turned off.
pub(crate) fn unprotected(cx: &Cx) -> Vec<Problem> {
    let state = cx.state();
    let mut by_host: BTreeMap<Host, u64> = BTreeMap::new();
    for (lane, keeping) in &state.keeping {
        if cx.env.config.keep_bytes > 0 && !keeping.unprotected.is_empty() {
            let host = directory::lane_key(*lane, state).host.clone();
            *by_host.entry(host).or_default() += keeping.unprotected.count();
        }
    }
    by_host.into_iter().map(|(host, messages)| Problem::Unprotected { host, messages }).collect()
}
