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
    unsaved: Batch<Revocation>,
}

/// Items that wait for the worker, which takes all that have gathered in one job. A fleet that enrols
/// at once then costs one rewrite of a file for each batch, and not one for each machine.
pub(super) struct Batch<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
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
        Self { node, jobs, worker, unsaved: Batch::default() }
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
        self.add_to_batch(&self.unsaved, entries, move |folder, entries| {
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

    /// Adds `items` to `batch`. `job` gets the whole batch, unless an earlier job has taken it.
    pub(super) fn add_to_batch<T: Send + 'static>(
        &self,
        batch: &Batch<T>,
        items: impl IntoIterator<Item = T>,
        job: impl FnOnce(&Folder, Vec<T>) + Send + 'static,
    ) {
        let waiting = batch.0.clone();
        waiting.lock().unwrap_or_else(PoisonError::into_inner).extend(items);
        self.add(move |folder| {
            let all = std::mem::take(&mut *waiting.lock().unwrap_or_else(PoisonError::into_inner));
            if !all.is_empty() {
                job(folder, all);
            }
        });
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
