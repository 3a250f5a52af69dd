//! What the engine does while the node is short of memory.

use waypost_api::{Command, Filter, Peek, QueueSettings, Reply, Source, Take, limits};
use waypost_engine::io::{Input, Memory};
use waypost_sim::{World, address, seconds};

#[test]
fn large_messages_wait_until_memory_is_free_and_small_ones_do_not() {
    let mut world = World::new(0);
    let hq = world.add("hq");
    world.create_queue_with(hq, "orders", QueueSettings::default());
    world.send(hq, "orders", "small");
    let large_id = world.send(hq, "orders", &"x".repeat(limits::SMALL_BYTES));
    world.input(hq, Input::Memory(Memory::Short));
    let all = Take { max: 10, ..Take::one(address("orders")) };
    let peek = Peek { max: 10, ..Peek::first(Source::Queue(address("orders"))) };
    let sizes = |reply: Reply| match reply {
        Reply::Messages(messages) => messages.iter().map(|one| one.size).collect::<Vec<_>>(),
        other => panic!("{other:?}"),
    };
    let large = limits::SMALL_BYTES as u64;
    assert_eq!(sizes(world.call(hq, Command::Peek(peek.clone()))), [5]);
    let cut = Peek { body_limit: Some(100), filter: Filter::Id(large_id), ..peek };
    assert_eq!(sizes(world.call(hq, Command::Peek(cut))), [large]);
    assert_eq!(sizes(world.call(hq, Command::Take(all.clone()))), [5]);

    let client = world.client(hq);
    let waiting = world.request(client, Command::Take(all));
    world.run_for(seconds(10));
    assert_eq!(world.poll(waiting), None);
    world.input(hq, Input::Memory(Memory::Ample));
    assert_eq!(sizes(world.wait(waiting).unwrap()), [large]);
}
