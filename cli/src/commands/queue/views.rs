//! Queues as tables.

use waypost_client::QueueSettings;
use waypost_client::api::{Blocker, Machines, OutageView, QueueReport};

use crate::output::{Table, counted, joined, relative, size, word};

pub(super) fn list(queues: &[QueueReport]) -> Table {
    let mut table = Table::new("QUEUE READY LEASED HELD RETRYING DELAYED POISON SIZE OLDEST NOTE");
    for QueueReport { queue, outages } in queues {
        let mut notes: Vec<String> = queue.blockers.iter().map(describe).collect();
        if !outages.is_empty() {
            notes.push(format!("{} paused", counted(outages.len() as u64, "consumer")));
        }
        let others = queue.subqueues.iter();
        let others =
            others.filter(|sub| !["retry", "delayed", "poison"].contains(&sub.name.as_str()));
        notes.extend(others.map(|subqueue| format!("{} in ;{}", subqueue.messages, subqueue.name)));
        table.row(&[
            &queue.name,
            &queue.ready,
            &queue.leased,
            &queue.held,
            &queue.retrying,
            &queue.delayed,
            &queue.poison,
            &size(queue.bytes),
            &relative(queue.oldest_at),
            &notes.join(", "),
        ]);
    }
    table
}

pub(super) fn show(QueueReport { queue, outages }: &QueueReport) -> Table {
    let mut table = Table::default();
    table.row(&[&"queue", &queue.name]);
    for (name, count) in [
        ("ready", queue.ready),
        ("leased", queue.leased),
        ("held", queue.held),
        ("retrying", queue.retrying),
        ("delayed", queue.delayed),
        ("poison", queue.poison),
        ("waiting consumers", queue.waiting_consumers.into()),
    ] {
        table.row(&[&name, &count]);
    }
    table.row(&[&"size", &size(queue.bytes)]);
    table.row(&[&"oldest", &relative(queue.oldest_at)]);
    for subqueue in &queue.subqueues {
        let content =
            format!("{}, {}", counted(subqueue.messages, "message"), size(subqueue.bytes));
        table.row(&[&format!(";{}", subqueue.name), &content]);
    }
    for blocker in &queue.blockers {
        table.row(&[&"held up by", &describe(blocker)]);
    }
    for outage in outages {
        table.row(&[&"paused consumer", &describe_outage(outage)]);
    }
    table.append(&settings(&queue.settings));
    table
}

fn describe(blocker: &Blocker) -> String {
    let mut text = format!("{} ({}", blocker.id, word(blocker.kind));
    text.extend(blocker.consumer.as_ref().map(|consumer| format!(" to {consumer}")));
    text.extend(blocker.until.map(|until| format!(", ends {}", relative(Some(until)))));
    text.push(')');
    text.extend(blocker.error.as_ref().map(|error| format!(": {error}")));
    text
}

fn describe_outage(OutageView { program, reason, since, .. }: &OutageView) -> String {
    let mut text = format!("{program} (paused {})", relative(Some(*since)));
    text.extend(reason.as_ref().map(|reason| format!(": {reason}")));
    text
}

fn settings(settings: &QueueSettings) -> Table {
    let or_none = |limit: Option<String>| limit.unwrap_or_else(|| "none".into());
    let yes_or_no = |is_on: bool| if is_on { "yes" } else { "no" };
    let mut table = Table::default();
    table.row(&[&"label", &settings.label]);
    table.row(&[&"retries", &settings.retries]);
    table.row(&[&"retry cycles", &settings.retry_cycles]);
    table.row(&[&"retry delay", &settings.retry_delay]);
    table.row(&[&"on error", &word(settings.on_error)]);
    table.row(&[&"quota", &or_none(settings.quota_bytes.map(size))]);
    table.row(&[&"journal", &yes_or_no(settings.journal)]);
    table.row(&[&"journal size", &or_none(settings.journal_bytes.map(size))]);
    table.row(&[&"journal age", &or_none(settings.journal_age.map(|age| age.to_string()))]);
    table.row(&[&"ordered", &yes_or_no(settings.ordered)]);
    table.row(&[&"allow send", &machines(&settings.allow_send)]);
    table.row(&[&"allow read", &machines(&settings.allow_read)]);
    table
}

fn machines(machines: &Machines) -> String {
    match machines {
        Machines::All => "all".into(),
        Machines::Only(names) if names.is_empty() => "none".into(),
        Machines::Only(names) => joined(names),
    }
}
