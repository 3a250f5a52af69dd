//! Filling in what only the engine knows about a commit's messages.

use std::sync::Arc;

use waypost_api::{Commit, Properties};
use waypost_storage::SteadyTime;

use crate::cx::Cx;
use crate::directory;

/// Completes the properties of the commit's messages. It may be called again after a wait.
pub(super) fn prepare_messages(commit: &mut Commit, cx: &Cx) {
    let messages = commit.sends.iter_mut().flat_map(|sending| &mut sending.messages);
    for (index, message) in messages.enumerate() {
        // A delay counts from the moment of storing, so only the engine can make it end at an exact
        // time. Otherwise the time that commits spend on their way here would reorder messages.
        if let Some(due) = commit.delivery_times.get(&index) {
            message.properties_mut().delay = Some(SteadyTime(*due).since(cx.env.now.steady));
        }
        if let Some(properties) = &mut message.properties {
            name_this_machine(Arc::make_mut(properties), cx);
        }
    }
}

/// Spells out this machine's name, since another machine would take `localhost` to mean itself.
fn name_this_machine(properties: &mut Properties, cx: &Cx) {
    for address in [&mut properties.reply_to, &mut properties.admin_queue].into_iter().flatten() {
        if directory::is_here(&address.host, cx) {
            address.host = cx.state().name().clone().into();
        }
    }
}
