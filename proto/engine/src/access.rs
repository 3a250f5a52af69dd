//! Who may do what. A program on the local socket may do everything, a token what its rights say,
//! and a program on another machine may only read the queues that are open to that machine.

use waypost_api::text::{argument, quoted};
use waypost_api::{
    Action, Address, Caller, Command, Destination, Error, ErrorCode, FleetCommand, MachineName,
    OrderCommand, Peek, QueueName, Rights, Sending, Source, TokenView,
};
use waypost_storage::state::State;

use crate::cx::Cx;
use crate::directory;

/// Checks that `caller` may give `command`. Listings, traces and leases are checked again item by
/// item, with [`may_see`] and [`may_receive`].
pub(crate) fn authorize(caller: &Caller, command: &Command, cx: &Cx) -> Result<(), Error> {
    match caller {
        Caller::Local(_) => Ok(()),
        Caller::Machine(machine) => authorize_machine(machine, command, cx),
        Caller::Token(_) => valid_token(caller, cx.state())?.permits_command(command),
    }
}

/// Whether listings show `queue` to `caller`.
pub(crate) fn may_see(caller: &Caller, queue: &QueueName, state: &State) -> bool {
    token_of(caller, state)
        .is_none_or(|token| Token(token).permits(Right::Look, Some(queue)).is_ok())
}

/// Checks that `caller` may see the messages of a queue here, and settle them.
pub(crate) fn may_receive(caller: &Caller, queue: &QueueName, cx: &Cx) -> Result<(), Error> {
    match caller {
        Caller::Local(_) => Ok(()),
        Caller::Machine(machine) => {
            machine_may_read(machine, &Address::local(queue.clone().into()), cx)
        }
        Caller::Token(_) => valid_token(caller, cx.state())?.permits(Right::Receive, Some(queue)),
    }
}

/// Checks that this node takes orders from `hub`. Only its own settings or its invitation say so.
pub(crate) fn may_give_orders(hub: &MachineName, cx: &Cx) -> Result<(), Error> {
    if cx.env.config.is_managed_by(hub) {
        return Ok(());
    }
    let here = cx.state().name();
    Err(forbidden(format!(
        "{here} takes no orders from {hub}; there, put managed_by = [\"{hub}\"] into waypost.toml"
    )))
}

/// The token that `caller` has shown, unless it has none or the token is revoked.
pub(crate) fn token_of<'a>(caller: &Caller, state: &'a State) -> Option<&'a TokenView> {
    match caller {
        Caller::Token(hash) => state.tokens.get(hash),
        Caller::Local(_) | Caller::Machine(_) => None,
    }
}

fn valid_token<'a>(caller: &Caller, state: &'a State) -> Result<Token<'a>, Error> {
    token_of(caller, state).map(Token).ok_or_else(|| {
        let text = "the token is unknown or revoked; make one with `waypost token create NAME`";
        Error::new(ErrorCode::Unauthorized, text)
    })
}

fn authorize_machine(machine: &MachineName, command: &Command, cx: &Cx) -> Result<(), Error> {
    match command {
        Command::Take(take) => machine_may_read(machine, &take.queue, cx),
        Command::Peek(Peek { source: Source::Queue(queue), .. }) => {
            machine_may_read(machine, queue, cx)
        }
        Command::Ping { host, .. } if host.is_local() => Ok(()),
        Command::ReadContract(address) if address.host.is_local() => Ok(()),
        Command::Commit(commit) if commit.sends.is_empty() && commit.numbering.is_none() => Ok(()),
        Command::Renew { .. } | Command::Cancel { .. } => Ok(()),
        Command::Fleet(FleetCommand::Inspect { .. }) => may_give_orders(machine, cx),
        _ => Err(forbidden("another machine can only read queues and contracts".into())),
    }
}

fn machine_may_read(machine: &MachineName, address: &Address, cx: &Cx) -> Result<(), Error> {
    let name = &address.queue.name;
    if address.host.is_local() && directory::queue(name, cx)?.settings.allow_read.allows(machine) {
        return Ok(());
    }
    let here = cx.state().name();
    let typed = argument(name.as_str());
    Err(forbidden(format!(
        "{machine} may not read queue {name} on {here}; there, run `waypost queue set {typed} --add-reader {machine}`"
    )))
}

fn forbidden(text: String) -> Error {
    Error::new(ErrorCode::Forbidden, text)
}

#[derive(Clone, Copy)]
enum Right {
    Send,
    Receive,
    Manage,
    /// Seeing that a queue exists, and its counts. Every token has this right.
    Look,
}

/// A token that has not been revoked.
struct Token<'a>(&'a TokenView);

