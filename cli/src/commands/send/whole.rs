//! Sending the whole input as one message.

use anyhow::{Context as _, bail};
use tokio_util::sync::CancellationToken;
use waypost_client::api::limits;
use waypost_client::{BodySource, Client, Destination, Error, Properties, Sent};

use crate::progress;
use crate::stopping::{Awaited, see_through};

pub(super) async fn send(
    client: &Client,
    to: &Destination,
    properties: Properties,
    source: BodySource,
    stop: &CancellationToken,
) -> anyhow::Result<Sent> {
    // The bar appears only for a large body, so it never draws over a message that is being typed.
    let mut bar = None;
    let size = source.size();
    let source = source.cancelled_by(stop.clone()).on_progress(move |bytes| {
        if bytes > limits::BODY_PIECE_BYTES.into() {
            bar.get_or_insert_with(|| progress::bytes("sending", size)).set_position(bytes);
        }
    });
    let sending = client.send_from(to, properties, source);
    match see_through(sending, Awaited::Confirmations, stop).await {
        Ok(sent) => Ok(sent),
        Err(error @ Error::Unknown(_)) => {
            Err(error).context("the message may be stored (with --key, sending it again is safe)")
        }
        Err(_) if stop.is_cancelled() => bail!("nothing was stored: stopped by a signal"),
        Err(error) => Err(error.into()),
    }
}
