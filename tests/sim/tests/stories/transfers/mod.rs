//! Large messages and transactions on their way to another machine.

mod bad_peers;
mod limits;
mod resuming;
mod steering;

use bytes::Bytes;
use waypost_api::{
    Command, Commit, CommitMode, Message, Properties, Reply, Sending, TransferProgress,
    UploadCommit,
};
use waypost_sim::{Node, World, destination, millis};

const SIZE: usize = 3 << 20;

/// The ways in which a unit can be large.
#[derive(Clone, Copy, Debug)]
enum Large {
    Inline,
    File,
    /// A transaction of many small messages.
    Transaction,
    /// A transaction of two files and many small messages.
    Mixed,
}

impl Large {
    const ALL: [Self; 4] = [Self::Inline, Self::File, Self::Transaction, Self::Mixed];

    /// Sends about [`SIZE`] bytes from `node` in one commit, and returns the bodies.
    fn send(self, world: &mut World, node: Node, to: &str, seed: u64) -> Vec<Bytes> {
        self.send_with(world, node, to, seed, &Properties::default())
    }

    fn send_with(
        self,
        world: &mut World,
        node: Node,
        to: &str,
        seed: u64,
        with: &Properties,
    ) -> Vec<Bytes> {
        let mut all = vec![0; SIZE];
        fastrand::Rng::with_seed(seed).fill(&mut all);
        let mut all = Bytes::from(all);
        let file_sizes: &[usize] = match self {
            Self::Inline | Self::Transaction => &[],
            Self::File => &[SIZE],
            Self::Mixed => &[SIZE / 4, SIZE / 4],
        };
        let files: Vec<Bytes> = file_sizes.iter().map(|size| all.split_to(*size)).collect();
        let each = if matches!(self, Self::Inline) { SIZE } else { 30_000 };
        let inline: Vec<Bytes> = all.chunks(each).map(|body| all.slice_ref(body)).collect();
        commit(world, node, to, &files, &inline, with);
        [files, inline].concat()
    }
}

/// Sends a transaction whose first messages have their bodies in files.
fn commit(
    world: &mut World,
    node: Node,
    to: &str,
    files: &[Bytes],
    inline: &[Bytes],
    with: &Properties,
) {
    let mut uploads = Vec::new();
    for (body, index) in files.iter().zip(0..) {
        let begin = Command::BeginUpload { to: destination(to), size: Some(body.len() as u64) };
        let Reply::Upload(upload) = world.call(node, begin) else { panic!("not an upload") };
        for piece in body.chunks(1 << 20) {
            world.call(node, Command::AppendUpload { upload, bytes: body.slice_ref(piece) });
        }
        world.call(node, Command::FinishUpload(upload));
        uploads.push((index, upload));
    }
    let bodies = files.iter().map(|_| Bytes::new()).chain(inline.iter().cloned());
    let messages = bodies.map(|body| Message::new(body).with_properties(with.clone())).collect();
    let sends = vec![Sending { to: destination(to), messages }];
    let commit = Commit { mode: CommitMode::Transaction, sends, ..Commit::default() };
    let command = if uploads.is_empty() {
        Command::Commit(commit)
    } else {
        Command::CommitUploads(UploadCommit { commit, uploads })
    };
    let Reply::Committed(committed) = world.call(node, command) else { panic!("not a commit") };
    assert_eq!(committed.exceptions, []);
}

/// Two machines on a link that takes some seconds for [`SIZE`] bytes, with `orders` on the second.
fn ship_and_shore() -> (World, Node, Node) {
    let mut world = World::seeded();
    let ship = add(&mut world, "ship");
    let shore = add(&mut world, "shore");
    world.create_queue(shore, "orders");
    world.set_network_delay(millis(20));
    world.set_bandwidth(BYTES_PER_SECOND);
    (world, ship, shore)
}

const BYTES_PER_SECOND: u64 = 50_000;

fn add(world: &mut World, name: &str) -> Node {
    world.add_with(name, |setup| setup.segment_bytes = 256 << 10)
}

fn progress(world: &mut World, node: Node) -> Option<TransferProgress> {
    let Reply::OutgoingReport(lanes) = world.call(node, Command::OutgoingReport) else {
        panic!("not a report of outgoing queues")
    };
    lanes.into_iter().find_map(|(_, _, transfer)| transfer)
}

#[track_caller]
fn run_until_sent(world: &mut World, node: Node, percent: u64) {
    world.run_until("enough of the transfer is sent", |world| {
        progress(world, node).is_some_and(|it| it.sent_bytes * 100 >= it.total_bytes * percent)
    });
}

fn body_files(world: &World, node: Node) -> Vec<String> {
    world.body_files(node).into_iter().collect()
}

#[track_caller]
fn run_until_no_files(world: &mut World, node: Node) {
    world.run_until("the body files are deleted", |world| body_files(world, node).is_empty());
}

/// Compares without printing megabytes.
#[track_caller]
fn assert_receives(world: &mut World, node: Node, queue: &str, sent: &[Bytes]) {
    let received = world.receive_all(node, queue);
    assert_eq!(received.len(), sent.len());
    assert!(received.iter().map(|it| &it.message.body).eq(sent), "the bodies differ");
}
