//! How calls are written and read.

use std::collections::BTreeMap;

use waypost_client::contract::Batch;
use waypost_client::{
    Call, DateTime, ErrorCode, Message, Outcome, Properties, TraceContext, blocking,
};
use waypost_testkit::{Cluster, Result};

use super::{Running, Seen, address, hq, last_error, next_in};

#[waypost_client::contract]
trait Notes {
    async fn write_note(&self, text: String, copy_to: Option<String>, page_count: u32);
    async fn describe(&self, context: &Call, call: u8);
    async fn pass_on(&self, call: &Call) -> Outcome {
        Ok(NotesClient::new(call, address("further")).describe(1)?)
    }
}

/// `Notes` as it was before it grew.
#[waypost_client::contract(postcard)]
trait OldNotes {
    async fn write_note(&self, text: String, page_count: u32);
    async fn index(&self, by_place: BTreeMap<(u8, u8), u8>);
}

impl Notes for Seen {
    async fn write_note(&self, text: String, copy_to: Option<String>, page_count: u32) {
        self.note(format!("{text} {copy_to:?} {page_count}"));
    }

    async fn describe(&self, context: &Call, call: u8) {
        assert!(
            context.sent_at() <= context.arrived_at() && context.arrived_at() <= DateTime::now()
        );
        self.note(format!("{} {} {} {call}", context.id(), context.sender(), context.attempt()));
    }
}

fn raw(label: &str, body: &str) -> Message {
    let properties = Properties { label: label.into(), ..Properties::default() };
    Message::new(body.to_owned()).with_properties(properties)
}

