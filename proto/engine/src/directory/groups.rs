//! Named groups of machines, for sending one message to many.

use std::collections::BTreeSet;

use waypost_api::{Error, ErrorCode, GroupView, MachineName, Reply, limits};
use waypost_storage::record::Change;
use waypost_storage::state::State;

use super::declared::refuse_declared;
use crate::cx::Cx;

pub(crate) fn members_of<'a>(
    group: &MachineName,
    state: &'a State,
) -> Result<&'a [MachineName], Error> {
    state.groups.get(group).map(Vec::as_slice).ok_or_else(|| {
        let text = format!("there is no group {group}; see `waypost group list`");
        Error::new(ErrorCode::NotFound, text)
    })
}

/// Gives the groups in the node's settings file their declared members.
pub(crate) fn declare_groups(cx: &mut Cx) {
    for (name, members) in cx.env.config.groups.clone() {
        let members = Vec::from_iter(members);
        match cx.state().groups.get(&name) {
            Some(present) if *present == members => continue,
            Some(_) => {
                tracing::warn!("group {name} had other members, and now gets those of waypost.toml")
            }
            None => {}
        }
        cx.storage.record(Change::Group { name, members });
    }
}

pub(crate) fn is_in_group(machine: &MachineName, group: &MachineName, state: &State) -> bool {
    // The members are stored in order.
    state.groups.get(group).is_some_and(|members| members.binary_search(machine).is_ok())
}

/// Replaces a group's members. With no members, the group is deleted.
pub(crate) fn set_group(
    name: &MachineName,
    members: &[MachineName],
    cx: &mut Cx,
) -> Result<Reply, Error> {
    if members.len() > limits::DESTINATIONS {
        let text = format!("a group has at most {} members", limits::DESTINATIONS);
        return Err(Error::invalid(text));
    }
    if members.is_empty() {
        members_of(name, cx.state())?;
    }
    let distinct: BTreeSet<MachineName> = members.iter().cloned().collect();
    if cx.env.config.groups.get(name).is_some_and(|declared| *declared != distinct) {
        return Err(refuse_declared(format!("group {name}")));
    }
    let members = distinct.into_iter().collect();
    cx.storage.record(Change::Group { name: name.clone(), members });
    Ok(Reply::Done)
}

/// Adds and removes members in one step, so that two operators cannot undo each other's change.
pub(crate) fn change_group(
    name: &MachineName,
    add: &[MachineName],
    remove: &[MachineName],
    cx: &mut Cx,
) -> Result<Reply, Error> {
    let before = cx.state().groups.get(name).into_iter().flatten();
    let mut members: BTreeSet<MachineName> = before.chain(add).cloned().collect();
    for machine in BTreeSet::from_iter(remove) {
        if !members.remove(machine) {
            let text = format!("{machine} is not in the group {name}; see `waypost group list`");
            return Err(Error::new(ErrorCode::NotFound, text));
        }
    }
    set_group(name, &Vec::from_iter(members), cx)
}

pub(crate) fn list_groups(state: &State) -> Vec<GroupView> {
    let groups = state.groups.iter();
    groups
        .map(|(name, members)| GroupView { name: name.clone(), members: members.clone() })
        .collect()
}
