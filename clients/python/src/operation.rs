//! A future that Python drives, by blocking or from an event loop.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::process::{Process, ProcessLocal};
use crate::{errors, relay};

/// Makes a Python object of a future's output.
type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

enum State {
    Running(BoxFuture<'static, Output>),
    Done(Output),
    Ended,
}

/// It runs only while a Python thread polls it. So a message is never handed out behind the back
/// of a caller that has been cancelled.
#[pyclass(frozen, module = "waypost._native")]
pub(crate) struct Operation(ProcessLocal<Mutex<State>>);

impl Operation {
    pub(crate) fn new<T>(
        future: impl Future<Output = waypost_client::Result<T>> + Send + 'static,
    ) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let future = future.map(|result| -> Output {
            Box::new(|py| result.map_err(errors::exception)?.into_py_any(py))
        });
        Self(ProcessLocal::new(Mutex::new(State::Running(future.boxed()))))
    }

    fn advance(&self, waker: &Waker) -> PyResult<bool> {
        let mut state = self.0.lock()?;
        if let State::Running(future) = &mut *state {
            let _runtime = Process::current()?.runtime.enter();
            match future.poll_unpin(&mut Context::from_waker(waker)) {
                Poll::Ready(output) => *state = State::Done(output),
                Poll::Pending => return Ok(false),
            }
        }
        Ok(true)
    }
}

#[pymethods]
impl Operation {
    fn is_done(&self) -> PyResult<bool> {
        self.advance(Waker::noop())
    }

    /// Whether it is done. If not, this first waits without the GIL until it is worth asking again,
    /// for at most `milliseconds`. Python then runs its signal handlers before a message is taken.
    fn wait(&self, py: Python<'_>, milliseconds: u64) -> PyResult<bool> {
        let waker = Arc::new(ThreadWaker(thread::current())).into();
        if self.advance(&waker)? {
            return Ok(true);
        }
        py.detach(|| thread::park_timeout(Duration::from_millis(milliseconds)));
        Ok(false)
    }

    /// Whether it is done. If not, the relay reports `token` when it is worth polling again.
    fn poll(&self, token: u64) -> PyResult<bool> {
        self.advance(&relay::waker(token))
    }

    /// Returns or raises the outcome, once.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let state = std::mem::replace(&mut *self.0.lock()?, State::Ended);
        match state {
            State::Done(output) => output(py),
            _ => Err(PyRuntimeError::new_err("the operation has no result")),
        }
    }

    /// Drops the future now, although a traceback may refer to this object for long.
    fn cancel(&self) -> PyResult<()> {
        *self.0.lock()? = State::Ended;
        Ok(())
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
