//! What each received frame does, depending on its connection's phase.

use bytes::Bytes;
use waypost_api::text::one_line;
use waypost_api::wire::malformed;
use waypost_api::{Error, QueueName};
use waypost_storage::Epoch;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::Mark;

use super::connection::{Close, Phase};
use super::dialer::answer_where;
use super::handshake::{Handshake, judge_at_first_frame};
use super::mux::{Part, RoundTrips};
use super::network::Network;
use super::terms;
use crate::cx::{Cx, Event, Task};
use crate::io::{LinkId, TunnelId};
use crate::wire::fleet::FleetFrame;
use crate::wire::kept::{ReceiverNote, SenderNote};
use crate::wire::link::{Answer, Frame, Need};
use crate::wire::transfer::OfferAnswer;

/// A frame that concerns another part of the engine. [`Frame`] describes the fields.
pub(crate) enum RoutedFrame {
    /// For `Receivers`: the peer opens one of its lanes.
    Open { lane: u32, round: u32, queue: QueueName, epochs: Vec<Epoch>, need: Need },
    /// For `Receivers`: the peer closes one of its lanes.
    Close { lane: u32 },
    /// For `Senders`: the peer answers an `Open`.
    Opened { lane: BacklogId, round: u32, marks: Vec<Mark>, answer: Answer },
    /// For `Senders`: the peer has a batch on its disk.
    Stored { lane: BacklogId, round: u32, credit: u64 },
    /// For `Senders`: the peer has refused a batch.
    Reopen { lane: BacklogId, round: u32 },
    /// For `Senders`: the peer answers the offer of a transfer.
    OfferAnswered { lane: BacklogId, round: u32, answer: OfferAnswer },
    /// For `Receivers`: the peer gives up a transfer.
    Withdraw { lane: u32 },
    /// For `Senders`: the peer has finished with messages, or has lost some.
    ReceiverNote(ReceiverNote),
    /// For `Receivers`: the peer has acted on such a note.
    SenderNote(SenderNote),
    /// For `Fleet`.
    Fleet(FleetFrame),
    /// To be handed back, with the size limit that its lane or the remote calls allow.
    Part(Part),
}

