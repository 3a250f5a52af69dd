//! What the hub learns from its members, and what that costs.

use waypost_api::{Action, Command, MachineState, Select, Source};
use waypost_engine::io::{Capabilities, Input};
use waypost_sim::{World, address, days, hours, minutes, seconds};

use super::{await_view, hub, member, member_with, poison_one};

#[test]
fn the_hub_shows_a_problem_soon_and_the_worst_machine_first() {
    let mut world = World::seeded();
    let hq = hub(&mut world);
    let [_, shop] = ["depot", "shop"].map(|name| member(&mut world, name));
    await_view(&mut world, hq, "shop", |it| it.state == MachineState::Ok && it.poison == Some(0));
    world.record_frames_to(hq);
    world.input(shop, Input::FreeDisk(5 << 30));
    world.step_clock_forward(shop, days(2));
    poison_one(&mut world, shop);
    world.send(shop, "missing@depot", "waits");
    let sent_at = world.wall_clock(hq);
    world.run_for(seconds(11));

    let [worst, other] = &world.fleet(hq)[..] else { panic!("two machines are listed") };
    assert_eq!((worst.name.as_str(), worst.state), ("shop", MachineState::Faulty));
    assert_eq!(worst.problems, ["poison", "queue_missing"]);
    assert_eq!((worst.poison, worst.outgoing), (Some(1), Some(1)));
    assert_eq!(worst.free_disk_bytes, Some(5 << 30));
    assert!(worst.oldest_outgoing_at.unwrap().0.abs_diff(sent_at.0) < 1000, "{worst:?}");
    assert_eq!(other.state, MachineState::Ok);
    let heard = String::from_utf8_lossy(&world.recorded_frames().concat()).into_owned();
    assert!(heard.contains("poison") && !heard.contains("secret"));

    let source = Source::Queue(address("orders;poison"));
    world.call(shop, Command::Transfer { source, select: Select::All, action: Action::Discard });
    await_view(&mut world, hq, "shop", |it| it.problems == ["queue_missing"]);
}

#[test]
fn a_disk_that_another_program_has_filled_shows_before_any_message_is_refused() {
    let mut world = World::seeded();
    let hq = hub(&mut world);
    let shop = member(&mut world, "shop");
    world.input(shop, Input::FreeDisk(0));
    let view = await_view(&mut world, hq, "shop", |it| it.free_disk_bytes == Some(0));
    assert_eq!((view.state, view.problems), (MachineState::Faulty, vec!["disk_low".into()]));

    world.input(shop, Input::FreeDisk(32 << 20));
    await_view(&mut world, hq, "shop", |it| it.state == MachineState::Ok);
}

#[test]
fn reports_and_last_seen_outlast_the_hub() {
    let mut world = World::seeded();
    let hq = hub(&mut world);
    let [shop, ship] = ["shop", "ship"].map(|name| member(&mut world, name));
    world.run_for(seconds(3));
    poison_one(&mut world, shop);
    await_view(&mut world, hq, "shop", |it| it.poison == Some(1));
    world.stop(shop);
    let before = await_view(&mut world, hq, "shop", |it| !it.linked);

    // Nothing tells the hub that the ship's link ends with its own crash.
    world.run_for(hours(2));
    let crashed_at = world.wall_clock(hq);
    world.power_cut(hq);
    world.kill(ship);
    world.start(hq);
    for _ in 0..2 {
        let shop = await_view(&mut world, hq, "shop", |_| true);
        assert_eq!((shop.last_seen, shop.poison), (before.last_seen, Some(1)));
        assert_eq!(shop.problems, ["poison", "overdue"]);
        let ship = await_view(&mut world, hq, "ship", |_| true);
        assert_eq!(ship.state, MachineState::Off);
        assert!(crashed_at.0 - ship.last_seen.unwrap().0 <= minutes(5).0 + 100, "{ship:?}");
        world.restart(hq);
    }
}

#[test]
fn machines_that_never_called_or_cannot_report_are_listed() {
    let mut world = World::seeded();
    let hq = hub(&mut world);
    member_with(&mut world, "old", |setup| setup.config.capabilities = Capabilities::NONE);
    let second = world.wall_clock(hq).0 / 1000;
    world.input(hq, Input::Invited(vec![("new".parse().unwrap(), second)]));
    let old = await_view(&mut world, hq, "old", |it| it.linked);
    assert_eq!((old.state, old.version), (MachineState::Ok, None));
    let new = await_view(&mut world, hq, "new", |_| true);
    assert_eq!((new.state, new.last_seen, new.problems.len()), (MachineState::Invited, None, 0));

    world.run_for(minutes(61));
    assert_eq!(await_view(&mut world, hq, "new", |_| true).problems, ["never_seen"]);
}

/// Only a report holds the version.
fn is_report(frame: &[u8]) -> bool {
    String::from_utf8_lossy(frame).contains(env!("CARGO_PKG_VERSION"))
}

fn reports_heard(world: &mut World) -> usize {
    world.recorded_frames().iter().filter(|frame| is_report(frame)).count()
}

#[test]
fn an_idle_member_reports_once_and_a_busy_one_each_minute() {
    let mut world = World::seeded();
    let hq = hub(&mut world);
    let shop = member(&mut world, "shop");
    world.input(shop, Input::FreeDisk(100 << 30));
    await_view(&mut world, hq, "shop", |it| it.free_disk_bytes.is_some());
    world.run_for(seconds(10));
    world.record_frames_to(hq);
    world.input(shop, Input::FreeDisk(99 << 30));
    world.run_for(hours(1));
    assert_eq!(reports_heard(&mut world), 0);

    world.record_frames_to(hq);
    for _ in 0..600 {
        world.send(shop, "orders", "order");
        world.run_for(seconds(2));
    }
    let reports = reports_heard(&mut world);
    assert!((20..=25).contains(&reports), "{reports} reports in 20 minutes");

    // Changing counts have left room for a problem.
    world.drain(shop, "orders");
    poison_one(&mut world, shop);
    world.run_for(seconds(6));
    assert_eq!(world.fleet(hq)[0].problems, ["poison"]);
}

#[test]
fn a_busy_member_on_a_metered_link_reports_twice_an_hour() {
    let mut world = World::seeded();
    let hq = hub(&mut world);
    let ship = member_with(&mut world, "ship", |setup| setup.config.invited_terms.metered = true);
    await_view(&mut world, hq, "ship", |it| it.version.is_some());
    world.record_frames_to(hq);
    for _ in 0..24 * 60 {
        world.send(ship, "orders", "order");
        world.run_for(minutes(1));
    }
    let frames = world.recorded_frames();
    let sizes = Vec::from_iter(frames.iter().filter(|it| is_report(it)).map(|it| it.len()));
    assert!((48..=52).contains(&sizes.len()) && sizes.iter().all(|size| *size < 64), "{sizes:?}");
}
