//! Reclaiming ends, and copies a body once.

use waypost_api::Message;
use waypost_sim::{Node, World, minutes};

fn pass_through(world: &mut World, node: Node, bytes: usize) {
    world.try_send(node, "busy", Message::new(vec![0; bytes])).unwrap();
    assert_eq!(world.receive_all(node, "busy").len(), 1);
}

#[test]
fn an_idle_node_stops_writing_wherever_a_message_lies_in_its_segments() {
    const SEGMENT: usize = 64 << 10;
    for size in [SEGMENT / 3, SEGMENT * 2 / 3, SEGMENT, 8 * SEGMENT] {
        for offset in (0..8).map(|eighths| eighths * SEGMENT / 8) {
            let mut world = World::seeded();
            let hq = world.add_with("hq", |setup| setup.segment_bytes = SEGMENT as u64);
            world.create_queue(hq, "busy");
            world.create_queue(hq, "unread");
            pass_through(&mut world, hq, offset);
            world.send(hq, "unread", &"x".repeat(size));
            world.run_for(minutes(1));
            let before = world.disk(hq).contents();
            world.run_for(minutes(1));
            assert!(world.disk(hq).contents() == before, "{size} bytes at {offset}");
            assert_eq!(world.drain(hq, "unread"), ["x".repeat(size)]);
        }
    }
}

#[test]
fn a_body_that_many_queues_share_is_copied_forward_once() {
    let mut world = World::seeded();
    let hq = world.add_with("hq", |setup| setup.segment_bytes = 256 << 10);
    let queues: Vec<String> = (0..20).map(|number| format!("till{number}")).collect();
    for queue in queues.iter().map(String::as_str).chain(["busy"]) {
        world.create_queue(hq, queue);
    }
    let (first_segment, body) = (world.disk(hq).segments().remove(0), "milk 1.20 ".repeat(100));
    let all: Vec<String> = queues.iter().map(|queue| format!("{queue}@hq")).collect();
    world.send(hq, &all.join(","), &body);
    pass_through(&mut world, hq, 300 << 10);
    world.run_for(minutes(1));

    let mut files = world.disk(hq).contents();
    assert!(!files.contains_key(&first_segment), "the segment was not emptied");
    // Segments beyond the log's end are reused ones, which still have their old bytes.
    let (_, last_of_log) = files.pop_first().filter(|(name, _)| name.ends_with(".seg")).unwrap();
    let copies = last_of_log.windows(body.len()).filter(|part| *part == body.as_bytes());
    assert_eq!(copies.count(), 1);
    world.power_cycle(hq);
    for queue in &queues {
        assert_eq!(world.drain(hq, queue), [body.as_str()]);
    }
}
