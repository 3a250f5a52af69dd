//! Fails on any message that is doubled or out of order, and knows when none is missing.

use anyhow::{Context, ensure};

use crate::bodies::Place;
use crate::workload::Usage;

/// What has arrived from one sender.
#[derive(Clone)]
enum Arrivals {
    /// The number that is due next on each queue.
    InOrder(Vec<u64>),
    /// Whether each number has been seen. Competing consumers keep no order.
    InAnyOrder(Vec<bool>),
}

pub struct Checker {
    senders: Vec<Arrivals>,
    /// Senders whose last message has not arrived.
    unfinished: usize,
    /// All that the others have sent.
    announced: u64,
    arrived: u64,
}

impl Checker {
    pub fn new(senders: usize, usage: Usage) -> Self {
        let arrivals = match usage {
            Usage::Consumers(_) => Arrivals::InAnyOrder(Vec::new()),
            Usage::Queues(queues) => Arrivals::InOrder((0..queues as u64).collect()),
            Usage::Plain | Usage::Keys | Usage::OwnCommits => Arrivals::InOrder(vec![0]),
        };
        Self { senders: vec![arrivals; senders], unfinished: senders, announced: 0, arrived: 0 }
    }

    pub fn is_complete(&self) -> bool {
        self.unfinished == 0 && self.arrived == self.announced
    }

    pub fn check(&mut self, Place { sender, number, is_last }: Place) -> anyhow::Result<()> {
        match self.senders.get_mut(sender).context("a body names no sender")? {
            Arrivals::InOrder(queues) => {
                let count = queues.len() as u64;
                let due = &mut queues[(number % count) as usize];
                ensure!(number == *due, "sender {sender}'s {number} arrived when {due} was due");
                *due += count;
            }
            Arrivals::InAnyOrder(seen) => {
                let index = number as usize;
                seen.resize(seen.len().max(index + 1), false);
                ensure!(!seen[index], "sender {sender}'s {number} arrived twice");
                seen[index] = true;
            }
        }
        self.arrived += 1;
        if is_last {
            self.unfinished -= 1;
            self.announced += number + 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(usage: Usage, numbers: &[u64]) -> bool {
        let mut checker = Checker::new(1, usage);
        let place = |number| Place { sender: 0, number, is_last: number == 2 };
        numbers.iter().all(|number| checker.check(place(*number)).is_ok()) && checker.is_complete()
    }

    #[test]
    fn nothing_may_be_lost_or_doubled() {
        for usage in [Usage::Plain, Usage::Queues(2), Usage::Consumers(2)] {
            assert!(accepts(usage, &[0, 1, 2]));
            for wrong in [&[0, 2][..], &[0, 1], &[0, 1, 1, 2], &[0, 0, 2]] {
                assert!(!accepts(usage, wrong), "{usage:?} {wrong:?}");
            }
        }
    }

    #[test]
    fn order_holds_in_each_queue_unless_consumers_compete() {
        assert!(!accepts(Usage::Plain, &[1, 0, 2]));
        assert!(accepts(Usage::Queues(2), &[0, 2, 1]));
        assert!(!accepts(Usage::Queues(2), &[2, 1, 0]));
        assert!(accepts(Usage::Consumers(2), &[2, 1, 0]));
    }
}
