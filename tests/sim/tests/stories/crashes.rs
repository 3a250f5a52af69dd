//! Kills, power cuts and failing disk calls, at every step.

use waypost_api::{Command, Commit, ErrorCode, IncidentKind, Message, Reply, Sending};
use waypost_sim::{Node, Operation, World, destination, millis, seconds};

use crate::{assert_mentions, orders, ship_and_shore};

fn commit_of(to: &str, bodies: &[String]) -> Command {
    let messages = bodies.iter().map(|body| Message::new(body.clone())).collect();
    Command::Commit(Commit {
        sends: vec![Sending { to: destination(to), messages }],
        ..Commit::default()
    })
}

#[test]
fn a_crash_of_either_node_at_any_disk_call_of_a_transfer_loses_and_doubles_nothing() {
    let crashes = [World::kill_after, World::power_cut_after];
    let mut crashed = 0;
    for (step, crash, of_sender) in (0..40)
        .flat_map(|step| crashes.map(|crash| (step, crash)))
        .flat_map(|(step, crash)| [(step, crash, true), (step, crash, false)])
    {
        let (mut world, ship, shore) = ship_and_shore(World::new(step.into()));
        world.cut_link(ship, shore);
        world.send_all(ship, "orders@shore", &orders(0..600));
        let victim = if of_sender { ship } else { shore };
        crash(&mut world, victim, step);
        world.heal_link(ship, shore);
        world.run_for(seconds(10));
        crashed += u32::from(!world.is_running(victim));
        world.disk(victim).mend();
        world.start(victim);
        world.run_until_delivered();
        assert_eq!(world.drain(shore, "orders"), orders(0..600), "step {step}");
    }
    assert!(crashed > 100, "only {crashed} runs crashed");
}

#[test]
fn a_crash_at_any_moment_between_arrival_and_acknowledgment_loses_and_doubles_nothing() {
    for (moment, of_sender) in (0..30).flat_map(|moment| [(moment, true), (moment, false)]) {
        let (mut world, ship, shore) = ship_and_shore(World::new(moment));
        world.send(ship, "orders@shore", "order");
        world.run_for(millis(moment));
        world.power_cycle(if of_sender { ship } else { shore });
        world.run_until_delivered();
        assert_eq!(world.drain(shore, "orders"), ["order"], "after {moment} ms");
    }
}

#[test]
fn a_duplicate_that_is_recognised_from_unsynced_data_is_acknowledged_only_once_that_is_on_disk() {
    for seed in 0..20 {
        let (mut world, ship, shore) = ship_and_shore(World::new(seed));
        world.send(ship, "orders@shore", "first");
        world.run_until_delivered();
        world.run_for(seconds(1));
        // The write goes through, and the process dies before its sync.
        world.kill_after(shore, 1);
        world.send(ship, "orders@shore", "second");
        world.run_until("shore has died", |world| !world.is_running(shore));
        assert!(world.disk(shore).find(b"second").is_some());
        world.start(shore);
        world.run_until_delivered();
        world.power_cycle(shore);
        assert_eq!(world.drain(shore, "orders"), ["first", "second"]);
    }
}

#[test]
fn two_hundred_power_cuts_under_load_and_in_recovery_undo_no_confirmed_send_or_settle() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    let (mut confirmed, mut received, mut in_doubt) = (Vec::new(), Vec::new(), Vec::new());
    for cut in 0..200 {
        let victims = &[ship, shore][[0..1, 1..2, 0..2][cut as usize % 3].clone()];
        victims.iter().for_each(|node| world.power_cut_after(*node, cut % 23));
        for batch in orders(cut * 100..cut * 100 + 100).chunks(10) {
            if world.is_running(ship) {
                let client = world.client(ship);
                let ticket = world.request(client, commit_of("orders@shore", batch));
                let list =
                    if world.try_wait(ticket).is_some() { &mut confirmed } else { &mut in_doubt };
                list.extend_from_slice(batch);
            }
        }
        for &node in victims {
            world.power_cut(node);
            world.power_cut_after(node, cut % 5);
            if world.try_start(node).is_err() {
                world.power_cut(node);
            }
            world.disk(node).mend();
            world.start(node);
        }
        if cut % 7 == 0 {
            received.extend(world.drain(shore, "orders"));
        }
    }
    world.run_until_delivered();
    received.extend(world.drain(shore, "orders"));
    assert!(received.is_sorted_by(|a, b| a < b), "doubled or out of order");
    received.retain(|body| !in_doubt.contains(body));
    assert!(confirmed.len() > 5000 && !in_doubt.is_empty());
    assert_eq!(received, confirmed);
}

#[test]
fn each_confirmed_change_outlasts_a_power_cut_straight_after_it() {
    fn then_cut(world: &mut World, node: Node, command: Command) {
        world.call(node, command);
        world.power_cycle(node);
    }
    for seed in 0..20 {
        let mut world = World::new(seed);
        let hq = world.add("hq");
        world.power_cycle(hq);
        world.create_queue(hq, "orders");
        then_cut(&mut world, hq, commit_of("orders", &orders(0..1)));
        assert_eq!(world.queue(hq, "orders").messages, 1);

        let delete = Command::DeleteQueue("orders".parse().unwrap());
        then_cut(&mut world, hq, delete.clone());
        assert_eq!(world.try_call(hq, delete).unwrap_err().code, ErrorCode::QueueNotFound);

        let address = Some("192.0.2.1:5".parse().unwrap());
        let set = Command::SetPeer { name: "shop".parse().unwrap(), address: address.clone() };
        then_cut(&mut world, hq, set);
        let Reply::Peers(peers) = world.call(hq, Command::ListPeers) else { panic!() };
        assert_eq!(peers[0].address, address);
    }
}

#[test]
fn a_power_cut_at_any_step_of_the_first_start_leaves_a_folder_that_starts() {
    for (seed, step) in (0..10).flat_map(|seed| (0..16).map(move |step| (seed, step))) {
        let mut world = World::new(seed);
        let hq = world.add("hq");
        world.wipe(hq);
        world.power_cut_after(hq, step);
        let _ = world.try_start(hq);
        world.run_for(millis(50));
        world.power_cycle(hq);
        world.create_queue(hq, "orders");
    }
}

#[test]
fn a_failed_sync_or_a_short_write_confirms_nothing_and_is_reported() {
    for (seed, operation) in
        (0..20).flat_map(|seed| [(seed, Operation::Sync), (seed, Operation::Write)])
    {
        let mut world = World::new(seed);
        let hq = world.add("hq");
        world.create_queue(hq, "orders");
        world.send(hq, "orders", "before");
        world.run_for(seconds(1));
        world.disk(hq).fail_next(operation);
        let client = world.connect(hq);
        let ticket = world.request(client, commit_of("orders", &["in doubt".into()]));
        assert_eq!(world.try_wait(ticket), None);

        world.run_until("the store is open again", |world| world.is_running(hq));
        world.send(hq, "orders", "after");
        assert_mentions(&world.incidents(hq, IncidentKind::StoreFailure), ".seg");
        // Whatever the cache showed after the failure must be on the disk by now.
        let seen = waypost_sim::bodies(&world.peek(hq, "orders"));
        world.power_cycle(hq);
        assert_eq!(world.drain(hq, "orders"), seen);
        assert!(seen == ["before", "after"] || seen == ["before", "in doubt", "after"]);
    }
}
