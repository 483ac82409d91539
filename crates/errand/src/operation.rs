//! The protocol's operations and their results as values, which is what passes between a binding and the code on
//! either side of it.

use std::{fmt, sync::Arc};

use errand_model::{
    AgentCapabilities, AgentCard, CancelTaskRequest, DeleteTaskPushNotificationConfigRequest, Error, ErrorKind,
    GetExtendedAgentCardRequest, GetTaskPushNotificationConfigRequest, GetTaskRequest, Json,
    ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse, ListTasksRequest,
    ListTasksResponse, Metadata, SendMessageRequest, SendMessageResponse, StreamResponse, SubscribeToTaskRequest, Task,
    TaskPushNotificationConfig,
};
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderName};
use serde::Serialize;

// The service parameters (§3.2.6), and the header that resumes a stream.
pub(crate) const VERSION_HEADER: HeaderName = HeaderName::from_static("a2a-version");
pub(crate) const EXTENSIONS_HEADER: HeaderName = HeaderName::from_static("a2a-extensions");
pub(crate) const OLD_EXTENSIONS_HEADER: HeaderName = HeaderName::from_static("x-a2a-extensions");
pub(crate) const API_KEY_HEADER: HeaderName = HeaderName::from_static("x-api-key");
pub(crate) const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// The extension by which a card declares that a message sent again is recognised, and for how long.
pub(crate) const REPEATS_EXTENSION: &str = "urn:errand:extension:repeats:v1";

/// A server that forgets at a restart has an `instance` in that extension. A resend names it in this header, so that
/// a later instance can refuse the message instead of running it again.
pub(crate) const RESENT_TO: HeaderName = HeaderName::from_static("errand-resent-to");

pub(crate) const JSON: &str = "application/json";
#[cfg(feature = "server")]
pub(crate) const A2A_JSON: &str = "application/a2a+json";
pub(crate) const EVENT_STREAM: &str = "text/event-stream";

/// One call, as a binding carries it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// What to do.
    pub operation: Operation,
    /// The service parameters, which the standard bindings send as headers. `A2A-Version` must be among them.
    pub parameters: HeaderMap,
}

impl Call {
    /// A call with these service parameters.
    pub fn new(operation: Operation, parameters: HeaderMap) -> Self {
        Self { operation, parameters }
    }
}

/// The result of a [`Call`].
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Reply {
    /// Of SendMessage.
    Sent(SendMessageResponse),
    /// Of GetTask and CancelTask.
    Task(Task),
    /// Of ListTasks.
    Page(ListTasksResponse),
    /// Of CreateTaskPushNotificationConfig and GetTaskPushNotificationConfig.
    PushConfig(TaskPushNotificationConfig),
    /// Of ListTaskPushNotificationConfigs.
    PushConfigs(ListTaskPushNotificationConfigsResponse),
    /// Of DeleteTaskPushNotificationConfig.
    Nothing,
    /// Of GetExtendedAgentCard.
    Card(AgentCard),
    /// Of an extension's method.
    Json(Json),
    /// Of SendStreamingMessage and SubscribeToTask. Nothing follows an error.
    Stream(BoxStream<'static, Result<Event, Error>>),
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sent(sent) => sent.fmt(f),
            Self::Task(task) => task.fmt(f),
            Self::Page(page) => page.fmt(f),
            Self::PushConfig(config) => config.fmt(f),
            Self::PushConfigs(configs) => configs.fmt(f),
            Self::Nothing => f.write_str("Nothing"),
            Self::Card(card) => card.fmt(f),
            Self::Json(json) => json.fmt(f),
            Self::Stream(_) => f.write_str("Stream(..)"),
        }
    }
}

/// One event of a stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// What to send as `Last-Event-ID` to resume after it, if the binding has such ids.
    pub id: Option<Arc<str>>,
    /// The event.
    pub value: StreamResponse,
}

impl Event {
    /// An event, with its id if it has one.
    pub fn new(id: Option<Arc<str>>, value: StreamResponse) -> Self {
        Self { id, value }
    }
}

/// It encodes as the operation's result. A stream has none.
impl Serialize for Reply {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Sent(sent) => sent.serialize(serializer),
            Self::Task(task) => task.serialize(serializer),
            Self::Page(page) => page.serialize(serializer),
            Self::PushConfig(config) => config.serialize(serializer),
            Self::PushConfigs(configs) => configs.serialize(serializer),
            Self::Card(card) => card.serialize(serializer),
            Self::Json(json) => json.serialize(serializer),
            Self::Nothing | Self::Stream(_) => serde_json::Map::new().serialize(serializer),
        }
    }
}

/// A call of a method that an extension adds. It encodes as its parameters, with the `tenant` among them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MethodCall {
    /// Selects one of several agents behind an endpoint.
    pub tenant: Option<String>,
    /// The method's name.
    pub method: String,
    /// Its parameters.
    pub params: Metadata,
}

impl MethodCall {
    /// Decodes the parameters, which must be a JSON object.
    pub fn from_json(method: &str, params: &str) -> Result<Self, Error> {
        let params: Metadata = errand_model::from_json(params)?;
        Ok(Self { tenant: params.get("tenant"), method: method.into(), params })
    }
}

impl Serialize for MethodCall {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.tenant
            .iter()
            .fold(self.params.clone(), |params, tenant| params.with("tenant", tenant))
            .serialize(serializer)
    }
}

