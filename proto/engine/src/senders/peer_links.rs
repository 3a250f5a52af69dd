//! What the senders know about the links: which one leads to each peer, and its slots.

use waypost_api::MachineName;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;
use waypost_storage::{Epoch, Map};

use super::slots::Slots;
use crate::cx::{Env, Event, Task};
use crate::directory;
use crate::io::{Capabilities, Capability, LinkId};
use crate::wire::link::Frame;

/// The links that are up, as `Event::LinkUp` and `Event::LinkDown` have told.
///
/// Invariant: each link in `by_peer` has its slots and its capabilities.
#[derive(Default)]
pub(super) struct PeerLinks {
    by_peer: Map<MachineName, LinkId>,
    slots: Map<LinkId, Slots>,
    capabilities: Map<LinkId, Capabilities>,
    /// The life of the store of each peer that has told it.
    lives: Map<LinkId, Epoch>,
}

impl PeerLinks {
    pub(super) fn add(&mut self, peer: MachineName, link: LinkId, capabilities: Capabilities) {
        let replaced = self.by_peer.insert(peer, link);
        assert!(replaced.is_none(), "a peer's link goes down before its next comes up");
        self.slots.insert(link, Slots::default());
        self.capabilities.insert(link, capabilities);
    }

    /// Forgets a link, and returns the lanes that were open on it.
    pub(super) fn remove(&mut self, peer: &MachineName, link: LinkId) -> Vec<BacklogId> {
        let removed = self.by_peer.swap_remove(peer);
        assert_eq!(removed, Some(link), "only a link that is up goes down");
        let slots = self.slots.swap_remove(&link).expect("a link that is up has slots");
        self.capabilities.swap_remove(&link);
        self.lives.swap_remove(&link);
        slots.open_lanes().collect()
    }

    pub(super) fn link_to(&self, peer: &MachineName) -> Option<LinkId> {
        self.by_peer.get(peer).copied()
    }

    /// Whether both ends of a link that is up have `capability`.
    pub(super) fn has(&self, link: LinkId, capability: Capability) -> bool {
        self.capabilities[&link].contains(capability)
    }

    pub(super) fn set_life(&mut self, link: LinkId, life: Epoch) {
        if self.capabilities.get(&link).is_some_and(|both| both.contains(Capability::Kept)) {
            self.lives.insert(link, life);
        }
    }

    /// The life of the peer's store. `None` if the peer does not report what it has finished with,
    /// or if `lane` keeps no copies because it returns dead letters and receipts.
    pub(super) fn life_for(&self, link: LinkId, lane: BacklogId, state: &State) -> Option<Epoch> {
        self.lives
            .get(&link)
            .copied()
            .filter(|_| !directory::lane_key(lane, state).queue.is_system())
    }

    /// `None` if the link has gone down.
    pub(super) fn slots(&mut self, link: LinkId) -> Option<&mut Slots> {
        self.slots.get_mut(&link)
    }

    pub(super) fn on_opening(&mut self, link: LinkId, lane: BacklogId, env: &mut Env) {
        self.change_slots(link, |slots| slots.on_opening(lane), env);
    }

    pub(super) fn on_answered(&mut self, link: LinkId, lane: BacklogId, env: &mut Env) {
        self.change_slots(link, |slots| slots.on_answered(lane), env);
    }

    /// Frees the lane's slot, and tells the link and the receiver, unless the link has gone down.
    pub(super) fn close_lane(&mut self, link: LinkId, lane: BacklogId, env: &mut Env) {
        if self.slots.contains_key(&link) {
            env.emit(Event::LaneClosed { link, lane });
            self.change_slots(link, |slots| slots.on_closed(lane), env);
            env.send_frame(link, Frame::Close { lane: lane.0 });
        }
    }

    /// Any change may let the next lane in line open.
    fn change_slots(&mut self, link: LinkId, change: impl FnOnce(&mut Slots), env: &mut Env) {
        let slots = self.slots(link).expect("a lane's round ends when its link goes down");
        change(slots);
        if slots.has_line() {
            env.schedule.now(Task::Slots(link));
        }
    }

    pub(super) fn open_lanes(&self, link: LinkId) -> impl Iterator<Item = BacklogId> {
        self.slots.get(&link).into_iter().flat_map(Slots::open_lanes)
    }

    pub(super) fn has_slot(&self, link: LinkId, lane: BacklogId) -> bool {
        self.slots.get(&link).is_some_and(|slots| slots.is_open(lane))
    }

    pub(super) fn slots_in_use(&self) -> usize {
        self.slots.values().map(Slots::open_count).sum()
    }
}
