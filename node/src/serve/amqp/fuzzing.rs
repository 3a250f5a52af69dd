//! Gives arbitrary bytes to the AMQP parser. The property test and the fuzz target share this.

use bytes::{Bytes, BytesMut};
use fe2o3_amqp_types::performatives::Performative;
use fe2o3_amqp_types::sasl::{SaslInit, SaslResponse};
use waypost_api::{Delivery, Message, Timestamp};

use super::frames::{FRAME_BYTES, Layer, Reader, Writer};
use super::{message, shape};

const NOW: Timestamp = Timestamp(1_800_000_000_000);

/// Reads `input` as the frames of a login, as the frames of a connection, and as one message.
///
/// # Panics
///
/// If the parser does, or if a message that it accepts cannot be delivered with the same body.
#[doc(hidden)]
pub fn fuzz_amqp(input: &[u8]) {
    for body in frames(Layer::Sasl, input) {
        drop((shape::decode::<SaslInit>(&body), shape::decode::<SaslResponse>(&body)));
    }
    for body in frames(Layer::Amqp, input) {
        match shape::decode(&body) {
            Ok((Performative::Transfer(_), length)) => check_message(&body.slice(length..)),
            // The node repeats parts of an attach or a disposition in its answer.
            Ok((performative, _)) => drop(Writer::new(Layer::Amqp).put(0, &performative)),
            Err(_) => {}
        }
    }
    check_message(&Bytes::copy_from_slice(input));
}

fn frames(layer: Layer, input: &[u8]) -> impl Iterator<Item = Bytes> {
    let mut reader = Reader::new(layer, FRAME_BYTES);
    let mut input = BytesMut::from(input);
    std::iter::from_fn(move || Some(reader.next(&mut input).ok()??.body))
}

fn check_message(payload: &Bytes) {
    let Ok(sent) = message::read(payload, NOW) else { return };
    if sent.message.properties().check().is_err() {
        return;
    }
    let delivery = delivery_of(sent.message, "shop");
    let written = message::write(&delivery, &delivery.from, NOW).expect("it can be delivered");
    // The node's own annotations may take a nearly full message over the limit of properties.
    if payload.len() < 16 << 10 {
        let again = message::read(&written.into_vec().concat().into(), NOW);
        assert_eq!(
            again.expect("what is delivered can be read").message.body,
            delivery.message.body
        );
    }
}

pub(super) fn delivery_of(message: Message, from: &str) -> Delivery {
    Delivery {
        id: Default::default(),
        from: from.parse().expect("a machine's name"),
        sent_at: NOW,
        arrived_at: NOW,
        attempts: 1,
        moves: 0,
        lease: None,
        alone: false,
        size: message.body.len() as u64,
        backlog: 0,
        position: 0,
        history: None,
        time_left: message.properties().time_to_be_received,
        message,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use bytes::Buf;
    use fe2o3_amqp_types::definitions::{Handle, Role};
    use fe2o3_amqp_types::messaging::{MessageId, Modified, Outcome, Source, Target};
    use fe2o3_amqp_types::performatives::{Attach, Disposition, Transfer};
    use fe2o3_amqp_types::primitives::{SimpleValue, Value};
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::super::sections::{BodyKind, Sections};
    use super::*;

    fn valid_message() -> Vec<u8> {
        let mut sections = Sections::default();
        sections.header.ttl = Some(60_000);
        let list = Value::List(vec![Value::Array(vec![Value::Int(1000); 2].into()), Value::Null]);
        sections.annotations.0.insert("x-list".into(), list);
        sections.annotations.0.insert("x-opt-delivery-time".into(), Value::Long(1 << 40));
        sections.properties.message_id = Some(MessageId::Ulong(7));
        sections.properties.reply_to = Some("replies".into());
        sections.properties.absolute_expiry_time = Some((1 << 41).into());
        sections.application.0.insert("count".into(), SimpleValue::Short(5));
        sections.join(BodyKind::String, &"40 crates".into()).unwrap().into_vec().concat()
    }

    fn valid_frames() -> Vec<u8> {
        let failed = Modified {
            delivery_failed: Some(true),
            undeliverable_here: None,
            message_annotations: None,
        };
        let source = Source::builder().address("orders").capabilities(vec!["queue".into()]).build();
        let attach = Attach {
            name: "link".into(),
            handle: Handle(0),
            role: Role::Receiver,
            snd_settle_mode: Default::default(),
            rcv_settle_mode: Default::default(),
            source: Some(Box::new(Source {
                default_outcome: Some(Outcome::Modified(failed.clone())),
                ..source
            })),
            target: Some(Box::new(Target::default().into())),
            unsettled: None,
            incomplete_unsettled: false,
            initial_delivery_count: None,
            max_message_size: Some(1 << 20),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        let disposition = Disposition {
            role: Role::Receiver,
            first: 1,
            last: Some(300),
            settled: true,
            state: Some(failed.into()),
            batchable: false,
        };
        let (transfer, _): (Transfer, _) =
            shape::decode(b"\0\x53\x14\xc0\x03\x02\x43\x43").unwrap();
        let mut writer = Writer::new(Layer::Amqp);
        let message = valid_message();
        writer.put(0, &attach).unwrap();
        writer.put(0, &disposition).unwrap();
        writer.begin(0, Some(&transfer), message.len()).unwrap();
        [writer.output.chunk(), &message].concat()
    }

    #[test]
    fn the_starting_inputs_are_valid() {
        let decoded = |body: &Bytes| shape::decode::<Performative>(body).is_ok();
        assert_eq!(frames(Layer::Amqp, &valid_frames()).filter(decoded).count(), 3);
        assert_eq!(message::read(&valid_message().into(), NOW).unwrap().message.body, "40 crates");
    }

    #[test]
    #[ignore = "writes the fuzz target's first inputs; see docs/guarantees.md"]
    fn write_the_fuzz_corpus() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fuzz/corpus/amqp");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("frames"), valid_frames()).unwrap();
        fs::write(folder.join("message"), valid_message()).unwrap();
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 10_000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn nearly_right_frames_and_messages_are_read_or_refused(
            mut input in prop::sample::select(vec![valid_frames(), valid_message()]),
            changes in prop::collection::vec(any::<(Index, u8)>(), 1..4),
        ) {
            changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut input) = byte);
            fuzz_amqp(&input);
        }
    }
}
