//! A hub and its members.

mod orders;
mod orders_under_faults;
mod outages;
mod reports;

use waypost_api::{
    Action, Command, Error, FleetCommand, FleetReply, FleetTarget, Instruction, MachineView,
    OrderCommand, OrderId, OrderProgress, OrderView, Period, Reply, Select, Source, Verdict,
};
use waypost_sim::{Node, Setup, World, address, days};

fn hub(world: &mut World) -> Node {
    world.add_with("hq", |setup| setup.config.is_hub = true)
}

/// A machine that `hq` has invited, with the queue `orders`.
fn member(world: &mut World, name: &str) -> Node {
    member_with(world, name, |_| {})
}

fn member_with(world: &mut World, name: &str, change: impl FnOnce(&mut Setup)) -> Node {
    let node = world.add_with(name, |setup| {
        setup.config.inviter = Some(("hq".parse().unwrap(), "hq".parse().unwrap()));
        change(setup);
    });
    world.create_queue(node, "orders");
    node
}

/// Runs until the hub lists the machine `name` in a way that passes `test`.
#[track_caller]
fn await_view(
    world: &mut World,
    hq: Node,
    name: &str,
    test: impl Fn(&MachineView) -> bool,
) -> MachineView {
    let find = |world: &mut World| world.fleet(hq).into_iter().find(|it| it.name.as_str() == name);
    world.run_until("the hub shows the machine", |world| find(world).is_some_and(|it| test(&it)));
    find(world).unwrap()
}

fn expect(world: &mut World, node: Node, target: FleetTarget, within: Option<Period>) {
    world.call(node, Command::Fleet(FleetCommand::Expect { target, within }));
}

fn machine(name: &str) -> FleetTarget {
    FleetTarget::Machine(name.parse().unwrap())
}

/// Makes the group `name` on `node`.
fn group(world: &mut World, node: Node, name: &str, members: &[&str]) -> FleetTarget {
    let members = members.iter().map(|member| member.parse().unwrap()).collect();
    world.call(node, Command::SetGroup { name: name.parse().unwrap(), members });
    FleetTarget::Group(name.parse().unwrap())
}

fn poison_one(world: &mut World, node: Node) {
    world.send(node, "orders", "secret body");
    let held = world.take(node, "orders").unwrap();
    world.settle(node, &held, Verdict::Poison { error: "secret error".into() });
}

/// A member that takes orders from `hq`.
fn managed(world: &mut World, name: &str) -> Node {
    member_with(world, name, |setup| setup.config.managed_by = Some(vec!["hq".parse().unwrap()]))
}

fn about_orders(command: OrderCommand) -> Command {
    Command::Fleet(FleetCommand::Orders(command))
}

fn orders_in(reply: Reply) -> Vec<OrderView> {
    let Reply::Fleet(FleetReply::Orders(orders)) = reply else { panic!("{reply:?}") };
    orders
}

fn giving(target: FleetTarget, command: &Command, expires_in: Period) -> Command {
    about_orders(OrderCommand::Give { target, instruction: Instruction::new(command), expires_in })
}

fn try_give(world: &mut World, hq: Node, name: &str, command: &Command) -> Result<OrderId, Error> {
    Ok(orders_in(world.try_call(hq, giving(machine(name), command, days(7)))?)[0].id)
}

/// How far the order's first machine is.
fn progress(world: &mut World, hq: Node, id: OrderId) -> OrderProgress {
    let list = about_orders(OrderCommand::List { id: Some(id), machine: None });
    orders_in(world.call(hq, list)).remove(0).machines.remove(0)
}

#[track_caller]
fn await_answer(world: &mut World, hq: Node, id: OrderId) -> OrderProgress {
    world.run_until("the order is answered", |world| !progress(world, hq, id).state.is_open());
    progress(world, hq, id)
}

fn create(queue: &str) -> Command {
    let name = queue.parse().unwrap();
    Command::CreateQueue { name, settings: Default::default(), if_missing: false }
}

fn transfer(queue: &str, action: Action) -> Command {
    Command::Transfer { source: Source::Queue(address(queue)), select: Select::All, action }
}

fn has_queue(world: &mut World, node: Node, name: &str) -> bool {
    world.queues(node).iter().any(|queue| queue.name.as_str() == name)
}
