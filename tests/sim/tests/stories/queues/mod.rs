//! MSMQ's queue behaviour, across two nodes and through restarts.

mod advice;
mod dead_letters;
mod finding;
mod flow;
mod ordering;
mod paused_consumers;
mod privacy;
mod rebuilding;
mod receipts;
mod remote_read;
mod restarts;
mod retries;
mod timers;
mod transactions;
mod visibility;
mod waiting;

use waypost_api::{
    Action, Class, Command, Delivery, Error, QueueSettings, Reply, Select, Source, Verdict,
};
use waypost_sim::{Node, World, address};

/// Two machines, with the queue `orders` on the second.
fn with_queue(settings: QueueSettings) -> (World, Node, Node) {
    let mut world = World::seeded();
    let (ship, shore) = world.pair("ship", "shore");
    world.create_queue_with(shore, "orders", settings);
    (world, ship, shore)
}

fn failure(error: &str) -> Verdict {
    Verdict::Fail { error: error.into() }
}

fn body(delivery: &Delivery) -> String {
    String::from_utf8_lossy(&delivery.message.body).into()
}

fn classes(deliveries: &[Delivery]) -> Vec<Class> {
    deliveries.iter().map(Delivery::class).collect()
}

fn transfer(
    world: &mut World,
    node: Node,
    queue: &str,
    select: Select,
    action: Action,
) -> Result<Reply, Error> {
    world
        .try_call(node, Command::Transfer { source: Source::Queue(address(queue)), select, action })
}

fn set_queue(world: &mut World, node: Node, name: &str, settings: QueueSettings) {
    world.call(node, Command::SetQueue { name: name.parse().expect("a name"), settings });
}
