//! The names under which programs know their own machine.

use waypost_api::{Command, LaneState};
use waypost_sim::{Node, World};

const HOST_NAME: &str = "packing-line-north.plant.test";

/// A node named `line`, with the queue `jobs`, on a host of that name.
fn line(world: &mut World) -> Node {
    let line = world.add_with("line", |setup| setup.config.host_name = HOST_NAME.parse().ok());
    world.create_queue(line, "jobs");
    line
}

#[test]
fn the_host_name_its_first_label_and_its_netbios_name_mean_this_machine() {
    let mut world = World::seeded();
    let line = line(&mut world);
    let own = [HOST_NAME, "packing-line-north", "PACKING-LINE-NO"];
    let others = ["packing-line-n", "packing-line-nor", "packing-line-north.office.test"];
    for host in own.iter().chain(&others) {
        world.send(line, &format!("jobs@{host}"), host);
    }
    assert_eq!(world.drain(line, "jobs"), own);
    assert_eq!(world.outgoing(line).len(), others.len());
}

#[test]
fn a_known_member_and_an_alias_count_before_the_host_name() {
    let mut world = World::seeded();
    let (line, member) = (line(&mut world), world.add("packing-line-no"));
    world.create_queue(member, "jobs");
    let name = world.name(member).clone();
    let address = "packing-line-no:18010".parse().ok();
    world.call(line, Command::SetPeer { name: name.clone(), address });
    let alias = "packing-line-north".parse().unwrap();
    world.call(line, Command::Alias { alias, name: Some(name) });
    world.send(line, "jobs@packing-line-no", "by name");
    world.send(line, "jobs@packing-line-north", "by alias");
    world.run_until_delivered();
    assert_eq!(world.drain(member, "jobs"), ["by name", "by alias"]);
    assert_eq!(world.drain(line, "jobs"), [""; 0]);
}

#[test]
fn what_waited_for_a_name_that_is_now_the_hosts_says_how_to_deliver_it() {
    let mut world = World::seeded();
    let line = world.add("line");
    world.send(line, "jobs@packing-line-north", "waiting");
    world.setup(line).config.host_name = HOST_NAME.parse().ok();
    world.restart(line);
    let lane = world.outgoing(line).remove(0);
    assert_eq!(lane.state, LaneState::UnknownHost);
    assert!(lane.reason.contains("redirect packing-line-north localhost"), "{}", lane.reason);
}
