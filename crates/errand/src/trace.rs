//! W3C Trace Context, and whose work the running code does.
//!
//! Operations, runs and a client's calls are `tracing` spans of the target `errand::trace`. With the `opentelemetry`
//! feature and a `tracing-opentelemetry` layer they take their places in the caller's trace. Without them, the
//! caller's context is passed on as it came.

use std::sync::Arc;

use errand_model::{ContextId, TaskId};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use tracing::Span;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
/// The least that the standard asks to have passed on.
const STATE_BYTES: usize = 512;

/// A place in a trace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceContext {
    traceparent: Arc<str>,
    tracestate: Option<Arc<str>>,
}

/// What a piece of a server's work is for. A log can add it to every line.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Work {
    /// The caller, unless it is anonymous.
    pub caller: Option<Arc<str>>,
    /// The task and its conversation, during a run.
    pub task: Option<(TaskId, ContextId)>,
    /// Its place in a trace.
    pub trace: Option<TraceContext>,
}

tokio::task_local! {
    static WORK: Work;
}

impl Work {
    /// That of the operation or the run that is being polled.
    pub fn current() -> Option<Self> {
        WORK.try_with(Self::clone).ok()
    }

    /// Makes this the current one for `future`, as a task that a run spawns needs.
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        WORK.scope(self, future)
    }
}

impl TraceContext {
    /// Reads `traceparent` and `tracestate`, unless the first is missing, repeated or malformed.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let mut parents = headers.get_all(TRACEPARENT).into_iter();
        let parent = parents.next().filter(|_| parents.next().is_none())?.to_str().ok()?;
        // A later version may add fields, and is read as far as this one goes.
        let fields: Vec<_> = parent.trim().splitn(5, '-').collect();
        let (&[version, trace, span, flags], later) = fields.split_first_chunk()?;
        let is_hex = |(field, length): (&str, usize)| {
            field.len() == length && field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let is_valid = [(version, 2), (trace, 32), (span, 16), (flags, 2)].into_iter().all(is_hex)
            && version != "ff"
            && (version != "00" || later.is_empty())
            && [trace, span].iter().all(|id| id.bytes().any(|digit| digit != b'0'));
        let state: Vec<_> = headers.get_all(TRACESTATE).iter().filter_map(|list| list.to_str().ok()).collect();
        is_valid.then(|| Self::new(format!("00-{trace}-{span}-{flags}"), &state.join(",")))
    }

    fn new(traceparent: String, state: &str) -> Self {
        // Only whole members can be dropped, and the last are the oldest.
        let end = if state.len() > STATE_BYTES {
            state.get(..=STATE_BYTES).and_then(|fits| fits.rfind(','))
        } else {
            Some(state.len())
        };
        Self { traceparent: traceparent.into(), tracestate: end.filter(|end| *end > 0).map(|end| state[..end].into()) }
    }

    /// Where the running code is: in the current OpenTelemetry span, or else in the current [`Work`].
    pub fn current() -> Option<Self> {
        #[cfg(feature = "opentelemetry")]
        if let Some(own) = Self::of(&Span::current()) {
            return Some(own);
        }
        WORK.try_with(|work| work.trace.clone()).ok().flatten()
    }

    /// The value of the `traceparent` header.
    pub fn traceparent(&self) -> &str {
        &self.traceparent
    }

    /// The value of the `tracestate` header.
    pub fn tracestate(&self) -> Option<&str> {
        self.tracestate.as_deref()
    }

    /// The trace's id, in hex.
    pub fn trace_id(&self) -> &str {
        self.traceparent.get(3..35).unwrap_or_default()
    }

    /// The headers for a call that is made from here.
    pub fn headers(&self) -> HeaderMap {
        let values = [(TRACEPARENT, Some(self.traceparent())), (TRACESTATE, self.tracestate())];
        values.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::from_str(value?).ok()?))).collect()
    }

    /// Makes a new span the child of `parent`, and gives the context for what is done within it.
    pub(crate) fn enter(span: &Span, parent: Option<Self>) -> Option<Self> {
        #[cfg(feature = "opentelemetry")]
        if !span.is_disabled() {
            use tracing_opentelemetry::OpenTelemetrySpanExt;

            _ = parent.as_ref().and_then(Self::to_remote).map(|remote| span.set_parent(remote));
            return Self::of(span).or(parent);
        }
        _ = span;
        parent
    }
}

#[cfg(feature = "opentelemetry")]
impl TraceContext {
    fn of(span: &Span) -> Option<Self> {
        use opentelemetry::trace::TraceContextExt;
        use tracing_opentelemetry::OpenTelemetrySpanExt;

        let own = Some(span).filter(|span| !span.is_disabled())?.context().span().span_context().clone();
        let parent = || format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), own.trace_flags());
        own.is_valid().then(|| Self::new(parent(), &own.trace_state().header()))
    }

    fn to_remote(&self) -> Option<opentelemetry::Context> {
        use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};

        let remote = SpanContext::new(
            TraceId::from_hex(self.trace_id()).ok()?,
            SpanId::from_hex(self.traceparent.get(36..52)?).ok()?,
            TraceFlags::new(u8::from_str_radix(self.traceparent.get(53..)?, 16).ok()?),
            true,
            self.tracestate().and_then(|state| state.parse().ok()).unwrap_or_default(),
        );
        Some(opentelemetry::Context::new().with_remote_span_context(remote))
    }
}

/// Marks a span that has the fields for it as failed. An error's message can quote content, so it is left out.
pub(crate) fn record_failure(span: &Span, reason: &str) {
    span.record("otel.status_code", "error").record("error.type", reason);
}
