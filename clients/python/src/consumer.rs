//! The Rust consumer, turned inside out: Python pulls the calls of its handler as jobs.
//!
//! A consumer with several handlers runs on the process's runtime. One with a single handler has
//! nothing to do while that handler runs, so it gets a runtime without a thread, which Python's own
//! thread drives between messages. That saves two switches of thread for each message.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{self, JoinError};
use tokio_util::sync::{CancellationToken, DropGuard};
use waypost_client::{Address, Client, ConsumeOptions, Error, Handled, Result, Verdict};

use crate::delivery::Delivery;
use crate::lease::verdict;
use crate::operation::Operation;
use crate::outgoing::Outgoing;
use crate::process::{Process, ProcessLocal};

#[pyclass(frozen, module = "waypost._native")]
pub(crate) struct Consumer(ProcessLocal<Running>);

struct Running {
    /// Set if there is a single handler.
    own_runtime: Option<Arc<Runtime>>,
    jobs: Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<(Delivery, Job)>>>,
    stop: CancellationToken,
    /// Also stops the consumer, and releases the message of each job that is still open.
    abandon: DropGuard,
    outcome: Shared<BoxFuture<'static, Result<()>>>,
}

impl Consumer {
    pub(crate) fn start(client: Client, queue: Address, options: ConsumeOptions) -> PyResult<Self> {
        let own_runtime = match options.concurrency.get() {
            1 => Some(Arc::new(Builder::new_current_thread().enable_time().build()?)),
            _ => None,
        };
        let abandon = CancellationToken::new();
        let stop = abandon.child_token();
        let (offers, jobs) = mpsc::unbounded_channel();
        let handler = {
            let abandon = abandon.clone();
            move |delivery| {
                let (answer, answered) = oneshot::channel();
                // If Python has gone, the job is dropped, and that releases its message.
                drop(offers.send((Delivery(delivery), Job::new(answer))));
                verdict_of(answered, abandon.clone())
            }
        };
        let stopped = stop.clone().cancelled_owned();
        let consuming = async move { client.consume(queue, options, handler, stopped).await };
        let task = own_runtime.as_deref().unwrap_or(&Process::current()?.runtime).spawn(consuming);
        Ok(Self(ProcessLocal::new(Running {
            own_runtime,
            jobs: Arc::new(jobs.into()),
            stop,
            abandon: abandon.drop_guard(),
            outcome: task.map(flatten).boxed().shared(),
        })))
    }
}

#[pymethods]
impl Consumer {
    /// Gives the next message with its job, or `None` once the consumer has ended.
    fn next_job(&self) -> PyResult<Operation> {
        let running = self.0.get()?;
        if let Some(job) = running.job_at_hand() {
            return Ok(Operation::new(async { Ok(job) }));
        }
        let jobs = running.jobs.clone();
        running.drive(async move { Ok(jobs.lock().await.recv().await) })
    }

    /// Lets no further job begin.
    fn stop(&self) -> PyResult<()> {
        self.0.get()?.stop.cancel();
        Ok(())
    }

    /// Releases every message that has no verdict. The operation ends when the node has them all,
    /// and fails if the consumer did.
    fn finish(&self) -> PyResult<Operation> {
        let running = self.0.get()?;
        running.abandon.token().cancel();
        running.drive(running.outcome.clone())
    }
}

impl Running {
    /// Runs a single handler's consumer on this thread, for as long as it need not wait.
    fn job_at_hand(&self) -> Option<(Delivery, Job)> {
        let mut jobs = self.jobs.try_lock().ok()?;
        self.own_runtime.as_ref()?.block_on(task::yield_now());
        jobs.try_recv().ok()
    }

    /// Keeps the consumer running until `future` ends.
    fn drive<T>(
        &self,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> PyResult<Operation>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let Some(own) = self.own_runtime.clone() else { return Ok(Operation::new(future)) };
        let driving = Process::current()?.runtime.spawn_blocking(move || own.block_on(future));
        Ok(Operation::new(driving.map(flatten)))
    }
}

async fn verdict_of(answered: oneshot::Receiver<Handled>, abandon: CancellationToken) -> Handled {
    tokio::select! {
        // A verdict that Python gave before it abandoned the consumer must count.
        biased;
        answer = answered => answer.unwrap_or_else(|_| Verdict::Release.into()),
        () = abandon.cancelled() => Verdict::Release.into(),
    }
}

fn flatten<T>(joined: std::result::Result<Result<T>, JoinError>) -> Result<T> {
    joined.map_err(|cause| Error::Unknown(format!("the consumer broke down: {cause}")))?
}

/// One call of the handler.
#[pyclass(frozen, module = "waypost._native")]
pub(crate) struct Job(ProcessLocal<Mutex<Option<oneshot::Sender<Handled>>>>);

impl Job {
    fn new(answer: oneshot::Sender<Handled>) -> Self {
        Self(ProcessLocal::new(Mutex::new(Some(answer))))
    }

    fn answer(&self, handled: Handled) -> PyResult<()> {
        let answer = self.0.lock()?.take();
        let answer = answer.ok_or_else(|| PyRuntimeError::new_err("the job has ended already"))?;
        // A consumer that no longer waits has released the message.
        drop(answer.send(handled));
        Ok(())
    }
}

#[pymethods]
impl Job {
    /// Completes the message, in one transaction with `sends`.
    fn complete(&self, sends: Vec<Bound<'_, Outgoing>>) -> PyResult<()> {
        let add = |handled: Handled, send: &Outgoing| {
            handled.and_send(send.to.clone(), send.message.clone())
        };
        self.answer(sends.iter().map(Bound::get).fold(Handled::complete(), add))
    }

    fn settle(&self, name: &str, error: String) -> PyResult<()> {
        self.answer(match name {
            "unavailable" => Handled::unavailable(error),
            _ => verdict(name, error)?.into(),
        })
    }
}
