//! What an order does, and what none can do.

use waypost_api::{
    Action, Caller, Command, ErrorCode, FleetCommand, FleetReply, Instruction, Machines, Message,
    OrderCommand, OrderProgress, OrderState, Outgoing, Peek, QueueSettings, Reply, Rights, Setting,
    Source, Steer, TokenHash, Verdict,
};
use waypost_engine::io::Capabilities;
use waypost_sim::{Node, World, address, days, hours, minutes, seconds};

use super::{
    about_orders, await_answer, await_view, create, giving, has_queue, hub, machine, managed,
    member, member_with, orders_in, poison_one, progress, transfer, try_give,
};

fn hq_and_shop() -> (World, Node, Node) {
    let mut world = World::seeded();
    let hq = hub(&mut world);
    let shop = managed(&mut world, "shop");
    await_view(&mut world, hq, "shop", |it| it.managed == Some(true));
    (world, hq, shop)
}

#[track_caller]
fn obeyed(world: &mut World, hq: Node, command: &Command) -> OrderProgress {
    world.run_for(seconds(1));
    let id = try_give(world, hq, "shop", command).unwrap();
    await_answer(world, hq, id)
}

fn asking(name: &str, command: &Command) -> Command {
    let instruction = Instruction::new(command);
    about_orders(OrderCommand::Ask { machine: name.parse().unwrap(), instruction })
}

#[test]
fn orders_wait_for_a_machine_that_is_off_unless_they_are_cancelled_or_run_out() {
    let (mut world, hq, shop) = hq_and_shop();
    poison_one(&mut world, shop);
    world.stop(shop);
    await_view(&mut world, hq, "shop", |it| !it.linked);
    let mut give = |command: Command, expires_in| {
        orders_in(world.call(hq, giving(machine("shop"), &command, expires_in)))[0].id
    };
    let ids = [
        give(create("repairs"), days(7)),
        give(transfer("orders;poison", Action::Move(address("repairs"))), days(7)),
        give(create("cancelled"), days(7)),
        give(create("expired"), hours(1)),
        give(create("repairs"), days(7)),
    ];
    world.call(hq, about_orders(OrderCommand::Cancel(ids[2])));
    world.power_cycle(hq);
    world.run_for(hours(2));
    assert_eq!(progress(&mut world, hq, ids[0]).state, OrderState::Waiting);
    world.start(shop);

    use OrderState::{Cancelled, Done, Expired, Failed};
    let answers = ids.map(|id| await_answer(&mut world, hq, id));
    assert_eq!(answers.each_ref().map(|it| it.state), [Done, Done, Cancelled, Expired, Failed]);
    assert_eq!(answers[1].count, Some(1));
    assert!(answers[4].error.as_ref().unwrap().contains("queue repairs exists"));
    assert_eq!(world.drain(shop, "repairs"), ["secret body"]);
    assert!(!has_queue(&mut world, shop, "cancelled") && !has_queue(&mut world, shop, "expired"));
}

#[test]
fn an_order_to_destroy_spares_what_came_later_whatever_the_machines_clock_does() {
    let delete = Command::DeleteQueue("orders".parse().unwrap());
    for command in [transfer("orders", Action::Discard), delete.clone()] {
        for step in [World::step_clock_forward, World::step_clock_back] {
            let (mut world, hq, shop) = hq_and_shop();
            world.send_all(shop, "orders", &crate::orders(0..20));
            world.cut_link(hq, shop);
            world.run_for(hours(2));
            let id = try_give(&mut world, hq, "shop", &command).unwrap();
            world.send(shop, "orders", "later");
            step(&mut world, shop, minutes(30));
            world.send(shop, "orders", "latest");
            world.restart(shop);
            world.run_for(hours(1));
            world.heal_link(hq, shop);
            let answer = await_answer(&mut world, hq, id);
            assert_eq!(world.drain(shop, "orders"), ["later", "latest"]);
            match answer.error {
                Some(error) => assert!(command == delete && error.contains("is kept"), "{error}"),
                None => assert!(command != delete && answer.count == Some(20)),
            }
        }
    }
}

#[test]
fn a_machine_that_is_full_and_paused_can_be_told_to_purge() {
    let (mut world, hq, shop) = hq_and_shop();
    world.setup(shop).config.max_store_bytes = Some(20_000);
    world.restart(shop);
    while world.try_send(shop, "orders", Message::new(vec![0; 100])).is_ok() {}
    for (node, host) in [(hq, "shop"), (shop, "hq")] {
        let outgoing = Outgoing { host: host.parse().unwrap(), queue: None };
        world.call(node, Command::Steer { outgoing, steer: Steer::Pause });
    }
    let held = world.queue(shop, "orders").messages;
    assert_eq!(obeyed(&mut world, hq, &transfer("orders", Action::Discard)).count, Some(held));
}

#[test]
fn a_machine_that_refuses_sends_short_of_its_last_byte_is_listed_as_full() {
    let (mut world, hq, shop) = hq_and_shop();
    world.reload(shop, |config| config.max_store_bytes = Some(204_000));
    while world.try_send(shop, "orders", Message::new(vec![0; 10_000])).is_ok() {}
    assert!(204_000 - world.status(shop).message_bytes > 2000);
    await_view(&mut world, hq, "shop", |it| it.problems == ["store_limit"]);
    obeyed(&mut world, hq, &transfer("orders", Action::Discard));
    await_view(&mut world, hq, "shop", |it| it.problems.is_empty());
}

