//! Renewing leases, some of which other machines may have given.

use std::sync::Arc;

use waypost_api::{Error, LeaseId, Period, Reply};

use crate::cx::{Asker, Client, Cx};
use crate::links::Links;
use crate::ops::remote_calls::RemoteCalls;
use crate::queues::Queues;

/// The leases that a client wants to keep, and for how much longer.
#[derive(Clone, Copy)]
pub(crate) struct Renewal<'a> {
    pub(crate) leases: &'a [LeaseId],
    pub(crate) period: Period,
}

/// Renews leases, and answers with those that are lost once every machine concerned has replied.
pub(crate) fn renew(
    asker: Asker,
    client: &Arc<Client>,
    Renewal { leases, period }: Renewal<'_>,
    queues: &mut Queues,
    remote_calls: &mut RemoteCalls,
    links: &mut Links,
    cx: &mut Cx,
) -> Result<(), Error> {
    let is_own = |lease: &LeaseId| remote_calls.lender(&client.caller, *lease).is_none();
    let own: Vec<LeaseId> = leases.iter().copied().filter(is_own).collect();
    let lost = Reply::Lost(queues.renew(client, &own, period, cx)?);
    let foreign = remote_calls.foreign_renewals(&client.caller, leases, period);
    if foreign.is_empty() {
        cx.env.reply(asker, Ok(lost));
    } else {
        remote_calls.join(asker, lost, foreign, links, cx);
    }
    Ok(())
}
