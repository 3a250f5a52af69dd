use waypost_api::{
    Commit, CommitMode, ErrorCode, Message, QueueSettings, Sending, Settle, Verdict, limits,
};
use waypost_sim::{destination, millis};

use super::with_queue;
use crate::orders;

fn sending(to: &str, bodies: Vec<String>) -> Sending {
    Sending { to: destination(to), messages: bodies.into_iter().map(Message::new).collect() }
}

fn transaction(sends: Vec<Sending>, settles: Vec<Settle>) -> Commit {
    Commit { mode: CommitMode::Transaction, sends, settles, ..Commit::default() }
}

#[test]
fn one_refused_part_refuses_the_whole_transaction() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.create_queue(ship, "invoices");
    world.send(shore, "orders", "A");
    let settle = Settle {
        lease: world.take(shore, "orders").unwrap().lease.unwrap(),
        verdict: Verdict::Complete,
    };
    let invoice = || sending("invoices@ship", orders(0..1));

    let with_a_typo =
        transaction(vec![invoice(), sending("missing", orders(1..2))], vec![settle.clone()]);
    assert_eq!(world.try_commit(shore, with_a_typo).unwrap_err().code, ErrorCode::QueueNotFound);
    assert_eq!(world.queue(shore, "orders").leased, 1);
    world.try_commit(shore, transaction(vec![invoice()], vec![settle.clone()])).unwrap();
    let once_more = transaction(vec![invoice()], vec![settle]);
    assert_eq!(world.try_commit(shore, once_more).unwrap_err().code, ErrorCode::LeaseLost);

    world.run_until_delivered();
    assert_eq!(world.drain(ship, "invoices"), orders(0..1));
    assert_eq!(world.queue(shore, "orders").messages, 0);
}

#[test]
fn a_transaction_larger_than_any_window_appears_at_once_despite_a_power_cut() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let bodies: Vec<String> = orders(0..3000).into_iter().map(|order| order.repeat(40)).collect();
    let halves = bodies.chunks(1500).map(|half| sending("orders@shore", half.to_vec()));
    world.try_commit(ship, transaction(halves.collect(), Vec::new())).unwrap();
    let mut looks = 0;
    while world.queue(shore, "orders").messages == 0 {
        looks += 1;
        if looks == 5 {
            world.power_cycle(shore);
        }
        world.run_for(millis(2));
    }
    assert!(looks > 5);
    assert_eq!(world.queue(shore, "orders").messages, 3000);
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), bodies);
}

#[test]
fn a_transaction_over_its_limit_is_refused_whole() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let large = Message::new(vec![0; limits::COMMIT_BYTES / 8]);
    for messages in [vec![large; 9], vec![Message::default(); limits::COMMIT_MESSAGES + 1]] {
        let commit = transaction(vec![Sending { to: destination("orders"), messages }], Vec::new());
        assert_eq!(world.try_commit(shore, commit).unwrap_err().code, ErrorCode::TooLarge);
    }
    assert_eq!(world.queue(shore, "orders").messages, 0);
}
