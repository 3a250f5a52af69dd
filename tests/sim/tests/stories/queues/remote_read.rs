use waypost_api::{
    Caller, Command, Commit, CommitMode, ErrorCode, Machines, Peek, Period, QueueSettings, Reply,
    Sending, Settle, Source, Take, Verdict,
};
use waypost_engine::io::{ClientId, Input};
use waypost_sim::{address, bodies, destination, minutes, seconds};

use super::with_queue;
use crate::orders;

fn readable() -> QueueSettings {
    QueueSettings {
        allow_read: Machines::Only(vec!["ship".parse().expect("a name")]),
        ..QueueSettings::default()
    }
}

#[test]
fn by_default_no_other_machine_may_read() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.send(shore, "orders", "secret");
    for queue in ["orders@shore", "net.msmq://shore/system$;deadletter"] {
        assert_eq!(
            world.try_take(ship, Take::one(address(queue))).unwrap_err().code,
            ErrorCode::Forbidden
        );
    }
}

#[test]
fn an_allowed_machine_peeks_and_receives_while_there_is_a_link() {
    let (mut world, ship, shore) = with_queue(readable());
    world.send_all(shore, "orders", &orders(0..250));
    assert_eq!(bodies(&world.peek(ship, "orders@shore")), orders(0..250));
    assert_eq!(world.drain(ship, "orders@shore"), orders(0..250));
    assert_eq!(world.queue(shore, "orders").messages, 0);

    world.send(shore, "orders", "held when the link breaks");
    let held = world.take(ship, "orders@shore").unwrap();
    world.cut_link(ship, shore);
    world.run_for(minutes(1));
    assert_eq!(
        world.try_settle(ship, &held, Verdict::Complete).unwrap_err().code,
        ErrorCode::Unreachable
    );
    assert_eq!(
        world.try_take(ship, Take::one(address("orders@shore"))).unwrap_err().code,
        ErrorCode::Unreachable
    );
    assert_eq!(
        world.take(shore, "orders").map(|again| (again.id, again.attempts)),
        Some((held.id, 2))
    );
}

#[test]
fn a_remote_reader_that_dies_gives_its_message_back_at_once() {
    let (mut world, ship, shore) = with_queue(readable());
    world.send(shore, "orders", "A");
    let reader = world.connect(ship);
    let taken = world.call_on(reader, Command::Take(Take::one(address("orders@shore"))));
    assert!(matches!(taken, Ok(Reply::Messages(messages)) if messages.len() == 1));
    world.disconnect(reader);
    world.run_for(seconds(2));
    assert_eq!(world.drain(shore, "orders"), ["A"]);
}

#[test]
fn a_transaction_cannot_span_two_nodes() {
    let (mut world, ship, shore) = with_queue(readable());
    world.send(shore, "orders", "A");
    let settles = vec![Settle {
        lease: world.take(ship, "orders@shore").unwrap().lease.unwrap(),
        verdict: Verdict::Complete,
    }];
    let sends =
        vec![Sending { to: destination("orders@shore"), messages: vec![Default::default()] }];
    let refusal = world.try_commit(
        ship,
        Commit { mode: CommitMode::Transaction, sends, settles, ..Commit::default() },
    );
    assert_eq!(refusal.unwrap_err().code, ErrorCode::Invalid);
    assert_eq!((world.queue(shore, "orders").leased, world.status(ship).totals.sent), (1, 0));
}

#[test]
fn a_question_is_asked_again_when_its_link_gives_way_to_another() {
    let (mut world, ship, shore) = with_queue(readable());
    world.send(shore, "orders", "A");
    assert_eq!(bodies(&world.peek(ship, "orders@shore")), ["A"]);
    world.set_network_delay(Period(100));
    let reader = world.connect(ship);
    let peek = Peek::first(Source::Queue(address("orders@shore")));
    let asked = world.request(reader, Command::Peek(peek));
    world.run_for(Period(50));
    world.reset_link(ship, shore);
    assert!(matches!(world.wait(asked), Ok(Reply::Messages(found)) if bodies(&found) == ["A"]));
}

#[test]
fn a_client_that_uses_a_request_id_twice_does_not_stop_the_node() {
    let (mut world, ship, shore) = with_queue(readable());
    let port = world.add("port");
    world.create_queue_with(port, "orders", readable());
    world.send(shore, "orders", "A");
    world.send(port, "orders", "B");
    let leases = ["orders@shore", "orders@port"]
        .map(|queue| world.take(ship, queue).unwrap().lease.unwrap());

    // Each request makes two calls, whose answers must not be merged with the other request's.
    let renew = Command::Renew { leases: leases.into(), lease: minutes(1) };
    let settles = leases.map(|lease| Settle { lease, verdict: Verdict::Complete }).into();
    let client = ClientId(1 << 40);
    world.input(ship, Input::ClientOpened { client, caller: Caller::Local("faulty".into()) });
    for command in [renew, Command::Commit(Commit { settles, ..Commit::default() })] {
        world.input(ship, Input::Request { client, id: 1, command });
    }
    world.run_for(seconds(2));
    assert_eq!([shore, port].map(|node| world.queue(node, "orders").messages), [0, 0]);
}
