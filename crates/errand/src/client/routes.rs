//! Getting one call through: choosing among the interfaces, and trying again where that is safe.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use errand_model::{
    AgentCard, AgentInterface, Binding, Error, ErrorKind, GetTaskRequest, Metadata, SendMessageResponse, TaskState,
    VERSION, same_version, v0_3,
};
use futures_util::{StreamExt, stream};
use http::HeaderValue;
use tokio::time::Instant;
use tower::{Service, ServiceExt};

use super::{Transport, retry::retrying};
use crate::operation::{
    Call, EXTENSIONS_HEADER, LAST_EVENT_ID, OLD_EXTENSIONS_HEADER, Operation, REPEATS_EXTENSION, RESENT_TO, Reply,
    VERSION_HEADER,
};

/// An agent's usable interfaces, in the card's order.
pub(super) struct Routes {
    pub card: AgentCard,
    pub all: Vec<(AgentInterface, Transport)>,
    /// The one that was last reached.
    pub current: AtomicUsize,
    pub retries: usize,
    pub patience: Duration,
    pub reply_bytes: usize,
    pub settings: super::ClientBuilder,
}

impl Routes {
    pub fn interface(&self) -> &AgentInterface {
        &self.all[self.current.load(Ordering::Relaxed)].0
    }

    pub fn streams(&self) -> bool {
        self.card.capabilities.streaming == Some(true)
    }

    pub async fn call(
        &self,
        mut call: Box<Call>,
        extensions: &[String],
        last_event_id: Option<&str>,
    ) -> Result<Reply, Error> {
        let Call { operation, parameters } = &mut *call;
        operation.check_offered(&self.card.capabilities, extensions)?;
        let header = |text: &str| {
            HeaderValue::from_str(text).map_err(|_| Error::invalid("header", format_args!("cannot hold {text:?}")))
        };
        parameters.extend(last_event_id.map(header).transpose()?.map(|id| (LAST_EVENT_ID, id)));
        parameters.extend(
            (!extensions.is_empty())
                .then(|| header(&extensions.join(",")))
                .transpose()?
                .map(|uris| (EXTENSIONS_HEADER, uris)),
        );
        let (began, reached) = (Instant::now(), AtomicUsize::new(NONE));
        let is_safe = |error: &Error| match &call.operation {
            Operation::SendMessage(request) | Operation::SendStreamingMessage(request)
                if reached.load(Ordering::Relaxed) != NONE =>
            {
                let wait = error.retry_after().unwrap_or_default() + Duration::from_secs(5);
                self.recognises(&request.message.message_id, began.elapsed() + wait)
            }
            // Nothing says that its method can be done twice.
            Operation::Extension(_) => {
                reached.load(Ordering::Relaxed) == NONE || error.kind() == ErrorKind::RateLimited
            }
            Operation::CreateTaskPushNotificationConfig(config) if config.id.is_empty() => {
                reached.load(Ordering::Relaxed) == NONE
            }
            _ => true,
        };
        match (retrying(self.retries, || self.attempt(&call, &reached), is_safe).await, &call.operation) {
            // Not every server returns a task that is canceled twice, and a retry may have made it twice.
            (Err(error), Operation::CancelTask(request)) if error.kind() == ErrorKind::TaskNotCancelable => {
                let get = Operation::GetTask(GetTaskRequest { tenant: request.tenant.clone(), ..(&request.id).into() });
                let get = Box::new(Call { operation: get, parameters: call.parameters.clone() });
                let found = Box::pin(self.attempt(&get, &reached)).await;
                found
                    .ok()
                    .filter(|found| matches!(found, Reply::Task(task) if task.status.state == TaskState::Canceled))
                    .ok_or(error)
            }
            // The last attempt never left, but an earlier one did.
            (Err(error), _) if error.kind() == ErrorKind::Unreachable && reached.load(Ordering::Relaxed) != NONE => {
                Err(Error::new(
                    ErrorKind::Disconnected,
                    format!("{error}, after an attempt that may have taken effect"),
                ))
            }
            (answer, _) => answer,
        }
    }

    /// The terms on which the card says that repeats are recognised, if it does.
    fn repeats(&self) -> Option<&Metadata> {
        self.card.capabilities.extensions.iter().find(|own| own.uri == REPEATS_EXTENSION)?.params.as_ref()
    }

    /// Whether the server numbers a task's events as errand does, which is what its repeats extension rests on. Then a
    /// snapshot and the events after it meet exactly, and a task moves on as soon as it takes a message.
    pub fn is_exact(&self) -> bool {
        self.repeats().is_some()
    }

    /// Whether the card promises to recognise this message when it is sent again after so long.
    pub fn recognises(&self, message_id: &str, after: Duration) -> bool {
        let number = |name| self.repeats()?.get::<f64>(name);
        number("windowSeconds").is_some_and(|window| after.as_secs_f64() < window)
            && number("minIdLength").is_some_and(|shortest| message_id.chars().count() as f64 >= shortest)
    }

