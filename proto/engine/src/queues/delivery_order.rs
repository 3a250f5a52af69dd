//! Which page of a backlog holds the next message to hand out.
//!
//! Ordered takes skip the messages of a *busy* group: one of whose messages is leased to an ordered
//! take, or waits in `;retry`. A busy group may have a million messages queued, and walking past
//! them for every take would be too slow. So each page is looked through once. If messages of a busy
//! group are left in it, the page is *parked* under that group, and is looked at again only when
//! the group is free.

use std::collections::btree_map::Entry as MapEntry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use waypost_storage::backlog::Backlog;
use waypost_storage::{Position, SmallMap};

/// How many searches by label keep their place while nobody waits for them, for the next take.
const IDLE_SEARCHES: usize = 16;

/// An ordering group, as in [`waypost_storage::backlog::Entry::group`].
pub(super) type Group = u32;

/// How many messages of each busy group were skipped in one page.
pub(super) type Skipped = BTreeMap<Group, u32>;

/// Whether a take respects ordering groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TakeOrder {
    /// It takes any free message, and keeps no group busy.
    Unordered,
    /// It skips busy groups, and its leases keep their groups busy.
    Ordered,
}

/// The groups that ordered leases and fences hold, with the number of holds. No count is zero.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct HeldGroups(BTreeMap<Group, u32>);

impl HeldGroups {
    pub(super) fn add(&mut self, group: Group) {
        *self.0.entry(group).or_default() += 1;
    }

    /// Whether `group` is held, or has a message in the queue's subqueue `retry`.
    pub(super) fn is_busy(&self, group: Group, retry: Option<&Backlog>) -> bool {
        self.0.contains_key(&group)
            || retry.is_some_and(|retry| retry.retrying_groups.contains_key(&group))
    }
}

/// One backlog's held groups, and how far each kind of take has come through its pages.
#[derive(Default)]
pub(super) struct DeliveryOrder {
    held: HeldGroups,
    /// `None` while nothing has been looked through. An idle queue then costs little memory.
    cursors: Option<Box<Cursors>>,
}

#[derive(Default)]
struct Cursors {
    /// For the takes without a filter.
    plain: PageCursor,
    /// A label's cursor stays for at least as long as a take waits for that label.
    by_label: BTreeMap<String, PageCursor>,
    /// The labels for which no take waits any more, longest idle first.
    idle_labels: VecDeque<String>,
}

impl DeliveryOrder {
    /// The cursor for takes by `label` or for plain takes, and the groups that are held.
    pub(super) fn cursor(&mut self, label: Option<&String>) -> (&mut PageCursor, &HeldGroups) {
        let cursors = &mut **self.cursors.get_or_insert_default();
        let Some(label) = label else { return (&mut cursors.plain, &self.held) };
        cursors.idle_labels.retain(|idle| idle != label);
        (cursors.by_label.entry(label.clone()).or_default(), &self.held)
    }

    pub(super) fn held(&self) -> &HeldGroups {
        &self.held
    }

    /// Notes that the last take that waited for `label` has left.
    pub(super) fn retire_label(&mut self, label: &String) {
        let Some(Cursors { by_label, idle_labels, .. }) = self.cursors.as_deref_mut() else {
            return;
        };
        if by_label.contains_key(label) && !idle_labels.contains(label) {
            idle_labels.push_back(label.clone());
        }
        if idle_labels.len() > IDLE_SEARCHES
            && let Some(stalest) = idle_labels.pop_front()
        {
            by_label.remove(&stalest);
        }
    }

    /// Adds a hold on `group`, for an ordered lease or a fence.
    pub(super) fn hold(&mut self, group: Group) {
        self.held.add(group);
    }

    /// Takes away one hold on `group`. Returns whether that was the last.
    pub(super) fn release(&mut self, group: Group) -> bool {
        let MapEntry::Occupied(mut holds) = self.held.0.entry(group) else {
            panic!("group {group} is released more often than it was held");
        };
        *holds.get_mut() -= 1;
        if *holds.get() > 0 {
            return false;
        }
        holds.remove();
        self.unpark(group);
        true
    }

    /// Has every cursor return to the pages parked under `group`, which may be free now.
    pub(super) fn unpark(&mut self, group: Group) {
        self.cursors().for_each(|cursor| cursor.unpark(group));
    }

    /// Has every cursor look at `page` again, because it has a new or newly free message.
    pub(super) fn reopen(&mut self, page: Position) {
        for cursor in self.cursors().filter(|cursor| page < cursor.unseen_from) {
            cursor.reopened.insert(page);
        }
    }

