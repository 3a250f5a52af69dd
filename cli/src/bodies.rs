//! Writing out bodies, of which the large ones are read from the node piece by piece.

use std::io::{self, Write};

use tokio::runtime::Handle;
use waypost_client::{Client, Delivery};

use crate::progress;

/// Writes bodies from a blocking thread, while the runtime's thread goes on renewing their leases.
#[derive(Clone)]
pub(crate) struct Bodies {
    client: Client,
    runtime: Handle,
}

impl Bodies {
    pub(crate) fn new(client: &Client) -> Self {
        Self { client: client.clone(), runtime: Handle::current() }
    }

    /// Succeeds only if every byte of the body has been verified and given to `output`.
    pub(crate) fn write(&self, output: &mut dyn Write, delivery: &Delivery) -> io::Result<()> {
        if !delivery.is_partial() {
            return output.write_all(&delivery.message.body);
        }
        let bar = progress::bytes("reading", Some(delivery.size));
        let mut reader = self.client.read_body(delivery);
        let unread = |cause| io::Error::other(Unread { id: delivery.id, cause });
        while let Some(piece) = self.runtime.block_on(reader.next_piece()).map_err(unread)? {
            output.write_all(&piece)?;
            bar.inc(piece.len() as u64);
        }
        progress::remove(&bar);
        Ok(())
    }
}

/// The node, and not the output, is why a body could not be written.
#[derive(Debug, thiserror::Error)]
#[error("the body of {id} broke off: {cause}")]
struct Unread {
    id: waypost_client::MessageId,
    cause: waypost_client::Error,
}

/// Says that `place` could not be written to, unless the error is about reading a body.
pub(crate) fn explain(error: io::Error, place: impl std::fmt::Display) -> anyhow::Error {
    match error.downcast::<Unread>() {
        Ok(unread) => unread.into(),
        Err(error) => anyhow::Error::new(error).context(format!("cannot write to {place}")),
    }
}
