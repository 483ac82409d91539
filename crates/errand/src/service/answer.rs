//! What the service answers with: views of the runtime's tasks, for a binding to encode or to copy.

use std::sync::Arc;

use errand_model::{Detail, EncodedSize, Error, ListTasksResponse, SendMessageResponse, Task, TaskView};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    operation::{Event, Reply},
    runtime::{Cursor, Sent},
};

pub(crate) enum Answer {
    Whole(Whole),
    Stream(Box<Cursor>),
    /// Any other result.
    Other(Box<Reply>),
}

/// A result that encodes as the protocol's type without its tasks being copied.
pub(crate) enum Whole {
    Sent(Sent, Detail),
    Task(Arc<Task>, Detail),
    Page { tasks: Vec<Arc<Task>>, detail: Detail, next_page_token: String, page_size: i32, total_size: i32 },
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Other(reply) => *reply,
            Answer::Whole(Whole::Sent(Sent { task, exchange: true }, _)) => {
                Self::Sent(SendMessageResponse::Message(task.status.message.clone().unwrap_or_default()))
            }
            Answer::Whole(Whole::Sent(Sent { task, .. }, detail)) => {
                Self::Sent(SendMessageResponse::Task(task.view(detail).to_task()))
            }
            Answer::Whole(Whole::Task(task, detail)) => Self::Task(task.view(detail).to_task()),
            Answer::Whole(Whole::Page { tasks, detail, next_page_token, page_size, total_size }) => {
                let tasks = tasks.iter().map(|task| task.view(detail).to_task()).collect();
                Self::Page(ListTasksResponse { tasks, next_page_token, page_size, total_size })
            }
            Answer::Stream(cursor) => {
                let batches = stream::try_unfold(cursor, async |mut cursor| {
                    let Some(events) = cursor.next().await? else { return Ok::<_, Error>(None) };
                    let events = events.values()?.map(|(number, value)| {
                        Ok(Event { id: Some(itoa::Buffer::new().format(number).into()), value: value.clone() })
                    });
                    Ok(Some((stream::iter(events.collect::<Vec<_>>()), cursor)))
                });
                Self::Stream(batches.try_flatten().boxed())
            }
        }
    }
}

impl Whole {
    /// About the length of its JSON.
    pub fn size_hint(&self) -> usize {
        match self {
            Self::Sent(Sent { task, .. }, detail) | Self::Task(task, detail) => {
                let history = task.history.iter().rev().take(detail.history).map(|message| &message.parts);
                let parts = task.artifacts.iter().map(|artifact| &artifact.parts).chain(history).flatten();
                parts.map(|part| 256 + part.as_text().map_or_else(|| part.encoded_size(), str::len)).sum::<usize>()
                    + 256
            }
            Self::Page { tasks, .. } => (tasks.len() + 1) * 256,
        }
    }
}

impl Serialize for Whole {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Self::Task(task, detail) = self {
            return task.view(*detail).serialize(serializer);
        }
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Sent(Sent { task, exchange: true }, _) => map.serialize_entry("message", &task.status.message)?,
            Self::Sent(Sent { task, .. }, detail) | Self::Task(task, detail) => {
                map.serialize_entry("task", &task.view(*detail))?
            }
            Self::Page { tasks, detail, next_page_token, page_size, total_size } => {
                let tasks: Vec<TaskView> = tasks.iter().map(|task| task.view(*detail).listed()).collect();
                map.serialize_entry("tasks", &tasks)?;
                map.serialize_entry("nextPageToken", next_page_token)?;
                map.serialize_entry("pageSize", page_size)?;
                map.serialize_entry("totalSize", total_size)?;
            }
        }
        map.end()
    }
}