impl Token<'_> {
    /// Checks that the token has `right` on `queue` or, without a queue, on all queues.
    fn permits(&self, right: Right, queue: Option<&QueueName>) -> Result<(), Error> {
        let Rights { send, receive, manage, queues } = &self.0.rights;
        let (has_right, verb) = match right {
            Right::Send => (*send, "send to"),
            Right::Receive => (*receive, "receive from"),
            Right::Manage => (*manage, "manage"),
            Right::Look => (true, "see"),
        };
        let covers_queue = match queues {
            Some(listed) => queue.is_some_and(|queue| listed.contains(queue)),
            None => true,
        };
        if has_right && covers_queue {
            return Ok(());
        }
        let name = quoted(&self.0.name);
        let what = queue.map_or("the whole node".into(), |queue| format!("queue {queue}"));
        let remedy = match (has_right, queue) {
            (true, None) => "create one without --queues",
            _ => "create one with that right",
        };
        Err(forbidden(format!("token {name} may not {verb} {what}; {remedy}")))
    }

    fn permits_destination(&self, to: &Destination) -> Result<(), Error> {
        let one = |address: &Address| self.permits(Right::Send, Some(&address.queue.name));
        match to {
            Destination::One(address) => one(address),
            Destination::List(addresses) => addresses.iter().try_for_each(one),
            Destination::Group { queue, .. } => self.permits(Right::Send, Some(queue)),
        }
    }

    /// A node writes receipts and dead letters on the sender's behalf, so the sender needs the right
    /// to send to those queues too.
    fn permits_sending(&self, sending: &Sending) -> Result<(), Error> {
        for message in &sending.messages {
            let Some(properties) = &message.properties else { continue };
            let admin_queue = properties.admin_queue.as_ref().map(|address| &address.queue.name);
            for queue in admin_queue.into_iter().chain(&properties.dead_letter_queue) {
                self.permits(Right::Send, Some(queue))?;
            }
        }
        self.permits_destination(&sending.to)
    }

    fn permits_bulk_job(&self, source: &Source, action: &Action) -> Result<(), Error> {
        if let Action::Move(to) = action {
            self.permits(Right::Manage, Some(&to.queue.name))?;
        }
        // Resent dead letters return to whichever queues they were bound for.
        let stays_in_queue = matches!(source, Source::Queue(Address { queue, .. })
            if queue.subqueue.is_some() && !queue.name.is_system());
        if *action == Action::Resend && !stays_in_queue {
            self.permits(Right::Manage, None)?;
        }
        self.permits(Right::Manage, queue_of(source))
    }

    fn permits_command(&self, command: &Command) -> Result<(), Error> {
        match command {
            Command::Commit(commit) => {
                commit.sends.iter().try_for_each(|sending| self.permits_sending(sending))
            }
            Command::BeginUpload { to, .. }
            | Command::AwaitDelivery { to, .. }
            | Command::AwaitFinished { to, .. }
            | Command::AwaitDeliveryAt { to, .. } => self.permits_destination(to),
            Command::ShowOutgoing(outgoing) => self.permits(Right::Look, outgoing.queue.as_ref()),
            Command::Take(take) => self.permits(Right::Receive, Some(&take.queue.queue.name)),
            Command::Peek(peek) => self.permits(Right::Receive, queue_of(&peek.source)),
            Command::ReportOutage(report) => {
                self.permits(Right::Receive, report.queue.as_ref().map(|from| &from.queue.name))
            }
            Command::ShowQueue(name) => self.permits(Right::Look, Some(name)),
            Command::ReadContract(address) => self.permits(Right::Look, Some(&address.queue.name)),
            Command::Ping { queue, .. } => self.permits(Right::Look, queue.as_ref()),
            Command::PublishContract { queue, .. } => self.permits(Right::Receive, Some(queue)),
            Command::CreateQueue { name, .. }
            | Command::SetQueue { name, .. }
            | Command::ChangeQueue { name, .. }
            | Command::DeleteQueue(name)
            | Command::ReleaseQueue(name) => self.permits(Right::Manage, Some(name)),
            Command::Transfer { source, action, .. } => self.permits_bulk_job(source, action),
            Command::Steer { outgoing, .. } => self.permits(Right::Manage, outgoing.queue.as_ref()),
            Command::Status
            | Command::StatusReport
            | Command::ListPeers
            | Command::PeerReport
            | Command::ListGroups => self.permits(Right::Look, None),
            Command::Trace(_) | Command::Locate(_) if !self.0.rights.receive => {
                self.permits(Right::Receive, None)
            }
            Command::Fleet(
                FleetCommand::List | FleetCommand::Orders(OrderCommand::List { .. }),
            ) => self.permits(Right::Look, None),
            // These are checked item by item.
            Command::ListQueues
            | Command::ListOutgoing
            | Command::OutgoingReport
            | Command::Trace(_)
            | Command::Locate(_)
            | Command::ListKept
            | Command::ListOutages
            | Command::ReadBody(_)
            | Command::Renew { .. } => Ok(()),
            // These concern only the caller itself.
            Command::Cancel { .. }
            | Command::AppendUpload { .. }
            | Command::FinishUpload(_)
            | Command::DropUpload(_)
            | Command::EndOutage { .. }
            | Command::OpenSession
            | Command::CloseSession(_)
            | Command::IsHere(_)
            | Command::WhoAmI => Ok(()),
            // So a new command needs the highest right until it is listed above.
            _ => self.permits(Right::Manage, None),
        }
    }
}

fn queue_of(source: &Source) -> Option<&QueueName> {
    match source {
        Source::Queue(address) => Some(&address.queue.name),
        Source::Outgoing(outgoing) => outgoing.queue.as_ref(),
    }
}
