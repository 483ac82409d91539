//! The model's types to and from the generated ones, field by field.

use std::{collections::BTreeMap, fmt::Display};

use bytes::Bytes;
use errand_model::*;

use super::{Protobuf, json, pb};

/// A value whose generated form is `P`.
pub(crate) trait Wire<P>: Sized {
    fn to_wire(self) -> P;
    fn from_wire(wire: P) -> Result<Self, Flaw>;
}

/// What is wrong with a value. It gathers its path on the way out.
#[derive(Debug)]
pub(crate) struct Flaw {
    kind: ErrorKind,
    path: String,
    problem: String,
}

impl Flaw {
    pub fn new(problem: impl Display) -> Self {
        Self { kind: ErrorKind::InvalidParams, path: String::new(), problem: problem.to_string() }
    }

    pub fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Fields go by their JSON names, so that an error is the same on every binding.
    fn within(self, field: &str) -> Self {
        let mut words = field.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        let name = words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..]);
        let dot = if self.path.is_empty() || self.path.starts_with('[') { "" } else { "." };
        Self { path: format!("{name}{dot}{}", self.path), ..self }
    }
}

impl From<Flaw> for Error {
    fn from(Flaw { kind, path, problem }: Flaw) -> Self {
        Self::new(kind, format!("{path}: {problem}")).with_field(path)
    }
}

/// Declares a conversion by its two directions.
macro_rules! wire {
    ($(impl $(<$t:ident, $p:ident>)? for $model:ty as $wire:ty { |$value:pat_param| $to:expr, |$from:pat_param| $back:expr $(,)? })*) => {$(
        impl $(<$t: Wire<$p>, $p>)? Wire<$wire> for $model {
            fn to_wire(self) -> $wire {
                let $value = self;
                $to
            }

            fn from_wire($from: $wire) -> Result<Self, Flaw> {
                $back
            }
        }
    )*};
}

wire! {
    impl for bool as bool { |flag| flag, |flag| Ok(flag) }
    impl for i32 as i32 { |number| number, |number| Ok(number) }
    impl for Json as Bytes { |data| json::to_value(&data), |bytes| json::from_value(bytes) }
    impl for Metadata as Bytes {
        |metadata| json::to_struct(metadata.as_json()),
        |bytes| json::from_struct(bytes)?.try_into().map_err(Flaw::new),
    }
    impl for Timestamp as prost_types::Timestamp {
        |time| {
            let (seconds, nanos) = (time.as_nanos().div_euclid(1_000_000_000), time.as_nanos().rem_euclid(1_000_000_000));
            prost_types::Timestamp { seconds: seconds as i64, nanos: nanos as i32 }
        },
        |time| Ok(Self::from_nanos(i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos))),
    }
    impl for Role as i32 { |role| role as i32, |number| Self::from_number(number.into()).ok_or_else(|| Flaw::new("is not a role")) }
    impl for TaskState as i32 {
        |state| state as i32,
        |number| Self::from_number(number.into()).ok_or_else(|| Flaw::new("is not a state")),
    }
    impl for Option<TaskState> as i32 {
        |state| state.unwrap_or_default().to_wire(),
        |number| (number != 0).then(|| TaskState::from_wire(number)).transpose(),
    }
    impl for Vec<String> as pb::StringList { |list| pb::StringList { list }, |strings| Ok(strings.list) }
    impl<T, P> for Option<T> as Option<P> { |value| value.map(T::to_wire), |wire| wire.map(T::from_wire).transpose() }
    impl<T, P> for Vec<T> as Vec<P> {
        |values| values.into_iter().map(T::to_wire).collect(),
        |wire| (0..).zip(wire).map(|(at, item)| T::from_wire(item).map_err(|flaw| flaw.within(&format!("[{at}]")))).collect(),
    }
    impl<T, P> for BTreeMap<String, T> as BTreeMap<String, P> {
        |map| map.into_iter().map(|(key, value)| (key, value.to_wire())).collect(),
        |wire| wire.into_iter().map(|(key, value)| Ok((key, T::from_wire(value)?))).collect(),
    }
}

/// In proto3 an empty string is an absent one.
macro_rules! strings {
    ($($model:ty),*) => {$(wire! {
        impl for $model as String { |text| text.into(), |text| Ok(text.into()) }
        impl for Option<$model> as String {
            |text| text.unwrap_or_default().into(),
            |text| Ok((!text.is_empty()).then(|| text.into())),
        }
    })*};
}

strings!(String, Secret, TaskId, ContextId, MessageId, ArtifactId);

/// A message that the model always has is one that the wire may leave out.
macro_rules! whole_message {
    ($name:ident) => {
        impl Protobuf for $name {
            type Generated = pb::$name;
        }

        wire! {
            impl for $name as Option<pb::$name> { |value| Some(value.to_wire()), |wire| Self::from_wire(wire.unwrap_or_default()) }
        }
    };
}

macro_rules! messages {
    ($($name:ident { $($field:ident),* })*) => {$(
        whole_message!($name);
        wire! {
            impl for $name as pb::$name {
                |value| pb::$name { $($field: value.$field.to_wire()),* },
                |wire| Ok(Self { $($field: Wire::from_wire(wire.$field).map_err(|flaw| flaw.within(stringify!($field)))?),* }),
            }
        }
    )*};
}

