//! A file for each command. Each has its `Arguments` and a `run`.

mod address;
mod authority;
mod backup;
mod call;
mod check;
mod completions;
mod console;
mod contract;
mod delete;
mod demo;
mod doctor;
mod fleet;
mod group;
mod import;
mod invite;
mod join;
mod lab;
mod manual;
mod r#move;
mod orders;
mod outgoing;
mod peek;
mod peer;
mod ping;
mod postgres;
mod queue;
mod receive;
mod reload;
mod resend;
mod restore;
mod revoke;
mod run;
mod send;
mod serve;
#[cfg(windows)]
mod service;
mod status;
mod token;
mod trace;

use crate::context::Context;
use crate::elsewhere::{Errand, only_here};
use crate::outcome::Outcome;
use crate::output::Format;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show an outage between two nodes, and the backlog arriving
    Demo(demo::Arguments),
    /// Run the node; the first start sets it up
    Serve(serve::Arguments),
    /// Have the node read its settings and certificates again; a bad file changes nothing
    Reload,
    /// Run the node as a Windows service
    #[cfg(windows)]
    Service(service::Arguments),
    /// Admit another machine to the network
    Invite(invite::Arguments),
    /// Make this node a member of another network, keeping its messages
    Join(join::Arguments),
    /// Shut a machine's keys out of the whole network
    Revoke(revoke::Arguments),
    /// Keep the network's key in a folder apart from every node
    Authority(authority::Arguments),
    /// Send a message, whether or not its destination can be reached
    Send(Box<send::Arguments>),
    /// Print messages and remove them
    Receive(receive::Arguments),
    /// Print messages and leave them
    Peek(peek::Arguments),
    /// Run a command for each message
    Run(run::Arguments),
    /// Move a queue into a PostgreSQL table, or send the rows of one
    Postgres(postgres::Arguments),
    /// Call an operation of a queued service
    Call(Box<call::Arguments>),
    /// Show a service's contract, or write a client for it
    Contract(contract::Arguments),
    /// Create the queues that a WCF configuration listens on
    Import(import::Arguments),
    /// Create, change, show and delete this machine's queues
    Queue(queue::Arguments),
    /// Show what waits for other machines and why; pause, purge or redirect it
    Outgoing(outgoing::Arguments),
    /// Show the node's health, peers and disk, and anything that needs a person
    Status(status::Arguments),
    /// Show how every machine that this one has invited is doing
    Fleet(fleet::Arguments),
    /// Show what --at has ordered and who has answered; cancel an order
    Orders(orders::Arguments),
    /// Ask another machine's node for an answer, and time it
    Ping(ping::Arguments),
    /// Check each step on the way to a machine or a queue, and say how to mend it
    Doctor(doctor::Arguments),
    /// Say where a message is now, and why
    Trace(trace::Arguments),
    /// Return dead letters or poison messages to their destination
    Resend(resend::Arguments),
    /// Move messages to another queue or subqueue
    Move(r#move::Arguments),
    /// Delete messages by id
    Delete(delete::Arguments),
    /// Say where other machines are, and who is shut out
    Peer(peer::Arguments),
    /// Name groups of machines, for one send to many
    Group(group::Arguments),
    /// Open the web console, signed in
    Console(console::Arguments),
    /// Create, list and revoke tokens for HTTP and AMQP
    Token(token::Arguments),
    /// Read a stopped node's whole store for damage, and repair it
    Check(check::Arguments),
    /// Copy the node's messages, settings and keys, also while it runs
    Backup(backup::Arguments),
    /// Put a backup in the place of a node's data
    Restore(restore::Arguments),
    /// Show how an address is read; needs no node
    Address(address::Arguments),
    /// Run nodes to test a program against, and cause outages
    Lab(lab::Arguments),
    /// Print the script that completes commands in a shell
    Completions(completions::Arguments),
    /// Write the manual pages into a folder
    Manual(manual::Arguments),
}

impl Command {
    /// What the command has other machines do, under `--at` or `--at-group`.
    pub(crate) fn into_errand(self) -> anyhow::Result<(Errand, Format)> {
        match self {
            Self::Status(arguments) => Ok(status::errand(&arguments)),
            Self::Queue(arguments) => queue::errand(arguments),
            Self::Outgoing(arguments) => outgoing::errand(arguments),
            Self::Peer(arguments) => peer::errand(arguments),
            Self::Resend(arguments) => Ok(resend::errand(arguments)),
            Self::Move(arguments) => Ok(r#move::errand(arguments)),
            Self::Delete(arguments) => Ok(delete::errand(arguments)),
            _ => Err(only_here()),
        }
    }

    pub(crate) async fn run(self, context: &Context) -> anyhow::Result<Outcome> {
        match self {
            Self::Demo(arguments) => demo::run(arguments, context).await,
            Self::Serve(arguments) => serve::run(arguments, context).await,
            Self::Reload => reload::run(context).await,
            #[cfg(windows)]
            Self::Service(arguments) => service::run(arguments, context),
            Self::Invite(arguments) => invite::run(arguments, context).await,
            Self::Join(arguments) => join::run(arguments, context).await,
            Self::Revoke(arguments) => revoke::run(arguments, context).await,
            Self::Authority(arguments) => authority::run(arguments, context),
            Self::Ping(arguments) => ping::run(arguments, context).await,
            Self::Doctor(arguments) => doctor::run(arguments, context).await,
            Self::Lab(arguments) => lab::run(arguments, context).await,
            Self::Send(arguments) => send::run(*arguments, context).await,
            Self::Receive(arguments) => receive::run(arguments, context).await,
            Self::Peek(arguments) => peek::run(arguments, context).await,
            Self::Run(arguments) => run::run(arguments, context).await,
            Self::Postgres(arguments) => postgres::run(arguments, context).await,
            Self::Call(arguments) => call::run(*arguments, context).await,
            Self::Contract(arguments) => contract::run(arguments, context).await,
            Self::Import(arguments) => import::run(arguments, context).await,
            Self::Queue(arguments) => queue::run(arguments, context).await,
            Self::Outgoing(arguments) => outgoing::run(arguments, context).await,
            Self::Status(arguments) => status::run(arguments, context).await,
            Self::Fleet(arguments) => fleet::run(arguments, context).await,
            Self::Orders(arguments) => orders::run(arguments, context).await,
            Self::Trace(arguments) => trace::run(arguments, context).await,
            Self::Resend(arguments) => resend::run(arguments, context).await,
            Self::Move(arguments) => r#move::run(arguments, context).await,
            Self::Delete(arguments) => delete::run(arguments, context).await,
            Self::Peer(arguments) => peer::run(arguments, context).await,
            Self::Group(arguments) => group::run(arguments, context).await,
            Self::Console(arguments) => console::run(arguments, context).await,
            Self::Token(arguments) => token::run(arguments, context).await,
            Self::Completions(arguments) => completions::run(&arguments),
            Self::Manual(arguments) => manual::run(&arguments),
            Self::Check(arguments) => check::run(&arguments, context),
            Self::Backup(arguments) => backup::run(&arguments, context),
            Self::Restore(arguments) => restore::run(&arguments, context).await,
            Self::Address(arguments) => address::run(&arguments),
        }
    }
}
