//! Measures a request before it is decoded, since two bytes of a frame can become hundreds.
//!
//! A commit is walked one part at a time, and each part is dropped at once. The walk follows the
//! layout of [`Request`](waypost_api::wire::client::Request), which is frozen.

use std::sync::LazyLock;

use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use waypost_api::{
    Address, Command, Commit, CommitMode, Error, ErrorCode, Message, Numbering, Properties, Settle,
    UploadCommit, UploadId, limits,
};

use crate::serve::address_count;

/// A frame up to this size cannot expand by enough to matter, and is not walked.
const UNMEASURED_BYTES: usize = 256 << 10;
/// For one destination, one message's properties or one settle: many times what is accepted.
const PART_BYTES: usize = 4 << 20;
/// For any other command. It has room for a list of a million ids.
const OTHER_COMMAND_BYTES: usize = 20 << 20;
/// The index of `Command::Commit`.
const COMMIT: u32 = 0;
/// The index of `Command::CommitUploads`, which is what its encoding begins with.
static COMMIT_UPLOADS: LazyLock<u32> = LazyLock::new(|| {
    let empty = UploadCommit { commit: Commit::default(), uploads: Vec::new() };
    let encoded = postcard::to_stdvec(&Command::CommitUploads(empty));
    encoded.and_then(|bytes| postcard::from_bytes(&bytes)).expect("a command can be encoded")
});
/// Roughly the memory of one header, without its text.
const HEADER_BYTES: usize = 128;

pub(super) enum Measured {
    /// With roughly the memory that it takes once decoded. It may still be malformed.
    Fits(usize),
    Refused {
        id: u64,
        error: Error,
    },
}

pub(super) fn measure(frame: &[u8]) -> Measured {
    let mut walk = Walk { rest: frame, bytes: frame.len(), items: 0, addresses: 0, headers: 0 };
    if frame.len() <= UNMEASURED_BYTES {
        return Measured::Fits(frame.len());
    }
    let Ok((id, command)) = walk.next::<(u64, u32)>() else { return Measured::Fits(frame.len()) };
    let walked = match command {
        COMMIT => walk.commit().and_then(|messages| walk.bodies(messages)),
        _ if command == *COMMIT_UPLOADS => {
            walk.commit().and_then(|messages| walk.uploads().and_then(|()| walk.bodies(messages)))
        }
        _ if frame.len() <= OTHER_COMMAND_BYTES => Ok(()),
        _ => Err(too_large(format!("a command has at most {}", size(OTHER_COMMAND_BYTES)))),
    };
    walked.map_or_else(|error| Measured::Refused { id, error }, |()| Measured::Fits(walk.bytes))
}

struct Walk<'a> {
    rest: &'a [u8],
    bytes: usize,
    /// Messages and settles.
    items: usize,
    addresses: usize,
    headers: usize,
}

impl Walk<'_> {
    /// Returns how many messages the commit has.
    fn commit(&mut self) -> Result<usize, Error> {
        self.next::<(Option<Numbering>, CommitMode, bool, bool)>()?;
        for _ in 0..self.next::<usize>()? {
            let addresses = address_count(&self.next()?);
            self.addresses += addresses;
            self.count(addresses * size_of::<Address>())?;
            for _ in 0..self.next::<usize>()? {
                let message = self.next::<Message>()?;
                let headers = message.properties().headers.len();
                self.items += 1;
                self.headers += headers;
                let is_plain = *message.properties() == Properties::default();
                let properties = if is_plain { 0 } else { size_of::<Properties>() };
                self.count(size_of::<Message>() + properties + headers * HEADER_BYTES)?;
            }
        }
        let messages = self.items;
        for _ in 0..self.next::<usize>()? {
            self.next::<Settle>()?;
            self.items += 1;
            self.count(size_of::<Settle>())?;
        }
        Ok(messages)
    }

    fn uploads(&mut self) -> Result<(), Error> {
        let uploads = self.next::<usize>()?;
        if uploads > limits::OPEN_UPLOADS {
            return Err(too_large(format!(
                "a commit has at most {} uploads",
                limits::OPEN_UPLOADS
            )));
        }
        (0..uploads).try_for_each(|_| self.next::<(u32, UploadId)>().map(drop))
    }

    fn bodies(&mut self, messages: usize) -> Result<(), Error> {
        if self.next::<usize>()? > messages {
            return Err(Error::new(
                ErrorCode::Protocol,
                "the commit has more bodies than messages",
            ));
        }
        Ok(())
    }

    fn count(&mut self, bytes: usize) -> Result<(), Error> {
        self.bytes += bytes;
        let items = limits::COMMIT_MESSAGES;
        let headers = limits::COMMIT_HEADERS;
        if self.items.max(self.addresses) > items || self.headers > headers {
            let cause = format!("a commit holds at most {items} messages and {headers} headers");
            return Err(too_large(cause));
        }
        Ok(())
    }

    fn next<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        let window = &self.rest[..self.rest.len().min(PART_BYTES)];
        match postcard::take_from_bytes(window) {
            Ok((part, after)) => {
                self.rest = &self.rest[window.len() - after.len()..];
                Ok(part)
            }
            Err(postcard::Error::DeserializeUnexpectedEnd) if window.len() == PART_BYTES => {
                let cause = "a list of addresses, a message's properties or an error text is over";
                Err(too_large(format!("{cause} {}", size(PART_BYTES))))
            }
            Err(cause) => Err(Error::new(ErrorCode::Protocol, format!("malformed frame: {cause}"))),
        }
    }
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

