//! For how long another machine may be without a link before that is a problem.

use waypost_api::{Error, FleetTarget, MachineName, Period, Reply, USUALLY_EXPECTED_WITHIN};
use waypost_storage::record::Change;
use waypost_storage::state::{FleetChange, State};

use super::groups::{is_in_group, members_of};
use crate::cx::Cx;

/// The machine's own time, or else the longest among its groups, or else the usual one.
pub(crate) fn expected_within(machine: &MachineName, state: &State) -> Period {
    let expected = &state.fleet.expected;
    let of_groups = || {
        // Groups sort after machines.
        let groups = expected.iter().rev().map_while(|(target, within)| match target {
            FleetTarget::Group(group) => Some((group, *within)),
            FleetTarget::Machine(_) => None,
        });
        let own = groups.filter(|(group, _)| is_in_group(machine, group, state));
        own.map(|(_, within)| within).max()
    };
    let own = expected.get(&FleetTarget::Machine(machine.clone())).copied();
    own.or_else(of_groups).unwrap_or(USUALLY_EXPECTED_WITHIN)
}

/// Sets the time for a machine or a group, or with `None` takes it back.
pub(crate) fn set_expected(
    target: &FleetTarget,
    within: Option<Period>,
    cx: &mut Cx,
) -> Result<Reply, Error> {
    if let FleetTarget::Group(group) = target {
        members_of(group, cx.state())?;
    }
    if within.is_some_and(|within| within > Period::MAX) {
        return Err(Error::invalid("the expected time goes up to 100 years"));
    }
    let change = FleetChange::Expected { target: target.clone(), within };
    cx.storage.record(Change::Fleet(change));
    Ok(Reply::Done)
}
