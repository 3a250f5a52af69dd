//! What the outbox asks of its database.

use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client as Session, Transaction};
use waypost_client::MachineName;

use super::holds::Holds;
use super::marker::Marker;
use super::row::{self, BadRow, Row};
use super::tables::{CONTENT, Tables};
use crate::error::{Error, Result};
use crate::schema;

const BATCH_ROWS: usize = 4096;
/// A batch ends with the row that takes it past this.
const BATCH_BYTES: usize = 2 << 20;

/// An outbox grows and empties faster than its statistics are kept, and must never be sorted whole.
pub(super) const SESSION_SETTINGS: &str =
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off";

/// The bridge's own row.
pub(super) struct Claim {
    /// Differs between outboxes, also between a database and its copy under another name.
    pub(super) identity: String,
    /// The series of the marker that counts.
    pub(super) series: Option<String>,
}

pub(super) struct Queries<'a>(pub(super) &'a Tables);

impl Queries<'_> {
    /// Locks the bridge's row, and ties the outbox to `node` unless it is tied to another.
    ///
    /// This always writes, so that the commit waits for a synchronous standby. Then all that the
    /// transaction has seen, or has found deleted, outlasts a failover.
    pub(super) async fn claim(
        &self,
        transaction: &Transaction<'_>,
        node: &MachineName,
    ) -> Result<Claim> {
        let Tables { rows, bridge, .. } = self.0;
        let upsert = format!(
            "INSERT INTO {} AS held (node, worked_at) VALUES ($1, now()) ON CONFLICT (only_row)
             DO UPDATE SET node = coalesce(held.node, $1), worked_at = now()
             RETURNING node, id || current_database(), series",
            bridge.sql()
        );
        let row = transaction.query_typed_one(&upsert, &[(&node.as_str(), Type::TEXT)]).await?;
        let owner: &str = row.get(0);
        if owner != node.as_str() {
            return Err(Error::Unavailable(format!(
                "the table {rows} is sent by the node {owner}; to move it here, stop the outbox \
                 there and run UPDATE {bridge} SET node = NULL, series = NULL"
            )));
        }
        Ok(Claim { identity: row.get(1), series: row.get(2) })
    }

    /// Makes all earlier markers void, and returns the series for the next.
    pub(super) async fn begin_series(&self, transaction: &Transaction<'_>) -> Result<String> {
        let update = format!(
            "UPDATE {} SET series = gen_random_uuid() RETURNING series",
            self.0.bridge.sql()
        );
        Ok(transaction.query_typed_one(&update, &[]).await?.get(0))
    }

    /// Deletes the rows that `marker` lists. Fails if one stays, since it would be sent again.
    pub(super) async fn delete_sent(
        &self,
        transaction: &Transaction<'_>,
        marker: &Marker,
    ) -> Result<()> {
        let rows = &self.0.rows;
        let sent = format!("FROM {} WHERE position = ANY($1) AND inserted_at <= $2", rows.sql());
        let parameters: [(&(dyn ToSql + Sync), Type); _] =
            [(&marker.sent, Type::INT8_ARRAY), (&marker.newest, Type::TIMESTAMPTZ)];
        let (delete, find) = (format!("DELETE {sent}"), format!("SELECT {sent} LIMIT 1"));
        let deleted = transaction.execute_typed(&delete, &parameters).await?;
        // The count is also short if an earlier turn, or the application, has deleted some.
        if deleted == marker.sent.len() as u64
            || transaction.query_typed(&find, &parameters).await?.is_empty()
        {
            return Ok(());
        }
        Err(Error::Setup(format!(
            "a trigger, a rule or a row security policy keeps sent rows in {rows}; let the outbox \
             delete them"
        )))
    }

    /// Whether [`Self::next_rows`] would find any. Unlike a turn, this writes nothing.
    pub(super) async fn has_rows(&self, session: &Session, holds: &Holds) -> Result<bool> {
        let (destinations, groups) = holds.resting();
        let query = format!("SELECT {} LIMIT 1", self.rows_in_order("$1, $2"));
        let parameters: [(&(dyn ToSql + Sync), Type); _] =
            [(&destinations, Type::TEXT_ARRAY), (&groups, Type::TEXT_ARRAY)];
        Ok(!session.query_typed(&query, &parameters).await?.is_empty())
    }

    /// The first rows of the table. Sent rows are deleted, so there is no cursor behind which a slow
    /// transaction's row could appear.
    pub(super) async fn next_rows(
        &self,
        transaction: &Transaction<'_>,
        holds: &Holds,
        largest_body: u64,
    ) -> Result<Vec<std::result::Result<Row, BadRow>>> {
        let (destinations, groups) = holds.resting();
        let query = format!(
            "SELECT {} FROM (
                SELECT *, sum(octet_length(body)::int8 + coalesce(pg_column_size(headers), 0)) OVER (
                    ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
                FROM (SELECT position, {} {} LIMIT {BATCH_ROWS}) AS first_rows
             ) AS weighed WHERE coalesce(bytes_before, 0) < {BATCH_BYTES} ORDER BY position",
            row::SELECTED,
            schema::names(&CONTENT),
            self.rows_in_order("$2, $3"),
        );
        let parameters: [(&(dyn ToSql + Sync), Type); _] = [
            (&(largest_body as i64), Type::INT8),
            (&destinations, Type::TEXT_ARRAY),
            (&groups, Type::TEXT_ARRAY),
        ];
        Ok(transaction.query_typed(&query, &parameters).await?.iter().map(Row::read).collect())
    }

    /// The rows that make [`Self::next_rows`] fail, since a text of theirs cannot be read as UTF-8.
    /// The server's error names no row, so each is read by itself.
    pub(super) async fn unreadable_rows(
        &self,
        session: &Session,
        holds: &Holds,
    ) -> Result<Vec<BadRow>> {
        let (destinations, groups) = holds.resting();
        // The failed turn was rolled back, so the batch that was sent last may still lie in front.
        let list =
            format!("SELECT position {} LIMIT {}", self.rows_in_order("$1, $2"), 2 * BATCH_ROWS);
        let parameters: [(&(dyn ToSql + Sync), Type); _] =
            [(&destinations, Type::TEXT_ARRAY), (&groups, Type::TEXT_ARRAY)];
        let read = format!("SELECT {} FROM {} WHERE position = $1", row::TEXTS, self.0.rows.sql());
        let mut bad = Vec::new();
        for listed in session.query_typed(&list, &parameters).await? {
            let position: i64 = listed.get(0);
            let texts = session.query_typed(&read, &[(&position, Type::INT8)]).await;
            match texts.map_err(Error::Database) {
                Ok(_) => {}
                Err(error) if error.is_untranslatable() => {
                    bad.push(BadRow { position, cause: error.to_string() });
                }
                Err(error) => return Err(error),
            }
        }
        Ok(bad)
    }

    /// The end of a query for the rows whose routes are not in the two arrays of `resting`.
    fn rows_in_order(&self, resting: &str) -> String {
        format!(
            "FROM {} WHERE (coalesce(destination, ''), coalesce(machine_group, ''))
                NOT IN (SELECT * FROM unnest({resting})) ORDER BY position",
            self.0.rows.sql()
        )
    }

    /// Moves rows to the table of failed ones, each with its cause.
    pub(super) async fn set_aside(&self, session: &Session, bad: &[BadRow]) -> Result<()> {
        let Some(first) = bad.first() else { return Ok(()) };
        let Tables { rows, failed, .. } = self.0;
        let (positions, causes): (Vec<i64>, Vec<String>) =
            bad.iter().map(|row| (row.position, waypost_api::text::one_line(&row.cause))).unzip();
        let count = match self.move_to_failed(session, &positions, &causes).await {
            // A cause can name a queue whose letters the address had percent-encoded.
            Err(error) if error.is_untranslatable() => {
                let in_ascii: Vec<String> = causes
                    .iter()
                    .map(|cause| cause.replace(|letter: char| !letter.is_ascii(), "?"))
                    .collect();
                self.move_to_failed(session, &positions, &in_ascii).await?
            }
            moved => moved?,
        };
        tracing::warn!(
            "moved {count} of the rows of {rows} to {failed}, since they can never be sent: {}",
            first.cause
        );
        Ok(())
    }

    /// Returns how many rows it has moved.
    async fn move_to_failed(
        &self,
        session: &Session,
        positions: &[i64],
        causes: &[String],
    ) -> Result<u64> {
        let Tables { rows, failed, .. } = self.0;
        let content = schema::names(&CONTENT);
        let statement = format!(
            "WITH moved AS (
                DELETE FROM {} USING unnest($1, $2) AS bad(bad_position, cause)
                WHERE position = bad_position RETURNING position, {content}, cause)
             INSERT INTO {} ({content}, error) SELECT {content}, cause FROM moved ORDER BY position",
            rows.sql(),
            failed.sql()
        );
        let parameters: [(&(dyn ToSql + Sync), Type); _] =
            [(&positions, Type::INT8_ARRAY), (&causes, Type::TEXT_ARRAY)];
        Ok(session.execute_typed(&statement, &parameters).await?)
    }
}
