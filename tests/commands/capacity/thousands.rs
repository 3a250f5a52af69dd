//! One hub with a thousand machines, and what idleness costs. They print their figures:
//!
//!     cargo test --release -p waypost --test commands thousands -- --ignored --nocapture --test-threads 1
//!
//! The thousand run in the test's own process, and the hub in another.

#![cfg(target_os = "linux")]

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::net::UdpSocket;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use waypost_client::api::{Command, MachineState, NodeCommand, Outgoing, Reply, Steer};
use waypost_client::{Client, MachineName, Message, ReceiveOptions};
use waypost_node::{Invitation, Listen, NodeOptions, REVOKED_FILE};

use crate::http::Api;
use crate::node::{Node, ORDERS_AT_HQ};

const MACHINES: usize = 1000;
const MESSAGES: usize = 4_000_000;
const BODY_BYTES: usize = 256;
const AT_ONCE: usize = 16;

/// `VmRSS` is now, and `VmHWM` the peak.
pub(super) fn mebibytes(node: &Node, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

fn cpu_seconds(node: &Node) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{}/stat", node.pid())).unwrap();
    let user_and_system = stat.split(' ').skip(13).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap() / TICKS_PER_SECOND).sum()
}

async fn percent_of_a_core(node: &Node, seconds: u64) -> f64 {
    let before = cpu_seconds(node);
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    100.0 * (cpu_seconds(node) - before) / seconds as f64
}

