//! Who is a member: inviting, joining and revoking.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use waypost_api::{Command, Host, MachineName, NodeCommand};

use super::asker::{Asker, ask};
use super::extract::{Json, Path};
use super::problem::{Answer, Problem, json};
use crate::Invitation;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Invitee {
    name: MachineName,
    /// Where it will reach this machine.
    via: Option<Host>,
    /// Give a machine that was invited before a new key, which shuts out the old one.
    #[serde(default)]
    replace: bool,
    /// Give a member a new key. The old one works until the new one is used.
    #[serde(default)]
    renew: bool,
    /// The new machine starts with its link to this one metered.
    #[serde(default)]
    metered: bool,
    /// The machine takes orders from this one.
    #[serde(default)]
    managed: bool,
}

#[derive(Serialize, ToSchema)]
struct Invited {
    /// The secret file's text.
    invitation: String,
}

/// Admit a new machine
#[utoipa::path(post, path = "/v1/invitations", tag = "network", request_body = Invitee,
    responses((status = OK, description = "Its invitation", body = Invited)))]
pub(super) async fn invite(asker: Asker, Json(invitee): Json<Invitee>) -> Answer {
    let Invitee { name, via, replace, renew, metered, managed } = invitee;
    if renew && metered {
        return Err(Problem::invalid(
            "`metered` is for a new machine; set a member's terms instead",
        ));
    }
    let command = match (renew, replace) {
        (false, _) => NodeCommand::Invite { name, via, replace },
        (true, false) => NodeCommand::Renew { name, via },
        (true, true) => return Err(Problem::invalid("give only one of `renew` and `replace`")),
    };
    let text = ask!(asker, Command::Node(command), Invitation);
    let invitation = Invitation::parse(&text).map_err(waypost_api::Error::from)?;
    let invitation = if metered { invitation.metered() } else { invitation };
    let invitation = if managed { invitation.managed() } else { invitation };
    json(&Invited { invitation: invitation.to_text() })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Joining {
    invitation: String,
    /// This node is a copy of another, and gives up that identity.
    #[serde(default)]
    cloned: bool,
}

/// Join the network that an invitation is for
#[utoipa::path(post, path = "/v1/join", tag = "network", request_body = Joining,
    responses((status = NO_CONTENT, description = "The node runs under its new name")))]
pub(super) async fn join(asker: Asker, Json(joining): Json<Joining>) -> Answer {
    let invitation = joining.invitation.into();
    let cloned = joining.cloned;
    asker.done(Command::Node(NodeCommand::Join { invitation, cloned })).await
}

/// Shut every key of a machine out of the whole network
#[utoipa::path(delete, path = "/v1/peers/{name}/keys", tag = "network",
    params(("name" = MachineName, Path)), responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn revoke_keys(asker: Asker, Path(name): Path<MachineName>) -> Answer {
    asker.done(Command::Node(NodeCommand::Revoke(name))).await
}
