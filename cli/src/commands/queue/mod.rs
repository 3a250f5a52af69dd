//! `waypost queue`: this machine's private queues.

mod questions;
mod settings;
mod views;

use anyhow::ensure;
use waypost_client::api::{self, Command, QueueReport, Reply, Select, Source};
use waypost_client::{Address, Client, QueueName, QueuePath, QueueSettings, Refusal};

use self::settings::Settings;
use crate::confirming::Confirmation;
use crate::context::Context;
use crate::elsewhere::{Errand, Finding};
use crate::outcome::Outcome;
use crate::output::{Format, counted};
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a queue
    Create {
        name: Address,
        /// If the queue exists, leave it as it is and succeed
        #[arg(long)]
        if_missing: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change the settings that are given, and keep the others
    Set {
        #[arg(value_parser = read_queue)]
        name: Address,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a queue's counts and settings, and what holds it up
    Show {
        #[arg(value_parser = read_queue)]
        name: Address,
    },
    /// List the queues
    List,
    /// Delete all messages of a subqueue, or of a queue with its ";retry" and ";delayed"
    Purge {
        name: Address,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Delete a queue with its subqueues and messages
    Delete {
        name: Address,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// End a queue's leases, lift its fault and make its retries due
    Release { name: Address },
}

/// Also takes `system$`, which has settings but, holding no message itself, no address.
fn read_queue(text: &str) -> Result<Address, Refusal> {
    match text.parse::<QueueName>() {
        Ok(name) if name.is_system() => Ok(Address::local(name.into())),
        _ => text.parse(),
    }
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let format = arguments.format;
    let (count, line) = match arguments.action.unwrap_or(Action::List) {
        Action::List => {
            let reports = QueueReport::join(client.queues().await?, client.outages().await?);
            return format.print(reports.as_slice(), views::list);
        }
        Action::Show { name } => {
            // A subqueue is shown with its queue.
            let name = parent_queue(&client, name).await?;
            let reports =
                QueueReport::join(vec![client.queue(name).await?], client.outages().await?);
            return format.print(&reports[0], views::show);
        }
        Action::Create { name, if_missing, settings } => {
            let name = own_queue(&client, name).await?;
            let settings = QueueSettings::default().with(&settings.changes()?);
            if !if_missing {
                client.create_queue(name.clone(), settings).await?;
            } else if !client.ensure_queue(name.clone(), settings).await? {
                return format.print_count(0, format!("{name} exists, and is left as it is"));
            }
            (1, format!("created {name}"))
        }
        Action::Set { name, settings } => {
            let name = own_queue(&client, name).await?;
            client.change_queue(name.clone(), settings.changes()?).await?;
            (1, format!("set {name}"))
        }
        Action::Purge { name, confirmation } => {
            let question = async {
                let queue = client.queue(parent_queue(&client, name.clone()).await?).await?;
                Ok(questions::purge(&queue, &name.queue))
            };
            confirmation.ask(question).await?;
            let count = progress::during("purging", client.purge(name.clone())).await?;
            (count, format!("purged {} from {}", counted(count, "message"), name.queue))
        }
        Action::Delete { name, confirmation } => {
            let name = own_queue(&client, name).await?;
            let question =
                async { Ok(Some(questions::delete(&client.queue(name.clone()).await?))) };
            confirmation.ask(question).await?;
            let count = progress::during("deleting", client.delete_queue(name.clone())).await?;
            (count, format!("deleted {name} with {}", counted(count, "message")))
        }
        Action::Release { name } => {
            let name = own_queue(&client, name).await?;
            let count = client.release_queue(name.clone()).await?;
            (count, format!("released {} in {name}", counted(count, "message")))
        }
    };
    format.print_count(count, line)
}

pub(super) fn errand(arguments: Arguments) -> anyhow::Result<(Errand, Format)> {
    let errand = match arguments.action.unwrap_or(Action::List) {
        Action::List => Errand::questions([Command::ListQueues, Command::ListOutages], |replies| {
            Some(Finding::new(reports(replies)?.as_slice(), views::list))
        }),
        Action::Show { name } => {
            let name = queue_there(Address { queue: name.queue.name.into(), ..name })?;
            Errand::questions([Command::ShowQueue(name), Command::ListOutages], |replies| {
                Some(Finding::new(reports(replies)?.first()?, views::show))
            })
        }
        Action::Create { name, if_missing, settings } => {
            let settings = QueueSettings::default().with(&settings.changes()?);
            Errand::order(Command::CreateQueue { name: queue_there(name)?, settings, if_missing })
        }
        Action::Set { name, settings } => {
            let (name, changes) = (queue_there(name)?, settings.changes()?);
            Errand::order(Command::ChangeQueue { name, changes })
        }
        Action::Purge { name, confirmation } => {
            let (source, action) = (Source::Queue(name), api::Action::Discard);
            Errand::destroying(
                Command::Transfer { source, select: Select::All, action },
                confirmation,
            )
        }
        Action::Delete { name, confirmation } => {
            Errand::destroying(Command::DeleteQueue(queue_there(name)?), confirmation)
        }
        Action::Release { name } => Errand::order(Command::ReleaseQueue(queue_there(name)?)),
    };
    Ok((errand, arguments.format))
}

fn reports(replies: [Reply; 2]) -> Option<Vec<QueueReport>> {
    let [Reply::Queues(queues), Reply::Outages(outages)] = replies else { return None };
    Some(QueueReport::join(queues, outages))
}

fn queue_there(Address { host, queue }: Address) -> anyhow::Result<QueueName> {
    ensure!(host.is_local(), "--at says on which machine; name the queue {queue} without {host}");
    whole_queue(queue)
}

/// Like [`own_queue`], but the address of a subqueue means the queue that it belongs to.
async fn parent_queue(client: &Client, address: Address) -> anyhow::Result<QueueName> {
    own_queue(client, Address { queue: address.queue.name.into(), ..address }).await
}

async fn own_queue(client: &Client, Address { host, queue }: Address) -> anyhow::Result<QueueName> {
    let machine = client.machine();
    ensure!(
        client.is_this_machine(&host).await?,
        "this machine is {machine}, not {host}; manage a queue on its own machine"
    );
    whole_queue(queue)
}

fn whole_queue(queue: QueuePath) -> anyhow::Result<QueueName> {
    ensure!(
        queue.subqueue.is_none(),
        "{queue} is a subqueue, which exists while it holds messages; name the queue {}",
        queue.name
    );
    Ok(queue.name)
}
