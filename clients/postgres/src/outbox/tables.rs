//! The outbox's three tables.

use tokio_postgres::types::Type;

use crate::schema::{Column, Definition};
use crate::table::Table;

/// The columns that an application fills. A row that is set aside keeps them.
pub(super) const CONTENT: [Column; 10] = [
    ("destination", Type::TEXT, "NOT NULL"),
    ("machine_group", Type::TEXT, ""),
    ("label", Type::TEXT, ""),
    ("priority", Type::INT2, ""),
    ("content_type", Type::TEXT, ""),
    ("correlation_id", Type::TEXT, ""),
    ("reply_to", Type::TEXT, ""),
    ("headers", Type::JSONB, ""),
    ("body", Type::BYTEA, "NOT NULL"),
    ("inserted_at", Type::TIMESTAMPTZ, "NOT NULL DEFAULT now()"),
];

pub(super) struct Tables {
    /// The rows that wait to be sent.
    pub(super) rows: Table,
    /// The rows that can never be sent.
    pub(super) failed: Table,
    /// One row, which says whose marker counts.
    pub(super) bridge: Table,
}

impl Tables {
    pub(super) fn new(rows: &Table) -> Self {
        Self {
            rows: rows.clone(),
            failed: rows.companion("failed"),
            bridge: rows.companion("bridge"),
        }
    }

    pub(super) fn definitions(&self) -> Vec<Definition> {
        let position = ("position", Type::INT8, "GENERATED ALWAYS AS IDENTITY PRIMARY KEY");
        let failure =
            [("error", Type::TEXT, "NOT NULL"), ("failed_at", Type::TIMESTAMPTZ, "DEFAULT now()")];
        let bridge = vec![
            ("only_row", Type::BOOL, "PRIMARY KEY DEFAULT true CHECK (only_row)"),
            ("id", Type::TEXT, "NOT NULL DEFAULT gen_random_uuid()"),
            ("node", Type::TEXT, ""),
            ("series", Type::TEXT, ""),
            ("worked_at", Type::TIMESTAMPTZ, ""),
        ];
        let rows = [position.clone()].into_iter().chain(CONTENT).collect();
        let failed = [position].into_iter().chain(CONTENT).chain(failure).collect();
        vec![
            Definition { table: self.rows.clone(), columns: rows, statements: self.trigger() },
            Definition { table: self.failed.clone(), columns: failed, statements: String::new() },
            Definition { table: self.bridge.clone(), columns: bridge, statements: String::new() },
        ]
    }

    /// The trigger that numbers each row again as its transaction commits, so that positions follow
    /// the order of commits. Deferred triggers fire in the order of insertion.
    ///
    /// It finds the row by `ctid`, since a read of the index would make serializable transactions
    /// conflict with each other. It runs with its owner's rights, so an application needs only
    /// `INSERT`. For that its search path must be fixed, and the table's schema written out.
    fn trigger(&self) -> String {
        let (table, function) = (self.rows.sql(), self.rows.companion("number").sql());
        format!(
            "DO $do$ BEGIN EXECUTE format($make$
                CREATE OR REPLACE FUNCTION {function}() RETURNS trigger
                LANGUAGE plpgsql SECURITY DEFINER
                SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $body$ BEGIN
                    UPDATE %1$s SET position = DEFAULT WHERE ctid = NEW.ctid;
                    IF NOT FOUND THEN
                        UPDATE %1$s SET position = DEFAULT WHERE position = NEW.position;
                    END IF;
                    RETURN NULL;
                END $body$ $make$,
                (pg_identify_object('pg_class'::regclass, '{table}'::regclass, 0)).identity);
            END $do$;
            CREATE CONSTRAINT TRIGGER number_at_commit AFTER INSERT ON {table}
                DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {function}()"
        )
    }
}