pub(super) async fn wait_for(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition().await {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn wait_for_links(hub: &Node, count: usize) {
    let client = Client::connect(hub.data()).await.unwrap();
    let linked =
        async || client.peers().await.unwrap().iter().filter(|it| it.transport.is_some()).count();
    wait_for("all are linked", async || linked().await == count).await;
}

/// Linux 6.17 and later give a process a few futex buckets for each core. With four threads for
/// each branch, every wake-up would search hundreds of sleepers, which real branches do not.
#[allow(unsafe_code, reason = "no library makes this call")]
fn make_room_for_threads() {
    const PR_FUTEX_HASH: libc::c_int = 78;
    const SET_SLOTS: libc::c_ulong = 1;
    const SLOTS: libc::c_ulong = 16_384;
    // SAFETY: the call takes no pointers. An older kernel refuses it, and has no need of it.
    unsafe { libc::prctl(PR_FUTEX_HASH, SET_SLOTS, SLOTS, 0 as libc::c_ulong, 0 as libc::c_ulong) };
}

/// In memory, since real branches do not share the hub's disk.
fn branch_disks() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

async fn branch(hub: &Client, folder: &Path, number: usize) -> waypost_node::Node {
    let name = format!("shop{number}");
    let invite = NodeCommand::Invite { name: name.parse().unwrap(), via: None, replace: false };
    let Reply::Invitation(text) = hub.call(Command::Node(invite)).await.unwrap() else { panic!() };
    start_branch(folder, number, Some(Invitation::parse(&text).unwrap().managed())).await
}

async fn start_branch(
    folder: &Path,
    number: usize,
    invitation: Option<Invitation>,
) -> waypost_node::Node {
    let mut options = NodeOptions::new(folder.join(format!("shop{number}")));
    options.invitation = invitation;
    options.settings.listen = Some("127.0.0.1:0".parse().unwrap());
    options.settings.http.listen = Some(Listen::Off);
    // Only the single sender has the disk for segments of the usual size.
    if number > 0 {
        options.store.segment_bytes = 1 << 20;
    }
    waypost_node::Node::start(options).await.unwrap()
}

/// Invites and starts the branches with these numbers, and waits for their links.
async fn enrol(hub: &Node, folder: &Path, numbers: Range<usize>) -> Vec<waypost_node::Node> {
    let (start, client) = (Instant::now(), Client::connect(hub.data()).await.unwrap());
    let starts = stream::iter(numbers).map(|number| branch(&client, folder, number));
    let branches: Vec<_> = starts.buffered(AT_ONCE).collect().await;
    wait_for_links(hub, branches.len()).await;
    println!("{} invited, started and linked in {:.1?}", branches.len(), start.elapsed());
    client.close().await;
    branches
}

async fn stop_all(branches: Vec<waypost_node::Node>) {
    let stop = async |branch: waypost_node::Node| branch.stop().await.unwrap();
    stream::iter(branches).for_each_concurrent(AT_ONCE, stop).await;
}

/// The restart frees the memory of the hub's earlier work, which leaves what its links cost.
async fn restart_and_idle(hub: &mut Node, links: usize) {
    hub.restart();
    let start = Instant::now();
    wait_for_links(hub, links).await;
    println!("without backlogs, all are linked again after {:.1?}", start.elapsed());
    percent_of_a_core(hub, 5).await;
    let cpu = percent_of_a_core(hub, 20).await;
    println!("{links} idle links: {:.0} MiB, {cpu:.1}% of a core", mebibytes(hub, "VmRSS"));
}

async fn fill(branch: &waypost_node::Node, count: usize) {
    let (client, to) =
        (Client::connect(branch.data()).await.unwrap(), ORDERS_AT_HQ.parse().unwrap());
    for first in (0..count).step_by(1000) {
        let numbers = first..count.min(first + 1000);
        let messages = numbers.map(|number| Message::new(format!("{number:BODY_BYTES$}")));
        let results = client.send_batch(&to, messages.collect()).await;
        assert!(results.iter().all(Result::is_ok));
    }
    client.close().await;
}

/// Each branch gathers its share while the hub is dead. Returns them, and the hub's rate.
async fn backlogs_arrive(
    hub: &mut Node,
    folder: &Path,
    count: usize,
) -> (Vec<waypost_node::Node>, f64) {
    let branches = enrol(hub, folder, 0..count).await;
    hub.kill();
    stream::iter(&branches).for_each_concurrent(AT_ONCE, |it| fill(it, MESSAGES / count)).await;

    hub.start(&[]);
    let (start, client) = (Instant::now(), Client::connect(hub.data()).await.unwrap());
    let outgoing = Outgoing { host: "hq".parse().unwrap(), queue: None };
    let retry = Command::Steer { outgoing, steer: Steer::Retry };
    futures_util::future::try_join_all(branches.iter().map(|it| it.call(retry.clone())))
        .await
        .unwrap();
    let queued = async || client.queue("orders".parse().unwrap()).await.unwrap().messages;
    wait_for("all have arrived", async || queued().await >= MESSAGES as u64).await;
    let (seconds, peak) = (start.elapsed().as_secs_f64(), mebibytes(hub, "VmHWM"));
    let (rate, cpu) = (MESSAGES as f64 / seconds, cpu_seconds(hub));
    println!(
        "{count} sending: {seconds:.1} s, {rate:.0} a second; hub: {peak:.0} MiB, {cpu:.1} s of CPU"
    );

    let mut queue = client.receiver("orders".parse().unwrap(), ReceiveOptions::default());
    let (mut received, mut before_last_newcomer) = (HashMap::new(), 0);
    for place in 0..MESSAGES {
        let order = queue.next().await.unwrap();
        let next: &mut usize = received.entry(order.from.clone()).or_default();
        assert_eq!(str::from_utf8(&order.message.body).unwrap().trim().parse(), Ok(*next));
        before_last_newcomer = if *next == 0 { place } else { before_last_newcomer };
        *next += 1;
        drop(order.complete());
    }
    queue.close().await;
    assert_eq!((received.len(), queued().await), (count, 0));
    let peak = mebibytes(hub, "VmHWM");
    println!(
        "each had been heard after {before_last_newcomer} messages; {peak:.0} MiB after receiving all"
    );
    assert!(peak < 512.0);
    (branches, rate)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes two minutes, 8 GiB of memory and 4 GiB in /dev/shm"]
async fn a_thousand_backlogs_reach_one_restarted_hub() {
    waypost_node::platform::raise_descriptor_limit().unwrap();
    make_room_for_threads();
    let alone = {
        let folder = branch_disks();
        backlogs_arrive(&mut Node::hq(), folder.path(), 1).await.1
    };
    let (mut hub, folder) = (Node::hq(), branch_disks());
    let (_branches, rate) = backlogs_arrive(&mut hub, folder.path(), MACHINES).await;
    println!("together they have {:.0}% of one sender's rate", 100.0 * rate / alone);

    restart_and_idle(&mut hub, MACHINES).await;
}

/// The variable `FLEET_SIZE` makes the fleet smaller, down to 100. If `WAYPOST_RELEASED` names the
/// program of the last release, an idle hub of that release is measured too.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes five minutes, 8 GiB of memory and 4 GiB in /dev/shm"]
async fn a_fleet_of_a_thousand_is_seen_and_managed_from_its_hub() {
    let size = std::env::var("FLEET_SIZE").map_or(MACHINES, |size| size.parse().unwrap());
    let (off_count, faulty_count) = (size / 10, size / 50);
    let linked_count = size - off_count;
    waypost_node::platform::raise_descriptor_limit().unwrap();
    make_room_for_threads();
    if let Some(program) = std::env::var_os("WAYPOST_RELEASED") {
        println!("the released hub:");
        let (mut hub, folder) = (Node::new("hq"), branch_disks());
        hub.program = program.into();
        hub.start(&[]);
        let branches = enrol(&hub, folder.path(), 1..size + 1).await;
        restart_and_idle(&mut hub, size).await;
        stop_all(branches).await;
        println!("this hub:");
    }

    let (mut hub, folder) = (Node::hq(), branch_disks());
    let start = Instant::now();
    let mut branches = enrol(&hub, folder.path(), 1..size + 1).await;
    let names: Vec<_> = branches.iter().map(waypost_node::Node::name).collect();
    for branch in &branches {
        let list = branch.data().join(REVOKED_FILE);
        let listed = || fs::read_to_string(&list).map_or(0, |text| text.matches("  shop").count());
        wait_for("each member knows every used invitation", async || listed() == size).await;
    }
    let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds(&hub));
    println!("each knows all used invitations after {seconds:.1} s; hub: {cpu:.1} s of CPU");
    restart_and_idle(&mut hub, size).await;

    let client = Client::connect(hub.data()).await.unwrap();
    client.set_group("all".parse().unwrap(), names.clone()).await.unwrap();
    let those = async |state| -> BTreeSet<MachineName> {
        let machines = client.fleet().await.unwrap().into_iter();
        machines.filter(|it| it.state == state && it.version.is_some()).map(|it| it.name).collect()
    };
    wait_for("all have reported", async || those(MachineState::Ok).await.len() == size).await;

    stop_all(branches.split_off(linked_count)).await;
    for branch in &branches[..faulty_count] {
        let missing = "net.msmq://hq/private/missing".parse().unwrap();
        let program = Client::connect(branch.data()).await.unwrap();
        program.send(&missing, Message::new("stuck")).await.unwrap();
        program.close().await;
    }
    let faulty = BTreeSet::from_iter(names[..faulty_count].to_vec());
    let off = BTreeSet::from_iter(names[linked_count..].to_vec());
    wait_for("the faults show", async || those(MachineState::Faulty).await == faulty).await;
    wait_for("the absences show", async || those(MachineState::Off).await == off).await;
    let start = Instant::now();
    let listing = hub.ok("fleet");
    println!("`waypost fleet` takes {:.0?}", start.elapsed());
    let summary = [
        format!("{size} machines, {linked_count} linked, {faulty_count} with"),
        format!("{faulty_count} machines report"),
        format!("{off_count} machines are off"),
    ];
    assert!(
        listing.lines().zip(summary).all(|(line, start)| line.starts_with(&start)),
        "{listing}"
    );
    // The page asks for its own list, and like every page of the console for the node's status.
    let api = Api::of(&hub);
    let [machines, _] = ["/v1/fleet", "/v1/status"].map(|path| {
        let start = Instant::now();
        let answer = api.call(&format!("GET {path}"));
        println!("the Fleet page's request for {path} takes {:.0?}", start.elapsed());
        answer.ok()
    });
    let count =
        |state| machines.as_array().unwrap().iter().filter(|it| it["state"] == state).count();
    assert_eq!([count("faulty"), count("off")], [faulty_count, off_count]);

    let start = Instant::now();
    let order = hub.run("--at-group all queue create prices").exits(3);
    println!("an order reaches the {linked_count} linked machines in {:.1?}", start.elapsed());
    assert!(order.contains(&format!("{off_count} waiting, {linked_count} done")), "{order}");
    let returns = (linked_count + 1..=size).map(|it| start_branch(folder.path(), it, None));
    branches.extend(stream::iter(returns).buffered(AT_ONCE).collect::<Vec<_>>().await);
    let all_done = format!("{size} done");
    wait_for("all have answered", async || hub.ok("orders").contains(&all_done)).await;
    for branch in &branches {
        branch.call(Command::ShowQueue("prices".parse().unwrap())).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "takes seven minutes"]
async fn a_thousand_dead_machines_cost_little() {
    let hub = Node::hq();
    let client = Client::connect(hub.data()).await.unwrap();
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    for number in 0..MACHINES {
        let address = silent.local_addr().unwrap().to_string().parse().unwrap();
        client.set_peer(format!("shop{number}").parse().unwrap(), Some(address)).await.unwrap();
        let to = format!("net.msmq://shop{number}/private/prices").parse().unwrap();
        client.send(&to, Message::new("waits")).await.unwrap();
    }
    for seconds in [60, 120, 240] {
        let (cpu, memory) = (percent_of_a_core(&hub, seconds).await, mebibytes(&hub, "VmRSS"));
        println!(
            "{MACHINES} dead machines, the next {seconds} s: {cpu:.2}% of a core, {memory:.0} MiB"
        );
    }
    assert_eq!(client.status().await.unwrap().outgoing, MACHINES as u64);
}

#[tokio::test]
#[ignore = "measures a release build"]
async fn an_idle_node_is_small() {
    let hq = Node::hq();
    let mut shop = hq.invite("shop");
    let mut starts: Vec<Duration> = Vec::new();
    for _ in 0..11 {
        shop.kill();
        let start = Instant::now();
        shop.start(&[]);
        starts.push(start.elapsed());
    }
    starts.sort();
    wait_for_links(&shop, 1).await;
    let cpu = percent_of_a_core(&shop, 10).await;
    let [own, resident] = ["RssAnon", "VmRSS"].map(|field| mebibytes(&shop, field));
    println!("ready in {:?}, at most {:?}; {cpu:.1}% of a core", starts[5], starts[10]);
    println!("{own:.1} MiB of its own, {resident:.1} MiB with the pages of the program's file");
    assert!(resident < 15.0);
}
