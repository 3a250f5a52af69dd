//! Look-ups while the look-up tables are being rebuilt.

use waypost_api::{Filter, MessageId, Properties, QueueSettings, Take, Verdict};
use waypost_sim::{Node, World, address, bodies, minutes};

use super::with_queue;
use crate::assert_mentions;

fn send_keyed(world: &mut World, node: Node, number: u32) -> MessageId {
    let (key, correlation_id) = (Some(format!("key {number}")), Some(format!("request {number}")));
    let properties = Properties { key, correlation_id, ..Properties::default() };
    world.send_with(node, "orders", &format!("order {number}"), properties)
}

#[test]
fn keys_and_ids_are_found_in_the_log_until_the_tables_are_rebuilt() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let mut ids: Vec<MessageId> = (0..200).map(|n| send_keyed(&mut world, shore, n)).collect();
    world.kill(shore);
    world.tables(shore).delete();
    world.setup(shore).tables_time = minutes(5);
    world.start(shore);

    // These fill several checkpoints, whose keys are in neither the tables nor the job's sources.
    ids.extend((200..260).map(|number| send_keyed(&mut world, shore, number)));
    let repeat_all = |world: &mut World| -> Vec<MessageId> {
        (0..260).map(|number| send_keyed(world, shore, number)).collect()
    };
    assert_eq!(repeat_all(&mut world), ids);
    for (filter, body) in [
        (Filter::Id(ids[7]), "order 7"),
        (Filter::CorrelationId("request 120".into()), "order 120"),
    ] {
        let found = world.try_take(shore, Take { filter, ..Take::one(address("orders")) });
        assert_eq!(bodies(&found.unwrap()), [body]);
    }
    assert_eq!(world.tables(shore).rows(), 0, "the rebuild has not ended yet");

    world.setup(shore).tables_time = waypost_api::Period::ZERO;
    world.run_for(minutes(6));
    assert!(world.tables(shore).rows() > 200);
    assert_eq!(repeat_all(&mut world), ids);
    assert_eq!(world.queue(shore, "orders").messages, 260);
}

#[test]
fn keys_and_ids_work_for_as_long_as_the_tables_have_no_room() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let mut ids: Vec<MessageId> = (0..100).map(|n| send_keyed(&mut world, shore, n)).collect();
    world.tables(shore).fill();
    for round in 1..=4 {
        // More keys than memory holds for the tables, among traffic that makes reclaiming move them.
        for number in ids.len() as u32..100 + 400 * round {
            ids.push(send_keyed(&mut world, shore, number));
        }
        assert_mentions(&world.status(shore).problems, "tables: the disk is full");
        let wanted = ids.len() - 350;
        let take = Take { filter: Filter::Id(ids[wanted]), ..Take::one(address("orders")) };
        let found = world.try_take(shore, take).unwrap();
        assert_eq!(bodies(&found), [format!("order {wanted}")]);
        world.settle(shore, &found[0], Verdict::Release);
        assert_eq!(world.drain(shore, "orders").len(), if round == 1 { 500 } else { 400 });
        world.run_for(minutes(1));
        if round == 2 {
            world.power_cycle(shore);
        }
        for (number, id) in (0..).zip(&ids).step_by(7) {
            assert_eq!(send_keyed(&mut world, shore, number), *id);
        }
    }
    world.tables(shore).mend();
    world.run_for(minutes(1));
    assert_eq!(world.status(shore).problems, [""; 0]);
    for (number, id) in (0..).zip(&ids) {
        assert_eq!(send_keyed(&mut world, shore, number), *id);
    }
}

#[test]
fn no_key_is_forgotten_whichever_write_or_read_of_the_sorted_files_fails() {
    // The keys fill enough checkpoints for a merge, and these calls span it.
    for calls in 0..48 {
        let (mut world, _, shore) = with_queue(QueueSettings::default());
        let send_all = |world: &mut World| -> Vec<MessageId> {
            (0..100).map(|number| send_keyed(world, shore, number)).collect()
        };
        let ids = send_all(&mut world);
        world.kill(shore);
        world.tables(shore).delete();
        world.tables(shore).fail_after(calls);
        world.start(shore);
        assert_eq!(send_all(&mut world), ids, "with a failure after {calls} calls");
        world.power_cycle(shore);
        assert_eq!(send_all(&mut world), ids, "after a power cut");
        assert_eq!(world.queue(shore, "orders").messages, 100);
    }
}
