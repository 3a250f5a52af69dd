//! Checks the link, the client protocol and the store against the bytes in `tests/fixtures`.
//!
//! A line there has a kind, a value as JSON, and the value's bytes in hexadecimal, parted by tabs.
//! Released nodes and programs send those bytes, so lines are added and never changed.

use std::fmt::Debug;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use waypost_api::wire::client::{self, Carrier};
use waypost_api::wire::{Pieces, decode, put};
use waypost_api::{Command, Error};

use super::frozen::{self as format, Call};
use super::link::{Frame, Parcel};

struct Fixture {
    kind: String,
    json: String,
    bytes: Bytes,
}

impl Fixture {
    fn all_in(file: &str) -> Vec<Self> {
        let path = format!("{}/tests/fixtures/{file}", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(path).expect("the fixtures can be read");
        let parse = |line: &str| {
            let fields: Vec<&str> = line.split('\t').collect();
            let [kind, json, hex] = fields[..] else { panic!("not three fields: {line}") };
            let byte = |at: usize| u8::from_str_radix(&hex[at..at + 2], 16).expect("hexadecimal");
            let bytes = (0..hex.len()).step_by(2).map(byte).collect();
            Self { kind: kind.into(), json: json.into(), bytes }
        };
        text.lines().map(parse).collect()
    }

    fn value<T: DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.json).unwrap_or_else(|error| panic!("{}: {error}", self.json))
    }

    fn check<T: Serialize + DeserializeOwned + PartialEq + Debug>(&self, value: T) {
        let mut encoded = Vec::new();
        put(&mut encoded, &value);
        assert_eq!(encoded, self.bytes, "{}", self.json);
        assert_eq!(decode(&self.bytes), Ok(value));
    }

    /// For a frozen type of the store, which is compared by its bytes.
    fn check_stored<T: Serialize + DeserializeOwned>(&self) {
        for value in [self.value::<T>(), decode(&self.bytes).expect("the bytes can be read")] {
            let mut encoded = Vec::new();
            put(&mut encoded, &value);
            assert_eq!(encoded, self.bytes, "{}", self.json);
        }
    }

    /// The fixture has the whole frame, with its length.
    fn check_carrier<T: Carrier + PartialEq + Debug>(&self, mut value: T) {
        let mut encoded = Pieces::default();
        value.put(&mut encoded);
        assert_eq!(encoded.into_vec().concat(), self.bytes, "{}", self.json);
        assert_eq!(T::decode(&self.bytes.slice(4..)), Ok(value));
    }
}

#[test]
fn the_link_has_the_released_bytes() {
    for fixture in Fixture::all_in("link.tsv") {
        match fixture.kind.as_str() {
            "frame" => fixture.check::<Frame>(fixture.value()),
            "parcel" => fixture.check::<Parcel>(fixture.value()),
            "call" => {
                let command: Command = fixture.value();
                let call = Call::of(&command).expect("a command for another machine");
                assert_eq!(call.clone().into_command(), command);
                fixture.check(Parcel::Request { client: 7, id: 300, call: Box::new(call) });
            }
            "result" => fixture.check(Parcel::Response { id: 300, result: fixture.value() }),
            other => panic!("an unknown kind of fixture: {other}"),
        }
    }
}

#[test]
fn the_client_protocol_has_the_released_bytes() {
    for fixture in Fixture::all_in("client.tsv") {
        match fixture.kind.as_str() {
            "hello" => fixture.check::<client::Hello>(fixture.value()),
            "welcome" => fixture.check::<Result<client::Welcome, Error>>(fixture.value()),
            "command" => {
                fixture.check_carrier(client::Request { id: 300, command: fixture.value() })
            }
            "result" => {
                fixture.check_carrier(client::Response { id: 300, result: fixture.value() })
            }
            other => panic!("an unknown kind of fixture: {other}"),
        }
    }
}

#[test]
fn the_store_has_the_released_bytes() {
    for fixture in Fixture::all_in("store.tsv") {
        match fixture.kind.as_str() {
            "record" => fixture.check_stored::<format::Record>(),
            "section" => fixture.check_stored::<format::Section>(),
            "page" => fixture.check_stored::<format::StoredPage>(),
            "head" => fixture.check_stored::<format::EnvelopeHead>(),
            "history" => fixture.check_stored::<format::History>(),
            other => panic!("an unknown kind of fixture: {other}"),
        }
    }
}

#[test]
fn a_command_that_is_not_for_other_machines_cannot_cross_the_link() {
    assert_eq!(Call::of(&Command::ListTokens), None);
    let mut bytes = Vec::new();
    put(&mut bytes, &Command::ListTokens);
    assert!(decode::<Call>(&bytes).is_err());
}
