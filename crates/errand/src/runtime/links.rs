//! A run's record of what it has handed to other agents.

use std::{sync::Arc, time::Duration};

use errand_model::{EncodedSize, Error, Message, TaskId};

use super::{Link, Live, Notes, RunHandle, Stage, live::Locked};
use crate::{Stopped, store::StoreError};

impl RunHandle {
    pub fn link(&self, step: &str) -> Result<Option<Link>, Stopped> {
        Ok(self.lock()?.notes.as_ref().and_then(|notes| notes.links.get(step).cloned()))
    }

    pub fn set_link(&self, step: &str, link: &Link) -> Result<(), Stopped> {
        let size = if let Stage::Replied(reply) = &link.stage { reply.encoded_size() } else { 0 };
        self.lock_with_room(size)?.note(|notes| notes.links.insert(step.into(), link.clone()));
        Ok(())
    }

    /// Says that the task's output mirrors another's, so that a rerun has nothing to withdraw. It counts as progress.
    pub fn keep_output(&self) -> Result<(), Stopped> {
        self.lock().map(|mut live| live.note_turn(|note| (note.checkpoint, note.attempts) = (u64::MAX, 1)))
    }

    pub fn earlier_message(&self, at: usize) -> Result<Message, Stopped> {
        self.lock()?.task.history.get(at).cloned().ok_or(Stopped)
    }

    /// The links of another task of the same caller.
    pub async fn links_of(&self, id: &TaskId) -> Result<Vec<Link>, Error> {
        let Live { runtime, scope, .. } = &*self.live;
        let outline = self.read(|| runtime.store.outline(&scope.agent, id)).await?;
        let notes = outline.filter(|outline| outline.caller == scope.caller).and_then(|outline| outline.notes);
        let notes: Result<_, StoreError> = Notes::read(notes);
        Ok(notes?.map(|notes| notes.links.into_values().collect()).unwrap_or_default())
    }
}

impl Live {
    /// Records a link whether or not its run is still there, and says so, unless the task has ended or been let go of.
    pub(crate) fn record_link(self: &Arc<Self>, step: &str, link: &Link) -> bool {
        let mut live = self.lock();
        let is_open = live.is_current() && !live.task.status.state.is_terminal();
        is_open.then(|| live.note(|notes| notes.links.insert(step.into(), link.clone()))).is_some()
    }

    /// Whether a step that could not be recorded is nobody's. If the task has only gone to another node, this waits until
    /// that one has picked the step up or has ended the task.
    pub(crate) async fn is_forsaken(self: &Arc<Self>, step: &str) -> bool {
        let is_sending =
            |notes: Box<Notes>| notes.links.get(step).is_some_and(|link| matches!(link.stage, Stage::Sending { .. }));
        // They come to about an hour.
        for delay in [0].into_iter().chain((0..63).map(|tries| 1 << tries.min(6))).map(Duration::from_secs) {
            let is_stopped = self.runtime.stopped.run_until_cancelled(tokio::time::sleep(delay)).await.is_none();
            match self.runtime.store.outline(&self.scope.agent, &self.id).await {
                Ok(None) => return true,
                Ok(Some(outline)) if outline.state.is_terminal() => return true,
                Ok(Some(outline)) if !Notes::read(outline.notes.clone()).ok().flatten().is_some_and(is_sending) => {
                    return false;
                }
                _ if is_stopped => return false,
                _ => {}
            }
        }
        tracing::warn!(task = %self.id, "a task that it delegated is left as it is, since nobody has taken that on");
        false
    }
}

impl Locked<'_> {
    /// Makes the history's last message the answer to the question that was passed on, if one was.
    pub(super) fn answer_links(&mut self) {
        let is_asking = |link: &Link| link.stage == Stage::Asking;
        if self.notes.as_ref().is_some_and(|notes| notes.links.values().any(is_asking)) {
            let stage = Stage::Sending { answer: Some(self.task.history.len() - 1), since: None };
            self.note(|notes| {
                notes.links.values_mut().filter(|link| is_asking(link)).for_each(|link| link.stage = stage.clone())
            });
        }
    }
}
