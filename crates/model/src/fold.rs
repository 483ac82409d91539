//! The one function that folds an event into a task. Servers, clients and stores all use it.

use crate::{Artifact, Content, Message, Metadata, Part, Role, StreamResponse, Task};

impl Task {
    /// Folds one event into the task.
    ///
    /// A status message joins the history when the next status or message replaces it. An appended text chunk is
    /// joined onto the preceding text part unless a media type, file name or metadata tells them apart. Appending to
    /// an unknown artifact creates it, and metadata is merged by key.
    pub fn apply(&mut self, event: &StreamResponse) {
        match event {
            StreamResponse::Task(task) => self.clone_from(task),
            StreamResponse::Message(message) => {
                // The status keeps its message: observers are not shown callers' messages, and must fold the same.
                self.remember(self.status.message.clone());
                self.history.push(message.clone());
            }
            StreamResponse::StatusUpdate(update) => {
                let replaced = std::mem::replace(&mut self.status, update.status.clone());
                self.remember(replaced.message);
                Metadata::merge(&mut self.metadata, update.metadata.as_ref());
            }
            StreamResponse::ArtifactUpdate(update) => {
                let chunk = &update.artifact;
                match self.artifacts.iter_mut().rfind(|artifact| artifact.artifact_id == chunk.artifact_id) {
                    Some(artifact) if update.append => artifact.append(chunk),
                    Some(artifact) => artifact.clone_from(chunk),
                    None => {
                        // Most tasks have one artifact, and a vector's first growth would make room for four.
                        self.artifacts.reserve_exact(usize::from(self.artifacts.is_empty()));
                        self.artifacts.push(chunk.clone());
                    }
                }
            }
        }
    }

    /// Adds a status message to the history, unless it is the agent's last word there already.
    fn remember(&mut self, message: Option<Message>) {
        let Some(message) = message else { return };
        let last = self.history.iter().rfind(|earlier| earlier.role != Role::User || earlier.role == message.role);
        if last != Some(&message) {
            self.history.push(message);
        }
    }
}

impl Artifact {
    fn append(&mut self, chunk: &Artifact) {
        let mut parts = chunk.parts.iter();
        if let (Some(last), Some(first)) = (self.parts.last_mut(), chunk.parts.first())
            && last.absorb(first)
        {
            parts.next();
        }
        self.parts.extend(parts.cloned());
        for (field, newer) in [(&mut self.name, &chunk.name), (&mut self.description, &chunk.description)] {
            if newer.is_some() {
                field.clone_from(newer);
            }
        }
        Metadata::merge(&mut self.metadata, chunk.metadata.as_ref());
        for extension in &chunk.extensions {
            if !self.extensions.contains(extension) {
                self.extensions.push(extension.clone());
            }
        }
    }
}

impl Part {
    /// Takes in `next` if it only continues this part's text, or holds nothing at all.
    fn absorb(&mut self, next: &Part) -> bool {
        let Content::Text(more) = &next.content else { return false };
        let labels = (&next.media_type, &next.filename, &next.metadata);
        match &mut self.content {
            Content::Text(text) if labels == (&self.media_type, &self.filename, &self.metadata) => {
                text.push_str(more);
                true
            }
            _ => more.is_empty() && labels == (&None, &None, &None),
        }
    }
}
