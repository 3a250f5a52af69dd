//! Nodes that can do different things on a link.

use waypost_api::{Machines, QueueSettings};
use waypost_engine::io::Capabilities;
use waypost_sim::World;

#[test]
fn nodes_with_and_without_capabilities_send_and_read_both_ways() {
    let (all, none) = (Capabilities::ALL, Capabilities::NONE);
    for (of_hq, of_shop) in [(all, none), (none, all), (none, none), (all, all)] {
        let mut world = World::seeded();
        let hq = world.add_with("hq", |setup| setup.config.capabilities = of_hq);
        let shop = world.add_with("shop", |setup| {
            setup.config.capabilities = of_shop;
            setup.config.inviter = Some(("hq".parse().unwrap(), "hq".parse().unwrap()));
            // A node without capabilities closes a link on which this is sent.
            setup.config.claim = Some("a claim".into());
        });
        for (from, to, queue) in [(shop, hq, "orders@hq"), (hq, shop, "orders@shop")] {
            let open = QueueSettings { allow_read: Machines::All, ..QueueSettings::default() };
            world.create_queue_with(to, "orders", open);
            world.send(from, queue, "order");
            world.run_until_delivered();
            assert_eq!(world.drain(from, queue), ["order"]);
        }
    }
}
