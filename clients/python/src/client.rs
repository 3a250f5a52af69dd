//! The connection, with an [`Operation`] for each request.

use std::num::NonZeroU16;
use std::path::PathBuf;

use futures_util::future::Shared;
use futures_util::{FutureExt, TryFutureExt};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use waypost_client::api::{Source, Take};
use waypost_client::{
    ConsumeOptions, Destination, Filter, Message, Options, PendingSend, Period, Refusal, location,
    serde_json,
};

use crate::arguments::{self, parse, period};
use crate::consumer::Consumer;
use crate::delivery::Delivery;
use crate::errors::exception;
use crate::lease::Lease;
use crate::operation::Operation;
use crate::outgoing::{Outgoing, Sent};
use crate::process::ProcessLocal;
use crate::transaction::Transaction;

/// The folder of the node that a program uses when it names none.
#[pyfunction]
pub(crate) fn default_data() -> PathBuf {
    location::default_data()
}

#[pyfunction]
pub(crate) fn connect(
    data: PathBuf,
    program: String,
    patience: &Bound<'_, PyAny>,
    in_order: bool,
    express: bool,
) -> PyResult<Operation> {
    let options = Options { program, patience: period(patience)?.into(), in_order, express };
    let connecting = waypost_client::Client::connect_with(data, options);
    Ok(Operation::new(connecting.map_ok(|client| Client(ProcessLocal::new(client)))))
}

#[pyclass(frozen, module = "waypost._native")]
pub(crate) struct Client(ProcessLocal<waypost_client::Client>);

impl Client {
    fn shared(&self) -> PyResult<waypost_client::Client> {
        self.0.get().cloned()
    }
}

#[pymethods]
impl Client {
    #[getter]
    fn machine(&self) -> PyResult<String> {
        Ok(self.0.get()?.machine().to_string())
    }

    /// Queues the message now.
    fn send(&self, outgoing: &Outgoing) -> PyResult<Confirmation> {
        let pending = self.0.get()?.send(&outgoing.to, outgoing.message.clone());
        Ok(Confirmation(ProcessLocal::new(pending.shared())))
    }

    /// Gives an operation that ends when there is room for more sends, or `None` if there is now.
    fn room(&self) -> PyResult<Option<Operation>> {
        if self.0.get()?.ready().now_or_never().is_some() {
            return Ok(None);
        }
        let client = self.shared()?;
        Ok(Some(Operation::new(async move { client.ready().map(Ok).await })))
    }

    /// Gives a `Sent` or an exception for each body. All bodies are read before the first is sent.
    fn send_many(
        &self,
        address: &str,
        bodies: &Bound<'_, PyAny>,
        properties: &Bound<'_, PyDict>,
    ) -> PyResult<Operation> {
        let (client, to): (_, Destination) = (self.shared()?, parse(address)?);
        let template = arguments::template(Some(properties))?;
        let bodies = bodies.try_iter()?.map(|body| arguments::body(&body?));
        let bodies: Vec<Vec<u8>> = bodies.collect::<PyResult<_>>()?;
        Ok(Operation::new(async move {
            let mut pending = Vec::with_capacity(bodies.len());
            for body in bodies {
                client.ready().await;
                pending.push(client.send(&to, Message { body: body.into(), ..template.clone() }));
            }
            let mut results = Vec::with_capacity(pending.len());
            for send in pending {
                results.push(match send.await {
                    Ok(sent) => SendResult::Sent(Sent(sent)),
                    Err(error) => SendResult::Failed(exception(error)),
                });
            }
            Ok(results)
        }))
    }

    fn transaction(&self) -> PyResult<Transaction> {
        Ok(Transaction::new(self.0.get()?.transaction()))
    }

    /// Gives a message with its lease, or `None` after `wait`.
    fn receive(
        &self,
        queue: &str,
        wait: Option<&Bound<'_, PyAny>>,
        correlation_id: Option<String>,
    ) -> PyResult<Operation> {
        let take = Take {
            wait: wait.map_or(Ok(Period::MAX), period)?,
            filter: correlation_id.map_or(Filter::Any, Filter::CorrelationId),
            ..Take::one(parse(queue)?)
        };
        let client = self.shared()?;
        Ok(Operation::new(async move {
            let received = client.take(take).await?.pop();
            Ok(received.map(|received| (Delivery(received.delivery), Lease::new(received.lease))))
        }))
    }

    fn peek(&self, queue: &str, limit: i64) -> PyResult<Operation> {
        let limit = usize::try_from(limit)
            .map_err(|_| PyValueError::new_err(format!("limit must be 0 or more, not {limit}")))?;
        let mut browser = self.0.get()?.browse(Source::Queue(parse(queue)?));
        Ok(Operation::new(async move {
            let mut messages = Vec::new();
            while messages.len() < limit {
                let wanted = u32::try_from(limit - messages.len()).unwrap_or(u32::MAX);
                browser.peek.max = browser.peek.max.min(wanted);
                let page = browser.next_page().await?;
                if page.is_empty() {
                    break;
                }
                messages.extend(page.into_iter().map(Delivery));
            }
            Ok(messages)
        }))
    }

    fn consume(
        &self,
        queue: &str,
        concurrency: i64,
        ordered: bool,
        until_idle: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Consumer> {
        let handlers = u16::try_from(concurrency).ok().and_then(NonZeroU16::new);
        let mut options = ConsumeOptions {
            concurrency: handlers.ok_or_else(|| {
                PyValueError::new_err(format!("concurrency must be 1 to 65535, not {concurrency}"))
            })?,
            until_idle: until_idle.map(period).transpose()?.map(Into::into),
            ..ConsumeOptions::default()
        };
        options.receive.ordered = ordered;
        Consumer::start(self.shared()?, parse(queue)?, options)
    }

    /// `settings` is JSON, as in the HTTP API.
    fn create_queue(&self, name: &str, settings: &str) -> PyResult<Operation> {
        let settings = serde_json::from_str(settings).and_then(serde_json::from_value);
        let settings = settings.map_err(|cause| {
            exception(Refusal::invalid(format!("the queue's settings are wrong: {cause}")))
        })?;
        let (client, name) = (self.shared()?, parse(name)?);
        Ok(Operation::new(async move { client.ensure_queue(name, settings).await }))
    }

    fn flush(&self) -> PyResult<Operation> {
        let client = self.shared()?;
        Ok(Operation::new(async move { client.flush().map(Ok).await }))
    }

    fn close(&self) -> PyResult<Operation> {
        Ok(Operation::new(self.shared()?.close().map(Ok)))
    }
}

/// The answer to a send that is queued. Any number of callers may wait for it.
#[pyclass(frozen, module = "waypost._native")]
pub(crate) struct Confirmation(ProcessLocal<Shared<PendingSend>>);

#[pymethods]
impl Confirmation {
    fn outcome(&self) -> PyResult<Operation> {
        Ok(Operation::new(self.0.get()?.clone().map_ok(Sent)))
    }
}

#[derive(IntoPyObject)]
enum SendResult {
    Sent(Sent),
    Failed(PyErr),
}
