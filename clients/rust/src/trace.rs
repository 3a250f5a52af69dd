//! W3C trace context, which passes from a caller to the handler and on to the handler's own calls.

use waypost_api::trace::{PARENT, STATE, add_unless_set, is_valid_parent};

use crate::Properties;

tokio::task_local! {
    static CURRENT: Option<TraceContext>;
}

/// The `traceparent` and `tracestate` of a distributed trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    parent: String,
    state: Option<String>,
}

impl TraceContext {
    /// `None` if `traceparent` is malformed: such a header is to be ignored.
    pub fn new(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let parent = traceparent.trim();
        is_valid_parent(parent)
            .then(|| Self { parent: parent.into(), state: tracestate.map(Into::into) })
    }

    /// That of the enclosing [`Self::scope`], or in a handler that of its call.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// The value of the `traceparent` header.
    pub fn traceparent(&self) -> &str {
        &self.parent
    }

    /// The value of the `tracestate` header, if there is one.
    pub fn tracestate(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// The 32 hexadecimal digits that name the trace.
    pub fn trace_id(&self) -> &str {
        &self.parent[3..35]
    }

    /// Calls that `work` makes carry this context.
    pub async fn scope<F: Future>(self, work: F) -> F::Output {
        Self::within(Some(self), work).await
    }

    /// Like [`Self::scope`], for a blocking client.
    pub fn sync_scope<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(Some(self), work)
    }

    pub(crate) fn within<F: Future>(
        context: Option<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> {
        CURRENT.scope(context, work)
    }

    pub(crate) fn of(properties: &Properties) -> Option<Self> {
        let header = |name| properties.headers.get(name).map(String::as_str);
        Self::new(header(PARENT)?, header(STATE))
    }

    /// Adds the current context, unless the caller has set one.
    pub(crate) fn pass_on(properties: &mut Properties) {
        if let Some(current) = Self::current() {
            add_unless_set(properties, current.traceparent(), current.tracestate());
        }
    }
}
