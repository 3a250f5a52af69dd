//! The hub's record of its members: who is invited, when each was last seen, and its latest report.

use std::collections::BTreeMap;

use waypost_api::wire::malformed;
use waypost_api::{Error, Health, MachineName, Period, Timestamp};
use waypost_storage::record::Change;
use waypost_storage::state::{FleetChange, MemberRecord};
use waypost_storage::{Purpose, SteadyTime};

use crate::cx::{Cx, Task};

/// After a crash, a member that was linked counts as last seen up to this much too early.
const ROLL_CALL_INTERVAL: Period = Period::seconds(5 * 60);
/// One member's reports are written to the log at most this often, however many it sends.
const STORE_INTERVAL: Period = Period::seconds(1);
/// The most kinds of problem in a report, and the longest kind or version.
const MOST_KINDS: usize = 48;
const LONGEST_WORD_BYTES: usize = 32;
/// The room that the disk must have for a member's record. No record is larger.
const RECORD_BYTES: u64 = 4 << 10;

/// What the hub knows about its members besides the stored [`MemberRecord`]s.
#[derive(Default)]
pub(crate) struct Roster {
    /// The generation of each machine's latest invitation. The node keeps these with its keys.
    invited: BTreeMap<MachineName, u64>,
    /// When a report of each linked member was last written to the log.
    stored_at: BTreeMap<MachineName, SteadyTime>,
}

impl Roster {
    pub(super) fn on_invited(&mut self, machines: Vec<(MachineName, u64)>) {
        self.invited.extend(machines);
    }

    /// The invited machines, each with the generation of its latest invitation.
    pub(crate) fn invited(&self) -> &BTreeMap<MachineName, u64> {
        &self.invited
    }

    pub(super) fn on_link_up(&mut self, peer: &MachineName, cx: &mut Cx) {
        let known = cx.state().fleet.members.get(peer).cloned();
        if known.is_some() || cx.env.config.is_hub {
            let record = known.unwrap_or_default();
            store(seen(peer, MemberRecord { linked: true, ..record }, cx), cx);
        }
    }

    pub(super) fn on_link_down(&mut self, peer: &MachineName, cx: &mut Cx) {
        self.stored_at.remove(peer);
        if let Some(record) = cx.state().fleet.members.get(peer).cloned() {
            store(seen(peer, MemberRecord { linked: false, ..record }, cx), cx);
        }
    }

    /// Keeps a report that `peer` made when its clock showed `their_now`.
    pub(super) fn on_report(
        &mut self,
        peer: &MachineName,
        their_now: Timestamp,
        mut health: Health,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        check(&health)?;
        let now = cx.env.now;
        if let Some(oldest) = &mut health.oldest_outgoing_at {
            let age = their_now.0.saturating_sub(oldest.0);
            *oldest = Timestamp(now.wall.0.saturating_sub(age));
        }
        let report = Some((now.wall, health));
        let change = seen(peer, MemberRecord { linked: true, report, ..Default::default() }, cx);
        if self.stored_at.get(peer).is_some_and(|at| now.steady.since(*at) < STORE_INTERVAL) {
            cx.storage.record_in_memory(Change::Fleet(change));
        } else {
            self.stored_at.insert(peer.clone(), now.steady);
            store(change, cx);
        }
        Ok(())
    }

    /// Records that the linked members are still there, for as long as there are any.
    pub(super) fn call_roll(&self, cx: &mut Cx) {
        if cx.state().fleet.members.values().any(|member| member.linked) {
            store(FleetChange::RollCall(cx.env.now.wall), cx);
        }
    }
}

fn seen(name: &MachineName, record: MemberRecord, cx: &Cx) -> FleetChange {
    let record = Box::new(MemberRecord { last_seen: cx.env.now.wall, ..record });
    FleetChange::Member { name: name.clone(), record }
}

/// Nothing waits for these changes, and a full disk is not made fuller for their sake.
fn store(change: FleetChange, cx: &mut Cx) {
    cx.env.schedule.at(cx.env.now.steady + ROLL_CALL_INTERVAL, Task::RollCall);
    if cx.storage.disk_has_room(RECORD_BYTES, Purpose::Rearrange) {
        cx.with_lazy_sync(|cx| cx.storage.record(Change::Fleet(change)));
    } else {
        cx.storage.record_in_memory(Change::Fleet(change));
    }
}

/// Admits only short, plain words, which are safe in a terminal, a log and a metric's label.
fn check(health: &Health) -> Result<(), Error> {
    let is_word = |word: &String| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte);
        (1..=LONGEST_WORD_BYTES).contains(&word.len()) && word.bytes().all(is_plain)
    };
    let kinds = &health.problems;
    if kinds.len() <= MOST_KINDS && kinds.keys().all(is_word) && is_word(&health.version) {
        return Ok(());
    }
    Err(malformed("a report has too many problems, or a word that is too long or not plain"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn health(version: &str, kinds: impl IntoIterator<Item = String>) -> Health {
        let problems = kinds.into_iter().map(|kind| (kind, 1)).collect();
        Health { version: version.into(), problems, ..Health::default() }
    }

    #[test]
    fn a_report_holds_only_a_few_plain_words() {
        let kinds = |count| (0..count).map(|number: usize| format!("kind_{number}"));
        assert_eq!(check(&health("1.2.0-rc.1+a", kinds(MOST_KINDS))), Ok(()));
        assert!(check(&health("1.2.0", kinds(MOST_KINDS + 1))).is_err());
        let too_long = "x".repeat(LONGEST_WORD_BYTES + 1);
        for word in ["", "<b>", "a\"b", "a\nb", "\u{1b}[2J", "é", &too_long] {
            assert!(check(&health(word, [])).is_err(), "{word:?}");
            assert!(check(&health("1.2.0", [word.to_owned()])).is_err(), "{word:?}");
        }
    }
}
