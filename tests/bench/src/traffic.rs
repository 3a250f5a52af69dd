//! Sends a run's messages and receives them. It is the same for every system.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::bodies::{Bodies, Place};
use crate::checker::Checker;
use crate::pace::Pace;
use crate::route::{Consumer, Producer};
use crate::workload::{Shape, Workload};

/// A run fails once nothing has arrived for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// Sending ends with the time or with the messages, whichever run out first.
#[derive(Clone, Copy)]
pub struct Plan {
    pub time: Duration,
    pub messages: u64,
    pub pace: Option<Pace>,
    /// Senders wait while this many have been sent and have not arrived.
    pub most_under_way: u64,
}

impl Plan {
    pub const ENDLESS: Self =
        Self { time: Duration::MAX, messages: u64::MAX, pace: None, most_under_way: u64::MAX };
}

pub struct Traffic {
    workload: Workload,
    plan: Plan,
    seed: u64,
    bodies: Bodies,
    sent: Cell<u64>,
    pub arrived: Cell<u64>,
    pub arrived_bytes: Cell<u64>,
    /// Of the messages under way, if they are timed.
    send_times: RefCell<VecDeque<Instant>>,
    pub latencies: RefCell<Vec<Duration>>,
}

impl Traffic {
    pub fn new(workload: Workload, plan: Plan, seed: u64) -> Rc<Self> {
        Rc::new(Self {
            workload,
            plan,
            seed,
            bodies: Bodies::new(&workload, seed),
            sent: Cell::default(),
            arrived: Cell::default(),
            arrived_bytes: Cell::default(),
            send_times: RefCell::default(),
            latencies: RefCell::default(),
        })
    }

    pub fn under_way(&self) -> u64 {
        self.sent.get() - self.arrived.get()
    }

    /// Ends when every send is confirmed.
    pub async fn send(self: &Rc<Self>, producers: Vec<impl Producer>) -> anyhow::Result<()> {
        let mut senders = JoinSet::new();
        for (sender, producer) in producers.into_iter().enumerate() {
            senders.spawn_local(self.clone().produce(producer, sender));
        }
        while let Some(ended) = senders.join_next().await {
            ended??;
        }
        Ok(())
    }

    /// Ends when every message has arrived, and its acknowledgment is confirmed.
    pub async fn receive(&self, consumer: &mut impl Consumer) -> anyhow::Result<()> {
        let mut checker = Checker::new(self.workload.senders, self.workload.usage);
        let receiving = async {
            while !checker.is_complete() {
                consumer.next(|body| self.arrive(body, &mut checker)).await?;
            }
            consumer.finish().await
        };
        tokio::select! {
            received = receiving => received,
            () = self.silence() => anyhow::bail!("{} messages did not arrive", self.under_way()),
        }
    }

    pub async fn check_nothing_is_left(&self, consumer: &mut impl Consumer) -> anyhow::Result<()> {
        ensure!(self.under_way() == 0, "{} messages did not arrive", self.under_way());
        let left_over = consumer.left_over().await?;
        ensure!(left_over == 0, "{left_over} messages are left over");
        Ok(())
    }

    async fn produce(
        self: Rc<Self>,
        mut producer: impl Producer,
        sender: usize,
    ) -> anyhow::Result<()> {
        let (Workload { senders, in_flight, shape, .. }, plan) = (self.workload, self.plan);
        let (begun, most) = (Instant::now(), (plan.messages / senders as u64).max(1));
        let mut due_times = plan.pace.map(|pace| pace.times(self.seed));
        let mut unconfirmed = VecDeque::with_capacity(in_flight);
        for number in 0..most {
            let due = due_times.as_mut().and_then(Iterator::next);
            if let Some(due) = due.filter(|due| *due > begun.elapsed()) {
                producer.flush().await?;
                sleep_until(begun + due).await;
            }
            while self.under_way() >= plan.most_under_way {
                sleep(Duration::from_millis(1)).await;
            }
            let is_last = number + 1 == most || number % 16 == 0 && begun.elapsed() >= plan.time;
            let body = self.bodies.make(Place { sender, number, is_last });
            self.sent.update(|sent| sent + 1);
            if matches!(shape, Shape::Latency(_)) {
                self.send_times.borrow_mut().push_back(Instant::now());
            }
            unconfirmed.push_back(producer.send(body).await?);
            while unconfirmed.len() >= if is_last { 1 } else { in_flight } {
                unconfirmed.pop_front().context("no send is in flight")?.await?;
            }
            if is_last {
                break;
            }
        }
        producer.finish().await
    }

    fn arrive(&self, body: &[u8], checker: &mut Checker) -> anyhow::Result<()> {
        if let Some(sent) = self.send_times.borrow_mut().pop_front() {
            self.latencies.borrow_mut().push(sent.elapsed());
        }
        checker.check(self.bodies.read(body)?)?;
        self.arrived.update(|arrived| arrived + 1);
        self.arrived_bytes.update(|bytes| bytes + body.len() as u64);
        Ok(())
    }

    async fn silence(&self) {
        let mut before = None;
        while before.replace(self.arrived.get()) != Some(self.arrived.get()) {
            sleep(LONGEST_SILENCE).await;
        }
    }
}
