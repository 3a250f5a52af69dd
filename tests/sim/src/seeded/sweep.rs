//! After the faults: everything must drain, and what is found goes into the ledger.

use waypost_api::{
    Class, Command, Delivery, IncidentKind, MachineName, Outgoing, QueueName, QueuePath,
    QueueSettings, QueueView, Steer, Subqueue, Term, limits,
};

use super::Scene;
use super::ledger::{Ledger, Receipt};
use super::plan::{CLOSED, DEAD, FIFO, FLEETING, Feature, MONEY, RECEIPTS, WORK};
use crate::{Node, is_flagged, millis, minutes};

/// Every settle must be taken while the disks are still full. Only then do they get space again.
pub(super) fn drain_full_disks(scene: &mut Scene) {
    for node in scene.world.nodes() {
        scene.world.power_cycle(node);
        let settled = scene.world.status(node).totals.settled;
        scene.world.queues(node).iter().for_each(|view| drain_queue(scene, node, view));
        let drained = scene.world.status(node).totals.settled - settled;
        (0..drained).for_each(|_| scene.ledger.count("messages drained from a full disk"));
    }
    scene.world.nodes().for_each(|node| scene.world.disk(node).mend());
}

pub(super) fn drain_everything(scene: &mut Scene) {
    let nodes: Vec<Node> = scene.world.nodes().collect();
    // A node tries a disk that has failed it once a second.
    scene.world.run_for(millis(1500));
    nodes.iter().for_each(|node| lift_obstacles(scene, *node));
    let twin = scene.ledger.twin.clone();
    let twins: Vec<Node> = nodes
        .iter()
        .copied()
        .filter(|node| Some(scene.world.name(*node)) == twin.as_ref())
        .collect();
    if let (Some(name), &[first, second]) = (twin, &twins[..]) {
        // Of two live nodes with one identity, one is held back. They take turns.
        for (running, resting) in [(first, second), (second, first)] {
            scene.world.stop(resting);
            scene.world.point_name(name.as_str(), running);
            scene.world.start(running);
            // On a metered link, a peer would call the other twin's address for hours.
            for node in nodes.iter().filter(|node| !twins.contains(node)) {
                let address = Some(name.clone().into());
                scene.world.call(*node, Command::SetPeer { name: name.clone(), address });
            }
            drain_running(scene);
        }
    } else {
        drain_running(scene);
    }
    nodes.iter().for_each(|node| check_body_files(scene, *node));
    for node in nodes {
        scene.world.power_cycle(node);
        check_body_files(scene, node);
        check_incidents(scene, node);
        check_losses(scene, node);
        let status = scene.world.status(node);
        assert_eq!(status.queued + status.dead_letters, 0, "settled messages came back");
        scene.world.kill(node);
    }
}

fn lift_obstacles(scene: &mut Scene, node: Node) {
    let name = FLEETING.parse().expect("a queue's name");
    let create =
        Command::CreateQueue { name, settings: QueueSettings::default(), if_missing: true };
    scene.world.call(node, create);
    // A wiped node has lost this queue, and receipts for it have waited all the same.
    let (name, settings): (QueueName, _) =
        (CLOSED.parse().expect("a queue's name"), QueueSettings::default());
    scene.world.call(
        node,
        Command::CreateQueue { name: name.clone(), settings: settings.clone(), if_missing: true },
    );
    let closed = scene.world.queue(node, CLOSED);
    assert!(
        closed.settings == settings || closed.messages == 0,
        "a receipt got into a closed queue"
    );
    scene.world.call(node, Command::SetQueue { name, settings });
    for host in scene
        .plan
        .names
        .iter()
        .filter(|name| *name != scene.world.name(node))
        .cloned()
        .collect::<Vec<_>>()
    {
        if scene.plan.has(Feature::LinkTerms) {
            let changes = vec![Term::MinPriority(None)];
            scene.world.call(node, Command::ChangeTerms { name: host.clone(), changes });
        }
        let outgoing = Outgoing { host: host.into(), queue: None };
        scene.world.call(node, Command::Steer { outgoing, steer: Steer::Resume });
    }
}