#[tokio::test]
async fn a_call_is_a_label_and_a_json_object() -> Result {
    let (cluster, client) = hq().await?;
    cluster.create_queue("hq", "notes").await?;
    NotesClient::new(&client, address("notes")).write_note("żółw".into(), None, 2).await?;
    let message = next_in(&client, "notes").await?.message;
    assert_eq!(message.properties().label, "write_note");
    assert_eq!(message.properties().content_type.as_deref(), Some("application/json"));
    assert_eq!(message.body, r#"{"text":"żółw","copy_to":null,"page_count":2}"#);
    Ok(())
}

#[tokio::test]
async fn calls_queued_in_other_spellings_and_by_older_clients_are_handled() -> Result {
    let (cluster, client) = hq().await?;
    cluster.create_queue("hq", "notes").await?;
    for (label, body) in [
        ("WriteNote", r#"{"Text": "a", "pageCount": 1, "CopyTo": "x"}"#),
        ("http://tempuri.org/INotes/WriteNote", r#"{"page_count": 2, "te\u0078t": "b"}"#),
        ("Office.INotes.writeNote", "\u{feff}{\"text\":\"c\",\"page-count\":3,\"new\":[{}]}\r\n"),
    ] {
        client.send(&address("notes").into(), raw(label, body)).await?;
    }
    OldNotesClient::new(&client, address("notes")).write_note("d".into(), 4).await?;
    let seen = Seen::default();
    let _host = Running::start(&client, address("notes"), NotesDispatcher(seen.clone())).await;
    assert_eq!(seen.at_least(4).await, ["a Some(\"x\") 1", "b None 2", "c None 3", "d None 4"]);
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_read_goes_to_poison_with_the_reason_and_the_service_goes_on() -> Result {
    let ((_cluster, client), seen) = (hq().await?, Seen::default());
    let _host = Running::start(&client, address("notes"), NotesDispatcher(seen.clone())).await;
    let typed = |content_type: &str| {
        let mut message = raw("write_note", "\u{7f}");
        message.properties_mut().content_type = Some(content_type.into());
        message
    };
    for (message, reason) in [
        (raw("burn_note", "{}"), "unknown operation \"burn_note\""),
        (raw("write_note", "plain text"), "cannot read the call of write_note"),
        (raw("write_note", "[1]"), "an object"),
        (raw("write_note", ""), "argument text is missing"),
        (raw("write_note", r#"{"text":"a","page_count":-1}"#), "argument page_count: invalid"),
        (raw("write_note", r#"{"text":"a","Text":"b"}"#), "given twice"),
        (raw("write_note", r#"{"text":"a","page_count":1} more"#), "trailing"),
        (typed("text/xml"), "content type"),
        (typed("application/x-postcard"), "cannot read"),
    ] {
        client.send(&address("notes").into(), message).await?;
        let poisoned = next_in(&client, "notes;poison").await?;
        assert!(last_error(&poisoned).contains(reason), "{}", last_error(&poisoned));
    }
    NotesClient::new(&client, address("notes")).write_note("fine".into(), None, 1).await?;
    assert_eq!(seen.at_least(1).await, ["fine None 1"]);
    Ok(())
}

#[tokio::test]
async fn a_handler_learns_who_called_and_when() -> Result {
    let (cluster, seen) = (Cluster::start(["hq", "shop"]).await?, Seen::default());
    let (hq, shop) = (cluster.client("hq").await?, cluster.client("shop").await?);
    let _host = Running::start(&hq, address("notes"), NotesDispatcher(seen.clone())).await;
    let sent = NotesClient::new(shop, address("net.msmq://hq/private/notes")).describe(7).await?;
    assert_eq!(seen.at_least(1).await, [format!("{} shop 1 7", sent.id)]);
    Ok(())
}

#[tokio::test]
async fn trace_context_passes_from_the_caller_through_the_handler() -> Result {
    const PARENT: &str = "00-0123456789abcdef0123456789abcdef-0011223344556677-01";
    let (cluster, client) = hq().await?;
    cluster.create_queue("hq", "further").await?;
    let _host = Running::start(&client, address("notes"), NotesDispatcher(Seen::default())).await;
    let notes = NotesClient::new(&client, address("notes"));
    let trace = TraceContext::new(PARENT, Some("shop=1")).unwrap();
    trace.scope(async { notes.pass_on().await }).await?;
    notes.pass_on().await?;

    let traced = next_in(&client, "further").await?.message;
    assert_eq!(traced.properties().headers["traceparent"], PARENT);
    assert_eq!(traced.properties().headers["tracestate"], "shop=1");
    assert!(next_in(&client, "further").await?.message.properties().headers.is_empty());
    assert_eq!(TraceContext::new(&PARENT[..40], None), None);
    Ok(())
}

#[tokio::test]
async fn a_batch_of_calls_is_stored_whole_or_not_at_all() -> Result {
    let (cluster, client) = hq().await?;
    cluster.create_queue("hq", "notes").await?;
    for (second_queue, stored) in [("missing", 0), ("notes", 2)] {
        let (batch, mut transaction) = (Batch::default(), client.transaction());
        NotesClient::new(&batch, address("notes")).describe(1)?;
        NotesClient::new(&batch, address(second_queue)).describe(2)?;
        batch.add_to(&mut transaction)?;
        assert_eq!(transaction.commit().await.is_ok(), stored > 0);
        assert_eq!(client.queue("notes".parse()?).await?.messages, stored);
    }
    Ok(())
}

#[tokio::test]
async fn an_argument_that_json_cannot_hold_is_refused_at_the_caller() -> Result {
    #[waypost_client::contract]
    trait Grid {
        async fn index(&self, by_place: BTreeMap<(u8, u8), u8>);
    }
    let (_cluster, client) = hq().await?;
    let refused = GridClient::new(client, address("grid")).index([((1, 2), 3)].into()).await;
    let error = refused.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::Invalid));
    assert!(error.to_string().contains("argument by_place"), "{error}");
    Ok(())
}

#[test]
fn a_program_without_tokio_calls_and_receives() {
    let hq = crate::node::Node::hq();
    let client = blocking::Client::connect(hq.data()).unwrap();
    let notes = NotesClient::new(client.clone(), address("orders"));
    let keyed = || notes.with(|call| call.key = Some("once".into())).describe(1).unwrap();
    assert_eq!([keyed().duplicate, keyed().duplicate], [false, true]);

    let received = client.receive(&address("orders"), std::time::Duration::ZERO).unwrap().unwrap();
    assert_eq!(received.message.body, r#"{"call":1}"#);
    received.complete();
    drop((notes, client));
    assert_eq!(hq.count("orders", "messages"), 0);
}
