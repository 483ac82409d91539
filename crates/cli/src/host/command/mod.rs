//! A command as an agent: one process for each turn.

mod stdout;
mod workspace;

use std::os::unix::process::ExitStatusExt;

use errand::{Agent, ErrorKind, Outcome, Stopped, TaskHandle, Turn, trace::Work};
use tokio::process::{ChildStderr, ChildStdout};
use workspace::Workspace;

use super::{
    keeper::Keeper,
    program::{Program, log_stderr},
    turn::TurnDocument,
};
use crate::file::file_part;

pub struct CommandAgent {
    program: Program,
    /// The task size limit, past which there is no point in reading output.
    output_limit: u64,
}

impl CommandAgent {
    pub fn new(program: Program, output_limit: u64) -> Self {
        Self { program, output_limit }
    }

    fn spawn(&self, task: &TaskHandle, workspace: &Workspace) -> std::io::Result<(Keeper, ChildStdout, ChildStderr)> {
        // It is marked as sampled, or a program that traces would drop its own spans.
        let fresh_trace = || format!("00-{:032x}-{:016x}-01", rand::random::<u128>(), rand::random::<u64>());
        let mut command = self.program.command();
        command
            .envs(workspace.variables())
            .env("A2A_TASK_ID", task.task_id().as_str())
            .env("A2A_CONTEXT_ID", task.context_id().as_str())
            .env("A2A_CALLER", task.caller().to_string())
            .env("TRACEPARENT", task.trace().map_or_else(fresh_trace, |trace| trace.traceparent().into()))
            .env("TRACESTATE", task.trace().and_then(|trace| trace.tracestate()).unwrap_or_default());
        Keeper::spawn(command)
    }
}

impl Agent for CommandAgent {
    async fn run(&self, turn: Turn) -> errand::Result<Outcome> {
        let task = turn.start().await?;
        task.flush().await?;
        let document = match TurnDocument::gather(&task).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => return Ok(task.reject(error.to_string())),
            document => document?,
        };
        let workspace = Workspace::name()?;
        let (mut keeper, mut stdout, stderr) = self.spawn(&task, &workspace)?;
        tokio::spawn(Work::current().unwrap_or_default().scope(log_stderr(stderr, None)));
        let workspace = tokio::task::spawn_blocking(move || workspace.create(&document)).await??;
        if task.is_canceled() {
            return Err(Stopped.into());
        }
        keeper.start(workspace.stdin()?.into())?;
        let finished =
            async { tokio::try_join!(stdout::forward(&mut stdout, &task, self.output_limit), keeper.wait()) };
        let status = tokio::select! {
            biased;
            () = task.canceled() => {
                keeper.stop().await;
                return Err(Stopped.into());
            }
            ended = finished => ended?.1,
        };
        if let Some(signal) = status.signal() {
            return Ok(task.abort(format!("The command was ended by signal {signal}.")));
        }
        for (name, path) in workspace.output_files().await? {
            let bytes = workspace::read_at_most(&path, self.output_limit).await?;
            task.artifact(&name).finish_with(file_part(&name, bytes)).await?;
        }
        Ok(match status.code().unwrap_or_default() {
            0 => task.complete(),
            code => task.fail(format!("The command ended with exit status {code}.")),
        })
    }
}
