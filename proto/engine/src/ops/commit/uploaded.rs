//! The bodies that a commit takes from uploads.

use std::collections::BTreeMap;

use waypost_api::{Commit, Error, UploadId};
use waypost_storage::BodyRef;

use crate::clients::{UploadedBody, Uploads};
use crate::cx::Cx;
use crate::io::ClientId;

/// The uploaded bodies, by their messages' indexes in the commit. Most commits have none.
#[derive(Default)]
pub(super) struct Uploaded(BTreeMap<u32, UploadedBody>);

impl Uploaded {
    /// Finds the uploads that `named` lists. An error refuses the whole commit.
    pub(super) fn find(
        commit: &Commit,
        named: &[(u32, UploadId)],
        client: ClientId,
        uploads: &Uploads,
        cx: &mut Cx,
    ) -> Result<Self, Error> {
        let mut found = Self::default();
        let mut messages = commit.sends.iter().flat_map(|sending| &sending.messages).zip(0..);
        for &(index, id) in named {
            let message = messages.find(|(_, at)| *at == index);
            if !message.is_some_and(|(message, _)| message.body.is_empty()) {
                let text = "a commit's uploads must name messages without bodies, in rising order";
                return Err(Error::invalid(text));
            }
            let body = uploads.finished(client, id)?;
            // The message is admitted with its full size, so the file must not count a second time.
            cx.storage.stop_counting_body(body.file.id);
            found.0.insert(index, body);
        }
        Ok(found)
    }

    pub(super) fn get(&self, index: u32) -> Option<&UploadedBody> {
        self.0.get(&index)
    }

    /// The files of the messages whose indexes lie in `indexes`, with those indexes.
    pub(super) fn files_in(
        &self,
        indexes: std::ops::Range<u32>,
    ) -> impl Iterator<Item = (u32, BodyRef)> {
        self.0.range(indexes).map(|(index, body)| (*index, body.file))
    }
}
