//! `waypost run`: a trigger, which runs a command for each message.

mod child;

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::sync::{Arc, OnceLock};

use waypost_client::{Address, ConsumeOptions, Delivery, Handled, Period, ReceiveOptions, Verdict};

use self::child::{Ending, Trigger};
use crate::choosing::Matching;
use crate::context::Context;
use crate::outcome::{Outcome, WrongCall, notice};
use crate::reader::Reader;
use crate::{logging, signals};

#[derive(clap::Args)]
#[command(after_help = "The command gets the body on standard input, and the properties in \
    WAYPOST_MESSAGE_ID, WAYPOST_FROM, WAYPOST_LABEL and more. Exit status 0 settles the message. \
    Status 75 says that something the command needs is down: the message goes back uncharged, and \
    is tried again after a pause. Any other status is a failed attempt. No shell is involved.")]
pub(crate) struct Arguments {
    /// A queue's name or address
    queue: Address,
    /// Commands that run at once
    #[arg(long, short = 'j', value_name = "N", default_value = "1")]
    concurrency: NonZeroU16,
    /// Kill a command that runs longer, and count a failed attempt
    #[arg(long, value_name = "D", visible_alias = "time-limit")]
    timeout: Option<Period>,
    /// Handle each group's messages one after another, also among several consumers
    #[arg(long)]
    ordered: bool,
    /// Stop once the queue has had nothing to deliver for this long
    #[arg(long, value_name = "D")]
    until_idle: Option<Period>,
    #[command(flatten)]
    matching: Matching,
    /// The program
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let Arguments { queue, concurrency, timeout, ordered, until_idle, matching, command } =
        arguments;
    if timeout == Some(Period::ZERO) {
        Err(WrongCall("a --timeout of 0 would kill every command; leave it out for none".into()))?;
    }
    logging::print_warnings();
    let client = context.client().await?;
    let stop = signals::stop_token()?;
    let data = context.data()?;
    let reader = Reader::of_standard_output()?;
    let machine = client.machine();
    let trigger = Arc::new(Trigger {
        client: client.clone(),
        command,
        timeout,
        queue: queue.clone(),
        machine,
        data,
        reader,
    });
    let cannot_run = Arc::new(OnceLock::new());

    let shared = (trigger, cannot_run.clone(), stop.clone());
    let handler = move |delivery: Delivery| {
        let (trigger, cannot_run, stop) = shared.clone();
        async move {
            match trigger.handle(&delivery).await {
                Ok(Ending::Done) => Handled::complete(),
                Ok(Ending::Unavailable(reason)) => Handled::unavailable(reason),
                Ok(Ending::Failed(failure)) => {
                    notice(format!(
                        "attempt {} at {} failed: {failure}",
                        delivery.attempts, delivery.id
                    ));
                    Handled::fail(failure)
                }
                // No message is to blame, and going on would poison them all.
                Err(cause) => {
                    cannot_run.get_or_init(|| format!("{cause:#}"));
                    stop.cancel();
                    Verdict::Release.into()
                }
            }
        }
    };
    let receive = ReceiveOptions {
        ordered,
        filter: matching.into(),
        streaming: true,
        ..ReceiveOptions::default()
    };
    let options = ConsumeOptions { concurrency, receive, until_idle: until_idle.map(Into::into) };
    let consumed = client.consume(queue, options, handler, stop.cancelled()).await;
    client.close().await;
    consumed?;
    match cannot_run.get() {
        Some(cause) => {
            anyhow::bail!("{cause}; check the command line. No message was charged for it")
        }
        None => Ok(Outcome::Done),
    }
}