/// Decodes and handles a frame. An error means that the peer has broken the protocol.
pub(super) fn receive(
    id: LinkId,
    bytes: Bytes,
    handshake: &mut Handshake,
    network: &mut Network,
    cx: &mut Cx,
) -> Result<Option<RoutedFrame>, Error> {
    let Some(connection) = network.connections.get_mut(id) else { return Ok(None) };
    let now = cx.env.now.steady;
    connection.liveness.on_heard(now);
    // An empty frame only says that the bytes of a long one are arriving.
    if bytes.is_empty() {
        connection.liveness.on_unfinished_frame();
        return Ok(None);
    }
    let (frame, rest): (Frame, _) = postcard::take_from_bytes(&bytes).map_err(malformed)?;
    if !rest.is_empty() && !matches!(frame, Frame::Part { .. }) {
        return Err(malformed("bytes follow its end"));
    }
    judge_at_first_frame(id, &frame, connection, &network.revocations, cx);

    match (frame, &mut connection.phase) {
        // The frames of the handshake, and those that keep any connection alive.
        (Frame::Goodbye { refused, reason }, _) => {
            let reason = one_line(&reason);
            let close = if refused { Close::Refused(reason) } else { Close::Ended(reason) };
            network.close_transport(id, cx);
            handshake.on_closed(id, close.into(), network, cx);
        }
        (Frame::Hello(hello), Phase::Greeting) if !hello.runs.is_empty() => {
            handshake.on_hello(id, hello, network, cx);
        }
        (Frame::Hello(_), _) | (_, Phase::Greeting) => {
            return Err(malformed("a link begins with one hello"));
        }
        (Frame::Enrolment(step), _) => handshake.on_enrolment_frame(id, step, network, cx)?,
        (Frame::Ping(sent_at), _) => network.connections.send(id, &Frame::Pong(sent_at)),
        (Frame::Heartbeat, _) => {}
        (Frame::CompressedPart { .. }, _) => return Err(malformed("a part is still compressed")),
        // A pong that was held back would give a false round trip, so it is dropped.
        (Frame::Pong(_), Phase::Applying(..)) => {}
        (Frame::Pong(sent_at), Phase::Waiting(..)) => {
            handshake.on_candidate_pong(id, sent_at, network, cx);
        }
        (Frame::Pong(sent_at), Phase::Linked(_)) => {
            connection.liveness.on_round_trip(now.since(sent_at));
            let round_trip = connection.transport_round_trip.unwrap_or(now.since(sent_at));
            cx.env.emit(Event::RoundTrip { link: id, round_trip });
            handshake.on_link_pong(id, sent_at, network, cx);
        }

        // Every other frame waits until the connection is the link.
        (_, Phase::Applying(candidate, _) | Phase::Waiting(candidate, _)) => {
            candidate.hold(bytes)?;
        }
        (Frame::Clock(theirs), Phase::Linked(link)) => {
            link.mux.inbox.on_clock(theirs, cx.storage.clock());
        }
        (Frame::Received(total), Phase::Linked(link)) => {
            let ping = connection.liveness.round_trip().unwrap_or_default();
            let round_trips = RoundTrips { ping, transport: connection.transport_round_trip };
            if link.mux.outbox.on_ack(total, round_trips, now) {
                cx.env.schedule.now(Task::Transmit(id));
            }
        }
        (Frame::Terms(theirs), _) => terms::on_told(id, theirs, &mut network.connections, cx),
        (Frame::Tunnel { number, to }, _) => {
            let tunnel = TunnelId { link: id, number };
            network.relay.on_tunnel(tunnel, to, &mut network.connections, cx)?;
        }
        (Frame::Piece { number, piece }, _) => {
            connection.liveness.on_tunnel_piece(bytes.len() as u64);
            let tunnel = TunnelId { link: id, number };
            network.relay.on_piece(tunnel, piece, &mut network.connections, &mut cx.env)?;
        }
        (Frame::Where(name), _) => answer_where(id, name, &mut network.connections, cx.state()),
        (Frame::There { name, address }, _) => {
            network.dialer.on_there(&connection.opened.peer, &name, address, cx);
        }
        (Frame::RevokedDigest(digest), _) => {
            network.gossip.on_digest(id, digest, &network.revocations, &mut network.connections);
        }
        (Frame::RevokedDigestUnknown, _) => {
            network.gossip.on_digest_unknown(id, &network.revocations, &mut network.connections);
        }
        (Frame::Revoked(entries), _) => network.revocations.on_unverified(id, entries, &mut cx.env),

        // The frames that the engine routes.
        (Frame::Part { channel, last }, _) => {
            let part = Part { channel, last, bytes: bytes.slice_ref(rest) };
            return Ok(Some(RoutedFrame::Part(part)));
        }
        (Frame::Open { lane, round, queue, epochs, need }, _) => {
            return Ok(Some(RoutedFrame::Open { lane, round, queue, epochs, need }));
        }
        (Frame::Fleet(frame), _) => return Ok(Some(RoutedFrame::Fleet(frame))),
        (Frame::Close { lane }, _) => return Ok(Some(RoutedFrame::Close { lane })),
        (Frame::Opened { lane, round, marks, answer }, _) => {
            return Ok(Some(RoutedFrame::Opened { lane: BacklogId(lane), round, marks, answer }));
        }
        (Frame::Stored { lane, round, credit }, _) => {
            return Ok(Some(RoutedFrame::Stored { lane: BacklogId(lane), round, credit }));
        }
        (Frame::OfferAnswered { lane, round, answer }, _) => {
            return Ok(Some(RoutedFrame::OfferAnswered { lane: BacklogId(lane), round, answer }));
        }
        (Frame::Withdraw { lane }, _) => return Ok(Some(RoutedFrame::Withdraw { lane })),
        (Frame::ReceiverNote(note), _) => return Ok(Some(RoutedFrame::ReceiverNote(note))),
        (Frame::SenderNote(note), _) => return Ok(Some(RoutedFrame::SenderNote(note))),
        (Frame::Reopen { lane, round }, _) => {
            return Ok(Some(RoutedFrame::Reopen { lane: BacklogId(lane), round }));
        }
    }
    Ok(None)
}
