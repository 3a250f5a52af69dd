//! Uploads the large bodies of a commit, one request at a time, and then makes the commit.

use std::collections::VecDeque;

use bytes::Bytes;
use waypost_api::{Command, Commit, Destination, Error, Reply, UploadCommit, UploadId};

use super::Scene;
use super::ledger::Effects;
use super::program::Line;

pub(super) struct Uploader {
    commit: UploadCommit,
    effects: Effects,
    numbered: bool,
    /// The bodies that are not finished, each with its message's index and destination.
    bodies: VecDeque<(u32, Destination, Bytes)>,
    /// The upload of the first of `bodies`, which holds only the bytes that are still to be sent.
    current: Option<UploadId>,
}

impl Uploader {
    /// Takes the bodies of more than `threshold` bytes out of `commit`.
    pub(super) fn new(
        mut commit: Commit,
        effects: Effects,
        numbered: bool,
        threshold: u64,
    ) -> Self {
        let (mut bodies, mut indexes) = (VecDeque::new(), 0..);
        for sending in &mut commit.sends {
            for (message, index) in sending.messages.iter_mut().zip(&mut indexes) {
                if message.body.len() as u64 > threshold {
                    bodies.push_back((
                        index,
                        sending.to.clone(),
                        std::mem::take(&mut message.body),
                    ));
                }
            }
        }
        let commit = UploadCommit { commit, uploads: Vec::new() };
        Self { commit, effects, numbered, bodies, current: None }
    }

    /// Makes the next request, and returns itself unless that was the commit.
    pub(super) fn advance(mut self, line: &mut Line, scene: &mut Scene) -> Option<Self> {
        let Some((_, to, body)) = self.bodies.front_mut() else {
            line.commit_uploads(scene, self.commit, self.effects, self.numbered);
            return None;
        };
        let command = match self.current {
            None => {
                let size = scene.random.bool().then_some(body.len() as u64);
                Command::BeginUpload { to: to.clone(), size }
            }
            Some(upload) if body.is_empty() => Command::FinishUpload(upload),
            Some(upload) => {
                let most = (2 * body.len()).min(1 << 20);
                let piece = scene.random.usize(1..=most).min(body.len());
                Command::AppendUpload { upload, bytes: body.split_to(piece) }
            }
        };
        line.ask(scene, command);
        Some(self)
    }

    /// Takes the answer to the last request, and goes on as [`Self::advance`] does.
    pub(super) fn answered(
        mut self,
        line: &mut Line,
        scene: &mut Scene,
        answer: Result<Reply, Error>,
    ) -> Option<Self> {
        match answer {
            Ok(Reply::Upload(upload)) => self.current = Some(upload),
            Ok(Reply::Count(_)) => {
                let (index, ..) = self.bodies.pop_front().expect("a body was being uploaded");
                self.commit.uploads.extend(self.current.take().map(|upload| (index, upload)));
                scene.ledger.count("bodies uploaded");
            }
            Ok(_) => {}
            // The finished uploads stay until the connection ends.
            Err(refusal) => {
                scene.ledger.count("uploads refused");
                scene.ledger.answer(&self.effects, Some(&Err(refusal)));
                return None;
            }
        }
        self.advance(line, scene)
    }
}
