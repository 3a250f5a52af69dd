//! Times each queue feature behind a short backlog and a long one. No cost may grow with it.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::Serialize;
use tabwriter::TabWriter;
use waypost_client::api::{Action, Machines, Peek, Select, Source, Take};
use waypost_client::{
    Address, Client, Cursor, Destination, Filter, Message, MessageId, Period, Priority, Properties,
    QueueSettings, Receipts, ReceiveOptions, Received, Verdict,
};

use crate::systems::waypost::{ADDRESS, QUEUE, start_nodes};

/// The first fits in the node's cache, and the others do not.
const DEPTHS: [usize; 3] = [1000, 250_000, 1_000_000];
const REPEATS: usize = 31;
/// Plain receives take no more than this many from the head of the queue.
const FRONT: usize = 4 * REPEATS;
const HOUR: Period = Period::seconds(3600);
const WAIT: Duration = Duration::from_secs(30);

#[derive(Serialize)]
struct Figures {
    depth: usize,
    /// The median of each operation, in microseconds.
    operations: Vec<(&'static str, f64)>,
    /// The node's peak, with every message under a timer, and after all have become poison.
    peak_mebibytes: [f64; 2],
}

/// The queue on `b`, filled from `a`.
struct Backlog {
    a: Client,
    b: Client,
    queue: Address,
    /// The id and the correlation id of each message.
    messages: Vec<(MessageId, String)>,
    random: fastrand::Rng,
    operations: Vec<(&'static str, f64)>,
}

pub async fn run(program: &Path, scratch: &Path, json: bool) -> anyhow::Result<()> {
    let mut all = Vec::new();
    for depth in DEPTHS {
        let folder = tempfile::tempdir_in(scratch)?;
        let ([_sender, node], [a, b]) = start_nodes(program, folder.path()).await?;
        let mut backlog = Backlog::fill(a, b, depth).await?;
        backlog.time_finding().await?;
        backlog.time_consuming().await?;
        backlog.time_sending().await?;
        let with_timers = node.peak_mebibytes()?;
        backlog.poison_all().await?;
        backlog.time_poison().await?;
        let peak_mebibytes = [with_timers, node.peak_mebibytes()?];
        all.push(Figures { depth, operations: backlog.operations, peak_mebibytes });
    }
    if json {
        return Ok(serde_json::to_writer_pretty(io::stdout(), &all)?);
    }
    let mut table = TabWriter::new(io::stdout());
    let mut row = |name: &str, figure: &dyn Fn(&Figures) -> f64| {
        let cells: Vec<String> =
            all.iter().map(|figures| format!("{:.0}", figure(figures))).collect();
        writeln!(table, "{name}\t{}", cells.join("\t"))
    };
    row("MEDIAN µS, WITH QUEUED:", &|figures| figures.depth as f64)?;
    for (index, (name, _)) in all[0].operations.iter().enumerate() {
        row(name, &|figures| figures.operations[index].1)?;
    }
    row("peak MiB, all under a timer", &|figures| figures.peak_mebibytes[0])?;
    row("peak MiB, all poison", &|figures| figures.peak_mebibytes[1])?;
    Ok(table.flush()?)
}

fn message(properties: Properties) -> Message {
    Message::new(vec![b'x'; 256]).with_properties(properties)
}

impl Backlog {
    async fn fill(a: Client, b: Client, depth: usize) -> anyhow::Result<Self> {
        let settings = QueueSettings {
            retries: 0,
            journal: true,
            allow_read: Machines::All,
            ..QueueSettings::default()
        };
        b.set_queue(QUEUE.parse()?, settings).await?;
        b.create_queue("side".parse()?, QueueSettings::default()).await?;
        let (to, mut messages, mut random) =
            (ADDRESS.parse()?, Vec::new(), fastrand::Rng::with_seed(1));
        while messages.len() < depth {
            let names: Vec<String> = (messages.len()..messages.len() + 1000)
                .map(|number| format!("request {number}"))
                .collect();
            let batch = names.iter().map(|name| {
                let time_to_be_received = Some(Period(HOUR.0 + random.u64(..HOUR.0)));
                message(Properties {
                    correlation_id: Some(name.clone()),
                    time_to_be_received,
                    ..Properties::default()
                })
            });
            for (sent, name) in a.send_batch(&to, batch.collect()).await.into_iter().zip(names) {
                messages.push((sent?.id, name));
            }
        }
        let backlog =
            Self { a, b, queue: QUEUE.parse()?, messages, random, operations: Vec::new() };
        let (_, last) = backlog.messages.last().context("the backlog is empty")?;
        let peek = Peek {
            filter: Filter::CorrelationId(last.clone()),
            wait: WAIT.into(),
            ..backlog.peek()
        };
        ensure!(backlog.b.peek(peek).await?.len() == 1, "the backlog did not arrive");
        Ok(backlog)
    }

    fn peek(&self) -> Peek {
        Peek::first(Source::Queue(self.queue.clone()))
    }

    async fn take(&self, ordered: bool) -> anyhow::Result<Received> {
        let take = Take { ordered, wait: WAIT.into(), ..Take::one(self.queue.clone()) };
        self.b.take(take).await?.pop().context("nothing was received")
    }

