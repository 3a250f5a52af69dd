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

use waypost_api::{Error, MachineName};

pub(crate) use self::dispatcher::Dispatcher;
pub(crate) use self::executor::{DueOrder, Executor};
pub(crate) use self::reporter::Reporter;
pub(crate) use self::roster::Roster;
use crate::cx::{Cx, Task};
use crate::io::{Capabilities, Capability, LinkId};
use crate::wire::fleet::FleetFrame;

/// Both sides of the fleet, since a node can be a member of one hub and the hub of other members.
#[derive(Default)]
pub(crate) struct Fleet {
    pub(crate) reporter: Reporter,
    pub(crate) roster: Roster,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) executor: Executor,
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
}