    /// Forgets all cursors, once the backlog is empty. Fences may still hold groups.
    pub(super) fn reset_cursors(&mut self) {
        self.cursors = None;
    }

    /// How many messages plain takes have skipped in groups that are still busy.
    pub(super) fn skipped_messages(&self, retry: Option<&Backlog>) -> u64 {
        let parked = self.cursors.iter().flat_map(|cursors| &cursors.plain.parked);
        let busy = parked.filter(|(group, _)| self.held.is_busy(**group, retry));
        busy.flat_map(|(_, pages)| pages.values()).map(|count| u64::from(*count)).sum()
    }

    fn cursors(&mut self) -> impl Iterator<Item = &mut PageCursor> {
        let cursors = self.cursors.as_deref_mut().into_iter();
        cursors.flat_map(|all| std::iter::once(&mut all.plain).chain(all.by_label.values_mut()))
    }
}

/// How far one kind of take has come through a backlog. Pages are named by their keys.
///
/// Invariant: a page with a free message that these takes may want is unseen, reopened, or parked
/// under that message's group. A free group with parked pages has the first of them in `freed`.
#[derive(Default)]
pub(super) struct PageCursor {
    /// No page with this key or a higher one has been looked through.
    unseen_from: Position,
    /// Pages below `unseen_from` that may have a message that nobody has looked at.
    reopened: BTreeSet<Position>,
    /// For each group that was busy: the pages where it was skipped, with how many messages.
    parked: BTreeMap<Group, BTreeMap<Position, u32>>,
    /// The first parked page of each group that has become free.
    freed: BTreeSet<(Position, Group)>,
    /// Messages whose label was read and does not match. Those of the latest page are kept after
    /// it is finished, since each arrival reopens that page.
    pub(super) unwanted: PositionSet,
}

impl PageCursor {
    fn unpark(&mut self, group: Group) {
        if let Some((page, _)) = self.parked.get(&group).and_then(BTreeMap::first_key_value) {
            self.freed.insert((*page, group));
        }
    }

    /// Reopens every parked page, for a take that skips no group.
    pub(super) fn unpark_all(&mut self) {
        let parked = std::mem::take(&mut self.parked);
        self.reopened.extend(parked.into_values().flat_map(BTreeMap::into_keys));
        self.freed.clear();
    }

    /// The first page that may have a free message. It may no longer be among `pages`.
    pub(super) fn next_page<Page>(
        &mut self,
        pages: &SmallMap<Position, Page>,
        is_busy: impl Fn(Group) -> bool,
    ) -> Option<Position> {
        // A group that is busy again is unparked again when it is next free.
        while self.freed.first().is_some_and(|(_, group)| is_busy(*group)) {
            self.freed.pop_first();
        }
        let unseen = pages.range(self.unseen_from..).next().map(|(key, _)| *key);
        let freed = self.freed.first().map(|(page, _)| *page);
        [self.reopened.first().copied(), freed, unseen].into_iter().flatten().min()
    }

    /// Notes that `page` has been looked through, and that only the `skipped` messages are left.
    ///
    /// A freed group that has nothing left in this page moves on to its next parked page. That way
    /// a group's parked pages are visited one at a time, and only while the group stays free.
    pub(super) fn finish_page(&mut self, page: Position, skipped: Skipped) {
        self.reopened.remove(&page);
        self.unseen_from = self.unseen_from.max(page + 1);
        self.unwanted.forget_before(page);
        let freed_here = (page, Group::MIN)..=(page, Group::MAX);
        while let Some(&(_, group)) = self.freed.range(freed_here.clone()).next() {
            self.freed.remove(&(page, group));
            if !skipped.contains_key(&group)
                && let Some(pages) = self.parked.get_mut(&group)
            {
                pages.remove(&page);
                if pages.is_empty() {
                    self.parked.remove(&group);
                }
                self.unpark(group);
            }
        }
        for (group, count) in skipped {
            self.parked.entry(group).or_default().insert(page, count);
        }
    }
}

/// A set of positions, kept as the first and last of each range of consecutive ones.
#[derive(Default)]
pub(super) struct PositionSet(BTreeMap<Position, Position>);

impl PositionSet {
    /// Adds `position`, which must not be in the set.
    pub(super) fn insert(&mut self, position: Position) {
        debug_assert!(!self.contains(position));
        match self.0.range_mut(..position).next_back() {
            Some((_, last)) if *last + 1 == position => *last = position,
            _ => {
                self.0.insert(position, position);
            }
        }
    }

