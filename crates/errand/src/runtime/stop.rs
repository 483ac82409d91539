//! Stopping in good order: runs finish if they can, and the rest are handed over or failed.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use errand_model::{Error, TaskState};
use tokio::time::{sleep, timeout};

use super::{Live, Runtime, live::Locked};

const POLL: Duration = Duration::from_millis(10);
/// How long a store that is failing can hold up the end. What it has not taken is recovered as after a crash.
const LAST_COMMIT: Duration = Duration::from_secs(5);

pub(super) fn stopping() -> Error {
    super::replicas::unavailable("The server is stopping. Try again.")
}

impl Runtime {
    pub(super) fn all_lives(&self) -> Vec<Arc<Live>> {
        // A `Live` that is dropped takes the map's lock, so none is while the map is walked.
        let all: Vec<_> = self.lives.iter().map(|entry| entry.value().clone()).collect();
        all.iter().filter_map(Weak::upgrade).collect()
    }

    async fn until_none(&self, is_busy: impl Fn(&Locked) -> bool) {
        while self.all_lives().iter().any(|live| is_busy(&live.lock())) {
            sleep(POLL).await;
        }
    }

    pub async fn stop(&self, grace: Duration) {
        self.stopping.cancel();
        let is_working = |live: &Locked| live.run.as_ref().is_some_and(|run| run.waiter.is_none() && !run.is_queued);
        _ = timeout(grace, self.until_none(is_working)).await;
        let lives = self.all_lives();
        lives.iter().for_each(|live| self.let_go(&mut live.lock()));
        _ = timeout(LAST_COMMIT, self.until_none(|live| live.writing && live.is_current())).await;
        for live in lives {
            _ = Some(live.lock())
                .filter(|task| task.phase != super::live::Phase::Retired && !task.writing)
                .map(|mut task| task.abandon(stopping()));
            live.changed.notify_waiters();
        }
        _ = timeout(LAST_COMMIT, async { tokio::join!(self.flush_webhooks(), self.cancels.closed()) }).await;
        self.stopped.cancel();
        _ = timeout(LAST_COMMIT, self.store.renew(self.node, Duration::ZERO)).await;
        _ = timeout(LAST_COMMIT, self.store.settle()).await;
    }

    /// Ends a run. If its turn can run again, the task stays held, for the next server to claim.
    fn let_go(&self, live: &mut Locked) {
        let is_resumable = self.runner(&live.live.scope.agent).is_some_and(|runner| runner.reruns > 0);
        if live.run.is_none() {
            return;
        }
        if !live.turn_note().is_some_and(|note| !note.started || is_resumable) {
            return live.fail("The server was stopped before this task finished.");
        }
        live.note_turn(|note| note.attempts = note.attempts.saturating_sub(1));
        if live.task.status.state.is_interrupted() {
            live.set_status(TaskState::Working, None);
        }
        live.run = None;
    }
}
