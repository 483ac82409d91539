//! What a stream carries.

use crate::{Artifact, ContextId, Message, Metadata, Task, TaskId, TaskState, TaskStatus};

oneof! {
    /// One event of a stream, and one entry of a task's log.
    pub enum StreamResponse {
        /// The task as it stands. It opens every stream that follows a task.
        Task(Task) = "task",
        /// A message. In a stream it is the agent's whole answer.
        Message(Message) = "message",
        /// A new status.
        StatusUpdate(TaskStatusUpdateEvent) = "statusUpdate" | "status_update",
        /// An artifact, or a chunk of one.
        ArtifactUpdate(TaskArtifactUpdateEvent) = "artifactUpdate" | "artifact_update",
    }
}

message! {
    /// A task's status has changed.
    pub struct TaskStatusUpdateEvent {
        /// The task.
        task_id: TaskId = "taskId" [required],
        /// Its conversation.
        context_id: ContextId = "contextId" [required],
        /// The new status.
        status: TaskStatus = "status" [required],
        /// Anything else about the change.
        metadata: Option<Metadata> = "metadata",
    }

    /// A task has produced an artifact, or a chunk of one.
    pub struct TaskArtifactUpdateEvent {
        /// The task.
        task_id: TaskId = "taskId" [required],
        /// Its conversation.
        context_id: ContextId = "contextId" [required],
        /// The artifact or the chunk.
        artifact: Artifact = "artifact" [required],
        /// Whether this adds to the artifact with the same id, rather than replacing it.
        append: bool = "append",
        /// Whether the artifact is now whole.
        last_chunk: bool = "lastChunk",
        /// Anything else about the change.
        metadata: Option<Metadata> = "metadata",
    }
}

impl StreamResponse {
    /// The task that the event is about. A direct reply has none.
    pub fn task_id(&self) -> Option<&TaskId> {
        match self {
            Self::Task(task) => Some(&task.id),
            Self::Message(message) => message.task_id.as_ref(),
            Self::StatusUpdate(update) => Some(&update.task_id),
            Self::ArtifactUpdate(update) => Some(&update.task_id),
        }
    }

    /// The state that the event reports, if it reports one.
    pub fn state(&self) -> Option<TaskState> {
        match self {
            Self::Task(task) => Some(task.status.state),
            Self::StatusUpdate(update) => Some(update.status.state),
            Self::Message(_) | Self::ArtifactUpdate(_) => None,
        }
    }
}
