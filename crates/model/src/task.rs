//! Tasks, their states and their artifacts.

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{ArtifactId, ContextId, Message, Metadata, Part, TaskId, Timestamp};

enumeration! {
    /// Where a task stands.
    pub enum TaskState {
        /// Not given.
        Unspecified = "TASK_STATE_UNSPECIFIED",
        /// Accepted, and not yet begun.
        Submitted = "TASK_STATE_SUBMITTED",
        /// Being worked on.
        Working = "TASK_STATE_WORKING",
        /// Finished well.
        Completed = "TASK_STATE_COMPLETED",
        /// Finished with an error.
        Failed = "TASK_STATE_FAILED",
        /// Stopped by its caller.
        Canceled = "TASK_STATE_CANCELED",
        /// Waiting for the caller's answer.
        InputRequired = "TASK_STATE_INPUT_REQUIRED",
        /// Declined by the agent.
        Rejected = "TASK_STATE_REJECTED",
        /// Waiting for authorization.
        AuthRequired = "TASK_STATE_AUTH_REQUIRED",
    }
}

impl TaskState {
    /// Whether the task has ended for good.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task waits for its caller.
    pub fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether the task has ended or waits for its caller, which is when a blocking call returns.
    pub fn is_at_rest(self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }

    /// Whether the task waits for its agent.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Submitted | Self::Working)
    }
}

message! {
    /// A unit of work, with its results so far.
    pub struct Task {
        /// Made by the server.
        id: TaskId = "id" [required],
        /// The conversation that the task belongs to.
        context_id: ContextId = "contextId",
        /// Where it stands.
        status: TaskStatus = "status" [required],
        /// What it has produced.
        artifacts: Vec<Artifact> = "artifacts",
        /// The messages exchanged, oldest first.
        history: Vec<Message> = "history",
        /// Anything else about it.
        metadata: Option<Metadata> = "metadata",
    }

    /// A task's state, with what the agent said about it.
    pub struct TaskStatus {
        /// The state.
        state: TaskState = "state" [required],
        /// Progress, a question, or the reason for the state.
        message: Option<Message> = "message",
        /// When the status was recorded.
        timestamp: Option<Timestamp> = "timestamp",
    }

    /// A result of a task.
    pub struct Artifact {
        /// Unique within the task.
        artifact_id: ArtifactId = "artifactId" [required],
        /// A name for people.
        name: Option<String> = "name" via non_default,
        /// A description for people.
        description: Option<String> = "description" via non_default,
        /// The content: at least one part.
        parts: Vec<Part> = "parts" [required] via short_list,
        /// Anything else about it.
        metadata: Option<Metadata> = "metadata",
        /// The URIs of the extensions that contributed to it.
        extensions: Vec<String> = "extensions",
    }
}

impl Artifact {
    /// The text parts run together, since many servers keep each streamed chunk as a part.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect()
    }
}

impl Task {
    /// The text of each artifact that has some, joined by newlines.
    pub fn text(&self) -> String {
        self.artifacts.iter().map(Artifact::text).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
    }

    /// As much of the task as `detail` asks for, without copying it.
    #[doc(hidden)]
    pub fn view(&self, detail: Detail) -> TaskView<'_> {
        TaskView {
            task: self,
            history: &self.history[self.history.len().saturating_sub(detail.history)..],
            artifacts: detail.artifacts.then_some(&self.artifacts),
            listed: false,
        }
    }
}

/// How much of a task a caller asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detail {
    /// The most recent messages to keep.
    pub history: usize,
    /// Whether to keep the artifacts.
    pub artifacts: bool,
}

impl Detail {
    /// The whole task.
    pub const ALL: Self = Self { history: usize::MAX, artifacts: true };

    /// The artifacts, and the history that a request's `historyLength` asks for (§3.2.4).
    pub fn with_history(length: Option<i32>) -> Self {
        Self { history: length.map_or(usize::MAX, |length| length.max(0) as usize), artifacts: true }
    }
}

/// Part of a [`Task`], which encodes like one.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct TaskView<'a> {
    pub(crate) task: &'a Task,
    pub(crate) history: &'a [Message],
    pub(crate) artifacts: Option<&'a [Artifact]>,
    listed: bool,
}

impl TaskView<'_> {
    /// Encodes as an entry of ListTasks, where artifacts that were asked for appear even if there are none (§3.1.4).
    pub fn listed(self) -> Self {
        Self { listed: true, ..self }
    }

    /// Copies the view.
    pub fn to_task(self) -> Task {
        Task {
            id: self.task.id.clone(),
            context_id: self.task.context_id.clone(),
            status: self.task.status.clone(),
            artifacts: self.artifacts.unwrap_or_default().to_vec(),
            history: self.history.to_vec(),
            metadata: self.task.metadata.clone(),
        }
    }
}

impl Serialize for TaskView<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.task.id)?;
        if !self.task.context_id.is_empty() {
            map.serialize_entry("contextId", &self.task.context_id)?;
        }
        map.serialize_entry("status", &self.task.status)?;
        if let Some(artifacts) = self.artifacts.filter(|artifacts| self.listed || !artifacts.is_empty()) {
            map.serialize_entry("artifacts", artifacts)?;
        }
        if !self.history.is_empty() {
            map.serialize_entry("history", self.history)?;
        }
        if let Some(metadata) = &self.task.metadata {
            map.serialize_entry("metadata", metadata)?;
        }
        map.end()
    }
}
