//! OpenAPI schemas of the types whose JSON is not what their fields suggest.

use utoipa::openapi::schema::{ObjectBuilder, Schema, SchemaFormat, Type};
use utoipa::openapi::{KnownFormat, RefOr};
use utoipa::{PartialSchema, ToSchema};

use crate::{
    Address, Cursor, Host, LeaseId, MachineName, MessageId, Period, Priority, QueueName, Rate,
    SessionId, Subqueue, Timestamp,
};

fn text(description: &str, example: &str) -> ObjectBuilder {
    let schema = ObjectBuilder::new().schema_type(Type::String).min_length(Some(1));
    schema.description(Some(description)).examples([example])
}

macro_rules! schemas {
    ($($type:ty => $schema:expr;)*) => {$(
        impl PartialSchema for $type {
            fn schema() -> RefOr<Schema> {
                $schema.into()
            }
        }

        impl ToSchema for $type {}
    )*};
}

schemas! {
    Address => text("A queue: a bare name, or any MSMQ or WCF address.", "orders");
    Cursor => text("A place in a listing of messages.", "1.4096");
    Host => text("A machine's name or IP address, perhaps with a port.", "hq");
    LeaseId => text("The right to settle one received message.", "5be0cd19137e2179");
    MachineName => text("A member of the network, or a group of members.", "hq");
    MessageId => text("A message's identity.", "6a09e667-f3bc-c908-bb67-ae0000000001");
    Period => text("A duration: `90s`, `2h`, `1d` or `00:30:00`.", "90s");
    Priority => ObjectBuilder::new()
        .schema_type(Type::Integer)
        .description(Some("The highest goes first. The default is 3."))
        .minimum(Some(0))
        .maximum(Some(Priority::HIGHEST.get()));
    QueueName => text("A private queue's name, or `system$`.", "orders");
    Rate => text("Bits or bytes per second: `64kbit`, `2Mbit` or `8kB/s`.", "64kbit");
    SessionId => text("Names a run of numbered commits.", "3c6ef372fe94f82ba54ff53a");
    Subqueue => text("The part of an address after `;`.", "poison");
    Timestamp => text("A moment, in UTC.", "2030-01-31T12:00:00.000Z")
        .format(Some(SchemaFormat::KnownFormat(KnownFormat::DateTime)));
}
