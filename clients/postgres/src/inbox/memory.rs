//! The inbox's memory of the messages that it has stored.
//!
//! It is a table of its own, so the application may delete messages. A message is known by its
//! queue's name, its sender and its id, which are the same on every hub. A record covers the
//! messages of one batch that came from one run of one sender. It also says where they lay in their
//! feed, and is deleted once the node says that nothing up to there can come again.

use std::collections::BTreeMap;
use std::iter;

use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client as Session, IsolationLevel, Transaction};
use waypost_api::{Feed, Origins, wire};
use waypost_client::{Client, MachineName, MessageId, Period, QueueName, Received};

use super::ids;
use crate::error::{Error, Result};
use crate::schema::Definition;
use crate::table::Table;

/// How long a message that is flagged as possibly doubled is remembered at least. Its sender may have
/// been moved here from another hub, which still has the message and has yet to store it.
const DOUBLED_PERIOD: Period = Period::seconds(30 * 86_400);

pub(super) struct Memory {
    table: Table,
    queue: QueueName,
    /// How long every message is remembered at least.
    period: Period,
}

/// What the messages of one record have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RecordKey<'a> {
    run: u64,
    sender: &'a MachineName,
    feed: &'a Feed,
    is_doubled: bool,
}

#[derive(Default)]
struct Record {
    ids: Vec<MessageId>,
    /// The highest position in the feed.
    position: u64,
}

impl Memory {
    pub(super) fn new(inbox: &Table, queue: QueueName, period: Period) -> Self {
        Self { table: inbox.companion("memory"), queue, period }
    }

    pub(super) fn definition(&self) -> Definition {
        let columns = [
            // These three are parts of the ids, by which the index finds the records to look into.
            ("run", Type::INT8),
            ("lowest", Type::INT8),
            ("highest", Type::INT8),
            ("feed_position", Type::INT8),
            ("keep_until", Type::TIMESTAMPTZ),
            ("node", Type::TEXT),
            ("queue", Type::TEXT),
            ("sender", Type::TEXT),
            ("feed", Type::BYTEA),
            ("ids", Type::BYTEA),
        ];
        let table = self.table.sql();
        Definition {
            table: self.table.clone(),
            columns: columns.map(|(name, kind)| (name, kind, "NOT NULL")).into(),
            statements: format!(
                "CREATE INDEX ON {table} (run, highest, lowest);
                 CREATE INDEX ON {table} (node, keep_until);
                 ALTER TABLE {table} REPLICA IDENTITY FULL"
            ),
        }
    }

