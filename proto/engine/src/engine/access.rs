//! Who may do what.

use waypost_api::text::{argument, quoted};
use waypost_api::{
    Action, Address, Caller, Command, Destination, Error, ErrorCode, MachineName, QueueName,
    Rights, Source, TokenView,
};

use super::Engine;
use crate::io::ClientId;

#[derive(Clone, Copy)]
enum Right {
    Send,
    Receive,
    Manage,
    /// Every token has it.
    Look,
}

fn forbidden(text: String) -> Error {
    Error::new(ErrorCode::Forbidden, text)
}

trait Permits {
    fn permits(&self, right: Right, queue: Option<&QueueName>) -> Result<(), Error>;
    fn permits_sending(&self, to: &Destination) -> Result<(), Error>;
    fn permits_command(&self, command: &Command) -> Result<(), Error>;
}

impl Permits for TokenView {
    /// Without a queue, the right must hold for all of them.
    fn permits(&self, right: Right, queue: Option<&QueueName>) -> Result<(), Error> {
        let Rights { send, receive, manage, queues } = &self.rights;
        let (has, verb) = match right {
            Right::Send => (*send, "send to"),
            Right::Receive => (*receive, "receive from"),
            Right::Manage => (*manage, "manage"),
            Right::Look => (true, "see"),
        };
        if has
            && queues
                .as_ref()
                .is_none_or(|queues| queue.is_some_and(|queue| queues.contains(queue)))
        {
            return Ok(());
        }
        let what = queue.map_or("the whole node".into(), |queue| format!("queue {queue}"));
        Err(forbidden(format!(
            "token {} may not {verb} {what}; create one with that right",
            quoted(&self.name)
        )))
    }

    fn permits_sending(&self, to: &Destination) -> Result<(), Error> {
        let one = |address: &Address| self.permits(Right::Send, Some(&address.queue.name));
        match to {
            Destination::One(address) => one(address),
            Destination::List(addresses) => addresses.iter().try_for_each(one),
            Destination::Group { queue, .. } => self.permits(Right::Send, Some(queue)),
        }
    }

    fn permits_command(&self, command: &Command) -> Result<(), Error> {
        fn queue_of(source: &Source) -> Option<&QueueName> {
            match source {
                Source::Queue(address) => Some(&address.queue.name),
                Source::Outgoing(outgoing) => outgoing.queue.as_ref(),
            }
        }
        match command {
            Command::Commit(commit) => commit.sends.iter().try_for_each(|sending| {
                // A node writes to these on the sender's behalf.
                for properties in
                    sending.messages.iter().filter_map(|message| message.properties.as_deref())
                {
                    let admin = properties.admin_queue.as_ref().map(|address| &address.queue.name);
                    let mut named = admin.into_iter().chain(&properties.dead_letter_queue);
                    named.try_for_each(|queue| self.permits(Right::Send, Some(queue)))?;
                }
                self.permits_sending(&sending.to)
            }),
            Command::AwaitDelivery { to, .. } | Command::AwaitDeliveryAt { to, .. } => {
                self.permits_sending(to)
            }
            Command::ShowOutgoing(outgoing) => self.permits(Right::Look, outgoing.queue.as_ref()),
            Command::Take(take) => self.permits(Right::Receive, Some(&take.queue.queue.name)),
            Command::Peek(peek) => self.permits(Right::Receive, queue_of(&peek.source)),
            Command::ShowQueue(name) => self.permits(Right::Look, Some(name)),
            Command::ReadContract(address) => self.permits(Right::Look, Some(&address.queue.name)),
            Command::Ping { queue, .. } => self.permits(Right::Look, queue.as_ref()),
            Command::PublishContract { queue, .. } => self.permits(Right::Receive, Some(queue)),
            Command::CreateQueue { name, .. }
            | Command::SetQueue { name, .. }
            | Command::ChangeQueue { name, .. }
            | Command::DeleteQueue(name)
            | Command::ReleaseQueue(name) => self.permits(Right::Manage, Some(name)),
            Command::Transfer { source, action, .. } => {
                if let Action::Move(to) = action {
                    self.permits(Right::Manage, Some(&to.queue.name))?;
                }
                // Dead letters return to whichever queues they were bound for.
                let stays_in_queue = matches!(source, Source::Queue(Address { queue, .. })
                    if queue.subqueue.is_some() && !queue.name.is_system());
                if *action == Action::Resend && !stays_in_queue {
                    self.permits(Right::Manage, None)?;
                }
                self.permits(Right::Manage, queue_of(source))
            }
            Command::Steer { outgoing, .. } => self.permits(Right::Manage, outgoing.queue.as_ref()),
            Command::Status | Command::StatusReport | Command::ListPeers | Command::ListGroups => {
                self.permits(Right::Look, None)
            }
            Command::Trace(_) if !self.rights.receive => self.permits(Right::Receive, None),
            // Listings, traces and leases are checked item by item.
            Command::ListQueues
            | Command::ListOutgoing
            | Command::OutgoingReport
            | Command::Trace(_)
            | Command::Renew { .. } => Ok(()),
            Command::Cancel { .. }
            | Command::OpenSession
            | Command::CloseSession(_)
            | Command::IsHere(_)
            | Command::WhoAmI => Ok(()),
            _ => self.permits(Right::Manage, None),
        }
    }
}

