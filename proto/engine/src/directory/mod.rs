//! Name resolution: from an address to the queue or lane that its messages go to.
//!
//! These functions own nothing. They read the durable state and the settings, and only those for
//! groups and expected times change anything.

mod declared;
mod expected;
mod groups;
mod hosts;
mod lanes;
mod queues;
mod targets;

pub(crate) use declared::{declared_peer, declared_peers, refuse_declared};
pub(crate) use expected::{expected_within, set_expected};
pub(crate) use groups::{
    change_group, declare_groups, is_in_group, list_groups, members_of, set_group,
};
pub(crate) use hosts::{aliases_of, is_here, lane_host, member};
pub(crate) use lanes::{is_paused, lane_key, wants_to_send};
pub(crate) use queues::{check_move_target, local_path, queue, quota_left, quota_left_by_messages};
pub(crate) use targets::{Target, route, target, targets};
