//! What a store keeps for its server's application, such as a catalog, and what it has yet to finish.

use errand_model::{Json, TaskState};

/// A value by its key, or the mark that one has been deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// Within 1,024 bytes.
    pub key: String,
    /// `None` deletes it.
    pub value: Option<Json>,
}

/// The documents that have changed since some revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    /// The store's revision, which starts at zero and rises by one with each change.
    pub revision: u64,
    /// Each as it now stands, in any order.
    pub documents: Vec<Document>,
}

impl Changes {
    /// Gathers the documents that have changed after revision `after`, each with the revision that last changed it.
    pub fn gather(after: u64, found: impl IntoIterator<Item = (u64, Document)>) -> Self {
        let (revisions, documents): (Vec<_>, _) = found.into_iter().unzip();
        Self { revision: revisions.into_iter().max().unwrap_or(after), documents }
    }
}

/// What a store has yet to finish. An agent with nothing is left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backlog {
    /// How many tasks each agent has in each state that is not terminal.
    pub tasks: Vec<(String, TaskState, u64)>,
    /// How many events each agent's held webhooks have yet to pass.
    pub deliveries: Vec<(String, u64)>,
}
