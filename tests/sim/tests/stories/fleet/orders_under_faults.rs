//! Random orders under random crashes and outages. What the hub lists must be what has happened.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use waypost_api::{
    Action, Command, Machines, Message, OrderCommand, OrderId, OrderState, OrderView, Period,
    Setting,
};
use waypost_sim::{Node, World, bodies, days, destination, millis, seconds};

use super::{about_orders, create, giving, group, has_queue, hub, managed, orders_in, transfer};

const MEMBERS: [&str; 2] = ["depot", "shop"];
const STEPS: usize = 80;

/// Each kind of order leaves a trace that shows one way of going wrong.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Creates the queue `qN`, which fails if it runs twice.
    Create,
    /// Adds the sender `mN` to a list, which shows the order in which orders ran.
    Append,
    /// Purges the queue `orders`.
    Purge,
}

struct Run {
    world: World,
    random: Rng,
    hq: Node,
    members: [Node; 2],
    /// The orders that the hub has confirmed, each with its kind and its `N`.
    confirmed: BTreeMap<OrderId, (Kind, usize)>,
    /// The messages that each member has confirmed since the last purge may have been given.
    must_survive: BTreeMap<Node, Vec<String>>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        let hq = hub(&mut world);
        let members = MEMBERS.map(|name| managed(&mut world, name));
        for member in members {
            let changes = vec![Setting::AllowSend(Machines::Only(Vec::new()))];
            world.call(member, Command::ChangeQueue { name: "orders".parse().unwrap(), changes });
        }
        group(&mut world, hq, "all", &MEMBERS);
        let (confirmed, must_survive) = Default::default();
        Self { world, random: Rng::with_seed(seed), hq, members, confirmed, must_survive }
    }

    /// The reply, unless the node is off, ends meanwhile or refuses.
    fn call(&mut self, node: Node, command: Command) -> Option<waypost_api::Reply> {
        let client = self.world.is_running(node).then(|| self.world.client(node))?;
        let ticket = self.world.request(client, command);
        self.world.try_wait(ticket)?.ok()
    }

    fn step(&mut self, number: usize) {
        let member = self.members[self.random.usize(..2)];
        let node = if self.random.bool() { self.hq } else { member };
        match self.random.u32(..16) {
            0..=4 => self.give(number),
            5 => {
                let latest = self.confirmed.keys().next_back().copied().unwrap_or(OrderId(1));
                self.call(self.hq, about_orders(OrderCommand::Cancel(latest)));
            }
            6 | 7 => self.send(member, format!("message {number}")),
            8 if self.world.is_running(node) => self.world.power_cut(node),
            9 if self.world.is_running(node) => self.world.kill(node),
            10 => self.world.cut_link(self.hq, member),
            11 => self.world.reset_link(self.hq, member),
            _ => self.mend(),
        }
        // Short pauses put the next fault into the middle of an order.
        let longest = [3, 10, 30, 5000][self.random.usize(..4)];
        self.world.run_for(millis(self.random.u64(..longest)));
    }

    fn give(&mut self, number: usize) {
        let kind = [Kind::Create, Kind::Append, Kind::Purge][self.random.usize(..3)];
        let command = match kind {
            Kind::Create => create(&format!("q{number}")),
            Kind::Append => Command::ChangeQueue {
                name: "orders".parse().unwrap(),
                changes: vec![Setting::AddSenders(vec![format!("m{number}").parse().unwrap()])],
            },
            Kind::Purge => {
                self.must_survive.clear();
                transfer("orders", Action::Discard)
            }
        };
        let expires_in: Period = if self.random.u32(..4) == 0 { seconds(2) } else { days(7) };
        let all = waypost_api::FleetTarget::Group("all".parse().unwrap());
        if let Some(reply) = self.call(self.hq, giving(all, &command, expires_in)) {
            self.confirmed.insert(orders_in(reply)[0].id, (kind, number));
        }
    }

    fn send(&mut self, member: Node, body: String) {
        let messages = vec![Message::new(body.clone())];
        let sends = vec![waypost_api::Sending { to: destination("orders"), messages }];
        let commit = waypost_api::Commit { sends, ..Default::default() };
        if self.call(member, Command::Commit(commit)).is_some() {
            self.must_survive.entry(member).or_default().push(body);
        }
    }

    fn mend(&mut self) {
        for member in self.members {
            self.world.heal_link(self.hq, member);
            self.world.start(member);
        }
        self.world.start(self.hq);
    }

    /// Lets every machine answer, and checks the answers. Returns the states that the orders have.
    fn audit(mut self) -> BTreeSet<OrderState> {
        self.mend();
        let hq = self.hq;
        let list = |world: &mut World| -> Vec<OrderView> {
            orders_in(world.call(hq, about_orders(OrderCommand::List { id: None, machine: None })))
        };
        self.world.run_until("every order is answered", |world| {
            list(world).iter().flat_map(|order| &order.machines).all(|it| !it.state.is_open())
        });
        let orders: BTreeMap<OrderId, OrderView> =
            list(&mut self.world).into_iter().map(|order| (order.id, order)).collect();
        let mut states = BTreeSet::new();
        for (index, member) in self.members.into_iter().enumerate() {
            let mut appended = Vec::new();
            for (id, &(kind, number)) in &self.confirmed {
                let state = orders[id].machines[index].state;
                states.insert(state);
                // Only a purge spans several turns, so only it can be cut off.
                assert!(state != OrderState::Failed, "{:?}", orders[id]);
                assert!(state != OrderState::Unknown || kind == Kind::Purge, "{:?}", orders[id]);
                let is_done = state == OrderState::Done;
                match kind {
                    Kind::Create => {
                        let exists = has_queue(&mut self.world, member, &format!("q{number}"));
                        assert_eq!(exists, is_done, "{:?}", orders[id]);
                    }
                    Kind::Append if is_done => appended.push(format!("m{number}").parse().unwrap()),
                    Kind::Append | Kind::Purge => {}
                }
            }
            let senders = self.world.queue(member, "orders").settings.allow_send;
            assert_eq!(senders, Machines::Only(appended));
            let left = bodies(&self.world.peek(member, "orders"));
            for body in self.must_survive.get(&member).into_iter().flatten() {
                assert!(left.contains(body), "{body} came after the last purge, and is gone");
            }
        }
        states
    }
}

#[test]
fn orders_run_once_and_in_order_and_destroy_nothing_that_came_later() {
    let mut states = BTreeSet::new();
    for seed in 0..200 {
        let mut run = Run::new(seed);
        (0..STEPS).for_each(|number| run.step(number));
        states.extend(run.audit());
    }
    // Runs in which no fault hits an order would pass too.
    use OrderState::{Cancelled, Done, Expired, Unknown};
    assert_eq!(states, [Unknown, Expired, Cancelled, Done].into());
}
