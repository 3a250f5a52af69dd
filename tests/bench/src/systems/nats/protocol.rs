//! Parses what a NATS server sends to its clients.

use std::ops::Range;

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes, BytesMut};

/// Headers that go on with a space after this carry a status, such as "503" for no responders.
const HEADER_VERSION: &[u8] = b"NATS/1.0";

pub enum Incoming {
    Message(Message),
    Ping,
    Error(String),
    Other,
}

/// A `MSG` or `HMSG`. The ranges lie in `frame`.
pub struct Message {
    pub subscription: u64,
    frame: Bytes,
    subject: Range<usize>,
    /// Empty if the message asks for no reply.
    reply_subject: Range<usize>,
    headers: Range<usize>,
    body: Range<usize>,
}

impl Message {
    /// Fails if the server has sent a status in place of a message.
    pub fn body(&self) -> anyhow::Result<&[u8]> {
        let headers = &self.frame[self.headers.clone()];
        let is_status = headers.get(HEADER_VERSION.len()) == Some(&b' ');
        ensure!(!is_status, "{}", String::from_utf8_lossy(headers).trim());
        Ok(&self.frame[self.body.clone()])
    }

    pub fn into_body(self) -> anyhow::Result<Bytes> {
        Ok(self.frame.slice_ref(self.body()?))
    }

    pub fn reply_subject(&self) -> anyhow::Result<&str> {
        Ok(str::from_utf8(&self.frame[self.reply_subject.clone()])?)
    }

    pub fn last_token_as_number(&self) -> anyhow::Result<u64> {
        let subject = str::from_utf8(&self.frame[self.subject.clone()])?;
        Ok(subject.rsplit('.').next().unwrap_or_default().parse()?)
    }
}

/// Takes the first frame from `bytes`, if all of it is there.
pub fn parse(bytes: &mut BytesMut) -> anyhow::Result<Option<Incoming>> {
    let Some(newline) = bytes.iter().position(|byte| *byte == b'\n') else { return Ok(None) };
    let (line, start) = (str::from_utf8(&bytes[..newline])?, newline + 1);
    let mut words = line.split_ascii_whitespace();
    let has_headers = match words.next() {
        Some("MSG") => false,
        Some("HMSG") => true,
        verb => {
            let incoming = match verb {
                Some("PING") => Incoming::Ping,
                Some("-ERR") => Incoming::Error(line.trim().into()),
                _ => Incoming::Other,
            };
            bytes.advance(start);
            return Ok(Some(incoming));
        }
    };
    let mut length =
        || anyhow::Ok(words.next_back().context("a length is missing")?.parse::<usize>()?);
    let end = start + length()?;
    let body_start = start + if has_headers { length()? } else { 0 };
    if bytes.len() < end + 2 {
        return Ok(None);
    }
    let range = |word: &str| {
        let at = word.as_ptr().addr() - line.as_ptr().addr();
        at..at + word.len()
    };
    let subject = range(words.next().context("a subject is missing")?);
    let subscription = words.next().context("a subscription is missing")?.parse()?;
    let reply_subject = words.next().map_or(0..0, range);
    let (frame, headers, body) =
        (bytes.split_to(end + 2).freeze(), start..body_start, body_start..end);
    let message = Message { subscription, frame, subject, reply_subject, headers, body };
    Ok(Some(Incoming::Message(message)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_parsed_however_they_are_cut() {
        let stream = "PING\r\nMSG _I.a.17 1 2\r\n{}\r\n\
            HMSG out.b 2 $JS.ACK.9 18 21\r\nNATS/1.0\r\nA: b\r\n\r\na\nb\r\n\
            HMSG _I.a.18 1 16 16\r\nNATS/1.0 503\r\n\r\n\r\n";
        let (mut bytes, mut frames) = (BytesMut::new(), Vec::new());
        for byte in stream.bytes() {
            bytes.extend([byte]);
            frames.extend(parse(&mut bytes).unwrap());
        }
        use Incoming::{Message, Ping};
        let [Ping, Message(reply), Message(delivery), Message(status)] = &frames[..] else {
            panic!("these are not the four frames");
        };
        assert_eq!(
            (reply.last_token_as_number().unwrap(), reply.body().unwrap()),
            (17, &b"{}"[..])
        );
        assert_eq!((delivery.subscription, delivery.body().unwrap()), (2, &b"a\nb"[..]));
        assert_eq!(delivery.reply_subject().unwrap(), "$JS.ACK.9");
        assert_eq!(status.body().unwrap_err().to_string(), "NATS/1.0 503");
    }
}
