//! Bodies that the client streams.

use std::io::Cursor;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use waypost_client::api::Take;
use waypost_client::{
    BodyReader, BodySource, Client, ErrorCode, Message, Options, Period, Properties,
};

use super::{filled, orders, to_orders, within};
use crate::node::{Node, noise};

const SIZE: usize = 6 << 20;

async fn send_noise(client: &Client) {
    let source = BodySource::stream(Cursor::new(noise(SIZE)));
    within(client.send_from(&to_orders(), Properties::default(), source)).await.unwrap();
}

async fn read_rest(reader: &mut BodyReader, mut body: Vec<u8>) -> Vec<u8> {
    while let Some(piece) = within(reader.next_piece()).await.unwrap() {
        body.extend(piece);
    }
    body
}

#[tokio::test]
async fn a_streamed_body_reaches_programs_that_stream_and_programs_that_do_not() {
    let (_hq, client) = filled(1).await;
    send_noise(&client).await;
    send_noise(&client).await;
    for (expected, is_partial) in [(b"1".to_vec(), false), (noise(SIZE), true)] {
        let message = client.take_streaming(Take::one(orders())).await.unwrap().remove(0);
        assert_eq!(message.is_partial(), is_partial);
        assert!(read_rest(&mut client.read_body(&message), Vec::new()).await == expected);
        message.complete().await.unwrap();
    }
    let whole = client.receive(&orders(), Duration::ZERO).await.unwrap().unwrap();
    assert!(whole.message.body == noise(SIZE));
}

#[tokio::test]
async fn a_lease_outlasts_a_slow_read() {
    let (_hq, client) = filled(0).await;
    send_noise(&client).await;
    let take = Take { lease: Period::seconds(4), ..Take::one(orders()) };
    let message = client.take_streaming(take).await.unwrap().remove(0);
    let mut reader = client.read_body(&message);
    let start = reader.next_piece().await.unwrap().unwrap();
    assert!(client.receive(&orders(), Duration::from_secs(5)).await.unwrap().is_none());
    assert!(read_rest(&mut reader, start.into()).await == noise(SIZE));
    message.complete().await.unwrap();
}

#[tokio::test]
async fn a_read_goes_on_after_a_restart_and_fails_for_good_once_the_message_has_gone() {
    let (mut hq, client) = filled(0).await;
    send_noise(&client).await;
    let message = client.take_streaming(Take::one(orders())).await.unwrap().remove(0);
    let mut reader = client.read_body(&message);
    let start = reader.next_piece().await.unwrap().unwrap();
    hq.restart();
    assert!(read_rest(&mut reader, start.into()).await == noise(SIZE));

    hq.ok("receive orders --wait 30s --out-dir out");
    let mut reader = client.read_body(&message);
    for _ in 0..SIZE >> 18 {
        assert_eq!(reader.next_piece().await.unwrap_err().code(), Some(ErrorCode::NotFound));
    }
}

#[tokio::test]
async fn a_source_that_fails_stores_nothing_and_stops_an_in_order_client() {
    let hq = Node::hq();
    let options = Options { in_order: true, ..Options::default() };
    let client = Client::connect_with(hq.data(), options).await.unwrap();
    let unreadable = tokio::fs::File::open(hq.data()).await.unwrap();
    let source = BodySource::stream(Cursor::new(noise(SIZE)).chain(unreadable));
    let error = client.send_from(&to_orders(), Properties::default(), source).await.unwrap_err();
    assert!(error.to_string().contains("cannot read the body"), "{error}");
    let later = client.send(&to_orders(), Message::new("later")).await;
    assert_eq!(later.unwrap_err().code(), Some(ErrorCode::EarlierRefused));
    assert_eq!(hq.count("orders", "messages"), 0);
}