messages! {
    Message { message_id, context_id, task_id, role, parts, metadata, extensions, reference_task_ids }
    Task { id, context_id, status, artifacts, history, metadata }
    TaskStatus { state, message, timestamp }
    Artifact { artifact_id, name, description, parts, metadata, extensions }
    TaskStatusUpdateEvent { task_id, context_id, status, metadata }
    TaskArtifactUpdateEvent { task_id, context_id, artifact, append, last_chunk, metadata }
    SendMessageRequest { tenant, message, configuration, metadata }
    SendMessageConfiguration { accepted_output_modes, task_push_notification_config, history_length, return_immediately }
    GetTaskRequest { tenant, id, history_length }
    ListTasksRequest {
        tenant, context_id, status, page_size, page_token, history_length, status_timestamp_after, include_artifacts
    }
    ListTasksResponse { tasks, next_page_token, page_size, total_size }
    CancelTaskRequest { tenant, id, metadata }
    SubscribeToTaskRequest { tenant, id }
    GetExtendedAgentCardRequest { tenant }
    TaskPushNotificationConfig { tenant, id, task_id, url, token, authentication }
    AuthenticationInfo { scheme, credentials }
    GetTaskPushNotificationConfigRequest { tenant, task_id, id }
    ListTaskPushNotificationConfigsRequest { tenant, task_id, page_size, page_token }
    ListTaskPushNotificationConfigsResponse { configs, next_page_token }
    AgentCard {
        name, description, supported_interfaces, provider, version, documentation_url, capabilities, security_schemes,
        security_requirements, default_input_modes, default_output_modes, skills, signatures, icon_url
    }
    AgentInterface { url, protocol_binding, tenant, protocol_version }
    AgentProvider { url, organization }
    AgentCapabilities { streaming, push_notifications, extensions, extended_agent_card }
    AgentExtension { uri, description, required, params }
    AgentSkill { id, name, description, tags, examples, input_modes, output_modes, security_requirements }
    AgentCardSignature { protected, signature, header }
    SecurityRequirement { schemes }
    ApiKeySecurityScheme { description, location, name }
    HttpAuthSecurityScheme { description, scheme, bearer_format }
    OAuth2SecurityScheme { description, flows, oauth2_metadata_url }
    OpenIdConnectSecurityScheme { description, open_id_connect_url }
    MutualTlsSecurityScheme { description }
    AuthorizationCodeOAuthFlow { authorization_url, token_url, refresh_url, scopes, pkce_required }
    ClientCredentialsOAuthFlow { token_url, refresh_url, scopes }
    ImplicitOAuthFlow { authorization_url, refresh_url, scopes }
    PasswordOAuthFlow { token_url, refresh_url, scopes }
    DeviceCodeOAuthFlow { device_authorization_url, token_url, refresh_url, scopes }
}

/// Each line gives the oneof's field and generated enum, the cases, and what an empty one reads as.
macro_rules! oneofs {
    ($($name:ident.$field:ident: $module:ident::$oneof:ident { $($case:ident = $wire:ident),* } else $empty:expr;)*) => {$(
        whole_message!($name);
        wire! {
            impl for $name as pb::$name {
                |value| pb::$name {
                    #[allow(unreachable_patterns, reason = "only some have an unknown case")]
                    $field: match value { $($name::$case(case) => Some(pb::$module::$oneof::$wire(case.to_wire())),)* _ => None },
                },
                |wire| match wire.$field {
                    $(Some(pb::$module::$oneof::$wire(case)) => Wire::from_wire(case).map(Self::$case),)*
                    None => $empty,
                },
            }
        }
    )*};
}

oneofs! {
    SendMessageResponse.payload: send_message_response::Payload { Task = Task, Message = Message }
        else Err(Flaw::new("is empty").within("payload"));
    StreamResponse.payload: stream_response::Payload {
        Task = Task, Message = Message, StatusUpdate = StatusUpdate, ArtifactUpdate = ArtifactUpdate
    } else Err(Flaw::new("is empty").within("payload"));
    SecurityScheme.scheme: security_scheme::Scheme {
        ApiKey = ApiKeySecurityScheme, Http = HttpAuthSecurityScheme, OAuth2 = Oauth2SecurityScheme,
        OpenIdConnect = OpenIdConnectSecurityScheme, MutualTls = MtlsSecurityScheme
    } else Ok(Self::Unknown);
    OAuthFlows.flow: o_auth_flows::Flow {
        AuthorizationCode = AuthorizationCode, ClientCredentials = ClientCredentials, Implicit = Implicit,
        Password = Password, DeviceCode = DeviceCode
    } else Ok(Self::Unknown);
}

impl Wire<pb::Part> for Part {
    fn to_wire(self) -> pb::Part {
        let content = Some(match self.content {
            Content::Text(text) => pb::part::Content::Text(text),
            Content::Raw(bytes) => pb::part::Content::Raw(bytes),
            Content::Url(url) => pb::part::Content::Url(url),
            Content::Data(data) => pb::part::Content::Data(data.to_wire()),
        });
        let (filename, media_type) = (self.filename.to_wire(), self.media_type.to_wire());
        pb::Part { content, metadata: self.metadata.to_wire(), filename, media_type }
    }

    fn from_wire(wire: pb::Part) -> Result<Self, Flaw> {
        let content = match wire.content {
            Some(pb::part::Content::Text(text)) => Content::Text(text),
            Some(pb::part::Content::Raw(bytes)) => Content::Raw(bytes),
            Some(pb::part::Content::Url(url)) => Content::Url(url),
            Some(pb::part::Content::Data(data)) => {
                Content::Data(Json::from_wire(data).map_err(|flaw| flaw.within("data"))?)
            }
            None => return Err(Flaw::new("exactly one of `text`, `raw`, `url`, `data` must be set")),
        };
        let metadata = Wire::from_wire(wire.metadata).map_err(|flaw| flaw.within("metadata"))?;
        Ok(Self {
            content,
            metadata,
            filename: Wire::from_wire(wire.filename)?,
            media_type: Wire::from_wire(wire.media_type)?,
        })
    }
}
