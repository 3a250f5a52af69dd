//! Validating a commit's settles, and reserving disk space for them.

use std::sync::Arc;

use waypost_api::{Commit, Error, LeaseId, Settle, Verdict};
use waypost_storage::{Purpose, Stall, Step};

use super::cost::{MAX_REFUSALS, SendCost, SettleEffects};
use crate::cx::{Client, Cx};
use crate::queues::{Queues, SettleCost};

/// The result of validating a commit's settles. Those that are not refused can be carried out.
pub(super) struct ValidatedSettles {
    pub(super) refused: Vec<(LeaseId, Error)>,
    pub(super) effects: SettleEffects,
}

impl ValidatedSettles {
    /// `own` are the settles of `commit` for this node's leases. An error refuses the whole commit.
    pub(super) fn validate(
        commit: &Commit,
        own: &[Settle],
        client: &Arc<Client>,
        queues: &mut Queues,
        cx: &mut Cx,
    ) -> Step<Self> {
        let mut refused = Vec::new();
        // In chunks, so that the refusals of a huge commit take bounded memory.
        for chunk in own.chunks(MAX_REFUSALS) {
            refused.extend(queues.validate_settles(client, chunk, cx));
            if refused.len() > MAX_REFUSALS {
                return Err(refused.swap_remove(0).1.into());
            }
        }
        let cost = queues.cost_of_settles(own, cx);
        SendCost::default().check(cost.total())?;
        if !commit.settles.is_empty() {
            reserve_space(own, cost, &mut refused, cx)?;
        }
        // Only in a transaction is it certain that the sends come with the removals.
        let is_exchange = commit.mode.is_all_or_nothing()
            && commit.sends.iter().any(|sending| !sending.messages.is_empty());
        let freed_bytes = if is_exchange { queues.bytes_completed_by(own, cx) } else { 0 };
        Ok(Self { refused, effects: SettleEffects { written_bytes: cost.total(), freed_bytes } })
    }
}

/// On a full disk, histories and receipts are left out first. Then the verdicts that keep their
/// message are refused, so that the space for removals is never used up.
fn reserve_space(
    settles: &[Settle],
    cost: SettleCost,
    refused: &mut Vec<(LeaseId, Error)>,
    cx: &mut Cx,
) -> Step<()> {
    let mut reserve =
        |bytes, purpose| Stall::split_refusal(cx.storage.reserve_space(bytes, purpose));
    if cost.reports > 0 && reserve(cost.total(), Purpose::Rearrange)?.is_ok() {
        return Ok(());
    }
    if cost.changes > 0
        && let Err(full) = reserve(cost.removals + cost.changes, Purpose::Exchange)?
    {
        let keeping = settles
            .iter()
            .filter(|settle| !matches!(settle.verdict, Verdict::Complete | Verdict::Release));
        refused.extend(keeping.map(|settle| (settle.lease, full.clone())).take(MAX_REFUSALS + 1));
        if refused.len() > MAX_REFUSALS {
            return Err(full.into());
        }
    }
    cx.storage.reserve_space(cost.removals, Purpose::Drain)
}