#[test]
fn no_order_deletes_kept_copies() {
    let (mut world, hq, _) = hq_and_shop();
    let outgoing = Outgoing { host: "hq".parse().unwrap(), queue: None };
    let forget = Command::Steer { outgoing, steer: Steer::Forget };
    assert_eq!(try_give(&mut world, hq, "shop", &forget).unwrap_err().code, ErrorCode::Forbidden);
}

#[test]
fn a_hub_that_is_put_back_from_a_copy_has_no_order_carried_out_twice() {
    let (mut world, hq, shop) = hq_and_shop();
    world.stop(shop);
    let first = try_give(&mut world, hq, "shop", &create("once")).unwrap();
    let copy = world.snapshot(hq);
    world.start(shop);
    let delete = Command::DeleteQueue("once".parse().unwrap());
    assert_eq!(obeyed(&mut world, hq, &delete).state, OrderState::Done);

    world.restore(hq, &copy);
    world.start(hq);
    assert_eq!(await_answer(&mut world, hq, first).state, OrderState::Unknown);
    assert!(!has_queue(&mut world, shop, "once"));
    // This order has the number that the lost one had.
    assert_eq!(obeyed(&mut world, hq, &create("next")).state, OrderState::Done);
}

#[test]
fn only_a_manager_gives_orders_and_asks_questions() {
    let (mut world, hq, shop) = hq_and_shop();
    let depot = member(&mut world, "depot");
    member_with(&mut world, "old", |setup| setup.config.capabilities = Capabilities::NONE);
    await_view(&mut world, hq, "depot", |it| it.managed == Some(false));
    await_view(&mut world, hq, "old", |it| it.linked);
    world.send(depot, "orders@shop", "makes a link");
    world.run_until_delivered();
    for (from, name, to) in [(hq, "depot", depot), (depot, "shop", shop), (shop, "hq", hq)] {
        let id = try_give(&mut world, from, name, &create("unwanted")).unwrap();
        assert!(await_answer(&mut world, from, id).error.unwrap().contains("managed_by"));
        assert!(!has_queue(&mut world, to, "unwanted"));
        let refusal = world.try_call(from, asking(name, &Command::ListQueues)).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::Forbidden);
    }

    let id = try_give(&mut world, hq, "old", &create("later")).unwrap();
    let refusal = world.try_call(hq, asking("old", &Command::ListQueues)).unwrap_err();
    assert!(refusal.message.contains("upgrade"), "{refusal}");
    world.run_for(minutes(1));
    assert_eq!(progress(&mut world, hq, id).state, OrderState::Waiting);

    let hash = TokenHash([7; 32]);
    let rights = Rights { send: true, receive: true, ..Rights::default() };
    world.call(hq, Command::CreateToken { name: "clerk".into(), hash, rights });
    let clerk = world.connect_as(hq, Caller::Token(hash));
    let order = giving(machine("shop"), &create("unwanted"), days(1));
    for command in [order, asking("shop", &Command::ListQueues)] {
        assert_eq!(world.call_on(clerk, command).unwrap_err().code, ErrorCode::Forbidden);
    }
}

#[test]
fn no_order_reads_a_message_or_lets_one_out() {
    let (mut world, hq, shop) = hq_and_shop();
    let open = QueueSettings { allow_read: Machines::All, ..QueueSettings::default() };
    world.create_queue_with(shop, "open", open.clone());
    world.send(shop, "orders", "secret body");
    let held = world.take(shop, "orders").unwrap();
    let retrying = vec![
        Setting::Retries(0),
        Setting::OnError(waypost_api::OnError::Fault),
        Setting::RetryCycles(0),
    ];
    let change = |changes| Command::ChangeQueue { name: "orders".parse().unwrap(), changes };
    assert_eq!(obeyed(&mut world, hq, &change(retrying)).state, OrderState::Done);
    world.settle(shop, &held, Verdict::Fail { error: "secret error".into() });

    let peek = Command::Peek(Peek::first(Source::Queue(address("orders"))));
    let onward = giving(machine("hq"), &create("onward"), days(1));
    for command in [peek, onward, Command::ListTokens, transfer("orders", Action::DeadLetter)] {
        let given = try_give(&mut world, hq, "shop", &command).map(drop);
        let asked = world.try_call(hq, asking("shop", &command)).map(drop);
        let instruction = Instruction::new(&command);
        let inspect = Command::Fleet(FleetCommand::Inspect { by: String::new(), instruction });
        for result in [given, asked, world.try_call(shop, inspect).map(drop)] {
            assert_eq!(result.unwrap_err().code, ErrorCode::Forbidden, "{command:?}");
        }
    }
    for command in [
        transfer("orders", Action::Move(address("stolen@hq"))),
        transfer("orders", Action::Move(address("open"))),
        change(vec![Setting::AddReaders(vec!["hq".parse().unwrap()])]),
        Command::CreateQueue { name: "new".parse().unwrap(), settings: open, if_missing: false },
    ] {
        let error = obeyed(&mut world, hq, &command).error.unwrap();
        assert!(error.starts_with("no order can"), "{error}");
    }
    let show = asking("shop", &Command::ShowQueue("orders".parse().unwrap()));
    let Reply::Fleet(FleetReply::Findings(findings)) = world.call(hq, show) else { panic!() };
    let Ok(Reply::Queues(queues)) = findings.reply() else { panic!("{findings:?}") };
    assert!(queues[0].faulted && queues[0].messages == 1 && !findings.0.contains("secret"));
}
