//! Cancels a task, wherever it runs.

use std::sync::Arc;

use errand_model::{Error, ErrorKind, Task, TaskId, TaskState};

use super::{Runtime, live::Locked};
use crate::store::{Scope, StoreError};

impl Runtime {
    pub async fn cancel(self: &Arc<Self>, scope: &Scope, id: &TaskId) -> Result<Arc<Task>, Error> {
        let end = |live: &mut Locked| live.overrule(TaskState::Canceled, None);
        let cancel = |live: &mut Locked| {
            match live.visible_state()? {
                TaskState::Canceled => {}
                state if state.is_terminal() => {
                    let message = format!("Task {id:?} cannot be canceled: it has already ended as {state}");
                    return Err(Error::new(ErrorKind::TaskNotCancelable, message));
                }
                _ if live.is_elsewhere() => return Ok(None),
                _ => end(live),
            }
            Ok(Some(live.task.clone()))
        };
        let mut taking = None;
        loop {
            if let Some(task) = self.with_task(scope, id, cancel).await? {
                return Ok(task);
            }
            // Its node is fenced out first, or one that writes without pause would always be ahead. From then on the
            // task has to be ended, even if the caller leaves.
            let (runtime, scope, id) = (self.clone(), scope.clone(), id.clone());
            let taking = taking.get_or_insert_with(|| self.takings.subscribe()).clone();
            let seized = tokio::spawn(async move {
                let _taking = taking;
                let Some(shared) = runtime.store.shared() else { return Ok(()) };
                let record = shared.seize(runtime.node, &id).await?;
                let live = runtime.attach(&scope, &id);
                if let (Some(record), mut task) = (record, live.lock())
                    && task.is_idle()
                    && task.fault.is_none()
                {
                    task.adopt(record).map(|()| end(&mut task))?;
                }
                Ok::<_, Error>(())
            });
            seized.await.map_err(|error| StoreError::Failed(error.into()))??;
        }
    }
}
