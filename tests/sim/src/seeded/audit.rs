//! The promises, checked over the whole ledger once everything has drained.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::{Class, OnError};

use super::ledger::{Copy, Ledger, Letter, Outcome};
use super::plan::{FIFO, FLEETING, Feature, GROUPED, PARKED, Plan, WORK};

pub(super) fn balance(plan: &Plan, ledger: &mut Ledger) {
    // One message of a transaction shows that all of it was stored.
    let is_seen = |copy: &Copy| copy.arrived || copy.dead_letters > 0;
    let seen = ledger.letters.iter().filter(|letter| letter.copies.iter().any(is_seen));
    let transactions: BTreeSet<usize> = seen.filter_map(|letter| letter.transaction).collect();
    for letter in &ledger.letters {
        let stored = matches!(letter.outcome, Outcome::Accepted(..))
            || letter.copies.iter().any(is_seen)
            || letter.transaction.is_some_and(|first| transactions.contains(&first));
        for copy in &letter.copies {
            check_ends(plan, ledger, letter, copy, stored);
        }
        let undisturbed = |copy: &Copy| !ledger.is_split(&copy.host, letter);
        if !letter.resent
            && !ledger.may_outlive_its_key(letter)
            && !ledger.is_split(&letter.sender, letter)
            && letter.copies.iter().all(undisturbed)
        {
            check_journals(plan, ledger, letter);
            check_receipts(ledger, letter);
        }
    }
    check_order(ledger);
    if ledger.amnesias.is_empty() && ledger.twin.is_none() {
        assert_eq!(ledger.money_found, ledger.money_minted, "the total of money changed");
    }
}

/// Nothing is lost, and nothing is doubled unless its receiver lost its memory and it is flagged.
fn check_ends(plan: &Plan, ledger: &Ledger, letter: &Letter, copy: &Copy, stored: bool) {
    let in_queue = copy.completions.len() + copy.other_ends;
    let ends = in_queue + copy.dead_letters;
    if stored && !may_be_lost(plan, ledger, letter, copy) {
        assert!(ends + copy.doubtful_ends > 0, "lost on its way to {}: {letter:?}", copy.host);
    }
    // Whoever resends a dead letter of unknown outcome has been told that it may be doubled.
    let resent_in_doubt = letter.resent && copy.host != letter.sender;
    if ledger.may_double_unflagged(&copy.host, letter)
        || ledger.may_outlive_its_key(letter)
        || resent_in_doubt
    {
        return;
    }
    // A sender with two histories may give up in one what it delivered in the other.
    let counted = if ledger.is_split(&letter.sender, letter) { in_queue } else { ends };
    let host_forgot = ledger.forgot(&copy.host, letter);
    let announced = if host_forgot { copy.flagged_ends } else { 0 };
    assert!(counted <= 1 + announced, "doubled on its way to {}: {letter:?}", copy.host);
    if copy.said_not_arrived
        && !letter.resent
        && !host_forgot
        && !ledger.is_split(&letter.sender, letter)
    {
        assert!(!copy.arrived, "seen on {}, but said not to have arrived: {letter:?}", copy.host);
    }
}

fn may_be_lost(plan: &Plan, ledger: &Ledger, letter: &Letter, copy: &Copy) -> bool {
    let dropped = letter.queue == WORK && plan.work.on_error == OnError::Drop;
    // Deleting a queue discards its messages.
    if dropped || letter.queue == FLEETING {
        return true;
    }
    if ledger.forgot(&copy.host, letter) && ledger.is_reported_lost(&copy.host, letter) {
        return true;
    }
    let properties = letter.message.properties();
    let has_timer = properties.time_to_reach_queue.or(properties.time_to_be_received).is_some();
    let can_die = has_timer
        || ![FIFO, PARKED].contains(&letter.queue)
        || plan.has(Feature::Operator)
        || plan.has(Feature::Quotas);
    // A restored sender still has what it had accepted before the snapshot, but not a dead letter
    // made since.
    ledger.amnesias.iter().any(|amnesia| {
        let kept = matches!(letter.outcome, Outcome::Accepted(_, at) if at < amnesia.since);
        amnesia.name == letter.sender && amnesia.until > letter.sent && (can_die || !kept)
    })
}

