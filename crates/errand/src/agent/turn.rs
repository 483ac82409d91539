//! A turn before its task has started, and the handle on the task afterwards.

use std::{future::pending, ops::Deref, sync::Arc};

use errand_model::{ExtensionData, Json, Message, Parts, Task, TaskState};

use super::{Approval, ArtifactWriter, Ending, Input, Outcome, Stopped, message};
use crate::runtime::{Brief, RunHandle, Wakeup};

/// A message to be answered, either with [`reply`](Turn::reply) or with a task.
pub struct Turn(Input);

impl Turn {
    pub(crate) fn new(run: Arc<RunHandle>, brief: Box<Brief>) -> Self {
        let context_id = brief.request.message.context_id.clone().unwrap_or_default();
        Self(Input { run, brief, context_id })
    }

    /// Answers with a message and no task. If a task exists already, because the message continues one or the caller
    /// asked for one at once, this completes it with the message.
    pub fn reply(self, content: impl Into<Parts>) -> Outcome {
        Outcome::new(Ending::Reply, content)
    }

    /// Whether a task exists already, so that [`reply`](Self::reply) would complete it.
    pub fn has_task(&self) -> bool {
        self.0.run.has_task()
    }

    /// Waits for something that the turn needs before it can begin, without that counting against its time.
    pub async fn untimed<T>(&self, wait: impl Future<Output = T>) -> T {
        self.0.run.untimed(wait).await
    }

    /// Starts the task, or takes up the one that the message continues. It is then WORKING.
    pub async fn start(self) -> Result<TaskHandle, Stopped> {
        self.0.run.start()?;
        Ok(TaskHandle(self.0))
    }
}

impl Deref for Turn {
    type Target = Input;

    fn deref(&self) -> &Input {
        &self.0
    }
}

/// A task that is WORKING.
///
/// A write queues its event, and waits only if the store has fallen behind. The methods that end the turn consume
/// the handle, so nothing can follow them.
pub struct TaskHandle(Input);

impl TaskHandle {
    /// Tells the caller how the work is going.
    pub async fn progress(&self, content: impl Into<Parts>) -> Result<(), Stopped> {
        self.run.progress(Some(message(content)), None).await
    }

    /// The same with an extension's sub-state of WORKING, which the message has only if the extension is active.
    pub async fn progress_with<T: ExtensionData>(
        &self,
        content: impl Into<Parts>,
        substate: &T,
    ) -> Result<(), Stopped> {
        let message = message(content);
        self.run
            .progress(Some(if self.is_active(T::URI) { message.with_extension_data(substate) } else { message }), None)
            .await
    }

    /// Begins an artifact. Several can be open at once.
    pub fn artifact(&self, name: impl Into<String>) -> ArtifactWriter<'_> {
        ArtifactWriter::new(self, name.into())
    }

    /// Keeps a value for the task's later turns, in place of the last, and out of callers' sight. It is stored in order
    /// with the events, and dropped when the task ends. For a [resumable](crate::Hosted::resumable) agent it is the
    /// checkpoint that a rerun starts from.
    pub fn save(&self, state: impl Into<Json>) -> Result<(), Stopped> {
        self.run.save(state.into())
    }

    /// The task with all that has been written so far.
    pub fn snapshot(&self) -> Result<Arc<Task>, Stopped> {
        self.run.task()
    }

    /// Resolves when the run has to stop: its task was canceled, timed out or passed a limit.
    ///
    /// A run that has to stop is dropped at once, unless it has called this or [`is_canceled`](Self::is_canceled).
    /// Then it has five seconds to clean up, though it can write nothing more.
    pub fn canceled(&self) -> impl Future<Output = ()> + Send + use<> {
        self.run.stop_signal().clone().cancelled_owned()
    }

    /// Whether [`canceled`](Self::canceled) has resolved.
    pub fn is_canceled(&self) -> bool {
        self.run.stop_signal().is_cancelled()
    }

    /// Waits for a message sent to the task during this run, which callers can do only if the agent was hosted
    /// [`with_inbox`](crate::Hosted::with_inbox). A message that is never taken still joins the task's history.
    pub async fn next_message(&self) -> Result<Message, Stopped> {
        self.run.next_message().await
    }

    /// Shows the task as AUTH_REQUIRED, and waits for somebody to approve it out of band (§7.6). A denial ends the task
    /// as REJECTED. A message from the caller joins the history, and the request is made again.
    ///
    /// The wait does not count against the turn's time or the agent's concurrency. It does not outlive the server: the
    /// turn then fails or is resumed, as any that was running.
    pub async fn authorize(&self, request: impl Into<Parts>) -> Result<Approval, Stopped> {
        let request = request.into();
        loop {
            let wait = self.run.wait(TaskState::AuthRequired, message(request.clone()), None, pending());
            if let Some(Wakeup::Approval(approval)) = wait.await? {
                return Ok(approval);
            }
        }
    }

    /// Shows the task as INPUT_REQUIRED, and waits for the answer as [`authorize`](Self::authorize) does. It is for a
    /// run that holds something which cannot be saved. Otherwise [`ask`](Self::ask), which outlives the server.
    pub async fn ask_and_wait(&self, question: impl Into<Parts>) -> Result<Message, Stopped> {
        match self.run.wait(TaskState::InputRequired, message(question), None, pending()).await? {
            Some(Wakeup::Message(_, answer)) => Ok(*answer),
            _ => Err(Stopped),
        }
    }

    /// Ends the task as COMPLETED.
    pub fn complete(self) -> Outcome {
        Outcome { ending: Ending::State(TaskState::Completed), message: None, metadata: None, state: None }
    }

    /// Ends the task as COMPLETED, with a last word.
    pub fn complete_with(self, content: impl Into<Parts>) -> Outcome {
        self.end(TaskState::Completed, content)
    }

    /// Ends the task as FAILED. The caller sees the reason.
    pub fn fail(self, reason: impl Into<Parts>) -> Outcome {
        self.end(TaskState::Failed, reason)
    }

    /// Ends the task as REJECTED: the agent will not do it.
    pub fn reject(self, reason: impl Into<Parts>) -> Outcome {
        self.end(TaskState::Rejected, reason)
    }

    /// Ends the turn as INPUT_REQUIRED. The answer comes as a new turn, even after a restart.
    pub fn ask(self, question: impl Into<Parts>) -> Outcome {
        self.end(TaskState::InputRequired, question)
    }

    /// Ends the turn as AUTH_REQUIRED. The caller's next message, or an [approval](Input::approval), comes as a new
    /// turn, even after a restart.
    pub fn require_auth(self, instructions: impl Into<Parts>) -> Outcome {
        self.run.keep_turn(&self.brief.envelope, &self.brief.request);
        self.end(TaskState::AuthRequired, instructions)
    }

    /// Ends the run as a crash would: the turn of a [resumable](crate::Hosted::resumable) agent runs again, and any
    /// other task fails with this reason.
    pub fn abort(self, reason: impl Into<String>) -> Outcome {
        Outcome { ending: Ending::Abort(reason.into()), message: None, metadata: None, state: None }
    }

    fn end(self, state: TaskState, content: impl Into<Parts>) -> Outcome {
        Outcome::new(Ending::State(state), content)
    }
}

impl Deref for TaskHandle {
    type Target = Input;

    fn deref(&self) -> &Input {
        &self.0
    }
}
