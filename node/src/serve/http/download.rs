//! Downloading a body. A large one is read from its file as fast as the client takes it.

use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use serde::Deserialize;
use tokio_util::sync::{CancellationToken, DropGuard};
use utoipa::IntoParams;
use waypost_api::{
    Address, BodyRange, Command, Error, ErrorCode, Filter, Host, LeaseId, MessageId, Peek, Period,
    Reply, limits,
};

use super::asker::{Asker, ask};
use super::extract::{Path, Query};
use super::problem::{Answer, Problem};
use super::receiving::source;
use super::view::Binary;
use crate::handle::Connection;

const PIECE_BYTES: u32 = 512 << 10;
const SHORTEST_RENEWAL_PAUSE: Duration = Duration::from_millis(10);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Downloading {
    queue: Option<Address>,
    outgoing: Option<Host>,
    /// The lease on a received message, which the node renews until the download ends.
    lease: Option<LeaseId>,
    /// How long each of those renewals lasts. By default 60 seconds.
    renewal: Option<Period>,
}

/// Download a message's body, and leave the message
///
/// If the body cannot be read to its end, the connection closes short of `Content-Length`.
#[utoipa::path(get, path = "/v1/messages/{id}/body", tag = "receive",
    params(("id" = MessageId, Path), Downloading),
    responses((status = OK, description = "Its exact bytes", body = Binary,
        content_type = "application/octet-stream")))]
pub(super) async fn download(
    asker: Asker,
    Path(id): Path<MessageId>,
    Query(wish): Query<Downloading>,
) -> Answer {
    let peek = Peek { filter: Filter::Id(id), ..Peek::first(source(wish.queue, wish.outgoing)?) };
    let renewing = match (wish.lease, wish.renewal) {
        (Some(lease), period) => {
            Some(keep_renewed(&asker, lease, period.unwrap_or(limits::DEFAULT_LEASE)).await?)
        }
        (None, Some(_)) => return Err(Problem::invalid("`renewal` needs a `lease` to renew")),
        (None, None) => None,
    };
    let Some(delivery) = ask!(asker, Command::PeekStreaming(peek), Messages).pop() else {
        let detail = format!("message {id} is not there; /v1/messages/{id} says where it is");
        return Err(Problem::new(ErrorCode::NotFound, detail));
    };
    // Never the sender's own media type, which could make a browser run the body.
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    if !delivery.is_partial() {
        let body = Bytes::from_owner(Renewed { body: delivery.message.body, _renewing: renewing });
        return Ok((headers, body).into_response());
    }
    let unread = BodyRange { len: PIECE_BYTES, ..delivery.range_from(0) };
    let size = delivery.size;
    let mut pieces = Pieces { connection: asker.connect(), unread, size, _renewing: renewing };
    // Read before the head is sent, while a failure can still be told with a status.
    let first = pieces.read().await?;
    let rest = stream::try_unfold(pieces, |mut pieces| async move {
        if pieces.unread.offset >= pieces.size {
            return Ok(None);
        }
        let piece = pieces.read().await;
        let piece = piece.inspect_err(|cause| tracing::warn!(%cause, "a download broke off"))?;
        Ok::<_, Error>(Some((piece, pieces)))
    });
    let body = Body::from_stream(stream::once(future::ok(first)).chain(rest));
    Ok((headers, [(CONTENT_LENGTH, size)], body).into_response())
}

/// A whole body, whose lease is renewed until it has been written.
struct Renewed {
    body: Bytes,
    _renewing: Option<DropGuard>,
}

impl AsRef<[u8]> for Renewed {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

/// The rest of a body that lies in a file.
struct Pieces {
    connection: Connection,
    unread: BodyRange,
    size: u64,
    _renewing: Option<DropGuard>,
}

impl Pieces {
    async fn read(&mut self) -> Result<Bytes, Error> {
        let expected = (self.size - self.unread.offset).min(self.unread.len.into());
        match self.connection.call(Command::ReadBody(self.unread)).await? {
            Reply::Body(piece) if piece.len() as u64 == expected => {
                self.unread.offset += expected;
                Ok(self.connection.account().charge_body(piece))
            }
            _ => Err(Error::new(ErrorCode::Protocol, "the engine gave another range of the body")),
        }
    }
}

/// Renews `lease` now, and then until the guard is dropped. A task does that, because the body is
/// polled only when a slow client has made room, which can take longer than the lease.
async fn keep_renewed(asker: &Asker, lease: LeaseId, period: Period) -> Answer<DropGuard> {
    let renew = Command::Renew { leases: vec![lease], lease: period };
    if !ask!(asker, renew.clone(), Lost).is_empty() {
        let detail = "the lease has ended, so the message is delivered again; receive it anew";
        return Err(Problem::new(ErrorCode::LeaseLost, detail));
    }
    let mut connection = asker.connect();
    let renewing = async move {
        loop {
            tokio::time::sleep((Duration::from(period) / 3).max(SHORTEST_RENEWAL_PAUSE)).await;
            if connection.call(renew.clone()).await != Ok(Reply::Lost(Vec::new())) {
                return;
            }
        }
    };
    let ended = CancellationToken::new();
    let guard = ended.clone().drop_guard();
    asker.node.tasks.spawn(async move {
        ended.run_until_cancelled(renewing).await;
    });
    Ok(guard)
}
