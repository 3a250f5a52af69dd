//! A peer whose frames are not what a sender makes. They are a recorded transfer, with changes.

use bytes::Bytes;
use waypost_api::{Properties, Transport};
use waypost_engine::io::{Input, LinkId, LinkOpened};
use waypost_sim::{Node, World, millis};

use super::{add, assert_receives, body_files, commit};

const FILL: u8 = 0xab;

fn body() -> Bytes {
    vec![FILL; 20_000].into()
}

/// The frames in which a ship sends [`body`] as a file.
struct Recording {
    frames: Vec<Bytes>,
    /// The indexes of the offer, of the chunks, and of the batch.
    offer: usize,
    chunks: Vec<usize>,
    batch: usize,
}

fn shore() -> (World, Node) {
    let mut world = World::seeded();
    let shore = add(&mut world, "shore");
    world.create_queue(shore, "orders");
    (world, shore)
}

fn record() -> Recording {
    const PART: u8 = 4;
    let (mut world, shore) = shore();
    let ship = add(&mut world, "ship");
    world.record_frames_to(shore);
    commit(&mut world, ship, "orders@shore", &[body()], &[], &Properties::default());
    world.run_until_delivered();
    let frames = world.recorded_frames();
    let parts: Vec<usize> = (0..frames.len()).filter(|at| frames[*at][0] == PART).collect();
    let [offer, ref chunks @ .., batch] = parts[..] else { panic!("not a transfer") };
    Recording { frames, offer, chunks: chunks.to_vec(), batch }
}

fn replay(world: &mut World, shore: Node, peer: &str, link: u64, frames: &[Bytes]) {
    let link = LinkId(1 << 32 | link);
    let opened = LinkOpened {
        peer: peer.parse().unwrap(),
        generation: 0,
        needs_admission: false,
        transport: Transport::Quic,
        remote: ([127, 0, 0, 1], 18010).into(),
        dial: None,
    };
    world.input(shore, Input::LinkOpened { link, opened });
    for frame in frames {
        world.input(shore, Input::LinkFrame { link, frame: frame.clone() });
        world.run_for(millis(50));
    }
}

fn flipped(frame: &Bytes, at: usize) -> Bytes {
    let mut bytes = frame.to_vec();
    bytes[at] ^= 1;
    bytes.into()
}

#[test]
fn a_changed_missing_or_repeated_chunk_stores_nothing() {
    let Recording { frames, chunks, .. } = record();
    let chunk = chunks[0];
    let mut changed = frames.clone();
    changed[chunk] = flipped(&frames[chunk], 1000);
    let mut missing = frames.clone();
    missing.remove(*chunks.last().unwrap());
    let mut repeated = frames.clone();
    repeated.insert(chunk, frames[chunk].clone());
    for (frames, stored) in [(frames, 1), (changed, 0), (missing, 0), (repeated, 0)] {
        let (mut world, shore) = shore();
        replay(&mut world, shore, "ship", 1, &frames);
        assert_receives(&mut world, shore, "orders", &vec![body(); stored]);
    }
}

#[test]
fn no_change_to_an_offer_stores_a_wrong_body() {
    let Recording { frames, offer, .. } = record();
    for at in 0..frames[offer].len() {
        let mut changed = frames.clone();
        changed[offer] = flipped(&frames[offer], at);
        let (mut world, shore) = shore();
        replay(&mut world, shore, "ship", 1, &changed);
        assert!(world.receive_all(shore, "orders").iter().all(|it| it.message.body == body()));
    }
}

#[test]
fn a_peer_cannot_use_the_file_that_another_has_sent() {
    let Recording { frames, offer, chunks, batch } = record();
    let (mut world, shore) = shore();
    replay(&mut world, shore, "ship", 1, &frames[..batch]);
    let ships_file = body_files(&world, shore);
    let with_offer = [&frames[..chunks[0]], &frames[batch..]].concat();
    replay(&mut world, shore, "plant", 2, &with_offer);
    let without_offer = [&frames[..offer], &frames[batch..]].concat();
    replay(&mut world, shore, "shop", 3, &without_offer);
    assert_eq!(world.queue(shore, "orders").ready, 0);
    assert!(body_files(&world, shore).contains(&ships_file[0]));
}
