//! The fleet: members report to their hub, and the hub keeps track of them and gives them orders.
//!
//! | module | runs on | job |
//! |---|---|---|
//! | [`reporter`] | a member | decides when a report is due |
//! | [`roster`] | the hub | stores reports, and when each member was last seen |
//! | [`dispatcher`] | the hub | brings each order to its machines, and stores their answers |
//! | [`executor`] | a member | sees to it that each order is begun at most once, and answered |
//!
//! Orders do not travel on lanes, so no limit, pause or lowest priority holds them up, and no copy
//! of one is kept. A link carries one order at a time:
//!
//! ```text
//! hub                                  member
//!      ---------- OrderWaits --------->
//!      <------------ Fetch ------------   notes the time
//! syncs "sent"
//!      ------------ Order ------------>   syncs "begun" with the order's first effect
//!      <----------- Answer ------------
//! ```
//!
//! After a break the hub sends the same order again, and the member recognises it by its token.

mod dispatcher;
mod executor;
mod reporter;
mod roster;

use waypost_api::{Error, Health, MachineName, Reply};

use self::dispatcher::Dispatcher;
pub(crate) use self::executor::{DueOrder, Executor};
use self::reporter::Reporter;
pub(crate) use self::roster::Roster;
use crate::cx::{Cx, Task};
use crate::io::{Capabilities, Capability, LinkId};
use crate::wire::fleet::FleetFrame;

/// Both sides of the fleet, since a node can be a member of one hub and the hub of other members.
#[derive(Default)]
pub(crate) struct Fleet {
    reporter: Reporter,
    roster: Roster,
    dispatcher: Dispatcher,
    executor: Executor,
}

impl Fleet {
    pub(crate) fn on_link_up(
        &mut self,
        peer: &MachineName,
        link: LinkId,
        capabilities: Capabilities,
        cx: &mut Cx,
    ) {
        cx.env.schedule.now(Task::Health);
        self.roster.on_link_up(peer, cx);
        if capabilities.contains(Capability::Reports) {
            self.reporter.on_link_up(peer, link, cx);
        }
        if capabilities.contains(Capability::Orders) {
            self.dispatcher.on_link_up(peer, link, cx);
        }
    }

    pub(crate) fn on_link_down(&mut self, peer: &MachineName, link: LinkId, cx: &mut Cx) {
        self.roster.on_link_down(peer, cx);
        self.reporter.on_link_down(link);
        self.dispatcher.on_link_down(peer);
        self.executor.on_link_down(peer);
    }

    /// Handles a frame from `peer`. An error means that the peer has broken the protocol.
    pub(crate) fn on_frame(
        &mut self,
        peer: &MachineName,
        link: LinkId,
        frame: FleetFrame,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        match frame {
            FleetFrame::Report { now, health } => self.roster.on_report(peer, now, *health, cx),
            FleetFrame::OrderWaits => {
                self.executor.fetch(peer, link, cx);
                Ok(())
            }
            FleetFrame::Fetch => self.dispatcher.on_fetch(peer, cx),
            FleetFrame::Order(order) => self.executor.on_order(peer, order, cx),
            FleetFrame::Answer { token, outcome } => {
                self.dispatcher.on_answer(peer, token, outcome, cx)
            }
        }
    }

    // As a hub.

    pub(crate) fn roster(&self) -> &Roster {
        &self.roster
    }

    /// Lists machines that have been invited, each with the generation of its key.
    pub(crate) fn on_invited(&mut self, machines: Vec<(MachineName, u64)>) {
        self.roster.on_invited(machines);
    }

    /// Records that the linked members are still there.
    pub(crate) fn call_roll(&mut self, cx: &mut Cx) {
        self.roster.call_roll(cx);
    }

    /// Whether `machine` has a link that can carry orders.
    pub(crate) fn can_reach(&self, machine: &MachineName) -> bool {
        self.dispatcher.can_reach(machine)
    }

    /// Tells `machine`, if it is linked, that an order waits for it.
    pub(crate) fn announce_order(&mut self, machine: &MachineName, cx: &mut Cx) {
        self.dispatcher.announce(machine, cx);
    }

    // As a member.

    /// Reports to the hubs. `health` is called only if one is linked, since it walks all queues.
    pub(crate) fn report(&mut self, health: impl FnOnce(&Cx) -> Health, cx: &mut Cx) {
        if self.reporter.has_hub(cx) {
            self.reporter.report(&health(cx), cx);
        }
    }

    /// The orders to carry out, and the roster, which management commands consult.
    pub(crate) fn orders_and_roster(&mut self) -> (&mut Executor, &Roster) {
        (&mut self.executor, &self.roster)
    }

    /// The bulk job that an order has started has ended.
    pub(crate) fn on_order_job_ended(&mut self, result: Result<Reply, Error>, cx: &mut Cx) {
        self.executor.on_job_ended(result, cx);
    }

    pub(crate) fn check_invariants(&self, cx: &Cx) {
        self.dispatcher.check_invariants(cx);
    }
}
