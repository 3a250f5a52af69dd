//! Many receivers that wait on one queue.

use waypost_api::{Command, Filter, Properties, QueueSettings, Reply, Take};
use waypost_sim::{Node, Ticket, World, address, bodies, minutes, seconds};

use super::with_queue;
use crate::orders;

fn wait_for(world: &mut World, node: Node, filter: Filter) -> Ticket {
    let client = world.connect(node);
    let take = Take { filter, wait: minutes(5), ..Take::one(address("orders")) };
    world.request(client, Command::Take(take))
}

#[track_caller]
fn received(world: &mut World, ticket: Ticket) -> Vec<String> {
    let Ok(Reply::Messages(messages)) = world.wait(ticket) else { panic!("the take was refused") };
    bodies(&messages)
}

#[test]
fn each_of_many_receivers_finds_its_label_behind_a_backlog_larger_than_the_cache() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let labels: Vec<String> = (0..60).map(|number| format!("till {number:02}")).collect();
    let send = |world: &mut World, label: &String| {
        let properties = Properties { label: label.clone(), ..Properties::default() };
        world.send_with(shore, "orders", label, properties);
    };
    world.send_all(shore, "orders", &orders(0..1500));
    labels[..30].iter().for_each(|label| send(&mut world, label));
    world.restart(shore);

    let filters = labels.iter().cloned().map(Filter::Label);
    let tickets: Vec<Ticket> = filters.map(|label| wait_for(&mut world, shore, label)).collect();
    world.run_for(seconds(30));
    labels[30..].iter().for_each(|label| send(&mut world, label));
    for (ticket, label) in tickets.into_iter().zip(labels) {
        assert_eq!(received(&mut world, ticket), [label]);
    }
    assert_eq!(world.drain(shore, "orders"), orders(0..1500));
}

#[test]
fn plain_takes_are_served_in_turn_also_when_some_leave_the_line() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let mut tickets: Vec<Ticket> =
        (0..12).map(|_| wait_for(&mut world, shore, Filter::Any)).collect();
    for leaving in [5, 0] {
        world.disconnect(tickets.remove(leaving).client);
    }
    world.send_all(shore, "orders", &orders(0..10));
    for (ticket, order) in tickets.into_iter().zip(orders(0..10)) {
        assert_eq!(received(&mut world, ticket), [order]);
    }
}

#[test]
fn a_take_by_id_gets_its_message_when_another_consumer_releases_it() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let id = world.send(shore, "orders", "A");
    let held = world.take(shore, "orders").unwrap();
    let ticket = wait_for(&mut world, shore, Filter::Id(id));
    world.run_for(seconds(1));
    world.settle(shore, &held, waypost_api::Verdict::Release);
    world.run_for(seconds(1));
    assert!(matches!(world.poll(ticket), Some(Ok(Reply::Messages(found))) if found.len() == 1));
}
