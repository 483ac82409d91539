//! 0.3's messages, tasks and events, and their conversions.

use serde::{Deserialize, Serialize};

use super::push::OldPushConfig;
use crate::{encode::Base64, *};

/// 0.3's data is always an object. The official SDKs put any other value under `value`, and set this in the metadata.
const WRAPPED: &str = "data_part_compat";

// Both are in 1.0's order, so that they convert by number.
enumeration! {
    pub enum OldRole {
        Unspecified = "",
        User = "user",
        Agent = "agent",
    }
}

enumeration! {
    pub enum OldState {
        Unknown = "unknown",
        Submitted = "submitted",
        Working = "working",
        Completed = "completed",
        Failed = "failed",
        Canceled = "canceled",
        InputRequired = "input-required",
        Rejected = "rejected",
        AuthRequired = "auth-required",
    }
}

message! {
    pub struct OldRequest {
        message: OldMessage = "message" [required],
        configuration: OldConfiguration = "configuration",
        metadata: Option<Metadata> = "metadata",
    }

    pub struct OldConfiguration {
        accepted_output_modes: Vec<String> = "acceptedOutputModes" [required],
        history_length: Option<i32> = "historyLength" via int32,
        push_notification_config: Option<OldPushConfig> = "pushNotificationConfig",
        blocking: Option<bool> = "blocking",
    }

    pub struct OldMessage {
        kind: String = "kind",
        message_id: MessageId = "messageId" [required],
        context_id: Option<ContextId> = "contextId" via non_default,
        task_id: Option<TaskId> = "taskId" via non_default,
        role: OldRole = "role" [required],
        parts: Vec<OldPart> = "parts" [required],
        metadata: Option<Metadata> = "metadata",
        extensions: Vec<String> = "extensions",
        reference_task_ids: Vec<TaskId> = "referenceTaskIds",
    }

    struct PartFields {
        kind: String = "kind",
        text: Option<String> = "text",
        file: Option<OldFile> = "file",
        data: Option<Json> = "data",
        metadata: Option<Metadata> = "metadata",
    }

    struct OldFile {
        bytes: Option<Base64> = "bytes",
        uri: Option<String> = "uri",
        name: Option<String> = "name" via non_default,
        mime_type: Option<String> = "mimeType" via non_default,
    }

    pub struct OldStatus {
        state: OldState = "state" [required],
        message: Option<OldMessage> = "message",
        timestamp: Option<Timestamp> = "timestamp",
    }

    pub struct OldArtifact {
        artifact_id: ArtifactId = "artifactId" [required],
        name: Option<String> = "name" via non_default,
        description: Option<String> = "description" via non_default,
        parts: Vec<OldPart> = "parts" [required],
        metadata: Option<Metadata> = "metadata",
        extensions: Vec<String> = "extensions",
    }

    /// The fields of all four kinds of result.
    pub struct OldEvent {
        kind: String = "kind",
        id: Option<TaskId> = "id",
        message_id: Option<MessageId> = "messageId",
        task_id: Option<TaskId> = "taskId",
        context_id: ContextId = "contextId",
        status: Option<OldStatus> = "status",
        is_final: Option<bool> = "final",
        artifacts: Vec<OldArtifact> = "artifacts",
        history: Vec<OldMessage> = "history",
        artifact: Option<OldArtifact> = "artifact",
        append: bool = "append",
        last_chunk: bool = "lastChunk",
        role: OldRole = "role",
        parts: Vec<OldPart> = "parts",
        extensions: Vec<String> = "extensions",
        reference_task_ids: Vec<TaskId> = "referenceTaskIds",
        metadata: Option<Metadata> = "metadata",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "PartFields", into = "PartFields")]
pub struct OldPart(Part);

#[derive(Serialize, Deserialize)]
struct Wrapped {
    value: Json,
}

