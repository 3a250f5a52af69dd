//! Who may read a handler's error.

use waypost_api::{Caller, Command, Machines, QueueSettings, Rights, TokenHash};
use waypost_sim::{Node, World};

use super::{failure, with_queue};

const ERROR: &str = "cannot log in with the password swordfish";

/// All that a token with `rights` gets to see of the queue and its message.
fn seen_with(world: &mut World, node: Node, name: &str, rights: Rights) -> String {
    let hash = TokenHash([name.as_bytes()[0]; 32]);
    world.call(node, Command::CreateToken { name: name.into(), hash, rights });
    let id = world.peek(node, "orders;retry")[0].id;
    let client = world.connect_as(node, Caller::Token(hash));
    let show = Command::ShowQueue("orders".parse().unwrap());
    let commands = [show, Command::ListQueues, Command::Status, Command::Trace(id)];
    format!("{:?}", commands.map(|command| world.call_on(client, command)))
}

#[test]
fn an_error_is_shown_only_on_its_machine_to_those_who_may_receive() {
    let settings =
        QueueSettings { retries: 0, allow_read: Machines::All, ..QueueSettings::default() };
    let (mut world, ship, shore) = with_queue(settings);
    world.send(shore, "orders", "A");
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, failure(ERROR));

    let monitor = seen_with(&mut world, shore, "monitor", Rights::default());
    assert!(monitor.contains("Retrying") && !monitor.contains(ERROR), "{monitor}");
    let receiver = Rights { receive: true, ..Rights::default() };
    assert!(seen_with(&mut world, shore, "receiver", receiver).contains(ERROR));

    let peeked = world.peek(ship, "orders;retry@shore").remove(0);
    let taken = world.take(ship, "orders;retry@shore").unwrap();
    for remote in [&peeked, &taken] {
        let error = remote.history.as_ref().unwrap().last_error();
        assert_eq!(error, Some("(withheld)"));
    }
    world.settle(ship, &taken, failure("a second failure"));
    assert!(format!("{:?}", world.peek(shore, "orders;poison")).contains(ERROR));
}
