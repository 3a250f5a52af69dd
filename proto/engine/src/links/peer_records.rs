//! The stored peer table, and keeping aliases from capturing a member's name.
//!
//! An alias with a member's name would capture the messages for that member. The alias can be older
//! than the member, and a node of version 0.1.0 made its former name an alias of itself. So an alias
//! is removed as soon as a member of that name shows up.

use waypost_api::{Host, IncidentKind, MachineName};
use waypost_storage::record::Change;
use waypost_storage::state::{PeerRecord, State};

use super::connections::Connections;
use crate::cx::Cx;
use crate::directory;
use crate::wire::link::Frame;

/// Applies `change` to the record of `name`, or to an empty one, and stores the result if it differs.
pub(crate) fn change_peer(name: &MachineName, change: impl FnOnce(&mut PeerRecord), cx: &mut Cx) {
    let stored = cx.state().peers.get(name);
    let mut record = stored.cloned().unwrap_or_default();
    change(&mut record);
    if stored != Some(&record) {
        cx.storage.record(Change::Peer { name: name.clone(), record: Some(record) });
    }
}

pub(super) fn is_blocked(name: &MachineName, state: &State) -> bool {
    state.peers.get(name).is_some_and(|record| record.blocked)
}

/// Whether an operator or an invitation has set the address of `name`.
pub(super) fn has_set_address(name: &MachineName, state: &State) -> bool {
    state.peers.get(name).is_some_and(|record| record.address.is_some())
}

/// Whether `name` invited this node.
pub(super) fn is_inviter(name: &MachineName, state: &State) -> bool {
    state.peers.get(name).is_some_and(|record| record.inviter)
}

/// Asks the inviter where each alias of this machine is. An answer shows it to be a member's name.
pub(super) fn ask_about_own_aliases(connections: &mut Connections, cx: &Cx) {
    let Some((inviter, _)) = &cx.env.config.inviter else { return };
    let Some(link) = connections.link_to(inviter) else { return };
    for alias in directory::aliases_of(cx.state().name(), cx.state()) {
        if alias.port().is_none()
            && let Some(name) = directory::member(&alias, cx)
        {
            connections.send(link, &Frame::Where(name));
        }
    }
}

/// Removes the alias `name`, if there is one, since a member has turned out to have that name.
pub(super) fn drop_alias_of_member(name: &MachineName, cx: &mut Cx) {
    let alias = Host::from(name.clone());
    let Some(target) = cx.state().aliases.get(&alias).cloned() else { return };
    cx.storage.record(Change::Alias { alias, name: None });
    let text = format!(
        "{name} is a member's name, and was also an alias of {target} here; the alias is now \
         removed, but messages that were sent to {name} before have gone to {target}"
    );
    cx.storage.report_incident(IncidentKind::Clone, text);
}
