//! Random runs.

use waypost_sim::seeded;

#[test]
fn random_traffic_under_random_faults_keeps_every_promise() {
    let summary = seeded::run_many(0..200, 1);
    assert_eq!(summary.failures, [].into(), "replay one with `waypost-sim --seed N`");
    // A run in which nothing happens would pass too.
    for event in [
        "sends accepted",
        "sends refused: disk full",
        "sends refused: queue full",
        "messages drained from a full disk",
        "commits repeated",
        "repeated keys recognised",
        "messages read remotely",
        "failed attempts",
        "dead letters",
        "receipts",
        "receipts that waited for a closed queue",
        "journal copies",
        "look-ups",
        "changes of terms",
        "bodies uploaded",
        "ranges of bodies read",
        "transfers resumed",
        "money transfers tried",
        "store failures reported",
        "rollbacks reported",
        "losses reported",
        "copies sent again",
        "flagged messages seen",
        "clones reported",
    ] {
        assert!(summary.counts.contains_key(event), "no {event} in {:#?}", summary.counts);
    }
}

#[test]
fn a_seed_replays_exactly_and_another_seed_differs() {
    let first = seeded::run(7);
    assert_eq!(seeded::run(7), first);
    assert_ne!(seeded::run(8).fingerprint, first.fingerprint);
}

/// In these, a power cut takes back an expiry after a later message has been transmitted.
#[test]
fn a_skipped_message_that_comes_back_is_not_taken_for_delivered() {
    for seed in [648, 695] {
        assert_eq!(seeded::run_many(seed..seed + 1, 1).failures, [].into());
    }
}