fn drain_running(scene: &mut Scene) {
    let started = scene.world.now;
    let running: Vec<Node> =
        scene.world.nodes().filter(|node| scene.world.is_running(*node)).collect();
    let (mut quiet_rounds, mut settled, mut progressed) = (0, 0u64, started);
    // On a metered link, a machine behind NAT may take 36 minutes to call again.
    let patience = minutes(if scene.plan.has(Feature::LinkTerms) { 60 } else { 20 });
    // A round can leave a receipt on a node that it has passed, so the next must be quiet too.
    while quiet_rounds < 2 {
        let waited = scene.world.now - started;
        assert!(waited < patience.0, "not everything drains\n{}", scene.world.describe());
        quiet_rounds += 1;
        for &node in &running {
            if scene.world.status(node).message_bytes > 0 || scene.world.unfinished(node) > 0 {
                quiet_rounds = 0;
                scene.world.queues(node).iter().for_each(|view| drain_queue(scene, node, view));
            }
        }
        // A small quota lets only a few through in each round, so pauses grow only while none come.
        let total = running.iter().map(|node| scene.world.status(*node).totals.settled).sum();
        if std::mem::replace(&mut settled, total) != total {
            progressed = scene.world.now;
        }
        scene.world.run_for(millis(20 + (scene.world.now - progressed) / 4));
    }
}

fn drain_queue(scene: &mut Scene, node: Node, view: &QueueView) {
    if view.held > 0 && view.name.as_str() == WORK {
        scene.world.call(node, Command::ReleaseQueue(view.name.clone()));
    }
    let timed = [Subqueue::retry(), Subqueue::delayed()];
    let subqueues = view.subqueues.iter().map(|subqueue| subqueue.name.clone());
    let subqueues = subqueues.filter(|name| !timed.contains(name)).map(Some);
    for subqueue in (view.messages > 0).then_some(None).into_iter().chain(subqueues) {
        let path = QueuePath { name: view.name.clone(), subqueue };
        let (host, asked) = (scene.world.name(node).clone(), scene.ledger.tick());
        for found in scene.world.receive_all(node, &path.to_string()) {
            enter(&mut scene.ledger, &host, &path, &found, (asked, scene.world.now));
        }
    }
}

/// Enters a message that the sweep has completed.
fn enter(
    ledger: &mut Ledger,
    host: &MachineName,
    path: &QueuePath,
    found: &Delivery,
    when: (u64, u64),
) {
    let (queue, properties) = (path.name.as_str(), found.message.properties());
    if properties.class != Class::Normal {
        let is_set_aside = *path == QueuePath::dead_letter();
        assert!(
            is_set_aside || [RECEIPTS, CLOSED].contains(&queue),
            "a receipt went astray: {found:?}"
        );
        let id = properties.correlation_id.clone().expect("a receipt names its message");
        ledger.receipts.entry(id).or_default().push(Receipt {
            class: properties.class,
            host: host.clone(),
            from: found.from.clone(),
        });
        ledger.count(if queue == CLOSED {
            "receipts that waited for a closed queue"
        } else {
            "receipts"
        });
    } else if *path == QueuePath::source_journal() {
        let serial = ledger.identify(found);
        ledger.letters[serial].source_journal_copies += 1;
        ledger.count("journal copies");
    } else if *path == QueuePath::dead_letter() || queue == DEAD {
        enter_dead_letter(ledger, host, queue, found, when.1);
    } else {
        let copy = ledger.sight(host, queue, found);
        match &path.subqueue {
            Some(name) if *name == Subqueue::journal() => {
                assert_eq!(queue, FIFO, "a queue without a journal keeps one");
                ledger.copy(copy).journal_copies += 1;
                ledger.count("journal copies");
            }
            Some(_) => {
                ledger.copy(copy).other_ends += 1;
                ledger.copy(copy).flagged_ends += usize::from(is_flagged(found));
                ledger.count("messages set aside");
            }
            None => {
                ledger.check_lease(copy, found, when.0, when.1);
                let tick = ledger.tick();
                ledger.copy(copy).completions.push((tick, tick));
                ledger.copy(copy).flagged_ends += usize::from(is_flagged(found));
                ledger.money_found +=
                    if queue == MONEY { ledger.letters[copy.0].amount } else { 0 };
            }
        }
    }
}

