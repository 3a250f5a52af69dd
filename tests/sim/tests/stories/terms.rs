//! The terms of a link, and what an idle link costs.

use waypost_api::{Command, Period, Properties, Reply, Term, Terms, Transport};
use waypost_engine::io::Capabilities;
use waypost_sim::{Node, World, minutes, seconds};

use crate::{assert_mentions, orders, set_term, ship_and_shore};

/// Two machines with a link and a queue `orders` each.
fn linked() -> (World, Node, Node) {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.create_queue(ship, "orders");
    world.send(ship, "orders@shore", "links them");
    world.run_until_delivered();
    world.drain(shore, "orders");
    (world, ship, shore)
}

fn min_priority(priority: &str) -> Term {
    Term::MinPriority(priority.parse().ok())
}

fn terms_in_force(world: &mut World, node: Node) -> Terms {
    let Reply::PeerReport(peers) = world.call(node, Command::PeerReport) else {
        panic!("not a report of peers")
    };
    peers[0].1.terms
}

fn reasons(world: &mut World, node: Node) -> Vec<String> {
    world.outgoing(node).into_iter().map(|lane| lane.reason).collect()
}

/// Forwards 300 orders of 110 bytes from the ship. Returns the time and the bytes that it took.
fn forward_orders(world: &mut World, ship: Node, shore: Node) -> (Period, u64) {
    let sent: Vec<String> = orders(0..300).iter().map(|order| order.repeat(10)).collect();
    let (began, bytes_before) = (world.elapsed(), world.bytes_sent(ship));
    world.send_all(ship, "orders@shore", &sent);
    world.run_until_delivered();
    let cost = (Period(world.elapsed().0 - began.0), world.bytes_sent(ship) - bytes_before);
    assert_eq!(world.drain(shore, "orders"), sent);
    cost
}

#[test]
fn a_lowest_priority_holds_both_ways_says_so_and_can_be_lifted() {
    let (mut world, ship, shore) = linked();
    set_term(&mut world, ship, shore, min_priority("5"));
    world.run_until("shore knows", |world| !terms_in_force(world, shore).is_empty());
    let urgent = Properties { priority: 5.try_into().unwrap(), ..Properties::default() };
    for (from, to) in [(ship, "orders@shore"), (shore, "orders@ship")] {
        world.send(from, to, "usual");
        world.send_with(from, to, "urgent", urgent.clone());
    }
    world.run_for(minutes(1));
    assert_eq!([ship, shore].map(|node| world.drain(node, "orders")), [["urgent"]; 2]);
    assert_mentions(
        &reasons(&mut world, ship),
        "with `waypost peer set shore --min-priority none`",
    );
    assert_mentions(&reasons(&mut world, shore), "on ship with `waypost peer set shore --min");

    set_term(&mut world, ship, shore, min_priority("none"));
    world.run_until_delivered();
    assert_eq!([ship, shore].map(|node| world.drain(node, "orders")), [["usual"]; 2]);
}

#[test]
fn the_stricter_terms_win_and_outlast_a_power_cut() {
    let (mut world, ship, shore) = linked();
    set_term(&mut world, ship, shore, Term::Rate("1Mbit".parse().ok()));
    set_term(&mut world, ship, shore, Term::Metered(true));
    set_term(&mut world, shore, ship, Term::Rate("64kbit".parse().ok()));
    world.run_for(seconds(1));
    world.cut_link(ship, shore);
    for node in [ship, shore] {
        world.power_cycle(node);
        assert_eq!(terms_in_force(&mut world, node).to_string(), "metered, rate 64kbit");
    }
}

#[test]
fn a_lowest_priority_that_is_lifted_during_an_outage_holds_nothing_back_after_it() {
    let (mut world, ship, shore) = linked();
    set_term(&mut world, shore, ship, min_priority("7"));
    world.run_for(seconds(1));
    world.cut_link(ship, shore);
    world.send(ship, "orders@shore", "usual");
    world.run_for(minutes(2));
    set_term(&mut world, shore, ship, min_priority("none"));
    world.heal_link(ship, shore);
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), ["usual"]);
}

