//! Large bodies in stories and seeds: uploading them, reading them, and checking their files.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use waypost_api::{
    Command, Commit, Delivery, Error, Message, Reply, Sending, Sent, UploadCommit, UploadId,
};
use waypost_node::store::{Log, NewStore};

use crate::story::expect_reply;
use crate::{Node, World, destination};

const PIECE_BYTES: usize = 3000;

impl World {
    /// Uploads and finishes `body` on the node's usual connection.
    #[track_caller]
    pub fn try_upload(&mut self, node: Node, to: &str, body: &[u8]) -> Result<UploadId, Error> {
        let begin = Command::BeginUpload { to: destination(to), size: Some(body.len() as u64) };
        let upload = expect_reply!(Upload, self.try_call(node, begin)?);
        for piece in body.chunks(PIECE_BYTES) {
            let bytes = Bytes::copy_from_slice(piece);
            self.try_call(node, Command::AppendUpload { upload, bytes })?;
        }
        self.try_call(node, Command::FinishUpload(upload))?;
        Ok(upload)
    }

    /// Sends a message whose body goes into a file.
    #[track_caller]
    pub fn try_send_file(
        &mut self,
        node: Node,
        to: &str,
        mut message: Message,
    ) -> Result<Sent, Error> {
        let upload = self.try_upload(node, to, &std::mem::take(&mut message.body))?;
        let sends = vec![Sending { to: destination(to), messages: vec![message] }];
        let commit = Commit { sends, ..Commit::default() };
        let command = Command::CommitUploads(UploadCommit { commit, uploads: vec![(0, upload)] });
        expect_reply!(Committed, self.try_call(node, command)?).outcome(0)
    }

    /// Reads the whole body of a message in ranges.
    #[track_caller]
    pub fn try_read_body(&mut self, node: Node, message: &Delivery) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while (body.len() as u64) < message.size {
            let read = Command::ReadBody(message.range_from(body.len() as u64));
            body.extend_from_slice(&expect_reply!(Body, self.try_call(node, read)?));
        }
        Ok(body)
    }

    /// The names of the body files on the node's disk.
    pub fn body_files(&self, node: Node) -> BTreeSet<String> {
        self.disk(node).names().into_iter().filter(|name| name.ends_with(".body")).collect()
    }

    /// The names of the body files that the node's log needs, partial ones included.
    #[track_caller]
    pub fn needed_body_files(&self, node: Node) -> BTreeSet<String> {
        let new = NewStore { segment_bytes: self.machine(node).setup.segment_bytes, salt: 0 };
        let opened = Log::open(Arc::new(self.disk(node).copy()), new).and_then(Log::recover);
        let (_, recovered) = opened.expect("the store can be read");
        let files = recovered.body_files();
        let ids = files.referenced().chain(files.partial().keys().copied());
        ids.map(|id| format!("{id}.body")).collect()
    }
}
