//! What the settings file declares, and commands therefore must not change.

use std::fmt::Display;

use waypost_api::{Error, ErrorCode, MachineName};

use super::hosts::{lane_host, member};
use crate::cx::Cx;
use crate::io::DeclaredPeer;

/// Refuses a change to `what`. The next reload or start would undo that change, and could thereby
/// open a queue that was closed.
pub(crate) fn refuse_declared(what: impl Display) -> Error {
    let text = format!(
        "{what} is declared in the node's settings file, waypost.toml; change it there and run \
         `waypost reload`"
    );
    Error::new(ErrorCode::Forbidden, text)
}

/// The declared peers, with aliases resolved. This machine is left out, so that one file can serve
/// both ends of a link.
pub(crate) fn declared_peers(cx: &Cx) -> impl Iterator<Item = (MachineName, &DeclaredPeer)> {
    cx.env.config.peers.iter().filter_map(|(name, declared)| {
        Some((member(&lane_host(&name.clone().into(), cx), cx)?, declared))
    })
}

/// What the settings file says about the machine `name`, if anything.
pub(crate) fn declared_peer<'a>(name: &MachineName, cx: &'a Cx) -> Option<&'a DeclaredPeer> {
    // If a machine is also declared under an alias, the later table is the one in force.
    declared_peers(cx).filter(|(peer, _)| peer == name).last().map(|(_, declared)| declared)
}
