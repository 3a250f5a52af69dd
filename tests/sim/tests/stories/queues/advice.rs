//! The commands that the node advises do what they say and no more, and problems have kinds.

use waypost_api::{
    Command, LaneState, Machines, Outgoing, QueueSettings, Reply, Setting, Steer, Take,
};
use waypost_sim::{Node, World, address, seconds};

use super::with_queue;
use crate::assert_mentions;

fn steer(world: &mut World, node: Node, queue: Option<&str>, steer: Steer) {
    let queue = queue.map(|name| name.parse().unwrap());
    let outgoing = Outgoing { host: "shore".parse().unwrap(), queue };
    world.call(node, Command::Steer { outgoing, steer });
}

#[test]
fn the_advice_for_a_pause_lifts_that_pause_alone() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.create_queue(shore, "audit");
    steer(&mut world, ship, Some("audit"), Steer::Pause);
    world.send(ship, "audit@shore", "A");
    assert_mentions(&world.status(ship).problems, "`waypost outgoing resume shore/audit`");

    steer(&mut world, ship, None, Steer::Pause);
    world.send(ship, "orders@shore", "B");
    assert_mentions(&world.status(ship).problems, "`waypost outgoing resume shore --host-only`");
    steer(&mut world, ship, None, Steer::ResumeHost);
    world.run_for(seconds(30));
    assert_eq!(world.drain(shore, "orders"), ["B"]);
    let waiting: Vec<_> = world.outgoing(ship).iter().map(|lane| lane.state).collect();
    assert_eq!(waiting, [LaneState::Paused]);
}

#[test]
fn the_advice_for_a_refused_machine_keeps_the_others() {
    let only = |names: &[&str]| Machines::Only(names.iter().map(|n| n.parse().unwrap()).collect());
    let (allow_send, allow_read) = (only(&["depot"]), only(&["depot"]));
    let (mut world, ship, shore) =
        with_queue(QueueSettings { allow_send, allow_read, ..QueueSettings::default() });
    let refusal = world.try_take(ship, Take::one(address("orders@shore"))).unwrap_err();
    assert_mentions(&[refusal.message], "`waypost queue set orders --add-reader ship`");
    world.send(ship, "orders@shore", "A");
    world.run_for(seconds(30));
    assert_mentions(&world.status(ship).problems, "`waypost queue set orders --add-sender ship`");

    let names = vec![world.name(ship).clone(); 2];
    let changes = vec![Setting::AddSenders(names.clone()), Setting::AddReaders(names)];
    world.call(shore, Command::ChangeQueue { name: "orders".parse().unwrap(), changes });
    let settings = world.queue(shore, "orders").settings;
    assert_eq!(settings.allow_send, only(&["depot", "ship"]));
    assert_eq!(settings.allow_read, only(&["depot", "ship"]));
}

#[test]
fn problems_are_counted_by_kind_beyond_those_that_are_listed() {
    let (mut world, ship, _) = with_queue(QueueSettings::default());
    for number in 0..60 {
        world.send(ship, &format!("missing{number}@shore"), "A");
    }
    steer(&mut world, ship, Some("orders"), Steer::Pause);
    world.run_for(seconds(30));

    let Reply::StatusReport(report) = world.call(ship, Command::StatusReport) else {
        panic!("not a status report")
    };
    let (status, kinds) = *report;
    assert_eq!(kinds.problem_counts, [("paused".into(), 1), ("queue_missing".into(), 60)].into());
    let texts: Vec<String> = kinds.problem_details.into_iter().map(|view| view.text).collect();
    assert_eq!(texts, status.problems[..50]);
    let Reply::OutgoingReport(lanes) = world.call(ship, Command::OutgoingReport) else {
        panic!("not a report of outgoing queues")
    };
    assert_eq!(lanes.iter().filter(|(_, kind, _)| kind == "queue_missing").count(), 60);
}
