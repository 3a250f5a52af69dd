//! Finding out which files a unit's transfer consists of.

use std::collections::BTreeSet;

use waypost_api::wire;
use waypost_storage::backlog::BacklogId;
use waypost_storage::{BodyId, BodyRef, Content, Step};
use xxhash_rust::xxh3::Xxh3Default;

use super::messages_reader::MessagesReader;
use super::outgoing_files::{OutgoingFile, OutgoingFiles, StagedEnvelopes};
use super::receipt_routes::ReceiptRoutes;
use super::unit::Unit;
use crate::cx::Cx;
use crate::wire::link::Need;
use crate::wire::transfer::{Histories, Offer, OfferedFile, Staged};

/// How the envelopes of a transferred unit travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EnvelopesGo {
    InBatch,
    /// In a file of their own, which the sender puts together from its log as it sends.
    Staged,
}

/// One pass over a unit's messages. It also verifies their checksums.
pub(super) struct Survey {
    unit: Unit,
    messages: MessagesReader,
    bodies: BTreeSet<BodyRef>,
    /// Has seen the envelopes so far, if they are to be staged.
    staged: Option<Box<StagedDigest>>,
}

/// Works out how a staged file is offered, without holding its bytes.
#[derive(Default)]
struct StagedDigest {
    name: Xxh3Default,
    content: Content,
}

impl StagedDigest {
    fn add(&mut self, bytes: &[u8]) {
        self.name.update(bytes);
        self.content = self.content.followed_by(bytes);
    }

    fn file(&self) -> OfferedFile {
        OfferedFile { name: BodyId(self.name.digest128().to_le_bytes()), content: self.content }
    }
}

impl Survey {
    pub(super) fn new(lane: BacklogId, unit: Unit, envelopes_go: EnvelopesGo) -> Self {
        Self {
            unit,
            messages: MessagesReader::new(lane, unit.first),
            bodies: BTreeSet::new(),
            staged: (envelopes_go == EnvelopesGo::Staged).then(Box::default),
        }
    }

    /// Reads the rest of the unit, and returns its offer and its files. A wait keeps what has been read.
    pub(super) fn finish(
        &mut self,
        round: u32,
        routes: &mut ReceiptRoutes,
        cx: &mut Cx,
    ) -> Step<(Offer, OutgoingFiles)> {
        let read = self.messages.read_through(self.unit.last, routes, cx, |entry, sealed| {
            self.bodies.extend(entry.file());
            if let Some(digest) = &mut self.staged {
                digest.add(&sealed);
            }
            Ok(())
        });
        read.inspect_err(|_| self.messages.read_ahead(cx))?;

        let offered = |body: &BodyRef| OfferedFile { name: body.id, content: body.content };
        let bodies = self.bodies.iter().map(offered).collect();
        let mut offer = Offer { round, need: self.unit.need, bodies, staged: None };
        let mut files: Vec<_> = self.bodies.iter().copied().map(OutgoingFile::Body).collect();
        if let Some(mut digest) = self.staged.take() {
            let envelope_bytes = digest.content.len;
            let mut histories = Vec::new();
            wire::put(&mut histories, &Histories(self.messages.take_histories()));
            digest.add(&histories);
            offer.staged = Some(Staged { file: digest.file(), envelope_bytes });
            let lane = self.messages.lane();
            let staged =
                StagedEnvelopes::new(lane, self.unit.first, envelope_bytes, histories.into());
            files.push(OutgoingFile::Staged(staged));
        }
        // A staged file can be a little longer than the messages are in the log.
        offer.need = Need { bytes: offer.need.bytes.max(offer.total_bytes()), ..offer.need };
        Ok((offer, OutgoingFiles::new(files)))
    }
}