    pub(super) fn contains(&self, position: Position) -> bool {
        self.skip(position) != position
    }

    /// The position after the range that holds `position`, or `position` itself if none does.
    pub(super) fn skip(&self, position: Position) -> Position {
        match self.0.range(..=position).next_back() {
            Some((_, last)) if position <= *last => *last + 1,
            _ => position,
        }
    }

    /// Drops the ranges of the same priority that end before `position`.
    fn forget_before(&mut self, position: Position) {
        self.0.retain(|_, last| *last >= position || last.rank() != position.rank());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGES: [Position; 3] = [Position(10), Position(20), Position(30)];
    const GROUP: Group = 7;

    fn next_page(order: &mut DeliveryOrder, label: Option<&String>) -> Option<Position> {
        let pages = SmallMap::from_iter(PAGES.map(|key| (key, ())));
        let (cursor, held) = order.cursor(label);
        cursor.next_page(&pages, |group| held.is_busy(group, None))
    }

    /// Looks through every page that the cursor offers, and returns their keys.
    fn walk(order: &mut DeliveryOrder, label: Option<&String>, skipped: &Skipped) -> Vec<Position> {
        let mut visited = Vec::new();
        while let Some(page) = next_page(order, label) {
            order.cursor(label).0.finish_page(page, skipped.clone());
            visited.push(page);
        }
        visited
    }

    /// An order in which every page is parked under the held `GROUP`.
    fn all_parked() -> DeliveryOrder {
        let mut order = DeliveryOrder::default();
        order.hold(GROUP);
        assert_eq!(walk(&mut order, None, &Skipped::from([(GROUP, 5)])), PAGES);
        order
    }

    #[test]
    fn a_finished_page_is_offered_again_only_when_it_is_reopened() {
        let mut order = DeliveryOrder::default();
        assert_eq!(walk(&mut order, None, &Skipped::new()), PAGES);
        order.reopen(PAGES[1]);
        assert_eq!(walk(&mut order, None, &Skipped::new()), [PAGES[1]]);
    }

    #[test]
    fn parked_pages_return_in_order_when_the_last_hold_ends() {
        let mut order = all_parked();
        order.hold(GROUP);
        assert_eq!(order.skipped_messages(None), 15);
        assert!(!order.release(GROUP));
        assert_eq!(next_page(&mut order, None), None);
        assert!(order.release(GROUP));
        assert_eq!(order.skipped_messages(None), 0);
        assert_eq!(walk(&mut order, None, &Skipped::new()), PAGES);
    }

    #[test]
    fn a_group_that_is_busy_again_keeps_its_pages_parked() {
        let mut order = all_parked();
        order.release(GROUP);
        order.hold(GROUP);
        assert_eq!(next_page(&mut order, None), None);
        order.release(GROUP);
        assert_eq!(next_page(&mut order, None), Some(PAGES[0]));
    }

    #[test]
    fn an_unordered_take_gets_the_parked_pages() {
        let mut order = all_parked();
        order.cursor(None).0.unpark_all();
        assert_eq!(walk(&mut order, None, &Skipped::new()), PAGES);
    }

    #[test]
    fn resetting_the_cursors_keeps_the_holds() {
        let mut order = all_parked();
        order.reset_cursors();
        assert_eq!(next_page(&mut order, None), Some(PAGES[0]));
        assert!(order.held().is_busy(GROUP, None));
    }

    #[test]
    fn only_the_latest_idle_labels_keep_their_place() {
        let mut order = DeliveryOrder::default();
        let labels: Vec<String> = (0..=IDLE_SEARCHES).map(|number| number.to_string()).collect();
        for label in &labels {
            assert_eq!(walk(&mut order, Some(label), &Skipped::new()), PAGES);
            order.retire_label(label);
        }
        assert_eq!(next_page(&mut order, Some(&labels[0])), Some(PAGES[0]));
        assert_eq!(next_page(&mut order, Some(&labels[1])), None);
    }

    #[test]
    #[should_panic(expected = "released more often")]
    fn releasing_a_free_group_is_a_bug() {
        DeliveryOrder::default().release(GROUP);
    }

    #[test]
    fn a_position_set_skips_a_whole_range() {
        let mut set = PositionSet::default();
        [3, 4, 5, 9].into_iter().for_each(|position| set.insert(Position(position)));
        let skipped = [2, 3, 5, 6, 9].map(|position| set.skip(Position(position)).0);
        assert_eq!(skipped, [2, 6, 6, 6, 10]);
    }
}