    /// Those of `messages` that are neither remembered nor repeats of an earlier one, in order.
    pub(super) async fn unknown<'m>(
        &self,
        transaction: &Transaction<'_>,
        messages: &'m [Received],
    ) -> Result<Vec<&'m Received>> {
        let mut spans: BTreeMap<u64, (u64, u64)> = BTreeMap::new();
        for id in messages.iter().map(|message| message.id) {
            let (lowest, highest) = spans.entry(id.run()).or_insert((u64::MAX, 0));
            (*lowest, *highest) = (id.counter().min(*lowest), id.counter().max(*highest));
        }
        let runs: Vec<i64> = spans.keys().map(|run| *run as i64).collect();
        let (lowest, highest): (Vec<i64>, Vec<i64>) =
            spans.values().map(|(lowest, highest)| (*lowest as i64, *highest as i64)).unzip();
        // The table's statistics are always out of date, so `OFFSET` holds the plan to the index.
        let query = format!(
            "SELECT sender, ids FROM unnest($2, $3, $4) AS span(run, lowest, highest), LATERAL (
                SELECT sender, ids FROM {} WHERE run = span.run AND highest >= span.lowest
                    AND lowest <= span.highest AND queue = $1 OFFSET 0) AS found",
            self.table.sql()
        );
        let parameters: [(&(dyn ToSql + Sync), Type); _] = [
            (&self.queue.as_str(), Type::TEXT),
            (&runs, Type::INT8_ARRAY),
            (&lowest, Type::INT8_ARRAY),
            (&highest, Type::INT8_ARRAY),
        ];
        let records = transaction.query_typed(&query, &parameters).await?;

        // The sort is stable, so of two equal messages the earlier one stays.
        let mut by_id: Vec<usize> = (0..messages.len()).collect();
        let key = |index: usize| (messages[index].id, &messages[index].from);
        by_id.sort_by_key(|index| key(*index));
        by_id.dedup_by_key(|index| key(*index));
        let mut is_new = vec![false; messages.len()];
        by_id.iter().for_each(|index| is_new[*index] = true);
        for record in &records {
            let sender: &str = record.get(0);
            for run in ids::unpack(record.get(1)) {
                let start = by_id.partition_point(|index| messages[*index].id < *run.start());
                let within =
                    by_id[start..].iter().take_while(|it| run.contains(&messages[**it].id));
                for index in within.filter(|index| messages[**index].from.as_str() == sender) {
                    is_new[*index] = false;
                }
            }
        }
        Ok(iter::zip(messages, is_new).filter_map(|(it, is_new)| is_new.then_some(it)).collect())
    }

    /// Remembers `messages`, which `node` has from `origins`.
    pub(super) async fn record(
        &self,
        transaction: &Transaction<'_>,
        node: &MachineName,
        messages: &[Received],
        origins: &[Origins],
    ) -> Result<()> {
        let mut records: BTreeMap<RecordKey<'_>, Record> = BTreeMap::new();
        let each_origin = origins.iter().flat_map(|it| iter::repeat_n(it, it.count as usize));
        for (message, Origins { feed, highest, .. }) in iter::zip(messages, each_origin) {
            let (run, is_doubled) = (message.id.run(), message.is_possibly_doubled());
            let key = RecordKey { run, sender: &message.from, feed, is_doubled };
            let record = records.entry(key).or_default();
            record.ids.push(message.id);
            record.position = record.position.max(*highest);
        }
        let numbers = |of: &dyn Fn(&RecordKey<'_>, &Record) -> Option<u64>| -> Vec<Option<i64>> {
            records.iter().map(|(key, record)| of(key, record).map(|it| it as i64)).collect()
        };
        let runs = numbers(&|key, _| Some(key.run));
        let lowest = numbers(&|_, record| record.ids.iter().map(|id| id.counter()).min());
        let highest = numbers(&|_, record| record.ids.iter().map(|id| id.counter()).max());
        let positions = numbers(&|_, record| Some(record.position));
        let longer = self.period.max(DOUBLED_PERIOD);
        let periods = numbers(&|key, _| Some(if key.is_doubled { longer } else { self.period }.0));
        let senders: Vec<&str> = records.keys().map(|key| key.sender.as_str()).collect();
        let feeds: Vec<Vec<u8>> = records.keys().map(|key| encode(key.feed)).collect();
        let ids: Vec<Vec<u8>> = records.values().map(|record| ids::pack(&record.ids)).collect();
        let insert = format!(
            "INSERT INTO {} (node, queue, keep_until, run, lowest, highest, feed_position, sender, feed, ids)
             SELECT $1, $2, now() + period * interval '1 ms', run, lowest, highest, place, sender, feed, ids
             FROM unnest($3, $4, $5, $6, $7, $8, $9, $10)
                 AS given(period, run, lowest, highest, place, sender, feed, ids)",
            self.table.sql()
        );
        let parameters: [(&(dyn ToSql + Sync), Type); _] = [
            (&node.as_str(), Type::TEXT),
            (&self.queue.as_str(), Type::TEXT),
            (&periods, Type::INT8_ARRAY),
            (&runs, Type::INT8_ARRAY),
            (&lowest, Type::INT8_ARRAY),
            (&highest, Type::INT8_ARRAY),
            (&positions, Type::INT8_ARRAY),
            (&senders, Type::TEXT_ARRAY),
            (&feeds, Type::BYTEA_ARRAY),
            (&ids, Type::BYTEA_ARRAY),
        ];
        transaction.execute_typed(&insert, &parameters).await?;
        Ok(())
    }

    /// Deletes this node's records of the messages that cannot come again.
    pub(super) async fn forget(&self, session: &mut Session, client: &Client) -> Result<()> {
        match self.try_to_forget(session, client).await {
            // Another copy of the inbox is deleting the same records.
            Err(Error::Database(error))
                if [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED]
                    .iter()
                    .any(|state| error.code() == Some(state)) =>
            {
                Ok(())
            }
            forgotten => forgotten,
        }
    }

    async fn try_to_forget(&self, session: &mut Session, client: &Client) -> Result<()> {
        // The node's answer holds only for the records that were there before it was asked.
        let builder = session.build_transaction().isolation_level(IsolationLevel::RepeatableRead);
        let transaction = builder.start().await?;
        let (table, node) = (self.table.sql(), client.machine());
        let (node, queue) = (node.as_str(), self.queue.as_str());
        let due = "node = $1 AND queue = $2 AND keep_until <= now()";
        let mut parameters: Vec<(&(dyn ToSql + Sync), Type)> =
            vec![(&node, Type::TEXT), (&queue, Type::TEXT)];
        let query = format!("SELECT DISTINCT feed FROM {table} WHERE {due}");
        let rows = transaction.query_typed(&query, &parameters).await?;
        let feeds = rows.iter().filter_map(|row| {
            let stored: &[u8] = row.get(0);
            Some((stored, wire::decode::<Feed>(stored).ok()?))
        });
        let (stored, feeds): (Vec<&[u8]>, Vec<Feed>) = feeds.unzip();
        if feeds.is_empty() {
            return Ok(transaction.commit().await?);
        }
        let ends = client.final_below(feeds).await?.into_iter();
        let ends: Vec<i64> = ends.map(|end| end.try_into().unwrap_or(i64::MAX)).collect();
        parameters.push((&stored, Type::BYTEA_ARRAY));
        parameters.push((&ends, Type::INT8_ARRAY));
        // With statistics that are out of date, the plan might compare each record with each feed.
        transaction.batch_execute("SET LOCAL enable_nestloop = off").await?;
        let delete = format!(
            "DELETE FROM {table} USING unnest($3, $4) AS final(of_feed, below)
             WHERE {due} AND feed = of_feed AND feed_position < below"
        );
        transaction.execute_typed(&delete, &parameters).await?;
        Ok(transaction.commit().await?)
    }
}

/// A feed is stored as the client protocol has it, whose bytes never change.
fn encode(feed: &Feed) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::put(&mut bytes, feed);
    bytes
}