fn check_journals(plan: &Plan, ledger: &Ledger, letter: &Letter) {
    let kept_on = |host, copies| if ledger.short_of_room.contains(host) { 0 } else { copies };
    let remote = || letter.copies.iter().filter(|copy| copy.host != letter.sender);
    let certain = remote().filter(|copy| copy.arrived && copy.doubtful_ends == 0).count();
    let expected = match letter.message.properties().journal {
        true => kept_on(&letter.sender, certain)..=letter.copies.len(),
        false => 0..=0,
    };
    assert!(expected.contains(&letter.source_journal_copies), "wrong source journal: {letter:?}");
    if letter.queue == FIFO && plan.has(Feature::Journals) {
        for copy in &letter.copies {
            let expected = kept_on(&copy.host, copy.completions.len())
                ..=(copy.completions.len() + copy.doubtful_ends).min(1);
            assert!(expected.contains(&copy.journal_copies), "wrong target journal: {letter:?}");
        }
    }
}

fn check_receipts(ledger: &Ledger, letter: &Letter) {
    let (Outcome::Accepted(id, _), [copy]) = (letter.outcome, &letter.copies[..]) else { return };
    let receipts = ledger.receipts.get(&id.to_string()).map_or(&[][..], Vec::as_slice);
    let classes: Vec<Class> = receipts.iter().map(|receipt| receipt.class).collect();
    let Some(admin_queue) = &letter.message.properties().admin_queue else {
        return assert_eq!(classes, [], "receipts that nobody asked for: {letter:?}");
    };
    for receipt in receipts.iter().filter(|receipt| receipt.host != letter.sender) {
        assert_eq!(receipt.from, letter.sender, "{receipt:?} has another's rights: {letter:?}");
    }
    if ledger.is_split(&admin_queue.host.name().parse().expect("a machine's name"), letter) {
        return;
    }
    let count = |class| classes.iter().filter(|found| **found == class).count();
    let (arrived, received) = (count(Class::Arrived), count(Class::Received));
    let failed = classes.len() - arrived - received;
    let is_complete = arrived >= usize::from(copy.arrived)
        && received >= copy.completions.len()
        && failed >= copy.dead_letters;
    let right = arrived <= 1 && received <= 1 && (is_complete || ledger.receipts_dropped);
    assert!(right, "wrong receipts {classes:?}: {letter:?}");
}

/// For one sender, queue, priority and delay; in an ordered queue, for one group.
fn check_order(ledger: &Ledger) {
    let mut last_completed = BTreeMap::new();
    for letter in ledger.letters.iter().filter(|letter| [FIFO, GROUPED].contains(&letter.queue)) {
        let properties = letter.message.properties();
        // A restored sender may deliver what it had given up before a message that it has forgotten.
        let forgotten = ledger.forgot(&letter.sender, letter);
        if letter.repeated || letter.resent || forgotten {
            continue;
        }
        for copy in letter.copies.iter().filter(|copy| keeps_its_place(ledger, letter, copy)) {
            // One of two clones may give a message up and go on, before the other delivers it.
            if copy.given_up && ledger.is_split(&letter.sender, letter) {
                continue;
            }
            let Some(&(asked, _)) = copy.completions.first() else { continue };
            let lane = (
                letter.stream,
                &copy.host,
                letter.queue,
                properties.priority,
                &properties.group,
                properties.delay,
            );
            if let Some((before, earlier)) = last_completed.insert(lane, (asked, letter)) {
                assert!(
                    before <= asked,
                    "out of order on {}: {letter:?} overtook {earlier:?}",
                    copy.host
                );
            }
        }
    }
}

/// Whether the order holds for the copy's first completion. If its receiver lost its memory, the
/// order holds only for messages that can have had no earlier end, and whose timers play no part.
fn keeps_its_place(ledger: &Ledger, letter: &Letter, copy: &Copy) -> bool {
    !ledger.is_split(&copy.host, letter)
        || ledger.twin.is_none()
            && letter.queue == FIFO
            && letter.message.properties().delay.is_none()
            && copy.doubtful_ends == 0
            && !copy.given_up
            && !ledger.is_reported_lost(&copy.host, letter)
}
