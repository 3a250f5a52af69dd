use waypost_api::{
    Action, Class, Command, ErrorCode, OnError, Period, Properties, QueueSettings, Reply, Select,
    Take, Verdict,
};
use waypost_sim::{Node, World, address, bodies, minutes, seconds};

use super::{body, classes, failure, transfer, with_queue};

fn policy(
    retries: u32,
    retry_cycles: u32,
    retry_delay: Period,
    on_error: OnError,
) -> QueueSettings {
    QueueSettings { retries, retry_cycles, retry_delay, on_error, ..QueueSettings::default() }
}

/// Fails every message but "B", with a power cut after each attempt, until the queue has been
/// silent for longer than any delay. Returns each attempt's body and second.
fn consume(world: &mut World, shore: Node, delay: Period) -> Vec<(String, u64)> {
    world.run_until_delivered();
    let (began, mut attempts) = (world.elapsed(), Vec::new());
    loop {
        let (mut taken, gives_up) = (None, world.elapsed().0 + delay.0 + 5000);
        while taken.is_none() && world.elapsed().0 < gives_up {
            let wait = Period((gives_up - world.elapsed().0).min(minutes(5).0));
            taken = world
                .try_take(shore, Take { wait, ..Take::one(address("orders")) })
                .unwrap_or_default()
                .pop();
        }
        let Some(held) = taken else { return attempts };
        attempts.push((body(&held), (world.elapsed().0 - began.0) / 1000));
        let verdict = if body(&held) == "B" {
            Verdict::Complete
        } else {
            failure(&format!("failure {}", held.attempts))
        };
        world.settle(shore, &held, verdict);
        world.power_cycle(shore);
    }
}

/// How many attempts fell into each cycle.
fn cycles(attempts: &[(String, u64)], delay: Period) -> Vec<usize> {
    attempts.chunk_by(|a, b| a.1 * 1000 / delay.0 == b.1 * 1000 / delay.0).map(<[_]>::len).collect()
}

#[test]
fn wcf_defaults_give_eighteen_attempts_and_then_stop_only_that_queue() {
    let (mut world, ship, shore) = with_queue(policy(5, 2, minutes(30), OnError::Fault));
    world.create_queue(shore, "other");
    let id = world.send(ship, "orders@shore", "A");
    assert_eq!(cycles(&consume(&mut world, shore, minutes(30)), minutes(30)), [6, 6, 6]);

    world.send(ship, "orders@shore", "B");
    world.send(ship, "other@shore", "C");
    world.run_until_delivered();
    let refusal = world.try_take(shore, Take::one(address("orders"))).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::QueueFaulted);
    assert_eq!(world.drain(shore, "other"), ["C"]);
    let view = world.queue(shore, "orders");
    assert_eq!((view.ready, view.held, view.blockers[0].id), (0, 2, id));
    assert_eq!(view.blockers[0].error.as_deref(), Some("failure 18"));

    let client = world.connect(shore);
    let waiting = world
        .request(client, Command::Take(Take { wait: minutes(5), ..Take::one(address("orders")) }));
    world.run_for(seconds(1));
    transfer(&mut world, shore, "orders", Select::Ids(vec![id]), Action::Discard).unwrap();
    assert!(
        matches!(world.wait(waiting), Ok(Reply::Messages(messages)) if bodies(&messages) == ["B"])
    );
}

#[test]
fn move_ends_in_poison_with_every_error_and_move_counted() {
    for (retries, retry_cycles, delay, expected, moves) in
        [(0, 1, 5, &[1, 1][..], 3), (1, 2, 10, &[2, 2, 2], 5)]
    {
        let (mut world, ship, shore) =
            with_queue(policy(retries, retry_cycles, seconds(delay), OnError::Move));
        world.send(ship, "orders@shore", "A");
        let attempts = consume(&mut world, shore, seconds(delay));
        assert_eq!(cycles(&attempts, seconds(delay)), expected);
        let poison = world.peek(shore, "orders;poison").remove(0);
        assert_eq!((poison.moves, poison.attempts as usize), (moves, attempts.len()));
        let errors: Vec<String> =
            poison.history.unwrap().events.into_iter().map(|event| event.text).collect();
        assert_eq!(
            errors,
            (1..=attempts.len()).map(|attempt| format!("failure {attempt}")).collect::<Vec<_>>()
        );
    }
}

#[test]
fn drop_discards_after_the_one_attempt() {
    let (mut world, ship, shore) = with_queue(policy(0, 0, seconds(1), OnError::Drop));
    world.send(ship, "orders@shore", "A");
    assert_eq!(consume(&mut world, shore, seconds(1)).len(), 1);
    assert_eq!(world.queue(shore, "orders").bytes, 0);
    assert_eq!(world.dead_letters(ship), []);
}