fn enter_dead_letter(
    ledger: &mut Ledger,
    host: &MachineName,
    queue: &str,
    found: &Delivery,
    now: u64,
) {
    let serial = ledger.identify(found);
    let letter = &ledger.letters[serial];
    let (history, properties) =
        (found.history.clone().unwrap_or_default(), letter.message.properties());
    assert_eq!(*host, letter.sender, "a dead letter is not at its sender: {letter:?}");
    assert_eq!(
        queue == DEAD,
        properties.dead_letter_queue.is_some(),
        "in the wrong queue: {letter:?}"
    );
    let timers = [properties.time_to_reach_queue, properties.time_to_be_received];
    match history.reason {
        None => panic!("a dead letter has no reason: {found:?}"),
        Some(Class::ReachQueueTimeout | Class::ReceiveTimeout) => {
            let mut ends = timers.into_iter().flatten().map(|timer| letter.sent_at + timer.0);
            let due = ends.any(|end| ledger.clocks_stepped || end <= now);
            assert!(due, "expired without a timer that had run out: {letter:?}");
        }
        Some(_) => {}
    }
    let to = history.destination.expect("a dead letter names its destination").host;
    let to = if to.is_local() { host.as_str() } else { to.name() };
    let index = letter.copies.iter().position(|copy| copy.host.as_str() == to);
    let copy = ledger.copy((serial, index.expect("a dead letter names one of its destinations")));
    copy.given_up = true;
    if history.outcome_unknown {
        copy.doubtful_ends += 1;
        ledger.count("dead letters of unknown outcome");
    } else {
        copy.dead_letters += 1;
        copy.flagged_ends += usize::from(history.possibly_doubled);
        copy.said_not_arrived |= history.reason == Some(Class::ReachQueueTimeout);
        ledger.count("dead letters");
    }
}

/// A node must not cry wolf.
fn check_incidents(scene: &mut Scene, node: Node) {
    let forgetful = !scene.ledger.amnesias.is_empty() || scene.ledger.twin.is_some();
    for incident in scene.world.status(node).incidents {
        let (event, has_cause) = match incident.kind {
            IncidentKind::StoreFailure => ("store failures reported", true),
            IncidentKind::Rollback => ("rollbacks reported", forgetful),
            IncidentKind::DataLost => ("losses reported", forgetful),
            IncidentKind::Clone => ("clones reported", scene.ledger.twin.is_some()),
            IncidentKind::ReceiptsDropped => {
                scene.ledger.receipts_dropped = true;
                let is_limited = scene.world.setup(node).config.max_outgoing_bytes.is_some();
                let was_full = scene.ledger.short_of_room.contains(scene.world.name(node));
                ("dropped receipts reported", is_limited || was_full)
            }
            IncidentKind::Fork | IncidentKind::Damage => ("", false),
        };
        assert!(has_cause, "an incident without cause: {incident:?}");
        scene.ledger.count(event);
    }
}

/// Only a sender that lacked room for its copies may report messages as lost.
fn check_losses(scene: &mut Scene, node: Node) {
    let name = scene.world.name(node).clone();
    let lacked_room = scene.ledger.short_of_room.contains(&name)
        || scene.world.setup(node).config.keep_bytes < limits::KEEP_BYTES;
    for lane in scene.world.kept(node) {
        assert!(
            lacked_room || lane.unprotected_total == 0,
            "copies gave way for nothing: {lane:?}"
        );
        if lane.lost_total > 0 {
            scene.ledger.reported_losses.insert((name.clone(), lane.to.to_string()));
        }
        (0..lane.resent_total).for_each(|_| scene.ledger.count("copies sent again"));
    }
}

/// A running node has exactly the body files that its log needs.
fn check_body_files(scene: &mut Scene, node: Node) {
    if scene.world.is_running(node) && scene.plan.has(Feature::BodyFiles) {
        scene.world.run_for(millis(3000 + 100 * scene.plan.pace));
        let (found, needed) = (scene.world.body_files(node), scene.world.needed_body_files(node));
        assert_eq!(found, needed, "body files are left over or missing on {node:?}");
    }
}
