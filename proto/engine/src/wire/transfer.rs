//! The layouts of a transfer: the files that travel ahead of a large unit's batch.
//!
//! A file's name means something only within its sender's lane. The receiver gives the file an id of
//! its own, so a peer has no way to refer to a file that it has not sent itself.

use serde::{Deserialize, Serialize};
use waypost_api::History;
use waypost_storage::{BodyId, Content};

use super::frozen::{self as format, As};
use super::need::Need;

/// One file of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct OfferedFile {
    /// The sender's id of a body file, or a hash of a staged file. It tells whether a partial file is
    /// of the same origin, for which the short checksum in `content` is too weak.
    pub(crate) name: BodyId,
    pub(crate) content: Content,
}

/// The files that the lane's next batch needs. They travel as one run of bytes, in the order of
/// [`Self::files`], and offsets count from the start of the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) round: u32,
    /// The room that the whole unit takes, its files included.
    pub(crate) need: Need,
    /// The body files that the unit's envelopes refer to, each once.
    pub(crate) bodies: Vec<OfferedFile>,
    /// The envelopes themselves, if they are too large to go in the batch.
    pub(crate) staged: Option<Staged>,
}

impl Offer {
    pub(crate) fn files(&self) -> impl Iterator<Item = OfferedFile> {
        self.bodies.iter().copied().chain(self.staged.map(|staged| staged.file))
    }

    /// The length of all files together. A peer's lengths may add up to anything.
    pub(crate) fn total_bytes(&self) -> u64 {
        self.files().fold(0, |total, file| total.saturating_add(file.content.len))
    }
}

/// A file that holds a batch's envelopes, and after them its [`Histories`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Staged {
    pub(crate) file: OfferedFile,
    pub(crate) envelope_bytes: u64,
}

/// The histories in a staged file, each with the index of its envelope.
#[derive(Serialize, Deserialize)]
pub(crate) struct Histories(
    #[serde(with = "As::<Vec<(u32, format::History)>>")] pub(crate) Vec<(u32, History)>,
);

/// The receiver's answer to an [`Offer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OfferAnswer {
    /// The receiver has room for the unit, and holds the bytes before this offset.
    SendFrom(u64),
    /// The receiver does not take the unit now. The sender announces it in `Open` to learn why.
    Declined,
}
