//! Ordering groups whose consumers are at work when the node restarts.

use waypost_api::{Command, Delivery, ErrorCode, Properties, QueueSettings, Reply, Take, Verdict};
use waypost_sim::{Node, World, address, bodies, minutes, seconds};

use super::with_queue;

/// Group `a` has A1 and A2, and group `b` has B1.
fn with_groups() -> (World, Node) {
    let (mut world, _, shore) =
        with_queue(QueueSettings { ordered: true, ..QueueSettings::default() });
    for (text, group) in [("A1", "a"), ("A2", "a"), ("B1", "b")] {
        let properties = Properties { group: Some(group.into()), ..Properties::default() };
        world.send_with(shore, "orders", text, properties);
    }
    (world, shore)
}

/// As over HTTP, with a lease of a minute.
fn take_detached(world: &mut World, node: Node, max: u32) -> Vec<Delivery> {
    let take = Take { max, detached: true, ..Take::one(address("orders")) };
    world.try_take(node, take).unwrap()
}

fn renew(held: &Delivery) -> Command {
    Command::Renew { leases: vec![held.lease.unwrap()], lease: minutes(1) }
}

#[test]
fn a_group_waits_for_its_consumer_to_finish_and_other_groups_do_not() {
    let ends: [fn(&mut World, Node); 2] = [World::stop, World::kill];
    for end in ends {
        let (mut world, shore) = with_groups();
        let held = take_detached(&mut world, shore, 2);
        for _ in 0..2 {
            end(&mut world, shore);
            world.start(shore);
        }
        assert_eq!(world.drain(shore, "orders"), ["B1"]);
        let blocker = world.queue(shore, "orders").blockers.remove(0);
        assert_eq!(blocker.id, held[0].id);
        assert_eq!(blocker.consumer.unwrap(), "a consumer from before the restart");

        for (message, then_free) in [(&held[1], &[][..]), (&held[0], &["A1", "A2"][..])] {
            let refusal = world.try_settle(shore, message, Verdict::Complete).unwrap_err();
            assert_eq!(refusal.code, ErrorCode::LeaseLost);
            assert_eq!(world.drain(shore, "orders"), then_free);
        }
    }
}

#[test]
fn a_group_stays_with_its_consumer_for_as_long_as_that_renews() {
    let (mut world, shore) = with_groups();
    let held = take_detached(&mut world, shore, 1).remove(0);
    world.restart(shore);
    assert_eq!(world.drain(shore, "orders"), ["B1"]);
    for _ in 0..4 {
        world.run_for(seconds(45));
        assert_eq!(world.take(shore, "orders"), None);
        assert_eq!(world.call(shore, renew(&held)), Reply::Lost(vec![held.lease.unwrap()]));
    }
    world.run_for(seconds(61));
    assert_eq!(world.drain(shore, "orders"), ["A1", "A2"]);
}

#[test]
fn a_local_program_that_has_ended_holds_its_group_only_briefly() {
    let (mut world, shore) = with_groups();
    world.take(shore, "orders").unwrap();
    world.restart(shore);
    world.run_for(seconds(11));
    let held = world.take(shore, "orders").unwrap();
    assert_eq!(held.message.body, "A1");

    world.restart(shore);
    let program = world.connect(shore);
    world.call_on(program, renew(&held)).unwrap();
    world.run_for(seconds(30));
    assert_eq!(world.drain(shore, "orders"), ["B1"]);
    world.disconnect(program);
    assert_eq!(world.drain(shore, "orders"), ["A1", "A2"]);
}

#[test]
fn a_consumer_on_another_machine_keeps_its_group_through_a_power_cut() {
    let allow_read = waypost_api::Machines::All;
    let (mut world, ship, shore) =
        with_queue(QueueSettings { ordered: true, allow_read, ..QueueSettings::default() });
    world.send(shore, "orders", "A1");
    world.take(ship, "orders@shore").unwrap();
    world.power_cycle(shore);
    assert_eq!(world.take(shore, "orders"), None);
    world.call(shore, Command::ReleaseQueue("orders".parse().unwrap()));
    assert_eq!(world.drain(shore, "orders"), ["A1"]);
}

#[test]
fn a_group_that_nobody_held_is_free_at_once() {
    let (mut world, shore) = with_groups();
    let held = take_detached(&mut world, shore, 3);
    assert_eq!(bodies(&held), ["A1", "A2", "B1"]);
    world.settle(shore, &held[0], Verdict::Complete);
    world.settle(shore, &held[1], Verdict::Release);
    world.power_cycle(shore);
    assert_eq!(world.drain(shore, "orders"), ["A2"]);
}
