//! Which of a commit's sends may have been made before, unknown to this node.

use waypost_api::Message;

use crate::cx::Cx;

/// The sends that are flagged as possibly doubled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doubling {
    None,
    /// The node has lost idempotency keys, so a key that looks new may be a repeat.
    ThoseWithKeys,
    /// The transaction settles a flagged message, whose first delivery may have made the same sends.
    All,
}

impl Doubling {
    pub(super) fn of(settles_flagged_message: bool, cx: &Cx) -> Self {
        if settles_flagged_message {
            Self::All
        } else if cx.state().lineage.may_lack_keys(cx.env.config.key_window, cx.storage.clock()) {
            Self::ThoseWithKeys
        } else {
            Self::None
        }
    }

    pub(super) fn covers(self, message: &Message) -> bool {
        match self {
            Self::None => false,
            Self::ThoseWithKeys => message.properties().key.is_some(),
            Self::All => true,
        }
    }
}
