//! The work on the node's keys, done in order and off the driver's task.

use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use waypost_api::{Error, MachineName, NodeCommand, Reply, Timestamp};
use waypost_engine::io::{ClientId, Revocation};

use crate::NodeError;
use crate::folder::Folder;
use crate::handle::{Event, Handle, Joined};
use crate::tasks::blocking;
use crate::trust::{self, FolderOrigin, Identity, Invitation};

type Job = Box<dyn FnOnce(&Folder) + Send>;

/// Runs jobs on the key files one at a time, because each reads and rewrites those files.
pub(crate) struct IdentityWorker {
    node: Handle,
    jobs: mpsc::UnboundedSender<Job>,
    worker: JoinHandle<()>,
    /// Revocations for the next write. A fleet that enrols at once brings one for each machine.
    unsaved: Arc<Mutex<Vec<Revocation>>>,
}

impl IdentityWorker {
    pub(crate) fn start(node: Handle, folder: Arc<Folder>) -> Self {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        let worker = tokio::spawn(async move {
            while let Some(job) = queue.recv().await {
                let folder = folder.clone();
                blocking(move || job(&folder)).await;
            }
        });
        Self { node, jobs, worker, unsaved: Arc::default() }
    }

    pub(super) fn command(
        &self,
        command: NodeCommand,
        request: (ClientId, u64),
        now: Timestamp,
        answer: impl FnOnce(Result<Reply, Error>, Vec<Revocation>) + Send + 'static,
    ) {
        let node = self.node.clone();
        self.add(move |folder| match command {
            NodeCommand::Join { invitation, cloned } => {
                match join(folder, &invitation, FolderOrigin::of_flag(cloned), request) {
                    Ok(Some(joined)) => node.tell(Event::Joined(Box::new(joined))),
                    Ok(None) => answer(Ok(Reply::Done), Vec::new()),
                    Err(error) => answer(Err(error.into()), Vec::new()),
                }
            }
            command => match trust::carry_out(folder, command, now) {
                Ok((reply, revoked)) => answer(Ok(reply), revoked),
                Err(error) => answer(Err(error.into()), Vec::new()),
            },
        });
    }

    /// If this fails, the peers tell the node again after its next start.
    pub(super) fn save_revocations(&self, entries: Vec<Revocation>) {
        let tls = self.node.standing.tls();
        let unsaved = self.unsaved.clone();
        unsaved.lock().unwrap_or_else(PoisonError::into_inner).extend(entries);
        self.add(move |folder| {
            let entries =
                std::mem::take(&mut *unsaved.lock().unwrap_or_else(PoisonError::into_inner));
            if entries.is_empty() {
                return;
            }
            if let Err(cause) = trust::revocations::add(folder, &tls.authority, entries) {
                tracing::warn!(%cause, "could not save the list of revoked keys");
            }
        });
    }

    pub(super) fn note_link(&self, peer: MachineName) {
        self.add(move |folder| {
            if let Err(cause) = trust::note_first_link(folder, &peer) {
                tracing::warn!(%cause, "could not note that this node has peers");
            }
        });
    }

    pub(super) fn add(&self, job: impl FnOnce(&Folder) + Send + 'static) {
        // The worker ends only after this sender, or with the runtime.
        let _ = self.jobs.send(Box::new(job));
    }

    /// Returns when the folder is no longer in use here.
    pub(super) async fn finish(self) {
        drop(self.jobs);
        let _ = self.worker.await;
    }
}

/// `None` if the node already has the invitation's identity.
fn join(
    folder: &Folder,
    invitation: &[u8],
    origin: FolderOrigin,
    request: (ClientId, u64),
) -> Result<Option<Joined>, NodeError> {
    let invitation = Invitation::parse(invitation)?;
    let identity = Identity::require(folder.path())?;
    if identity.is_from(&invitation)? {
        return Ok(None);
    }
    let identity = identity.join(folder, &invitation, origin)?;
    let revocations = trust::revocations::load(folder, identity.authority())?;
    let tls = identity.tls()?;
    let claim = trust::claim(folder, &identity, &tls);
    let invited_terms = trust::invited_terms(folder)?;
    Ok(Some(Joined { tls, claim, inviter: identity.inviter, invited_terms, revocations, request }))
}
