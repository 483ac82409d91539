//! Makes a turn's cost independent of how long its task's history is.
//!
//! The store and the agent share the task as it stood when it paused, so each turn needs a copy to change. The copy
//! from the turn before is free by then, and lacks only the latest messages, since a history only ever grows.

use std::{collections::VecDeque, sync::Arc};

use errand_model::{Detail, Message, MessageId, Task, TaskId};
use foldhash::HashSet;
use parking_lot::Mutex;

/// A shorter history is as quick to copy.
const LONG: usize = 32;
/// The most tasks that have a spare, and their size together as JSON.
const TASKS: usize = 256;
const BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Spares(Mutex<VecDeque<Spare>>);

struct Spare {
    task: Arc<Task>,
    size: usize,
    /// Those of its history.
    ids: HashSet<MessageId>,
}

impl Spare {
    fn is_start_of(&self, task: &Task) -> bool {
        self.task.id == task.id && task.history.get(self.task.history.len() - 1) == self.task.history.last()
    }
}

impl Spares {
    /// Makes `task`, whose size is `size`, a copy that nobody shares.
    pub fn unshare<'a>(&self, task: &'a mut Arc<Task>, size: usize) -> &'a mut Task {
        if task.history.len() >= LONG && Arc::strong_count(task) > 1 {
            let spare = self.take(&task.id).filter(|spare| spare.is_start_of(task));
            let (known, mut ids, spare) = spare
                .map(|Spare { task, ids, .. }| (task.history.len(), ids, Arc::into_inner(task)))
                .unwrap_or_default();
            ids.extend(task.history[known..].iter().map(|message| message.message_id.clone()));
            let mut history = spare.map(|spare| spare.history).unwrap_or_default();
            history.extend_from_slice(&task.history[history.len()..]);
            let copy = Task { history, ..task.view(Detail { history: 0, artifacts: true }).to_task() };
            self.keep(Spare { task: std::mem::replace(task, copy.into()), size, ids });
        }
        Arc::make_mut(task)
    }

    /// Whether the task has had this message since its first, which came without a task's id and so is another.
    pub fn has(&self, task: &Task, message: &Message) -> bool {
        let unlike = || {
            let spares = self.0.lock();
            let spare = spares.iter().rfind(|spare| spare.is_start_of(task))?;
            (!spare.ids.contains(&message.message_id)).then_some(spare.task.history.len())
        };
        let skipped = (task.history.len() >= LONG).then(unlike).flatten().unwrap_or(1);
        task.history.iter().skip(skipped).any(|earlier| earlier == message)
    }

    fn take(&self, id: &TaskId) -> Option<Spare> {
        let mut spares = self.0.lock();
        spares.iter().rposition(|spare| spare.task.id == *id).and_then(|at| spares.remove(at))
    }

    fn keep(&self, spare: Spare) {
        let (mut evicted, mut spares) = (Vec::new(), self.0.lock());
        spares.push_back(spare);
        let mut bytes: usize = spares.iter().map(|spare| spare.size).sum();
        while (spares.len() > TASKS || bytes > BYTES)
            && let Some(oldest) = spares.pop_front()
        {
            bytes -= oldest.size;
            // Freeing it takes a while, so that comes after the lock is let go.
            evicted.push(oldest);
        }
    }

    /// For a task that has ended, or whose latest events were never stored.
    pub fn forget(&self, task: &Task) {
        if task.history.len() >= LONG {
            self.take(&task.id);
        }
    }
}
