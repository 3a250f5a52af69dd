//! Gives arbitrary bytes to each of Waypost's own parsers, and panics if one misbehaves. The
//! property tests and the fuzz targets share these.

use std::sync::Arc;

use bytes::Bytes;
use waypost_api::wire::client::{Carrier, Request};
use waypost_api::{Address, Destination, Machines, QueueSettings, Transport};
use waypost_engine::io::{Input, LinkId, LinkOpened};
use waypost_node::Invitation;
use waypost_node::store::{Inspection, StoreError};
use waypost_storage::io::{FRAME_HEADER_BYTES, ReadFailure};
use waypost_storage::{LogOffset, Recovery};

use crate::{Node, World, millis, seconds};

/// Several frames as one input: each after its length, in two bytes.
pub fn join(frames: &[Bytes]) -> Vec<u8> {
    let with_length = |frame: &Bytes| [&(frame.len() as u16).to_le_bytes(), &frame[..]].concat();
    frames.iter().flat_map(with_length).collect()
}

fn split(mut input: &[u8]) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let (length, rest) = input.split_first_chunk()?;
        let frame;
        (frame, input) = rest.split_at(rest.len().min(u16::from_le_bytes(*length).into()));
        Some(Bytes::copy_from_slice(frame))
    })
}

/// An address is refused in one line, or reads back from its own text.
pub fn address(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match text.parse::<Address>() {
        Ok(address) => assert_eq!(address.to_string().parse(), Ok(address)),
        Err(error) => assert!(!error.message.contains(char::is_control), "{error:?}"),
    }
    drop(text.parse::<Destination>());
}

/// So does an invitation.
pub fn invitation(input: &[u8]) {
    match Invitation::parse(input) {
        Ok(read) => assert_eq!(Invitation::parse(read.to_text().as_bytes()).ok(), Some(read)),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
}

/// A node with two messages in a queue that every member may use.
fn shore() -> (World, Node) {
    let mut world = World::new(0);
    let shore = world.add("shore");
    let open = QueueSettings { allow_read: Machines::All, ..QueueSettings::default() };
    world.create_queue_with(shore, "orders", open);
    world.send_all(shore, "orders", &["one".into(), "two".into()]);
    (world, shore)
}

fn assert_goes_on(mut world: World, node: Node) {
    world.run_for(seconds(1));
    world.power_cycle(node);
    world.status(node);
    assert_eq!(world.check(node).damage, [""; 0]);
}

/// Whatever a member sends on a link, the node goes on and its store stays sound.
pub fn link_frames(input: &[u8]) {
    let (mut world, shore) = shore();
    let link = LinkId(1 << 32);
    let opened = LinkOpened {
        peer: "ship".parse().expect("a machine's name"),
        generation: 0,
        needs_admission: false,
        transport: Transport::Quic,
        remote: ([10, 0, 0, 9], 18010).into(),
        dial: None,
    };
    world.input(shore, Input::LinkOpened { link, opened });
    for frame in split(input) {
        world.input(shore, Input::LinkFrame { link, frame });
        world.run_for(millis(5));
    }
    assert_goes_on(world, shore);
}

/// The same for whatever a program asks.
pub fn client_frames(input: &[u8]) {
    let (mut world, shore) = shore();
    let client = world.client(shore);
    for request in split(input).filter_map(|frame| Request::decode(&frame).ok()) {
        world.request(client, request.command);
        world.run_for(millis(5));
    }
    assert_goes_on(world, shore);
}

/// Bytes written over a log are a torn tail or damage, and after a repair the node starts.
pub fn log_frames(input: &[u8]) {
    let Some((offset, junk)) = input.split_first_chunk() else { return };
    let (mut world, shore) = shore();
    world.restart(shore);
    world.send(shore, "orders", "three");
    world.kill(shore);
    let disk = world.disk(shore);
    disk.alter(&disk.segments()[0], |bytes| {
        let from = usize::from(u16::from_le_bytes(*offset)) % 1024;
        bytes[from..].iter_mut().zip(junk).for_each(|(byte, junk)| *byte = *junk);
    });
    let findings = Inspection::of(Arc::new(disk)).map(|read| read.findings().clone());
    match world.try_start(shore) {
        Ok(()) => {}
        Err(StoreError::Damaged { .. }) => {
            assert!(!findings.expect("it can be read").damage.is_empty())
        }
        Err(error) => panic!("{error}"),
    }
    world.repair(shore);
    world.start(shore);
    assert_goes_on(world, shore);
}

/// Frames with right checksums and any content are replayed or refused.
pub fn records(input: &[u8]) {
    let (mut recovery, mut at) = (Recovery::new(8 << 10), 0);
    for payload in split(input) {
        let next = at + FRAME_HEADER_BYTES + payload.len() as u64;
        let read = &mut |_| Err(ReadFailure::Missing("there is no file".to_owned()));
        if recovery.replay(LogOffset(at), payload, read).is_err() {
            return;
        }
        at = next;
    }
}