    /// Each run gets a message of its own from anywhere behind the front.
    async fn time(
        &mut self,
        name: &'static str,
        operation: impl AsyncFn(&Self, MessageId, String) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut times = Vec::new();
        for _ in 0..REPEATS {
            let (id, correlation_id) =
                self.messages.swap_remove(self.random.usize(FRONT..self.messages.len()));
            let begun = Instant::now();
            operation(self, id, correlation_id).await.context(name)?;
            times.push(begun.elapsed());
        }
        times.sort();
        self.operations.push((name, times[REPEATS / 2].as_secs_f64() * 1e6));
        Ok(())
    }

    async fn time_finding(&mut self) -> anyhow::Result<()> {
        self.time("peek by id", async |it, id, _| {
            it.b.peek_by_id(&it.queue, id).await?.map(drop).context("not found")
        })
        .await?;
        self.time("peek by correlation id", async |it, _, name| {
            it.b.peek_by_correlation_id(&it.queue, &name).await?.map(drop).context("not found")
        })
        .await?;
        let head = self.b.peek(self.peek()).await?.pop().context("the queue is empty")?.cursor();
        self.time("peek after a cursor", async |it, _, name| {
            let number: u64 = name.trim_start_matches("request ").parse()?;
            let after = Some(Cursor { position: head.position + number - 1, ..head });
            it.b.peek(Peek { after, ..it.peek() }).await?.pop().map(drop).context("not found")
        })
        .await?;
        self.time("peek from another machine", async |it, _, _| {
            it.a.peek(Peek::first(Source::Queue(ADDRESS.parse()?)))
                .await?
                .pop()
                .map(drop)
                .context("not found")
        })
        .await?;
        self.time("trace", async |it, id, _| {
            it.b.trace(id).await?.pop().map(drop).context("not found")
        })
        .await?;
        self.time("queue show", async |it, _, _| Ok(it.b.queue(QUEUE.parse()?).await.map(drop)?))
            .await
    }

    async fn time_consuming(&mut self) -> anyhow::Result<()> {
        self.time("receive, settle and journal", async |it, _, _| {
            Ok(it.take(false).await?.complete().await?)
        })
        .await?;
        self.time("the same by id", async |it, id, _| {
            Ok(it
                .b
                .receive_by_id(&it.queue, id, WAIT)
                .await?
                .context("not found")?
                .complete()
                .await?)
        })
        .await?;
        self.time("fail into ;retry", async |it, _, _| {
            Ok(it.take(false).await?.fail("timed").await?)
        })
        .await?;
        self.time("settle and send in a transaction", async |it, _, _| {
            let mut transaction = it.b.transaction();
            transaction.complete(it.take(false).await?);
            transaction.send(&"side".parse()?, message(Properties::default()))?;
            Ok(transaction.commit().await.map(drop)?)
        })
        .await?;
        let holds_the_backlogs_group = self.take(true).await?;
        self.time("send, and receive past a busy group", async |it, _, _| {
            it.b.send(&it.queue.clone().into(), message(Properties::default())).await?;
            Ok(it.take(true).await?.complete().await?)
        })
        .await?;
        Ok(holds_the_backlogs_group.release().await?)
    }

    async fn time_sending(&mut self) -> anyhow::Result<()> {
        let (plain, here) = (Properties::default, Destination::from(self.queue.clone()));
        let receipts = Receipts { arrived: true, ..Receipts::default() };
        let kinds = [
            ("send", here.clone(), plain()),
            (
                "send with a priority",
                here.clone(),
                Properties { priority: Priority::HIGHEST, ..plain() },
            ),
            ("send with a delay", here.clone(), Properties { delay: Some(HOUR), ..plain() }),
            ("send with a key", here.clone(), Properties { key: Some(String::new()), ..plain() }),
            (
                "send with a receipt",
                here,
                Properties { admin_queue: Some("side".parse()?), receipts, ..plain() },
            ),
            (
                "send to a list",
                Destination::List(vec![self.queue.clone(), "side".parse()?]),
                plain(),
            ),
        ];
        for (name, to, properties) in kinds {
            self.time(name, async |it, _, unique| {
                let key = properties.key.as_ref().map(|_| unique);
                Ok(it
                    .b
                    .send(&to, message(Properties { key, ..properties.clone() }))
                    .await
                    .map(drop)?)
            })
            .await?;
        }
        Ok(())
    }

    async fn poison_all(&mut self) -> anyhow::Result<()> {
        let mut receiver = self.b.receiver(self.queue.clone(), ReceiveOptions::default());
        while let Some(received) = receiver.next_within(Duration::ZERO).await? {
            drop(received.settle(Verdict::Poison { error: "no customer has this number".into() }));
        }
        receiver.close().await;
        ensure!(
            self.b.queue(QUEUE.parse()?).await?.poison as usize >= self.messages.len(),
            "some are not poison"
        );
        Ok(())
    }

    async fn time_poison(&mut self) -> anyhow::Result<()> {
        let poison = Source::Queue(format!("{QUEUE};poison").parse()?);
        for (name, action) in
            [("resend a poison message", Action::Resend), ("delete one", Action::Discard)]
        {
            self.time(name, async |it, id, _| {
                Ok(it
                    .b
                    .transfer(poison.clone(), Select::Ids(vec![id]), action.clone())
                    .await
                    .map(drop)?)
            })
            .await?;
        }
        Ok(())
    }
}