    /// Tries each interface until one can be reached, and notes that one in `reached`. A message that may have arrived
    /// stays on its interface, because another could spell it differently and have it taken for a new one.
    async fn attempt(&self, call: &Call, reached: &AtomicUsize) -> Result<Reply, Error> {
        let is_message = matches!(call.operation, Operation::SendMessage(_) | Operation::SendStreamingMessage(_));
        let mut resent_to = None;
        let (first, count) = match reached.load(Ordering::Relaxed) {
            only if only != NONE && is_message => {
                let instance = self.repeats().and_then(|terms| terms.get::<String>("instance")?.parse().ok());
                resent_to = instance;
                (only, 1)
            }
            _ => (self.current.load(Ordering::Relaxed), self.all.len()),
        };
        let mut unreachable = None;
        for at in (first..first + count).map(|at| at % self.all.len()) {
            match self
                .send(at, call, resent_to.clone())
                .await
                .map_err(|error| explain(error, &self.all[at].0, &call.operation))
            {
                Err(error) if error.kind() == ErrorKind::Unreachable => _ = unreachable.get_or_insert(error),
                answer => {
                    reached.store(at, Ordering::Relaxed);
                    self.current.store(at, Ordering::Relaxed);
                    return answer;
                }
            }
        }
        let cause = unreachable.map_or("The agent has no interface".into(), |error| {
            format!("{error}. The agent's card says to call {}", self.all[first].0.url)
        });
        Err(Error::new(ErrorKind::Unreachable, cause))
    }

    /// The call as it goes to one interface.
    fn addressed(mut call: Call, interface: &AgentInterface, resent_to: Option<HeaderValue>) -> Call {
        call.parameters.extend(resent_to.map(|instance| (RESENT_TO, instance)));
        if interface.tenant.is_some() {
            call.operation.tenant().clone_from(&interface.tenant);
        }
        let is_old = same_version(&interface.protocol_version, v0_3::VERSION);
        call.parameters.insert(VERSION_HEADER, HeaderValue::from_static(if is_old { v0_3::VERSION } else { VERSION }));
        let extensions = call.parameters.get(EXTENSIONS_HEADER).filter(|_| is_old).cloned();
        call.parameters.extend(extensions.map(|uris| (OLD_EXTENSIONS_HEADER, uris)));
        call
    }

    async fn send(&self, at: usize, call: &Call, resent_to: Option<HeaderValue>) -> Result<Reply, Error> {
        let (interface, transport) = &self.all[at];
        let is_old = same_version(&interface.protocol_version, v0_3::VERSION);
        // A 0.3 subscription need not open with the task, so its first event could be hours away.
        let opens_at_once = !(is_old && matches!(call.operation, Operation::SubscribeToTask(_)));
        let mut transport = transport.clone();
        match transport.ready().await?.call(Self::addressed(call.clone(), interface, resent_to)).await? {
            // Any JSON object reads as a task, since every field has a default.
            Reply::Task(task) | Reply::Sent(SendMessageResponse::Task(task)) if task.id.is_empty() => {
                Err(Error::new(ErrorKind::InvalidAgentResponse, "The agent answered with a task that has no id"))
            }
            // Some servers refuse a call inside its stream. Reading the first event here makes that a plain refusal.
            Reply::Stream(mut events) => {
                let first = match opens_at_once {
                    true => Some(events.next().await),
                    false => Box::pin(tokio::time::timeout(Duration::from_millis(250), events.next())).await.ok(),
                };
                let cut = || Err(Error::new(ErrorKind::Disconnected, "The stream stopped before its first event"));
                let first = first.map(|first| first.unwrap_or_else(cut)).transpose()?;
                Ok(Reply::Stream(stream::iter(first.map(Ok)).chain(events).boxed()))
            }
            reply => Ok(reply),
        }
    }
}

/// Says what a JSON-RPC server most likely means by not knowing one of the protocol's own methods.
fn explain(error: Error, interface: &AgentInterface, operation: &Operation) -> Error {
    let hint = match operation {
        _ if error.kind() != ErrorKind::MethodNotFound
            || interface.binding() != Some(Binding::JsonRpc)
            || !same_version(&interface.protocol_version, VERSION) =>
        {
            return error;
        }
        Operation::Extension(_) => return error,
        _ if operation.streams() => {
            "Either it does not stream as its card says, or it speaks A2A 0.3 and its card must say protocolVersion 0.3"
        }
        _ => "A server for A2A 0.3 answers a 1.0 call like this; if it is one, its card must say protocolVersion 0.3",
    };
    Error::new(error.kind(), format!("{error}. {hint}"))
}

/// No interface has been reached.
const NONE: usize = usize::MAX;
