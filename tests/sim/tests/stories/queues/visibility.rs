//! No consumer sees a message before the node has synced it.

use waypost_api::{Command, Reply, Take};
use waypost_sim::{World, address, bodies, millis, minutes, seconds};

use crate::ship_and_shore;

#[test]
fn a_forwarded_message_waits_for_its_sync_so_its_look_up_id_names_no_other() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "first");
    world.run_until_delivered();
    world.drain(shore, "orders");
    world.run_for(seconds(1));
    world.setup(shore).sync_time = seconds(10);
    let take = Take { wait: minutes(1), ..Take::one(address("orders")) };
    let consumer = world.connect(shore);
    let waiting = world.request(consumer, Command::Take(take));

    world.send(ship, "orders@shore", "pay A");
    world.run_for(seconds(5));
    assert!(world.poll(waiting).is_none());
    let Ok(Reply::Messages(seen)) = world.wait(waiting) else { panic!("nothing came") };

    world.cut_link(ship, shore);
    world.setup(shore).sync_time = millis(1);
    world.power_cycle(shore);
    world.send(shore, "orders", "pay B");
    let queued = world.peek(shore, "orders");
    assert_eq!(bodies(&queued), ["pay A", "pay B"]);
    assert_eq!(queued[0].position, seen[0].position);
}
