//! Messages: what callers and agents say to each other.

use crate::{ContextId, MessageId, Metadata, Part, Parts, TaskId};

enumeration! {
    /// Who sent a message.
    pub enum Role {
        /// Not given, which is invalid in a message.
        Unspecified = "ROLE_UNSPECIFIED",
        /// The caller.
        User = "ROLE_USER",
        /// The agent.
        Agent = "ROLE_AGENT",
    }
}

message! {
    /// One turn of a conversation.
    pub struct Message {
        /// Chosen by the sender. A server may use it to recognise a message that is sent again.
        message_id: MessageId = "messageId" [required],
        /// The conversation that the message belongs to.
        context_id: Option<ContextId> = "contextId" via non_default,
        /// The task that the message continues or reports on.
        task_id: Option<TaskId> = "taskId" via non_default,
        /// Who sent it.
        role: Role = "role" [required],
        /// The content: at least one part.
        parts: Vec<Part> = "parts" [required] via short_list,
        /// Anything else about it.
        metadata: Option<Metadata> = "metadata",
        /// The URIs of the extensions that contributed to it.
        extensions: Vec<String> = "extensions",
        /// Other tasks that it refers to.
        reference_task_ids: Vec<TaskId> = "referenceTaskIds",
    }
}

impl Message {
    /// A caller's message, with a fresh id.
    pub fn user(content: impl Into<Parts>) -> Self {
        Self { message_id: MessageId::generate(), role: Role::User, parts: content.into().0, ..Self::default() }
    }

    /// An agent's message, with a fresh id.
    pub fn agent(content: impl Into<Parts>) -> Self {
        Self { role: Role::Agent, ..Self::user(content) }
    }

    /// Makes the message continue a task.
    pub fn in_task(self, id: impl Into<TaskId>) -> Self {
        Self { task_id: Some(id.into()), ..self }
    }

    /// Places the message in a conversation.
    pub fn in_context(self, id: impl Into<ContextId>) -> Self {
        Self { context_id: Some(id.into()), ..self }
    }

    /// Adds a reference to another task.
    pub fn referring_to(mut self, id: impl Into<TaskId>) -> Self {
        self.reference_task_ids.push(id.into());
        self
    }

    /// The skill that the message picks, with `skillId` in its metadata.
    pub fn skill(&self) -> Option<String> {
        self.metadata.as_ref()?.get("skillId")
    }

    /// The text parts, joined by newlines.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n")
    }
}