fn too_large(cause: String) -> Error {
    Error::new(ErrorCode::TooLarge, format!("{cause}; split it"))
}

#[cfg(test)]
mod tests {
    use waypost_api::LeaseId;
    use waypost_api::wire::Pieces;
    use waypost_api::wire::client::{Carrier, Request};
    use waypost_api::{Sending, Verdict};

    use super::*;

    fn measured(command: Command) -> Result<usize, ErrorCode> {
        let mut frame = Pieces::default();
        Request { id: 300, command }.put(&mut frame);
        match measure(&frame.into_vec().concat()[4..]) {
            Measured::Fits(bytes) => Ok(bytes),
            Measured::Refused { id, error } => {
                assert_eq!(id, 300);
                Err(error.code)
            }
        }
    }

    fn commit(messages: Vec<Message>) -> Command {
        let sends = vec![Sending { to: "orders".parse().unwrap(), messages }];
        let verdict = Verdict::Fail { error: "no stock".into() };
        let settles = vec![Settle { lease: LeaseId(u64::MAX), verdict }];
        Command::Commit(Commit { sends, settles, ..Commit::default() })
    }

    #[test]
    fn a_commit_counts_with_what_it_expands_to() {
        let mut labelled = Message::new("body");
        labelled.properties_mut().label = "a label".into();
        let bytes = measured(commit(vec![labelled; 20_000])).unwrap();
        assert!(bytes > 20_000 * size_of::<Properties>(), "{bytes}");
        let bytes = measured(commit(vec![Message::new(vec![0; 2 * PART_BYTES])])).unwrap();
        assert_eq!(bytes / PART_BYTES, 2);
    }

    #[test]
    fn a_commit_of_uploads_is_measured_like_any_other() {
        let with_uploads = |messages, uploads| {
            let Command::Commit(commit) = commit(messages) else { unreachable!() };
            let uploads = vec![(0, UploadId(u64::MAX)); uploads];
            measured(Command::CommitUploads(UploadCommit { commit, uploads }))
        };
        let large = vec![Message::default(), Message::new(vec![0; 2 * OTHER_COMMAND_BYTES])];
        assert_eq!(with_uploads(large.clone(), 1).unwrap() / OTHER_COMMAND_BYTES, 2);
        assert_eq!(with_uploads(large, limits::OPEN_UPLOADS + 1), Err(ErrorCode::TooLarge));
        let many = vec![Message::default(); limits::COMMIT_MESSAGES];
        assert_eq!(with_uploads(many, 1), Err(ErrorCode::TooLarge));
    }

    #[test]
    fn what_is_over_a_limit_is_refused_undecoded() {
        let mut wordy = Message::default();
        wordy.properties_mut().label = "x".repeat(PART_BYTES);
        let contract = "x".repeat(OTHER_COMMAND_BYTES);
        for command in [
            commit(vec![Message::default(); limits::COMMIT_MESSAGES]),
            commit(vec![wordy]),
            Command::PublishContract { queue: "orders".parse().unwrap(), contract },
        ] {
            assert_eq!(measured(command), Err(ErrorCode::TooLarge));
        }
    }
}