macro_rules! operations {
    ($($name:ident($params:ty),)*) => {
        /// An operation with its parameters. It encodes as the parameters alone.
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum Operation { $(#[doc = concat!(stringify!($name), ".")] $name($params),)* /** A method that an extension adds. */ Extension(MethodCall) }

        impl Operation {
            /// The method's name in JSON-RPC and gRPC.
            pub fn method(&self) -> &str {
                match self { $(Self::$name(_) => stringify!($name),)* Self::Extension(call) => &call.method }
            }

            /// The same, unless it is an extension's.
            #[cfg(feature = "server")]
            pub(crate) fn standard_method(&self) -> Option<&'static str> {
                match self { $(Self::$name(_) => Some(stringify!($name)),)* Self::Extension(_) => None }
            }

            /// Decodes the parameters of `method` from JSON.
            pub fn from_json(method: &str, params: &str) -> Result<Self, Error> {
                match method {
                    $(stringify!($name) => errand_model::from_json(params).map(Self::$name),)*
                    _ => Err(unserved(method)),
                }
            }

            /// Decodes the parameters of a standard `method` as a JSON object's next value.
            #[cfg(feature = "server")]
            pub(crate) fn from_member<'de, A: serde::de::MapAccess<'de>>(method: &str, object: &mut A) -> Option<Box<Self>> {
                match method {
                    $(stringify!($name) => Some(Self::$name(object.next_value().ok()?).into()),)*
                    _ => None,
                }
            }

            #[cfg(all(feature = "grpc", feature = "server"))]
            pub(crate) fn from_protobuf(method: &str, params: bytes::Bytes) -> Result<Self, Error> {
                match method {
                    $(stringify!($name) => crate::grpc::Protobuf::from_protobuf(params).map(Self::$name),)*
                    _ => Err(unserved(method)),
                }
            }

            #[cfg(all(feature = "grpc", feature = "client"))]
            pub(crate) fn into_protobuf(self) -> bytes::Bytes {
                match self {
                    $(Self::$name(params) => crate::grpc::Protobuf::to_protobuf(params),)*
                    Self::Extension(call) => crate::grpc::write_value(Json::new(&call).expect("it is JSON already")),
                }
            }

            #[cfg(feature = "server")]
            pub(crate) fn validate(&self) -> Result<(), Error> {
                match self {
                    $(Self::$name(params) => errand_model::Validate::validate(params),)*
                    Self::Extension(_) => Ok(()),
                }
            }

            pub(crate) fn tenant(&mut self) -> &mut Option<String> {
                match self { $(Self::$name(params) => &mut params.tenant,)* Self::Extension(call) => &mut call.tenant }
            }
        }
    };
}

operations! {
    SendMessage(SendMessageRequest),
    SendStreamingMessage(SendMessageRequest),
    GetTask(GetTaskRequest),
    ListTasks(ListTasksRequest),
    CancelTask(CancelTaskRequest),
    SubscribeToTask(SubscribeToTaskRequest),
    CreateTaskPushNotificationConfig(TaskPushNotificationConfig),
    GetTaskPushNotificationConfig(GetTaskPushNotificationConfigRequest),
    ListTaskPushNotificationConfigs(ListTaskPushNotificationConfigsRequest),
    DeleteTaskPushNotificationConfig(DeleteTaskPushNotificationConfigRequest),
    GetExtendedAgentCard(GetExtendedAgentCardRequest),
}

impl Operation {
    /// Whether the reply is a stream.
    pub fn streams(&self) -> bool {
        matches!(self, Self::SendStreamingMessage(_) | Self::SubscribeToTask(_))
    }

    /// Refuses what a card does not offer to a call with these extensions (§3.3.4).
    pub(crate) fn check_offered(&self, capabilities: &AgentCapabilities, extensions: &[String]) -> Result<(), Error> {
        let missing = capabilities.extensions.iter().find(|own| own.required && !extensions.contains(&own.uri));
        let (kind, lack) = match (missing, self) {
            (Some(missing), _) => {
                let message = format!("The agent's card requires the extension {} (A2A-Extensions)", missing.uri);
                return Err(Error::new(ErrorKind::ExtensionSupportRequired, message));
            }
            (_, Self::GetExtendedAgentCard(_)) if capabilities.extended_agent_card != Some(true) => {
                (ErrorKind::UnsupportedOperation, "has no extended card")
            }
            _ if self.streams() && capabilities.streaming != Some(true) => {
                (ErrorKind::UnsupportedOperation, "does not stream")
            }
            _ if self.is_about_webhooks() && capabilities.push_notifications != Some(true) => {
                (ErrorKind::PushNotificationNotSupported, "sends no push notifications")
            }
            _ => return Ok(()),
        };
        Err(Error::new(kind, format!("The agent's card says that it {lack}")))
    }

    fn is_about_webhooks(&self) -> bool {
        match self {
            Self::SendMessage(own) | Self::SendStreamingMessage(own) => {
                own.configuration.task_push_notification_config.is_some()
            }
            Self::CreateTaskPushNotificationConfig(_) | Self::GetTaskPushNotificationConfig(_) => true,
            Self::ListTaskPushNotificationConfigs(_) | Self::DeleteTaskPushNotificationConfig(_) => true,
            _ => false,
        }
    }
}

/// The error for a method that is not an [`Operation`].
pub(crate) fn unserved(method: &str) -> Error {
    use errand_model::{ErrorKind::*, v0_3::METHODS};
    match METHODS.iter().find(|(new, old)| [*new, *old].contains(&method)) {
        Some((new, old)) if *old == method => {
            Error::new(MethodNotFound, format!("{old} is A2A 0.3's name for {new}; call it without A2A-Version: 1.0"))
        }
        _ => Error::new(MethodNotFound, format!("There is no method {method:?}")),
    }
}
