//! What an order may do. It reads no message, runs no program and changes no membership; it sends
//! no message to a new place off its machine, and lets nobody read more than before.

use waypost_api::{
    Action, Command, Error, ErrorCode, Machines, QueueName, QueueSettings, Select, Source, Steer,
};

use crate::cx::Cx;
use crate::directory;

/// What a question asks for, in words. Any other command is refused.
pub(super) fn describe_question(command: &Command) -> Result<String, Error> {
    Ok(match command {
        Command::StatusReport => "show the status".into(),
        Command::ListQueues => "list the queues".into(),
        Command::ShowQueue(name) => format!("show queue {name}"),
        Command::ListOutages => "list the paused programs".into(),
        Command::PeerReport => "list the peers".into(),
        Command::OutgoingReport => "list the outgoing queues".into(),
        Command::ListKept => "count the kept copies".into(),
        _ => return Err(forbidden("another machine cannot be asked that")),
    })
}

/// What an order does, in words. A command that no order may give is refused.
pub(super) fn describe_order(command: &Command) -> Result<String, Error> {
    Ok(match command {
        Command::CreateQueue { name, settings, .. } => {
            settings.check()?;
            format!("create queue {name}")
        }
        Command::ChangeQueue { name, .. } => format!("set queue {name}"),
        Command::DeleteQueue(name) => format!("delete queue {name}"),
        Command::ReleaseQueue(name) => format!("release queue {name}"),
        Command::Transfer { source, select, action } => describe_transfer(source, select, action)?,
        Command::Steer { outgoing, steer } => {
            let verb = match steer {
                Steer::Pause => "pause",
                Steer::Resume | Steer::ResumeHost => "resume",
                Steer::Retry => "retry",
                // It would also take the copies of messages that were sent after the order.
                Steer::Forget => {
                    return Err(forbidden(
                        "no order can delete kept copies; do that on the machine itself",
                    ));
                }
            };
            format!("{verb} {}", describe_source(&Source::Outgoing(outgoing.clone())))
        }
        Command::ChangeTerms { name, .. } => format!("set the terms of peer {name}"),
        Command::DismissIncidents(_) => "dismiss incidents".into(),
        _ => return Err(forbidden("no order can do that; run the command on the machine itself")),
    })
}

fn describe_transfer(source: &Source, select: &Select, action: &Action) -> Result<String, Error> {
    let which = match select {
        Select::All => "all messages".into(),
        Select::Ids(ids) if let [id] = ids[..] => format!("message {id}"),
        Select::Ids(ids) => format!("{} messages", ids.len()),
        Select::SentTo(host) => format!("the messages for {host}"),
    };
    let what = format!("{which} of {}", describe_source(source));
    Ok(match (action, source) {
        (Action::Discard, _) => format!("delete {what}"),
        (Action::Resend, _) => format!("resend {what}"),
        (Action::DeadLetter, Source::Outgoing(_)) => format!("make dead letters of {what}"),
        (Action::Move(to), Source::Queue(_)) => format!("move {what} to {}", to.queue),
        _ => return Err(leaves_the_machine()),
    })
}

fn describe_source(source: &Source) -> String {
    match source {
        Source::Queue(address) => address.queue.to_string(),
        Source::Outgoing(outgoing) => match &outgoing.queue {
            Some(queue) => format!("outgoing {}/{queue}", outgoing.host),
            None => format!("outgoing {}", outgoing.host),
        },
    }
}

/// The checks that only the machine which carries out the order can make.
pub(super) fn check_here(command: &Command, cx: &Cx) -> Result<(), Error> {
    let settings = |name: &QueueName| directory::queue(name, cx).map(|queue| &*queue.settings);
    match command {
        Command::CreateQueue { settings, .. } => check_readers(&QueueSettings::default(), settings),
        Command::ChangeQueue { name, changes } => {
            let before = settings(name)?;
            check_readers(before, &before.clone().with(changes))
        }
        Command::Transfer { source: Source::Queue(from), action: Action::Move(to), .. } => {
            if !directory::is_here(&to.host, cx) {
                return Err(leaves_the_machine());
            }
            check_readers(settings(&from.queue.name)?, settings(&to.queue.name)?)
        }
        _ => Ok(()),
    }
}

fn check_readers(before: &QueueSettings, after: &QueueSettings) -> Result<(), Error> {
    let is_no_wider = match &after.allow_read {
        Machines::All => before.allow_read == Machines::All,
        Machines::Only(names) => names.iter().all(|name| before.allow_read.allows(name)),
    };
    if is_no_wider {
        return Ok(());
    }
    Err(forbidden("no order can let more machines read messages; do that on the machine itself"))
}

fn leaves_the_machine() -> Error {
    forbidden("no order can send messages to a new place off their machine; do that there")
}

fn forbidden(text: &str) -> Error {
    Error::new(ErrorCode::Forbidden, text)
}
