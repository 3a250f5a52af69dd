//! Named groups of machines.

use std::collections::BTreeSet;

use waypost_api::{Error, ErrorCode, GroupView, MachineName, Reply, limits};
use waypost_storage::record::Change;

use crate::engine::Engine;

impl Engine {
    pub(crate) fn set_group(
        &mut self,
        name: &MachineName,
        members: &[MachineName],
    ) -> Result<Reply, Error> {
        if members.len() > limits::DESTINATIONS {
            return Err(Error::invalid(format!(
                "a group has at most {} members",
                limits::DESTINATIONS
            )));
        }
        if members.is_empty() && !self.state.groups.contains_key(name) {
            return Err(no_group(name));
        }
        let members: BTreeSet<MachineName> = members.iter().cloned().collect();
        self.record(Change::Group { name: name.clone(), members: members.into_iter().collect() });
        Ok(Reply::Done)
    }

    pub(crate) fn change_group(
        &mut self,
        name: &MachineName,
        add: &[MachineName],
        remove: &[MachineName],
    ) -> Result<Reply, Error> {
        let before = self.state.groups.get(name).into_iter().flatten();
        let mut members: BTreeSet<&MachineName> = before.chain(add).collect();
        let unwanted: BTreeSet<&MachineName> = remove.iter().collect();
        if let Some(stranger) = unwanted.into_iter().find(|machine| !members.remove(machine)) {
            let text = format!("{stranger} is not in the group {name}; see `waypost group list`");
            return Err(Error::new(ErrorCode::NotFound, text));
        }
        self.set_group(name, &members.into_iter().cloned().collect::<Vec<_>>())
    }

    pub(crate) fn list_groups(&self) -> Vec<GroupView> {
        self.state
            .groups
            .iter()
            .map(|(name, members)| GroupView { name: name.clone(), members: members.clone() })
            .collect()
    }
}

pub(super) fn no_group(name: &MachineName) -> Error {
    Error::new(ErrorCode::NotFound, format!("there is no group {name}; see `waypost group list`"))
}
