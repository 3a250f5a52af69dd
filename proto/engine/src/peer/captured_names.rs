//! An alias must not be a member's name, or it would capture the messages for that member.
//!
//! An alias can be older than the member, and a node of version 0.1.0 made its former name an alias
//! of itself. So an alias goes as soon as a member of that name shows up.

use waypost_api::{Error, Host, IncidentKind, MachineName, NodeCommand};
use waypost_storage::record::Change;

use crate::engine::Engine;
use crate::wire::link::Frame;

impl Engine {
    /// Refuses to invite a new machine under an alias, which would capture that machine's messages
    /// until it first connects.
    pub(crate) fn check_invited_name(&self, command: &NodeCommand) -> Result<(), Error> {
        let NodeCommand::Invite { name, replace: false, .. } = command else { return Ok(()) };
        match self.state.aliases.get(&Host::from(name.clone())) {
            Some(target) => Err(Error::invalid(format!(
                "{name} is an alias of {target}, which would get the new machine's messages; \
                 choose another name, or first run `waypost peer alias {name} --remove`"
            ))),
            None => Ok(()),
        }
    }

    /// Asks the inviter whether any alias of this machine is a member's name.
    pub(super) fn ask_about_own_aliases(&mut self) {
        let inviter = self.config.inviter.as_ref().and_then(|(name, _)| self.link_to(name));
        let Some(link) = inviter else { return };
        for alias in self.aliases_of(self.state.name()) {
            if let Some(name) = self.member(&alias).filter(|_| alias.port().is_none()) {
                self.send_frame(link, &Frame::Where(name));
            }
        }
    }

    /// `name` has turned out to be a member's.
    pub(super) fn drop_alias_of_member(&mut self, name: &MachineName) {
        let alias = Host::from(name.clone());
        let Some(target) = self.state.aliases.get(&alias).cloned() else { return };
        self.record(Change::Alias { alias, name: None });
        let text = format!(
            "{name} is a member's name, and was also an alias of {target} here; the alias is now \
             removed, but messages that were sent to {name} before have gone to {target}"
        );
        self.report(IncidentKind::Clone, text);
    }
}