impl From<OldPart> for PartFields {
    fn from(OldPart(Part { content, mut metadata, filename: name, media_type: mime_type }): OldPart) -> Self {
        let of_kind = |kind: &str| Self { kind: kind.into(), ..Self::default() };
        let file = |bytes, uri| Self { file: Some(OldFile { bytes, uri, name, mime_type }), ..of_kind("file") };
        let fields = match content {
            Content::Text(text) => Self { text: Some(text), ..of_kind("text") },
            Content::Raw(bytes) => file(Some(Base64(bytes)), None),
            Content::Url(url) => file(None, Some(url)),
            Content::Data(data) if data.as_str().starts_with('{') => Self { data: Some(data), ..of_kind("data") },
            Content::Data(value) => {
                Metadata::merge(&mut metadata, Metadata::new(&serde_json::json!({WRAPPED: true})).ok().as_ref());
                Self { data: Json::new(&Wrapped { value }).ok(), ..of_kind("data") }
            }
        };
        Self { metadata, ..fields }
    }
}

impl TryFrom<PartFields> for OldPart {
    type Error = &'static str;

    fn try_from(PartFields { text, file, data, mut metadata, .. }: PartFields) -> Result<Self, Self::Error> {
        let part = match (text, file, data) {
            (Some(text), None, None) => Part::text(text),
            (None, Some(OldFile { bytes, uri, name, mime_type }), None) => {
                let part = match (bytes, uri) {
                    (Some(bytes), None) => Part::raw(bytes.0),
                    (None, Some(uri)) => Part::url(uri),
                    _ => return Err("exactly one of `file.bytes`, `file.uri` must be set"),
                };
                Part { filename: name, media_type: mime_type, ..part }
            }
            (None, None, Some(data)) => {
                let is_wrapped = metadata.as_ref().and_then(|metadata| metadata.get(WRAPPED)) == Some(true);
                let wrapped = is_wrapped.then(|| data.parse::<Wrapped>().ok()).flatten();
                if wrapped.is_some() {
                    metadata = metadata.and_then(|metadata| metadata.without(WRAPPED));
                }
                Part::data(wrapped.map_or(data, |wrapped| wrapped.value))
            }
            _ => return Err("exactly one of `text`, `file`, `data` must be set"),
        };
        Ok(Self(Part { metadata, ..part }))
    }
}

impl From<Part> for OldPart {
    fn from(part: Part) -> Self {
        Self(part)
    }
}

impl From<OldPart> for Part {
    fn from(OldPart(part): OldPart) -> Self {
        part
    }
}

fn each<A, B: From<A>>(values: Vec<A>) -> Vec<B> {
    values.into_iter().map(B::from).collect()
}

impl From<Message> for OldMessage {
    fn from(message: Message) -> Self {
        let Message { message_id, context_id, task_id, role, parts, metadata, extensions, reference_task_ids } =
            message;
        let (kind, role, parts) =
            ("message".into(), OldRole::from_number(role as i64).unwrap_or_default(), each(parts));
        Self { kind, message_id, context_id, task_id, role, parts, metadata, extensions, reference_task_ids }
    }
}

impl From<OldMessage> for Message {
    fn from(old: OldMessage) -> Self {
        let OldMessage {
            message_id, context_id, task_id, role, parts, metadata, extensions, reference_task_ids, ..
        } = old;
        let (role, parts) = (Role::from_number(role as i64).unwrap_or_default(), each(parts));
        Self { message_id, context_id, task_id, role, parts, metadata, extensions, reference_task_ids }
    }
}

impl From<TaskStatus> for OldStatus {
    fn from(TaskStatus { state, message, timestamp }: TaskStatus) -> Self {
        Self {
            state: OldState::from_number(state as i64).unwrap_or_default(),
            message: message.map(Into::into),
            timestamp,
        }
    }
}

impl From<OldStatus> for TaskStatus {
    fn from(OldStatus { state, message, timestamp }: OldStatus) -> Self {
        Self {
            state: TaskState::from_number(state as i64).unwrap_or_default(),
            message: message.map(Into::into),
            timestamp,
        }
    }
}

