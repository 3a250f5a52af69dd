//! The inbox's table, and a message as a row in the binary format of `COPY`.
//!
//! The driver's own writer wants each value whole, and a large body is to pass in pieces.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::{BufMut, Bytes, BytesMut};
use tokio_postgres::types::Type;
use waypost_client::{Delivery, Timestamp};

use crate::schema::{self, Column, Definition};
use crate::table::Table;

/// PostgreSQL returns a body as text of twice its size, and no text has more than 1 GB. So a larger
/// body could be stored, but would make every dump of the table fail.
pub(super) const LARGEST_BODY_BYTES: u64 = 500_000_000;

/// The columns that [`Rows::begin_row`] fills, in its order.
const COPIED: [Column; 14] = [
    ("id", Type::UUID, "NOT NULL"),
    ("sent_at", Type::TIMESTAMPTZ, "NOT NULL"),
    ("arrived_at", Type::TIMESTAMPTZ, "NOT NULL"),
    ("priority", Type::INT2, "NOT NULL"),
    ("possibly_doubled", Type::BOOL, "NOT NULL"),
    ("sender", Type::TEXT, "NOT NULL"),
    ("node", Type::TEXT, "NOT NULL"),
    ("queue", Type::TEXT, "NOT NULL"),
    ("label", Type::TEXT, "NOT NULL"),
    ("content_type", Type::TEXT, ""),
    ("correlation_id", Type::TEXT, ""),
    ("reply_to", Type::TEXT, ""),
    ("headers", Type::JSONB, "NOT NULL"),
    ("body", Type::BYTEA, "NOT NULL"),
];

/// The format's signature, then no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const NULL: i32 = -1;
const END_OF_ROWS: i16 = -1;
const JSONB_VERSION: u8 = 1;
/// The start of 2000, from which PostgreSQL counts, and the end of 9999, in Unix milliseconds.
const EPOCH_MS: i64 = 946_684_800_000;
const LATEST_MS: u64 = 253_402_300_799_999;

pub(super) fn definition(table: &Table) -> Definition {
    let filled_by_database = [
        ("position", Type::INT8, "GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
        ("stored_at", Type::TIMESTAMPTZ, "NOT NULL DEFAULT now()"),
    ];
    let columns = filled_by_database.into_iter().chain(COPIED).collect();
    Definition { table: table.clone(), columns, statements: String::new() }
}

pub(super) fn copy_statement(table: &Table) -> String {
    format!("COPY {} ({}) FROM STDIN (FORMAT binary)", table.sql(), schema::names(&COPIED))
}

/// The input of one `COPY`, as far as it has not been sent.
pub(super) struct Rows<'a> {
    node: &'a str,
    queue: &'a str,
    unsent: BytesMut,
}

impl<'a> Rows<'a> {
    pub(super) fn new(node: &'a str, queue: &'a str) -> Self {
        Self { node, queue, unsent: HEADER.into() }
    }

    /// Adds a row up to its body, all of which must follow through [`Self::add_to_body`].
    pub(super) fn begin_row(&mut self, delivery: &Delivery) {
        assert!(delivery.size <= LARGEST_BODY_BYTES, "a larger message is set aside");
        let properties = delivery.message.properties();
        self.unsent.put_i16(COPIED.len() as i16);
        self.put(&delivery.id.0);
        self.put_time(delivery.sent_at);
        self.put_time(delivery.arrived_at);
        self.put(&i16::from(properties.priority.get()).to_be_bytes());
        self.put(&[delivery.is_possibly_doubled().into()]);
        for name in [delivery.from.as_str(), self.node, self.queue] {
            self.put(name.as_bytes());
        }
        self.put_text(Some(&properties.label));
        self.put_text(properties.content_type.as_deref());
        self.put_text(properties.correlation_id.as_deref());
        self.put_text(properties.reply_to.as_ref().map(ToString::to_string).as_deref());
        self.put_headers(&properties.headers);
        self.unsent.put_i32(delivery.size as i32);
    }

    pub(super) fn add_to_body(&mut self, piece: &[u8]) {
        self.unsent.put_slice(piece);
    }

    /// Takes out what is to be sent, if that is at least `bytes`.
    pub(super) fn take_if_over(&mut self, bytes: usize) -> Option<Bytes> {
        (self.unsent.len() >= bytes).then(|| self.unsent.split().freeze())
    }

    /// The rest of the input.
    pub(super) fn end(mut self) -> Bytes {
        self.unsent.put_i16(END_OF_ROWS);
        self.unsent.freeze()
    }

    fn put(&mut self, value: &[u8]) {
        self.unsent.put_i32(value.len() as i32);
        self.unsent.put_slice(value);
    }

    fn put_time(&mut self, Timestamp(unix_ms): Timestamp) {
        self.put(&((unix_ms.min(LATEST_MS) as i64 - EPOCH_MS) * 1000).to_be_bytes());
    }

    fn put_text(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.put(storable(text).as_bytes()),
            None => self.unsent.put_i32(NULL),
        }
    }

    fn put_headers(&mut self, headers: &BTreeMap<String, String>) {
        if headers.is_empty() {
            return self.put(&[JSONB_VERSION, b'{', b'}']);
        }
        let headers: BTreeMap<_, _> =
            headers.iter().map(|(name, value)| (storable(name), storable(value))).collect();
        let mut json = vec![JSONB_VERSION];
        serde_json::to_writer(&mut json, &headers).expect("texts can be written as JSON");
        self.put(&json);
    }
}

/// PostgreSQL's texts cannot hold a NUL.
fn storable(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}
