//! Long outages, clocks that step, and links that end at bad moments.

use waypost_api::{Class, Properties, QueueSettings, Take, Verdict};
use waypost_sim::{World, address, bodies, days, hours, millis, minutes, seconds};

use crate::{orders, ship_and_shore};

#[test]
fn delivery_resumes_within_ten_seconds_of_any_outage_and_resends_only_the_unconfirmed() {
    for outage in [seconds(20), minutes(10), days(1)] {
        let (mut world, ship, shore) = ship_and_shore(World::seeded());
        world.send_all(ship, "orders@shore", &orders(0..1000));
        world.run_until_delivered();
        world.cut_link(ship, shore);
        world.send_all(ship, "orders@shore", &orders(1000..1010));
        world.run_for(outage);
        let sent_before = world.bytes_sent(ship);
        world.heal_link(ship, shore);
        assert!(world.try_run_until(seconds(10), World::is_all_delivered));
        assert!(world.bytes_sent(ship) - sent_before < 1500, "more than ten messages were sent");
        assert_eq!(world.drain(shore, "orders"), orders(0..1010));
    }
}

#[test]
fn delivery_resumes_at_once_when_the_peer_dials_in() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "first");
    world.run_until_delivered();
    world.stop(shore);
    world.send(ship, "orders@shore", "second");
    world.run_for(hours(1));
    world.start(shore);
    assert!(world.try_run_until(millis(100), World::is_all_delivered));
}

#[test]
fn clock_steps_leave_order_ids_leases_and_retries_alone_and_what_they_expire_is_a_dead_letter() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    let settings = QueueSettings { retries: 0, retry_delay: minutes(5), ..Default::default() };
    world.create_queue_with(ship, "work", settings);
    world.send_all(ship, "work", &["fails".into(), "held".into()]);
    let failing = world.take(ship, "work").unwrap();
    world.settle(ship, &failing, Verdict::Fail { error: "no".into() });
    let take = Take { lease: minutes(10), ..Take::one(address("work")) };
    let held = world.try_take(ship, take).unwrap().remove(0);

    world.send_all(ship, "orders@shore", &orders(0..100));
    world.step_clock_back(ship, hours(1));
    world.send_all(ship, "orders@shore", &orders(100..200));
    world.run_for(minutes(4));
    assert_eq!(world.queue(ship, "work").retrying, 1);
    world.run_for(minutes(2));
    assert_eq!(world.queue(ship, "work").retrying, 0);

    let mortal = Properties { time_to_be_received: Some(days(2)), ..Default::default() };
    world.send_with(ship, "work", "mortal", mortal);
    world.step_clock_forward(ship, days(365));
    world.send_all(ship, "orders@shore", &orders(200..300));
    world.settle(ship, &held, Verdict::Complete);
    world.step_clock_back(ship, days(365));
    world.power_cycle(ship);
    world.send_all(ship, "orders@shore", &orders(300..400));
    world.run_until_delivered();

    let arrived = world.receive_all(shore, "orders");
    assert_eq!(bodies(&arrived), orders(0..400));
    let ids: std::collections::BTreeSet<_> = arrived.iter().map(|message| message.id).collect();
    assert_eq!(ids.len(), 400);
    assert_eq!(bodies(&world.peek(ship, "work")), ["fails", "mortal"]);
    world.run_for(hours(49));
    let dead = world.dead_letters(ship).remove(0);
    assert_eq!((&dead.message.body[..], dead.class()), (&b"mortal"[..], Class::ReceiveTimeout));
}

#[test]
fn clocks_a_day_apart_expire_nothing() {
    for sender_is_ahead in [true, false] {
        let (mut world, ship, shore) = ship_and_shore(World::seeded());
        world.step_clock_forward(if sender_is_ahead { ship } else { shore }, days(1));
        let mortal = Properties { time_to_be_received: Some(minutes(5)), ..Default::default() };
        world.send_with(ship, "orders@shore", "order", mortal);
        world.run_for(minutes(4));
        assert_eq!(world.queue(shore, "orders").messages, 1);
        world.run_for(minutes(2));
        assert_eq!(bodies(&world.dead_letters(ship)), ["order"]);
    }
}

/// Found by seeded runs.
#[test]
fn a_late_hello_of_a_run_that_has_ended_is_no_clone_and_no_rollback() {
    for seed in 0..40 {
        let (mut world, ship, shore) = ship_and_shore(World::new(seed));
        world.send(ship, "orders@shore", "order");
        world.run_until_delivered();
        // The first start's connection is slow, and the second's overtakes it.
        world.set_network_delay(millis(300));
        world.restart(ship);
        world.run_for(millis(350));
        world.kill(ship);
        world.set_network_delay(millis(0));
        world.start(ship);
        world.run_for(millis(100));
        if seed % 2 == 0 {
            world.stop(ship);
        }
        world.run_for(minutes(1));
        assert_eq!(world.status(shore).incidents, []);
    }
}

#[test]
fn busy_senders_take_turns_and_a_silent_one_holds_up_nobody() {
    let mut world = World::seeded();
    let hub = world.add("hub");
    world.create_queue(hub, "orders");
    world.stop(hub);
    let bodies = vec!["x".repeat(4000); 50];
    let shops: Vec<_> = (0..6).map(|number| world.add(&format!("shop{number}"))).collect();
    for shop in &shops {
        world.send_all(*shop, "net.msmq://hub/private/orders", &bodies);
    }
    world.start(hub);
    world.run_until("some have arrived", |world| world.queue(hub, "orders").messages >= 20);
    world.cut_link(shops[0], hub);
    world.run_until("the others are done", |world| {
        shops[1..].iter().all(|shop| world.status(*shop).outgoing == 0)
    });
    world.heal_link(shops[0], hub);
    world.run_until_delivered();
    assert_eq!(world.drain(hub, "orders").len(), 300);
}
