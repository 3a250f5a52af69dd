//! `waypost reload`

use crate::context::Context;
use crate::outcome::{Outcome, notice};

pub(crate) async fn run(context: &Context) -> anyhow::Result<Outcome> {
    match context.client().await?.reload_settings().await?.as_slice() {
        [] => notice("reloaded the settings"),
        keys => notice(format!(
            "reloaded the settings, except for these keys, which need a restart: {}",
            keys.join(", ")
        )),
    }
    Ok(Outcome::Done)
}
