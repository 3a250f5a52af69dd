//! No former name or alias captures the messages for a member.

use waypost_api::{Command, IncidentKind};
use waypost_sim::{Node, World, seconds};

use crate::assert_mentions;

fn member(world: &mut World, name: &str) -> Node {
    let node = world.add_with(name, |setup| {
        setup.config.inviter = Some(("hq".parse().unwrap(), "hq".parse().unwrap()));
    });
    world.create_queue(node, "prices");
    node
}

fn alias(world: &mut World, on: Node, alias: &str, name: &str) {
    let (alias, name) = (alias.parse().unwrap(), Some(name.parse().unwrap()));
    world.call(on, Command::Alias { alias, name });
}

#[test]
fn a_former_name_means_the_member_that_has_it() {
    let mut world = World::seeded();
    let shop = world.add("depot");
    world.create_queue(shop, "prices");
    world.setup(shop).config.name = "shop".parse().unwrap();
    world.restart(shop);
    world.send(shop, "prices@depot", "for depot");
    let depot = world.add("depot");
    world.create_queue(depot, "prices");
    world.run_until_delivered();
    assert_eq!(world.drain(depot, "prices"), ["for depot"]);
    assert_eq!(world.drain(shop, "prices"), [""; 0]);
}

#[test]
fn an_alias_of_this_machine_goes_when_the_inviter_knows_a_member_of_that_name() {
    let mut world = World::seeded();
    world.add("hq");
    let (shop, depot) = (member(&mut world, "shop"), member(&mut world, "depot"));
    world.run_for(seconds(5));
    alias(&mut world, shop, "depot", "shop");
    alias(&mut world, shop, "old-server", "shop");
    world.restart(shop);
    world.run_for(seconds(5));
    assert_mentions(&world.incidents(shop, IncidentKind::Clone), "depot is a member's name");
    world.send(shop, "prices@depot", "for depot");
    world.send(shop, "prices@old-server", "for shop");
    world.run_until_delivered();
    assert_eq!(world.drain(depot, "prices"), ["for depot"]);
    assert_eq!(world.drain(shop, "prices"), ["for shop"]);
}

#[test]
fn an_alias_goes_when_a_member_of_that_name_connects() {
    let mut world = World::seeded();
    let hq = world.add("hq");
    let shop = member(&mut world, "shop");
    alias(&mut world, hq, "depot", "shop");
    let depot = member(&mut world, "depot");
    world.run_for(seconds(5));
    world.send(hq, "prices@depot", "for depot");
    world.run_until_delivered();
    assert_eq!(world.drain(depot, "prices"), ["for depot"]);
    assert_eq!(world.drain(shop, "prices"), [""; 0]);
}
