//! Creating a bridge's tables, and checking those that exist.

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::error::{Error, Result};
use crate::table::Table;

/// The first half of the key of each advisory lock that a bridge takes.
pub(crate) const LOCK_CLASS: i32 = i32::from_be_bytes(*b"wayp");

/// A column that a bridge uses: its name, its type, and the rest of its definition.
pub(crate) type Column = (&'static str, Type, &'static str);

/// What a bridge needs of one table. The table may have more columns.
pub(crate) struct Definition {
    pub(crate) table: Table,
    pub(crate) columns: Vec<Column>,
    /// The statements that follow `CREATE TABLE`.
    pub(crate) statements: String,
}

/// The names of `columns`, as a statement lists them.
pub(crate) fn names(columns: &[Column]) -> String {
    columns.iter().map(|(name, ..)| *name).collect::<Vec<_>>().join(", ")
}

/// Checks that each table is as its definition says. With `create`, it first makes the missing ones.
pub(crate) async fn ensure(
    session: &mut Client,
    definitions: &[Definition],
    create: bool,
) -> Result<()> {
    let transaction = session.transaction().await?;
    if create {
        // Bridges that start together must not both find a table missing.
        transaction
            .batch_execute(&format!("SELECT pg_advisory_xact_lock({LOCK_CLASS}, 0)"))
            .await?;
    }
    for definition in definitions {
        let table = &definition.table;
        let columns = "SELECT attname::text, atttypid FROM pg_attribute \
                       WHERE attrelid = to_regclass($1) AND NOT attisdropped";
        let rows = transaction.query_typed(columns, &[(&table.sql(), Type::TEXT)]).await?;
        if !rows.is_empty() {
            definition
                .check(&rows.iter().map(|row| (row.get(0), row.get(1))).collect::<Vec<_>>())?;
        } else if create {
            transaction.batch_execute(&definition.sql()).await?;
        } else {
            return Err(Error::Setup(format!(
                "there is no table {table}; add --create to make it"
            )));
        }
    }
    Ok(transaction.commit().await?)
}

impl Definition {
    fn sql(&self) -> String {
        let columns = self.columns.iter().map(|(name, kind, rest)| format!("{name} {kind} {rest}"));
        let columns = columns.collect::<Vec<_>>().join(", ");
        format!("CREATE TABLE {} ({columns}); {}", self.table.sql(), self.statements)
    }

    /// `found` has the name of each column that the table has, and the id of its type.
    fn check(&self, found: &[(&str, u32)]) -> Result<()> {
        match self.columns.iter().find(|(name, kind, _)| !found.contains(&(*name, kind.oid()))) {
            None => Ok(()),
            Some((name, kind, _)) => Err(Error::Setup(format!(
                "the table {} has no column {name} of type {kind}; add it, or name a new table and \
                 add --create",
                self.table
            ))),
        }
    }
}
