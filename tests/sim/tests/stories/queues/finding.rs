use waypost_api::{
    Command, Filter, MessageId, Peek, Properties, QueueSettings, Reply, Source, Take,
};
use waypost_sim::{Node, World, address, bodies, minutes, seconds};

use super::{failure, with_queue};
use crate::orders;

fn take_by(world: &mut World, node: Node, filter: Filter) -> Vec<String> {
    bodies(
        &world
            .try_take(node, Take { filter, max: 10, ..Take::one(address("orders")) })
            .expect("the queue can be read"),
    )
}

fn trace(world: &mut World, node: Node, id: MessageId) -> Vec<String> {
    let Reply::Trace(sightings) = world.call(node, Command::Trace(id)) else {
        panic!("not a trace")
    };
    sightings.into_iter().map(|sighting| format!("{}: {}", sighting.place, sighting.why)).collect()
}

#[test]
fn messages_are_found_by_id_correlation_and_label_in_memory_and_on_disk() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let mut ids = Vec::new();
    for (order, number) in orders(0..300).iter().zip(0..) {
        let (correlation_id, label) =
            (Some(format!("request {}", number / 2)), format!("label {number:03}"));
        ids.push(world.send_with(
            ship,
            "orders@shore",
            order,
            Properties { correlation_id, label, ..Properties::default() },
        ));
    }
    world.run_until_delivered();
    for number in [299, 10, 150] {
        assert_eq!(
            take_by(&mut world, shore, Filter::Id(ids[number as usize])),
            orders(number..number + 1)
        );
        assert_eq!(
            take_by(&mut world, shore, Filter::Id(ids[number as usize])),
            [""; 0],
            "it is leased"
        );
        let pair = number / 2 * 2 - 4;
        let correlated = || Filter::CorrelationId(format!("request {}", pair / 2));
        let found = [(); 2].map(|()| take_by(&mut world, shore, correlated())).concat();
        assert_eq!(found, orders(pair..pair + 2));
        assert_eq!(
            take_by(&mut world, shore, Filter::Label(format!("l {:03}", number - 9))),
            orders(number - 9..number - 8)
        );
        world.restart(shore);
    }
    let position = world.peek(shore, "orders")[200].position;
    assert_eq!(take_by(&mut world, shore, Filter::LookupId(position)), orders(200..201));
    let by_label = Peek {
        filter: Filter::Label("label 298".into()),
        ..Peek::first(Source::Queue(address("orders")))
    };
    assert_eq!(bodies(&world.try_peek(shore, by_label).unwrap()), orders(298..299));
}

#[test]
fn a_receive_by_correlation_id_waits_for_its_reply_and_leaves_the_others() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let (client, filter) = (world.connect(shore), Filter::CorrelationId("mine".into()));
    let waiting = world.request(
        client,
        Command::Take(Take { filter, wait: minutes(1), ..Take::one(address("orders")) }),
    );
    for whose in ["theirs", "mine"] {
        world.send_with(
            ship,
            "orders@shore",
            whose,
            Properties { correlation_id: Some(whose.into()), ..Properties::default() },
        );
    }
    assert!(
        matches!(world.wait(waiting), Ok(Reply::Messages(messages)) if bodies(&messages) == ["mine"])
    );
    assert_eq!(world.drain(shore, "orders"), ["theirs"]);
}

#[test]
fn a_trace_follows_a_message_and_says_why_it_waits() {
    let (mut world, ship, shore) =
        with_queue(QueueSettings { retries: 0, ..QueueSettings::default() });
    world.cut_link(ship, shore);
    let id = world.send(ship, "orders@shore", "A");
    world.run_for(seconds(60));
    crate::assert_mentions(&trace(&mut world, ship, id), "shore cannot be reached");
    world.heal_link(ship, shore);
    world.run_until_delivered();
    assert_eq!(trace(&mut world, ship, id), [""; 0]);
    assert_eq!(
        trace(&mut world, shore, id),
        ["net.msmq://shore/private/orders: it waits for a consumer"]
    );

    let held = world.take(shore, "orders").unwrap();
    crate::assert_mentions(&trace(&mut world, shore, id), "holds it until");
    world.settle(shore, &held, failure("out of stock"));
    world.restart(shore);
    let resting = trace(&mut world, shore, id);
    crate::assert_mentions(&resting, "orders;retry: it rests until");
    crate::assert_mentions(&resting, "out of stock");
}
