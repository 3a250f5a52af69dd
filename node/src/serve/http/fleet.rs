//! The fleet: the machines for which this node is the hub.

use serde::Deserialize;
use utoipa::ToSchema;
use waypost_api::{
    Command, FleetCommand, FleetReply, FleetTarget, MachineName, MachineView, Period,
};

use super::asker::{Asker, ask, wrong_reply};
use super::extract::{Json, Path};
use super::problem::{Answer, json};

pub(super) async fn machines(asker: &Asker) -> Answer<Vec<MachineView>> {
    match ask!(asker, Command::Fleet(FleetCommand::List), Fleet) {
        FleetReply::Machines(machines) => Ok(machines),
        _ => Err(wrong_reply()),
    }
}

/// List every machine that this node has invited or that reports to it
#[utoipa::path(get, path = "/v1/fleet", tag = "fleet",
    responses((status = OK, description = "The worst first", body = Vec<MachineView>)))]
pub(super) async fn list_fleet(asker: Asker) -> Answer {
    json(&machines(&asker).await?)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Expected {
    /// Without it, the setting is taken back.
    within: Option<Period>,
}

/// Say for how long a machine may be without a link
#[utoipa::path(put, path = "/v1/fleet/{name}/expected", tag = "fleet",
    params(("name" = MachineName, Path)), request_body = Expected,
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn expect_machine(
    asker: Asker,
    Path(name): Path<MachineName>,
    Json(Expected { within }): Json<Expected>,
) -> Answer {
    let target = FleetTarget::Machine(name);
    asker.done(Command::Fleet(FleetCommand::Expect { target, within })).await
}

/// Say for how long the members of a group may be without a link
#[utoipa::path(put, path = "/v1/groups/{name}/expected", tag = "fleet",
    params(("name" = MachineName, Path)), request_body = Expected,
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn expect_group(
    asker: Asker,
    Path(name): Path<MachineName>,
    Json(Expected { within }): Json<Expected>,
) -> Answer {
    let target = FleetTarget::Group(name);
    asker.done(Command::Fleet(FleetCommand::Expect { target, within })).await
}