impl Engine {
    pub(crate) fn authorize(&self, client: ClientId, command: &Command) -> Result<(), Error> {
        match self.caller(client) {
            Some(Caller::Local(_)) => Ok(()),
            Some(Caller::Machine(machine)) => match command {
                Command::Take(take) => self.machine_may_read(machine, &take.queue),
                Command::Peek(waypost_api::Peek { source: Source::Queue(queue), .. }) => {
                    self.machine_may_read(machine, queue)
                }
                Command::Ping { host, .. } if host.is_local() => Ok(()),
                Command::ReadContract(address) if address.host.is_local() => Ok(()),
                Command::Commit(commit)
                    if commit.sends.is_empty() && commit.numbering.is_none() =>
                {
                    Ok(())
                }
                Command::Renew { .. } | Command::Cancel { .. } => Ok(()),
                _ => Err(forbidden("another machine can only read queues and contracts".into())),
            },
            Some(Caller::Token(_)) | None => {
                self.token_of(client).ok_or_else(unauthorized)?.permits_command(command)
            }
        }
    }

    fn machine_may_read(&self, machine: &MachineName, address: &Address) -> Result<(), Error> {
        let name = &address.queue.name;
        if address.host.is_local() && self.queue(name)?.settings.allow_read.allows(machine) {
            return Ok(());
        }
        let (here, typed) = (self.state.name(), argument(name.as_str()));
        Err(forbidden(format!(
            "{machine} may not read queue {name} on {here}; there, run `waypost queue set {typed} --add-reader {machine}`"
        )))
    }

    pub(super) fn token_of(&self, client: ClientId) -> Option<&TokenView> {
        match self.caller(client)? {
            Caller::Token(hash) => self.state.tokens.get(hash),
            Caller::Local(_) | Caller::Machine(_) => None,
        }
    }

    pub(crate) fn may_see(&self, client: ClientId, queue: &QueueName) -> bool {
        self.token_of(client).is_none_or(|token| token.permits(Right::Look, Some(queue)).is_ok())
    }

    /// Whether `client` may see the messages of a queue here, and settle them.
    pub(crate) fn may_receive(&self, client: ClientId, queue: &QueueName) -> Result<(), Error> {
        match self.caller(client) {
            Some(Caller::Local(_)) => Ok(()),
            Some(Caller::Machine(machine)) => {
                self.machine_may_read(machine, &Address::local(queue.clone().into()))
            }
            Some(Caller::Token(_)) | None => {
                self.token_of(client).ok_or_else(unauthorized)?.permits(Right::Receive, Some(queue))
            }
        }
    }
}

fn unauthorized() -> Error {
    Error::new(
        ErrorCode::Unauthorized,
        "the token is unknown or revoked; make one with `waypost token create NAME`",
    )
}