impl From<Artifact> for OldArtifact {
    fn from(Artifact { artifact_id, name, description, parts, metadata, extensions }: Artifact) -> Self {
        Self { artifact_id, name, description, parts: each(parts), metadata, extensions }
    }
}

impl From<OldArtifact> for Artifact {
    fn from(OldArtifact { artifact_id, name, description, parts, metadata, extensions }: OldArtifact) -> Self {
        Self { artifact_id, name, description, parts: each(parts), metadata, extensions }
    }
}

impl From<StreamResponse> for OldEvent {
    fn from(event: StreamResponse) -> Self {
        let of_kind =
            |kind: &str, context_id, metadata| Self { kind: kind.into(), context_id, metadata, ..Self::default() };
        match event {
            StreamResponse::Task(task) => Self {
                id: Some(task.id),
                status: Some(task.status.into()),
                artifacts: each(task.artifacts),
                history: each(task.history),
                ..of_kind("task", task.context_id, task.metadata)
            },
            StreamResponse::Message(message) => {
                let old = OldMessage::from(message);
                Self {
                    message_id: Some(old.message_id),
                    task_id: old.task_id,
                    role: old.role,
                    parts: old.parts,
                    extensions: old.extensions,
                    reference_task_ids: old.reference_task_ids,
                    ..of_kind("message", old.context_id.unwrap_or_default(), old.metadata)
                }
            }
            StreamResponse::StatusUpdate(update) => Self {
                task_id: Some(update.task_id),
                is_final: Some(update.status.state.is_at_rest()),
                status: Some(update.status.into()),
                ..of_kind("status-update", update.context_id, update.metadata)
            },
            StreamResponse::ArtifactUpdate(update) => Self {
                task_id: Some(update.task_id),
                artifact: Some(update.artifact.into()),
                append: update.append,
                last_chunk: update.last_chunk,
                ..of_kind("artifact-update", update.context_id, update.metadata)
            },
        }
    }
}

impl OldEvent {
    /// The task or the update that this is.
    pub fn upgrade(self) -> Option<StreamResponse> {
        let Self { context_id, metadata, append, last_chunk, .. } = self;
        Some(match (self.id, self.task_id, self.status.map(Into::into), self.artifact) {
            (_, Some(task_id), _, Some(artifact)) => {
                let artifact = artifact.into();
                StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
                    task_id,
                    context_id,
                    artifact,
                    append,
                    last_chunk,
                    metadata,
                })
            }
            (_, Some(task_id), Some(status), _) if self.kind != "task" => {
                StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status, metadata })
            }
            (Some(id), _, Some(status), _) => {
                let (artifacts, history) = (each(self.artifacts), each(self.history));
                StreamResponse::Task(Task { id, context_id, status, artifacts, history, metadata })
            }
            _ => return None,
        })
    }
}

impl From<SendMessageRequest> for OldRequest {
    fn from(SendMessageRequest { message, configuration: new, metadata, .. }: SendMessageRequest) -> Self {
        let push_notification_config = new.task_push_notification_config.map(Into::into);
        let configuration = OldConfiguration {
            accepted_output_modes: new.accepted_output_modes,
            history_length: new.history_length,
            push_notification_config,
            blocking: Some(!new.return_immediately),
        };
        Self { message: message.into(), configuration, metadata }
    }
}

impl From<OldRequest> for SendMessageRequest {
    fn from(OldRequest { message, configuration: old, metadata }: OldRequest) -> Self {
        let task_push_notification_config = old.push_notification_config.map(Into::into);
        let configuration = SendMessageConfiguration {
            accepted_output_modes: old.accepted_output_modes,
            task_push_notification_config,
            history_length: old.history_length,
            return_immediately: old.blocking == Some(false),
        };
        Self { tenant: None, message: message.into(), configuration, metadata }
    }
}
