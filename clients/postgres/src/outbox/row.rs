//! A row of the outbox, read as a message.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use bytes::Bytes;
use serde_json::value::RawValue;
use waypost_api::text::quoted;
use waypost_client::{Destination, Message, Priority, Properties, Refusal};

/// The columns that [`Row::read`] takes, in its order. A body over `$1` bytes is left out.
pub(super) const SELECTED: &str = "position, inserted_at, destination, coalesce(machine_group, ''), \
    label, priority, content_type, correlation_id, reply_to, headers::text, \
    CASE WHEN octet_length(body) <= $1 THEN body END, octet_length(body)";

/// The columns among [`SELECTED`] that the server converts to UTF-8.
pub(super) const TEXTS: &str =
    "destination, machine_group, label, content_type, correlation_id, reply_to, headers::text";

/// Where a row is to go, as the application has spelled it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    pub(super) destination: String,
    /// Empty if the row names no group.
    pub(super) group: String,
}

pub(super) struct Row {
    pub(super) position: i64,
    pub(super) inserted_at: SystemTime,
    pub(super) route: Route,
    pub(super) to: Destination,
    pub(super) message: Message,
}

/// A row that can never be sent.
pub(super) struct BadRow {
    pub(super) position: i64,
    pub(super) cause: String,
}

impl Row {
    pub(super) fn read(row: &tokio_postgres::Row) -> Result<Self, BadRow> {
        let position = row.get(0);
        let read = || -> Result<Self, Box<dyn std::error::Error>> {
            let route = Route { destination: row.try_get(2)?, group: row.try_get(3)? };
            let (to, message) = (route.parse()?, read_message(row)?);
            Ok(Self { position, inserted_at: row.try_get(1)?, route, to, message })
        };
        read().map_err(|cause| BadRow { position, cause: cause.to_string() })
    }
}

fn read_message(row: &tokio_postgres::Row) -> Result<Message, Box<dyn std::error::Error>> {
    let text = |index: usize| row.try_get::<_, Option<&str>>(index);
    let priority: Option<i16> = row.try_get(5)?;
    let priority = priority.map(|level| level.to_string().parse::<Priority>()).transpose()?;
    let properties = Properties {
        label: text(4)?.unwrap_or_default().to_owned(),
        priority: priority.unwrap_or_default(),
        content_type: text(6)?.map(str::to_owned),
        correlation_id: text(7)?.map(str::to_owned),
        reply_to: text(8)?.map(str::parse).transpose()?,
        headers: text(9)?.map(read_headers).transpose()?.unwrap_or_default(),
        ..Properties::default()
    };
    properties.check()?;
    let size: i32 = row.try_get(11)?;
    let body = row.try_get::<_, Option<&[u8]>>(10)?.ok_or_else(|| {
        format!("the body has {size} bytes, which is over the node's limit for a message")
    })?;
    Ok(Message::new(Bytes::copy_from_slice(body)).with_properties(properties))
}

/// A value that is no string keeps its JSON text, since parsing a number would round it.
fn read_headers(json: &str) -> Result<BTreeMap<String, String>, Refusal> {
    let headers: Option<BTreeMap<String, &RawValue>> =
        serde_json::from_str(json).map_err(|_| {
            Refusal::invalid(r#"the headers are no JSON object; write them as {"name": "value"}"#)
        })?;
    let as_text = |value: &RawValue| -> String {
        serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
    };
    Ok(headers.into_iter().flatten().map(|(name, value)| (name, as_text(value))).collect())
}

impl Route {
    fn parse(&self) -> Result<Destination, Refusal> {
        let to: Destination = self.destination.parse()?;
        if self.group.is_empty() {
            return Ok(to);
        }
        to.across(self.group.parse()?).ok_or_else(|| {
            Refusal::invalid("with a machine_group, the destination must be only a queue's name")
        })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quoted(&self.destination))?;
        match self.group.as_str() {
            "" => Ok(()),
            group => write!(f, " in the group {}", quoted(group)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_may_hold_any_json_value_but_must_be_an_object() {
        let headers = read_headers(r#"{"till": 4, "user": "ann"}"#).unwrap();
        assert_eq!(headers, [("till".into(), "4".into()), ("user".into(), "ann".into())].into());
        assert_eq!(read_headers("null"), Ok(BTreeMap::new()));
        assert!(read_headers("[1]").is_err());
    }
}