#[test]
fn reject_returns_the_message_to_its_sender_across_an_outage() {
    let (mut world, ship, shore) = with_queue(policy(2, 0, seconds(60), OnError::Reject));
    let id = world.send(ship, "orders@shore", "A");
    world.run_until_delivered();
    world.power_cut(ship);
    let mut attempts = 0;
    while let Some(held) = world.take(shore, "orders") {
        attempts += 1;
        world.settle(shore, &held, failure("no such customer"));
        world.power_cycle(shore);
    }
    assert_eq!(attempts, 3);

    world.start(ship);
    world.run_until_delivered();
    let dead = world.dead_letters(ship);
    assert_eq!((classes(&dead), dead[0].id), (vec![Class::ReceiveRejected], id));
    let history = dead[0].history.as_ref().unwrap();
    assert_eq!(history.destination, Some(address("orders@shore")));
    assert_eq!(history.last_error(), Some("rejected from orders on shore"));
}

#[test]
fn others_overtake_a_message_that_rests() {
    for (retry_cycles, expected) in [(1, "AABAA"), (0, "AAB")] {
        let (mut world, ship, shore) =
            with_queue(policy(1, retry_cycles, seconds(30), OnError::Move));
        world.send(ship, "orders@shore", "A");
        world.send(ship, "orders@shore", "B");
        let seen: String =
            consume(&mut world, shore, seconds(30)).into_iter().map(|(body, _)| body).collect();
        assert_eq!(seen, expected);
    }
}

#[test]
fn a_time_to_live_runs_out_between_cycles() {
    let (mut world, ship, shore) = with_queue(policy(5, 2, minutes(30), OnError::Fault));
    world.send_with(
        ship,
        "orders@shore",
        "A",
        Properties { time_to_be_received: Some(minutes(45)), ..Properties::default() },
    );
    assert_eq!(consume(&mut world, shore, minutes(30)).len(), 12);
    world.run_until_delivered();
    let dead = world.dead_letters(ship);
    assert_eq!(classes(&dead), [Class::ReceiveTimeout]);
    let died_at = dead[0].history.as_ref().unwrap().events.last().unwrap().at;
    assert_eq!((died_at.0 - dead[0].sent_at.0 + 30_000) / 60_000, 45);
}

#[test]
fn a_message_that_kills_its_consumer_poisons_no_other() {
    let (mut world, ship, shore) = with_queue(policy(2, 0, seconds(1), OnError::Move));
    world.send_all(ship, "orders@shore", &["1", "2", "fatal", "4", "5"].map(String::from));
    world.run_until_delivered();
    let (mut handled, mut deaths) = (Vec::new(), 0);
    loop {
        let consumer = world.connect(shore);
        let take = Command::Take(Take { max: 100, ..Take::one(address("orders")) });
        let Ok(Reply::Messages(batch)) = world.call_on(consumer, take) else { panic!("no answer") };
        if batch.iter().any(|held| body(held) == "fatal") {
            deaths += 1;
            world.disconnect(consumer);
            world.run_for(seconds(1));
            world.power_cycle(shore);
            continue;
        }
        let Some(held) = batch.first() else { break };
        handled.push((body(held), held.attempts));
        world.settle(shore, held, Verdict::Complete);
    }
    assert_eq!(handled, ["1", "2", "4", "5"].map(|body| (body.to_owned(), 1)));
    assert_eq!(deaths, 1 + 3, "once among the others, and then its three attempts");
    world.power_cycle(shore);
    assert_eq!(bodies(&world.peek(shore, "orders;poison")), ["fatal"]);
}

#[test]
fn an_attempt_that_a_kill_cut_short_is_counted() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    world.send(shore, "orders", "A");
    for attempt in 1..=3 {
        assert_eq!(world.take(shore, "orders").unwrap().attempts, attempt);
        world.run_for(seconds(1));
        world.power_cycle(shore);
    }
    assert_eq!(world.take(shore, "orders").unwrap().attempts, 4);
    world.restart(shore);
    assert_eq!(world.take(shore, "orders").unwrap().attempts, 4, "a clean stop charges nothing");
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let default = QueueSettings::default;
    for settings in [
        QueueSettings { retries: u32::MAX, ..default() },
        QueueSettings { quota_bytes: Some(0), ..default() },
    ] {
        let refusal =
            world.try_call(shore, Command::SetQueue { name: "orders".parse().unwrap(), settings });
        assert_eq!(refusal.unwrap_err().code, ErrorCode::Invalid);
    }
    assert_eq!(world.queue(shore, "orders").settings, default());
}

#[test]
fn two_releases_at_once_lift_a_fault_once_and_keep_the_order() {
    let (mut world, _, shore) = with_queue(policy(0, 0, seconds(1), OnError::Fault));
    world.send_all(shore, "orders", &["A", "B"].map(String::from));
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, failure("not now"));
    let (client, release) =
        (world.connect(shore), Command::ReleaseQueue("orders".parse().unwrap()));
    let tickets = [release.clone(), release].map(|command| world.request(client, command));
    let counts = tickets.map(|ticket| world.wait(ticket).unwrap());
    assert_eq!(world.drain(shore, "orders"), ["A", "B"]);
    assert_eq!(counts, [Reply::Count(1), Reply::Count(0)]);
}
