//! Whether a client may settle or renew a lease. Nothing here changes anything.

use waypost_api::{
    Caller, Error, ErrorCode, LeaseId, Period, QueuePath, Settle, Subqueue, Verdict,
};
use waypost_storage::backlog::BacklogId;

use super::leases::{Grant, Leases};
use super::retry::path_of;
use crate::cx::Cx;
use crate::{access, directory};

/// Checks the length that a take or a renewal asks for.
pub(super) fn lease_period(period: Period) -> Result<(), Error> {
    if period == Period::ZERO {
        return Err(Error::invalid("a lease of no length would end at once; give a duration"));
    }
    Ok(())
}

/// Returns the settles that cannot be carried out, in their order.
pub(super) fn settles<'a>(
    caller: &Caller,
    settles: impl IntoIterator<Item = &'a Settle>,
    leases: &Leases,
    cx: &Cx,
) -> Vec<(LeaseId, Error)> {
    // Neighbouring settles are mostly of one grant, whose rights are then checked once.
    let mut allowed_grant = None;
    let mut check = |settle: &Settle| {
        let (grant, _) = leases.find(settle.lease).ok_or_else(lease_lost)?;
        if allowed_grant != Some(grant.first()) {
            may_use(caller, grant, cx)?;
            allowed_grant = Some(grant.first());
        }
        check_verdict(grant.terms().backlog, &settle.verdict, cx)
    };
    settles.into_iter().filter_map(|settle| Some((settle.lease, check(settle).err()?))).collect()
}

/// A lease may be used by whoever may receive from its queue, except that another machine may use
/// only the leases that it took itself.
pub(super) fn may_use(caller: &Caller, grant: &Grant, cx: &Cx) -> Result<(), Error> {
    let terms = grant.terms();
    if matches!(caller, Caller::Machine(_)) && *caller != terms.consumer.caller {
        return Err(lease_lost());
    }
    access::may_receive(caller, &path_of(terms.backlog, cx.state()).name, cx)
}

/// Checks that the subqueue to which a verdict moves its message can take it.
fn check_verdict(backlog: BacklogId, verdict: &Verdict, cx: &Cx) -> Result<(), Error> {
    let subqueue = match verdict {
        Verdict::Move { subqueue } => subqueue.clone(),
        Verdict::Poison { .. } => Some(Subqueue::poison()),
        _ => return Ok(()),
    };
    let name = &path_of(backlog, cx.state()).name;
    if name.is_system() {
        let text = "a system queue has no subqueues; complete or release the message";
        return Err(Error::invalid(text));
    }
    directory::check_move_target(&QueuePath { name: name.clone(), subqueue }, cx)
}

pub(super) fn lease_lost() -> Error {
    let text = "the lease is lost: it ran out, the node restarted, or the message was removed; \
                a message that is still queued will be delivered again";
    Error::new(ErrorCode::LeaseLost, text)
}