#[test]
fn the_receivers_rate_cap_is_kept_and_used_until_it_is_lifted() {
    let (mut world, ship, shore) = linked();
    set_term(&mut world, shore, ship, Term::Rate("1kB/s".parse().ok()));
    let (capped, bytes) = forward_orders(&mut world, ship, shore);
    let bytes_per_second = bytes * 1000 / capped.0;
    assert!((700..=1000).contains(&bytes_per_second), "{bytes_per_second}");

    set_term(&mut world, shore, ship, Term::Rate(None));
    let (free, _) = forward_orders(&mut world, ship, shore);
    assert!(free.0 * 10 < capped.0, "{free} and {capped}");
}

#[test]
fn messages_are_compressed_only_while_a_term_asks_for_it() {
    for term in [Term::Compress, Term::Metered] {
        let (mut world, ship, shore) = linked();
        let shrinks = [false, true, false, true].map(|is_set| {
            set_term(&mut world, shore, ship, term(is_set));
            world.run_for(seconds(1));
            forward_orders(&mut world, ship, shore).1 < 300 * 110 / 2
        });
        assert_eq!(shrinks, [false, true, false, true]);
    }
}

#[test]
fn a_peer_of_the_first_release_gets_plain_messages_and_keeps_its_link() {
    let mut world = World::seeded();
    let ship = world.add("ship");
    let shore = world.add_with("shore", |setup| setup.config.capabilities = Capabilities::NONE);
    world.create_queue(shore, "orders");
    set_term(&mut world, ship, shore, Term::Metered(true));
    let (_, bytes) = forward_orders(&mut world, ship, shore);
    assert!(bytes > 300 * 110, "{bytes}");
    let connections = world.connections_made();
    world.run_for(minutes(10));
    assert_eq!(world.connections_made(), connections);
    assert!(terms_in_force(&mut world, shore).is_empty());
}

#[test]
fn an_idle_link_sends_few_frames_and_a_metered_one_fewer() {
    // A ping or a pong every 17 s; a heartbeat from this end every 52 s.
    for (is_metered, frames_in_an_hour) in [(false, 200..=220), (true, 65..=72)] {
        let (mut world, ship, shore) = linked();
        set_term(&mut world, ship, shore, Term::Metered(is_metered));
        world.run_for(minutes(1));
        let connections = world.connections_made();
        world.record_frames_to(shore);
        world.run_for(minutes(60));
        let frames = world.recorded_frames().len();
        assert!(frames_in_an_hour.contains(&frames), "{frames}");
        assert_eq!(world.connections_made(), connections);
    }
}

#[test]
fn a_metered_machine_calls_its_hub_rarely_until_a_message_waits() {
    let mut world = World::seeded();
    let shore = world.add("shore");
    let ship = world.add_with("ship", |setup| {
        setup.behind_nat = true;
        setup.config.inviter = Some(("shore".parse().unwrap(), "shore".parse().unwrap()));
        setup.config.invited_terms.metered = true;
    });
    world.create_queue(shore, "orders");
    world.cut_link(ship, shore);
    world.run_for(minutes(120));
    let pause_before_a_try = |world: &mut World| {
        let status = world.status(ship);
        Period(status.peers[0].next_try.map_or(0, |at| at.0.saturating_sub(status.now.0)))
    };
    world.run_until("a long pause begins", |world| pause_before_a_try(world) > minutes(3));

    world.heal_link(ship, shore);
    world.send(ship, "orders@shore", "order");
    assert!(world.try_run_until(seconds(80), World::is_all_delivered));
}

#[test]
fn a_link_over_tcp_tries_quic_ever_less_often_and_still_returns_to_it() {
    let (mut world, ship, _) = ship_and_shore(World::seeded());
    let transport = |world: &mut World| world.status(ship).peers[0].transport;
    world.setup(ship).udp_blocked = true;
    world.send(ship, "orders@shore", "links them");
    world.run_until_delivered();
    world.run_for(minutes(4 * 60));
    assert_eq!(transport(&mut world), Some(Transport::Tcp));
    assert!(world.dials_made() < 50, "{}", world.dials_made());

    world.setup(ship).udp_blocked = false;
    world.run_for(minutes(75));
    assert_eq!(transport(&mut world), Some(Transport::Quic));
}
