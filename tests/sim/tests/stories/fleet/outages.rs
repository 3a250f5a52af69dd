//! An outage is a problem only once it is longer than expected.

use waypost_api::{Command, MachineState, Reply};
use waypost_sim::{Node, World, days, hours, minutes, seconds};

use super::{await_view, expect, group, hub, machine, member};

fn problem_kinds(world: &mut World, node: Node) -> Vec<String> {
    let Reply::StatusReport(report) = world.call(node, Command::StatusReport) else { panic!() };
    report.1.problem_counts.into_keys().collect()
}

#[test]
fn a_machine_is_judged_by_its_own_time_and_else_by_the_longest_of_its_groups() {
    let mut world = World::seeded();
    let hq = hub(&mut world);
    let ship = member(&mut world, "ship");
    await_view(&mut world, hq, "ship", |it| it.linked);
    world.stop(ship);
    world.send(hq, "orders@ship", "waits");
    let verdict = |world: &mut World| (world.fleet(hq)[0].state, problem_kinds(world, hq));
    let (normal, late) =
        ((MachineState::Off, vec![]), (MachineState::Overdue, vec!["no_answer".to_owned()]));
    world.run_for(minutes(59));
    assert_eq!(verdict(&mut world), normal);
    world.run_for(minutes(2));
    assert_eq!(verdict(&mut world), late);

    let ships = group(&mut world, hq, "ships", &["ship"]);
    let all = group(&mut world, hq, "all", &["depot", "ship"]);
    expect(&mut world, hq, ships.clone(), Some(days(3)));
    expect(&mut world, hq, all, Some(minutes(5)));
    world.restart(hq);
    world.run_for(minutes(1));
    assert_eq!(verdict(&mut world), normal);
    expect(&mut world, hq, machine("ship"), Some(hours(1)));
    assert_eq!(verdict(&mut world), late);
    expect(&mut world, hq, machine("ship"), None);
    assert_eq!(verdict(&mut world), normal);
    expect(&mut world, hq, ships, None);
    assert_eq!(world.fleet(hq)[0].expected_within, minutes(5));
}

#[test]
fn a_link_that_brings_nothing_across_is_a_problem_until_something_arrives() {
    let mut world = World::seeded();
    let hq = hub(&mut world);
    let ship = member(&mut world, "ship");
    await_view(&mut world, hq, "ship", |it| it.linked);
    expect(&mut world, hq, machine("ship"), Some(minutes(2)));
    // The message is too small to resume, and needs longer than any link lasts.
    world.set_bandwidth(500);
    world.send(hq, "orders@ship", &"x".repeat(30_000));
    for _ in 0..10 {
        world.reset_link(hq, ship);
        world.run_for(seconds(30));
    }
    assert_eq!(problem_kinds(&mut world, hq), ["stalled"]);
    world.set_bandwidth(1_000_000);
    world.reset_link(hq, ship);
    world.run_until_delivered();
    assert_eq!(problem_kinds(&mut world, hq), [""; 0]);
}
