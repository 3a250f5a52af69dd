//! The limits on a send to many.

use waypost_api::{
    Action, Class, Command, Commit, CommitMode, Committed, Destination, Error, ErrorCode, LeaseId,
    Message, Properties, Receipts, Select, Sending, Settle, Source, Verdict,
};
use waypost_sim::{Node, World, address, bodies, destination, seconds};

fn set_group(world: &mut World, node: Node, members: impl Iterator<Item = String>) -> Destination {
    let members = members.map(|name| name.parse().unwrap()).collect();
    world.call(node, Command::SetGroup { name: "shops".parse().unwrap(), members });
    Destination::Group { group: "shops".parse().unwrap(), queue: "prices".parse().unwrap() }
}

fn commit(
    world: &mut World,
    node: Node,
    mode: CommitMode,
    sends: Vec<Sending>,
) -> Result<Committed, Error> {
    world.try_commit(node, Commit { mode, sends, ..Commit::default() })
}

#[test]
fn a_member_at_its_outgoing_limit_is_passed_over_and_its_copies_are_dead_letters() {
    for mode in [CommitMode::Each, CommitMode::InOrder, CommitMode::Transaction] {
        let mut world = World::seeded();
        let hq = world.add_with("hq", |setup| setup.config.max_outgoing_bytes = Some(10_000));
        let (alive, dead) = world.pair("alive", "dead");
        world.create_queue(alive, "prices");
        world.create_queue(dead, "prices");
        world.stop(dead);
        world.send(hq, "prices@dead", &"x".repeat(8500));
        let to = set_group(&mut world, hq, ["alive", "dead"].map(String::from).into_iter());
        let prices = ["1", "2", "3"].map(|digit| digit.repeat(1000));
        let messages = prices.iter().cloned().map(Message::new).collect();
        let committed = commit(&mut world, hq, mode, vec![Sending { to, messages }]).unwrap();

        let told: Vec<bool> = committed.outcomes().map(|sent| sent.unwrap().passed_over).collect();
        assert_eq!(told, [false, true, true]);
        let (messages, notice) = committed.passed_over().next().unwrap();
        assert!(messages == (1..3) && notice.contains("for dead is at max_outgoing_size"));
        world.power_cycle(hq);
        let letters = world.dead_letters(hq);
        assert_eq!(bodies(&letters), prices[1..]);
        let history = letters[0].history.clone().unwrap();
        assert_eq!(history.destination, Some(address("prices@dead")));
        assert_eq!((history.reason, history.outcome_unknown), (Some(Class::Purged), false));

        world.start(dead);
        world.run_until_delivered();
        assert_eq!(world.drain(alive, "prices"), prices);
        assert_eq!(world.drain(dead, "prices")[1..], prices[..1]);
    }
}

#[test]
fn a_send_for_which_no_member_has_room_is_refused() {
    let mut world = World::seeded();
    let hq = world.add_with("hq", |setup| setup.config.max_outgoing_bytes = Some(100));
    let refusal = world.try_send(hq, "prices@one,prices@two", Message::new(vec![0; 200]));
    assert_eq!(refusal.unwrap_err().code, ErrorCode::QueueFull);
    assert_eq!(world.status(hq).message_bytes, 0);
}

/// Listing the members for each of these sendings would take 10 GB.
#[test]
fn a_commit_with_too_many_copies_is_refused_before_its_groups_are_listed() {
    let mut world = World::seeded();
    let hq = world.add("hq");
    let to = set_group(&mut world, hq, (0..10_000).map(|number| format!("till{number}")));
    for messages in [vec![Message::new("x")], vec![]] {
        let sends = vec![Sending { to: to.clone(), messages }; 20_000];
        let refusal = commit(&mut world, hq, CommitMode::Each, sends).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::TooLarge);
    }
}

#[test]
fn a_commit_whose_receipts_would_be_gigabytes_is_refused() {
    let mut world = World::seeded();
    let hq = world.add_with("hq", |setup| setup.config.max_outgoing_bytes = Some(1000));
    world.create_queue(hq, "prices");
    let members = (0..2000).map(|number| format!("till{number}")).chain(["hq".into()]);
    let to = set_group(&mut world, hq, members);
    let receipts = Receipts { not_arrived: true, ..Receipts::default() };
    let asking =
        Properties { admin_queue: Some(address("prices")), receipts, ..Default::default() };
    let messages = vec![Message::new(vec![0; 1 << 20]).with_properties(asking)];
    let refusal = commit(&mut world, hq, CommitMode::Each, vec![Sending { to, messages }]);
    assert_eq!(refusal.unwrap_err().code, ErrorCode::TooLarge);
    assert_eq!(world.status(hq).message_bytes, 0);
}

#[test]
fn an_answer_does_not_grow_with_the_number_of_refusals() {
    let mut world = World::seeded();
    let hq = world.add("hq");
    let to = |queue| Sending { to: destination(queue), messages: vec![Message::new("x")] };
    let sends = ["missing", "absent"].map(to).into_iter().cycle().take(100_000).collect();
    let committed = commit(&mut world, hq, CommitMode::Each, sends).unwrap();
    assert!(committed.exceptions.len() < 20_000 && committed.outcomes().all(|sent| sent.is_err()));

    let settles = vec![Settle { lease: LeaseId(1), verdict: Verdict::Complete }; 100_000];
    let refusal = world.try_commit(hq, Commit { settles, ..Commit::default() });
    assert_eq!(refusal.unwrap_err().code, ErrorCode::LeaseLost);
}

#[test]
fn expired_copies_still_share_one_body_when_they_are_resent() {
    const BODY_BYTES: u64 = 100_000;
    let mut world = World::seeded();
    let (hq, shop) = world.pair("hq", "shop39");
    world.create_queue(shop, "prices");
    world.stop(shop);
    let to = set_group(&mut world, hq, (0..40).map(|number| format!("shop{number}")));
    world.create_queue(hq, "receipts");
    let timed = Properties {
        time_to_be_received: Some(seconds(60)),
        admin_queue: Some(address("receipts")),
        receipts: Receipts { received: true, ..Receipts::default() },
        ..Properties::default()
    };
    let body = "x".repeat(BODY_BYTES as usize);
    let messages = vec![Message::new(body.clone()).with_properties(timed)];
    commit(&mut world, hq, CommitMode::Transaction, vec![Sending { to, messages }]).unwrap();
    world.run_for(seconds(61));
    assert_eq!(world.status(hq).dead_letters, 40);

    let before = world.disk(hq).used_bytes();
    let (source, select) = (Source::Queue(address("system$;deadletter")), Select::All);
    world.call(hq, Command::Transfer { source, select, action: Action::Resend });
    assert!(world.disk(hq).used_bytes() < before + 10 * BODY_BYTES);
    world.power_cycle(hq);
    world.start(shop);
    world.run_for(seconds(30));
    assert_eq!(world.drain(shop, "prices"), [body]);
    assert_eq!((world.status(hq).outgoing, world.status(hq).dead_letters), (39, 0));
    world.run_for(seconds(31));
    assert_eq!(world.status(hq).dead_letters, 39);
}
