//! What an agent's author writes against. The types allow only the orders of events that the protocol does.

mod approval;
mod artifact;
mod input;
#[cfg(doctest)]
mod order;
mod turn;

pub use approval::Approval;
pub use artifact::ArtifactWriter;
use errand_model::{Json, Message, Metadata, Part, Parts, TaskState};
pub use input::Input;
pub use turn::{TaskHandle, Turn};

/// Handles one turn at a time for each task, and many tasks at once.
///
/// Every `async fn(Turn) -> Result<Outcome>` is an agent. Implement the trait for one that has state:
///
/// ```
/// use errand::{Agent, Outcome, Result, Turn};
///
/// struct Greeter {
///     greeting: String,
/// }
///
/// impl Agent for Greeter {
///     async fn run(&self, turn: Turn) -> Result<Outcome> {
///         Ok(turn.reply(&self.greeting))
///     }
/// }
/// ```
pub trait Agent: Send + Sync + 'static {
    /// Runs a turn. An error or a panic fails the task; its cause goes to the log and never to the caller.
    fn run(&self, turn: Turn) -> impl Future<Output = crate::Result<Outcome>> + Send;
}

impl<F, Work> Agent for F
where
    F: Fn(Turn) -> Work + Send + Sync + 'static,
    Work: Future<Output = crate::Result<Outcome>> + Send,
{
    fn run(&self, turn: Turn) -> impl Future<Output = crate::Result<Outcome>> + Send {
        self(turn)
    }
}

/// How a turn ends. It takes effect when the agent returns it.
#[derive(Debug)]
#[must_use = "a turn ends only when its agent returns the outcome"]
pub struct Outcome {
    pub(crate) ending: Ending,
    pub(crate) message: Option<Message>,
    pub(crate) metadata: Option<Metadata>,
    pub(crate) state: Option<Json>,
}

impl Outcome {
    pub(crate) fn new(ending: Ending, content: impl Into<Parts>) -> Self {
        Self { ending, message: Some(message(content)), metadata: None, state: None }
    }

    /// [Saves](TaskHandle::save) this for the next turn, in one step with the question. A rerun of this turn never sees
    /// it, and so cannot take the same answer for the next question's.
    pub fn saving(self, state: impl Into<Json>) -> Self {
        Self { state: Some(state.into()), ..self }
    }
}

#[derive(Debug)]
pub(crate) enum Ending {
    Reply,
    State(TaskState),
    Abort(String),
}

/// The run is over, because its task was canceled, timed out or passed a limit. Pass it on with `?`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the run has been stopped")]
pub struct Stopped;

fn message(content: impl Into<Parts>) -> Message {
    Message::agent(some_parts(content))
}

/// The protocol wants at least one part in every message and chunk.
pub(crate) fn some_parts(content: impl Into<Parts>) -> Parts {
    let mut content = content.into();
    if content.0.is_empty() {
        content.0.push(Part::text(""));
    }
    content
}
