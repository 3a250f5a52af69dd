//! The outages that programs have reported. They are kept in memory only: a program that is still
//! paused after a restart of the node reports again.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use waypost_api::text::{cut, trimmed};
use waypost_api::{
    Address, Caller, Error, ErrorCode, OutageReport, OutageView, Period, Problem, TokenHash, limits,
};
use waypost_storage::SteadyTime;

use crate::cx::{Client, Cx};
use crate::io::ClientId;
use crate::{access, directory, queues};

const PROGRAM_BYTES: usize = 128;

/// Invariant: no reporter has more than [`limits::OUTAGES`].
#[derive(Default)]
pub(crate) struct Outages(BTreeMap<(Reporter, u64), Outage>);

/// Whose numbers name an outage, so that nobody can replace or end another's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reporter {
    Connection(ClientId),
    /// The holders of a token or, without one, this machine's own programs.
    Detached(Option<TokenHash>),
}

struct Outage {
    program: String,
    queue: Option<Address>,
    reason: String,
    since: SteadyTime,
    /// When the lease of a detached outage ends.
    until: Option<SteadyTime>,
}

impl Outages {
    pub(crate) fn report(
        &mut self,
        client: &Client,
        report: &OutageReport,
        cx: &Cx,
    ) -> Result<(), Error> {
        let now = cx.env.now.steady;
        let OutageReport { id, queue, reason, detached } = report;
        let lease = detached.as_ref().map(|detached| detached.lease);
        if lease.is_some_and(|lease| lease > limits::LONGEST_OUTAGE_LEASE) {
            let longest = limits::LONGEST_OUTAGE_LEASE;
            let text = format!("an outage's lease is at most {longest}; report it again instead");
            return Err(Error::new(ErrorCode::Invalid, text));
        }
        let reporter = Reporter::of(client, detached.is_some());
        self.forget(reporter, |outage| !outage.is_current(now));
        let since = self.0.get(&(reporter, *id)).map(|earlier| earlier.since);
        if since.is_none() && self.0.range(reporter.keys()).count() >= limits::OUTAGES {
            let text = format!("{} outages are reported already; end some", limits::OUTAGES);
            return Err(Error::new(ErrorCode::Busy, text));
        }
        let program = detached.as_ref().map_or(&*client.label, |detached| &detached.program);
        let localized = |address: &Address| match directory::is_here(&address.host, cx) {
            true => Address::local(address.queue.clone()),
            false => address.clone(),
        };
        let outage = Outage {
            program: cut(trimmed(program), PROGRAM_BYTES).into(),
            queue: queue.as_ref().map(localized),
            reason: cut(trimmed(reason), limits::OUTAGE_BYTES).into(),
            since: since.unwrap_or(now),
            until: lease.map(|lease| now + lease),
        };
        self.0.insert((reporter, *id), outage);
        Ok(())
    }

    pub(crate) fn end(&mut self, client: &Client, id: u64, is_detached: bool) {
        self.0.remove(&(Reporter::of(client, is_detached), id));
    }

    pub(crate) fn on_client_closed(&mut self, client: ClientId) {
        self.forget(Reporter::Connection(client), |_| true);
    }

    /// The outages that `caller` may see.
    pub(crate) fn list(&self, caller: &Caller, cx: &Cx) -> Vec<OutageView> {
        let is_visible = |outage: &&Outage| match &outage.queue {
            Some(address) => access::may_see(caller, &address.queue.name, cx.state()),
            None => !matches!(caller, Caller::Token(_)),
        };
        self.current(cx).filter(is_visible).map(|outage| outage.view(Some(caller), cx)).collect()
    }

    /// Without a `reader`, the problems have no reasons.
    pub(crate) fn problems(&self, reader: Option<&Caller>, cx: &Cx) -> Vec<Problem> {
        let problem = |outage: &Outage| {
            let view = outage.view(reader, cx);
            let period = Period::seconds(cx.env.now.wall.0.saturating_sub(view.since.0) / 1000);
            Problem::Unavailable { outage: view, period }
        };
        self.current(cx).map(problem).collect()
    }

    fn current(&self, cx: &Cx) -> impl Iterator<Item = &Outage> {
        let now = cx.env.now.steady;
        self.0.values().filter(move |outage| outage.is_current(now))
    }

    fn forget(&mut self, reporter: Reporter, is_over: impl Fn(&Outage) -> bool) {
        self.0.extract_if(reporter.keys(), |_, outage| is_over(outage)).for_each(drop);
    }
}

impl Reporter {
    fn of(client: &Client, is_detached: bool) -> Self {
        match &client.caller {
            _ if !is_detached => Self::Connection(client.id),
            Caller::Token(hash) => Self::Detached(Some(*hash)),
            Caller::Local(_) | Caller::Machine(_) => Self::Detached(None),
        }
    }

    fn keys(self) -> RangeInclusive<(Self, u64)> {
        (self, 0)..=(self, u64::MAX)
    }
}

impl Outage {
    fn is_current(&self, now: SteadyTime) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// The reason is a handler's error, and as private as those in a message's history.
    fn view(&self, reader: Option<&Caller>, cx: &Cx) -> OutageView {
        let may_read = reader.is_some_and(|reader| match &self.queue {
            Some(address) => queues::may_read_errors(reader, &address.queue.name, cx),
            None => matches!(reader, Caller::Local(_)),
        });
        OutageView {
            program: self.program.clone(),
            queue: self.queue.clone(),
            reason: may_read.then(|| self.reason.clone()),
            since: cx.env.now.wall_at(self.since),
        }
    }
}
