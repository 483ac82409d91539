//! What a store has to add for several servers to use it at once.

use std::sync::Arc;

use errand_model::{Json, TaskId, TaskState};

use super::{Head, Micros, Node, Receipt, Record, Scope, StoreError, TaskKey, async_trait};

/// Where a task stands.
pub type Standing = (TaskKey, TaskState, Head);

/// The part of a [`Store`](super::Store) that several servers share. Such a store also logs a task's last events, fences
/// out every writer but a task's holder, and takes a write that is offered again for stored.
#[async_trait]
pub trait Shared: Send + Sync {
    /// Waits for a hint that other servers have changed these tasks, or written to their holders. Hints can be lost.
    async fn hints(&self) -> Vec<TaskId>;

    /// Where those of these tasks stand that exist.
    async fn standings(&self, ids: &[TaskId]) -> Result<Vec<Standing>, StoreError>;

    /// The tasks that `node` holds, and those that it holds webhooks of.
    async fn holdings(&self, node: Node) -> Result<(Vec<Standing>, Vec<TaskKey>), StoreError>;

    /// Leaves a held task for any node to claim, unless it has changed since it had this head.
    async fn release(&self, id: &TaskId, head: Head) -> Result<(), StoreError>;

    /// Gives `node` a held task under a new epoch, whatever its holder's lease.
    async fn seize(&self, node: Node, id: &TaskId) -> Result<Option<Record>, StoreError>;

    /// Likewise gives it other nodes' [queued](super::Write::queued) tasks: for each agent, up to so many.
    async fn take_queued(&self, node: Node, room: &[(Arc<str>, usize)]) -> Result<Vec<(Scope, Record)>, StoreError>;

    /// The task that the message with this receipt has begun, unless that ended before `horizon` or was never stored.
    /// Without one it is `candidate`, if there is that, and no other task can then be stored with the receipt.
    async fn first_task(
        &self,
        receipt: Receipt,
        candidate: Option<&TaskId>,
        horizon: Micros,
    ) -> Result<Option<TaskId>, StoreError>;

    /// Drops the receipts that are past `horizon`, and the letters and leases that nobody can need.
    async fn sweep(&self, horizon: Micros) -> Result<(), StoreError>;

    /// Leaves a letter for whichever node holds the task, and gives its number.
    async fn post(&self, id: &TaskId, letter: &Json) -> Result<i64, StoreError>;

    /// The letters for the tasks that `node` holds. Each is given once.
    async fn letters(&self, node: Node) -> Result<Vec<(i64, TaskKey, Json)>, StoreError>;

    /// Answers a letter.
    async fn answer(&self, letter: i64, answer: &Json) -> Result<(), StoreError>;

    /// Takes a letter back, with its answer, if it has one. With `withdraw` it also does if it has not been read.
    async fn collect(&self, letter: i64, withdraw: bool) -> Result<Option<Option<Json>>, StoreError>;
}
