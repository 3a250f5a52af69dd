//! The commands that a lab takes, and what each does to its cluster.

use std::time::Duration;

use clap::Parser;
use waypost_client::Period;
use waypost_testkit::{Cluster, Conditions};

#[derive(Parser)]
#[command(multicall = true, help_template = "Commands, one to a line:\n{subcommands}")]
pub(super) enum Order {
    /// NODE: stop it cleanly
    Stop { node: String },
    /// NODE: end it at once
    Crash { node: String },
    /// NODE: start it again
    #[command(alias = "start")]
    Restart { node: String },
    /// A B [--one-way]: let nothing pass
    Cut(Link),
    /// A B [--one-way]: make the link perfect again
    Heal(Link),
    /// A B DURATION [--one-way]: delay each direction
    Delay {
        #[command(flatten)]
        link: Link,
        delay: Period,
    },
    /// A B PERCENT [--one-way]: lose packets
    Loss {
        #[command(flatten)]
        link: Link,
        #[arg(value_parser = percent)]
        percent: f64,
    },
    /// A B KBIT_PER_SECOND [--one-way]: cap the bandwidth
    Bandwidth {
        #[command(flatten)]
        link: Link,
        kbit_per_second: u32,
    },
    /// A B [--one-way]: let only TCP pass
    BlockUdp(Link),
    /// RECEIVER SENDER: lose the receiver's next acknowledgment
    DropAck { receiver: String, sender: String },
    /// DURATION: move every node's clock forward
    Advance { time: Period },
    /// NODE [QUEUE COUNT]: wait until it has forwarded everything, or the queue holds COUNT
    Wait {
        node: String,
        #[arg(requires = "count")]
        queue: Option<String>,
        count: Option<u64>,
    },
    /// Show every node's queues
    Status,
    /// End the lab and delete its folders
    Quit,
}

#[derive(clap::Args)]
pub(super) struct Link {
    a: String,
    b: String,
    /// Only from A to B
    #[arg(long)]
    one_way: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a percentage from 0 to 100")
}

impl Order {
    pub(super) fn help() -> String {
        <Self as clap::CommandFactory>::command().render_help().to_string()
    }

    /// Returns what to show.
    pub(super) async fn carry_out(self, cluster: &Cluster) -> waypost_testkit::Result<String> {
        match self {
            Self::Stop { node } => cluster.stop(&node).await?,
            Self::Crash { node } => cluster.crash(&node).await?,
            Self::Restart { node } => cluster.restart(&node).await?,
            Self::Cut(link) => link.shape(cluster, |way| way.cut = true)?,
            Self::Heal(link) => link.shape(cluster, |way| *way = Conditions::default())?,
            Self::Delay { link, delay } => link.shape(cluster, |way| way.delay = delay.into())?,
            Self::Loss { link, percent } => {
                link.shape(cluster, |way| way.loss = percent / 100.0)?
            }
            Self::Bandwidth { link, kbit_per_second } => {
                let rate = Some(u64::from(kbit_per_second) * 1000);
                link.shape(cluster, |way| way.bits_per_second = rate)?;
            }
            Self::BlockUdp(link) => link.shape(cluster, |way| way.largest_udp_bytes = Some(0))?,
            Self::DropAck { receiver, sender } => cluster.drop_next_ack(&receiver, &sender)?,
            Self::Advance { time } => cluster.advance(Duration::from(time)),
            Self::Wait { node, queue, count } => match queue.zip(count) {
                Some((queue, count)) => cluster.wait_for_messages(&node, &queue, count).await?,
                None => cluster.wait_for_delivery(&node).await?,
            },
            Self::Status => return Ok(cluster.report().await),
            Self::Quit => {}
        }
        Ok(String::new())
    }
}

impl Link {
    fn shape(
        &self,
        cluster: &Cluster,
        change: impl Fn(&mut Conditions),
    ) -> waypost_testkit::Result {
        if self.one_way {
            cluster.shape_one_way(&self.a, &self.b, change)
        } else {
            cluster.shape(&self.a, &self.b, change)
        }
    }
}
