//! A waiting consumer gets a forwarded message while the receiver is still syncing it.

use waypost_proto::Message;
use waypost_proto::api::{
    Action, Command, Commit, LaneState, Machines, Outgoing, Peek, Reply, Select, Sending, Settle,
    Source, Steer, Take, Verdict,
};
use waypost_sim::{Node, Ticket, World, address, bodies, destination, millis, minutes, seconds};

use crate::ship_and_shore;

/// The lane is open, a consumer waits on shore, and each sync there takes ten seconds.
fn with_slow_receiver() -> (World, Node, Node, Ticket) {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "first");
    world.run_until_delivered();
    world.drain(shore, "orders");
    world.run_for(seconds(1));
    world.setup(shore).sync_time = seconds(10);
    let take = Take { max: 10, wait: minutes(1), ..Take::one(address("orders")) };
    let consumer = world.connect(shore);
    let waiting = world.request(consumer, Command::Take(take));
    (world, ship, shore, waiting)
}

fn begin_commit(world: &mut World, node: Node, commit: Commit) -> Ticket {
    let client = world.connect(node);
    world.request(client, Command::Commit(commit))
}

#[test]
fn a_message_that_was_delivered_before_its_sync_comes_again_after_a_power_cut() {
    let (mut world, ship, shore, waiting) = with_slow_receiver();
    let id = world.send(ship, "orders@shore", "order");
    world.run_for(seconds(1));
    let Some(Ok(Reply::Messages(messages))) = world.poll(waiting) else { panic!("nothing came") };
    assert_eq!(bodies(&messages), ["order"]);

    let settles = vec![Settle { lease: messages[0].lease.unwrap(), verdict: Verdict::Complete }];
    let settled = begin_commit(&mut world, shore, Commit { settles, ..Commit::default() });
    world.run_for(seconds(1));
    assert!(world.poll(settled).is_none());
    assert_eq!(world.outgoing(ship)[0].messages, 1);

    world.setup(shore).sync_time = millis(1);
    world.power_cycle(shore);
    world.run_until_delivered();
    let again = world.receive_all(shore, "orders");
    assert_eq!(again.iter().map(|message| message.id).collect::<Vec<_>>(), [id]);
}

#[test]
fn a_local_message_waits_for_its_sync_and_so_does_a_forwarded_one_behind_it() {
    let (mut world, ship, shore, waiting) = with_slow_receiver();
    let sends = vec![Sending { to: destination("orders"), messages: vec![Message::new("local")] }];
    begin_commit(&mut world, shore, Commit { sends, ..Commit::default() });
    world.send(ship, "orders@shore", "forwarded");
    world.run_for(seconds(5));
    assert!(world.poll(waiting).is_none());
    assert!(matches!(world.wait(waiting), Ok(Reply::Messages(got)) if bodies(&got)[0] == "local"));
}

#[test]
fn a_peek_shows_an_early_message_only_once_its_position_is_on_disk() {
    let (mut world, ship, shore, _) = with_slow_receiver();
    world.send(ship, "orders@shore", "order");
    world.run_for(seconds(1));
    let client = world.connect(shore);
    let peek = world.request(client, Command::Peek(Peek::first(Source::Queue(address("orders")))));
    world.run_for(seconds(5));
    assert!(world.poll(peek).is_none());
    assert!(matches!(world.wait(peek), Ok(Reply::Messages(got)) if bodies(&got) == ["order"]));
}

#[test]
fn a_message_that_a_consumer_had_before_a_power_cut_is_purged_as_outcome_unknown() {
    for restarts_sender in [false, true] {
        let (mut world, ship, shore, waiting) = with_slow_receiver();
        let outgoing = Outgoing { host: "shore".parse().unwrap(), queue: None };
        world.send(ship, "orders@shore", "seen");
        assert!(matches!(world.wait(waiting), Ok(Reply::Messages(got)) if got.len() == 1));
        world.call(ship, Command::Steer { outgoing: outgoing.clone(), steer: Steer::Pause });
        world.send(ship, "orders@shore", "unsent");

        // The receiver comes back without the message, and answers with its old mark.
        world.setup(shore).sync_time = millis(1);
        world
            .setup(shore)
            .config
            .queues
            .values_mut()
            .for_each(|queue| queue.allow_send = Machines::Only(Vec::new()));
        world.power_cycle(shore);
        assert!(world.peek(shore, "orders").is_empty());
        world.run_for(minutes(1));
        world.call(ship, Command::Steer { outgoing: outgoing.clone(), steer: Steer::Resume });
        let is_parked = |world: &mut World| world.outgoing(ship)[0].state == LaneState::Forbidden;
        world.run_until("the lane is parked", is_parked);
        if restarts_sender {
            world.restart(ship);
            world.run_until("the lane is parked again", is_parked);
        }

        let (source, action) = (Source::Outgoing(outgoing), Action::DeadLetter);
        world.call(ship, Command::Transfer { source, select: Select::All, action });
        let dead = world.dead_letters(ship);
        let unknown = dead.iter().map(|letter| letter.history.as_ref().unwrap().outcome_unknown);
        assert_eq!(unknown.collect::<Vec<_>>(), [true, false]);
    }
}
