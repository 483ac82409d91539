//! An authorization that came out of band.

use errand_model::{Message, Task};
use serde::{Deserialize, Serialize};

/// Somebody's yes to a task's request for authorization (§7.6). It covers that one request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Approval {
    /// Who gave it.
    pub by: String,
    /// What they added. It goes to the agent, and not into the task.
    pub note: Option<String>,
}

impl Approval {
    /// What stands in for the message of the turn that an approval begins.
    pub(crate) fn to_message(&self, task: &Task) -> Message {
        Message::user("approved").in_task(&task.id).in_context(&task.context_id)
    }
}
