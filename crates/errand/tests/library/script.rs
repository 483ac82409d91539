//! The agent under test, which does what the first word of its message says.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use errand::{Agent, Hosted, Message, Outcome, Result, Task, Turn};
use tokio::sync::Semaphore;

/// Something that happens, and that the other side can wait for.
pub struct Signal(Semaphore);

impl Default for Signal {
    fn default() -> Self {
        Self(Semaphore::new(0))
    }
}

impl Signal {
    pub fn give(&self, times: usize) {
        self.0.add_permits(times);
    }

    pub async fn take(&self) {
        self.0.acquire().await.unwrap().forget();
    }

    pub fn count(&self) -> usize {
        self.0.available_permits()
    }
}

#[derive(Default)]
pub struct Probe {
    runs: AtomicUsize,
    /// Given by the test, to let the agent take its next step.
    pub step: Signal,
    /// Given by the agent at a point of interest, and when a run is over.
    pub reached: Signal,
    pub over: Signal,
}

impl Probe {
    pub fn runs(&self) -> usize {
        self.runs.load(Ordering::SeqCst)
    }
}

struct Script(Arc<Probe>);

struct Over<'a>(&'a Probe);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.over.give(1);
    }
}

pub fn hosted(name: &str, probe: &Arc<Probe>) -> Hosted {
    Hosted::new(name, "Does as it is told", Script(probe.clone()))
}

impl Agent for Script {
    async fn run(&self, turn: Turn) -> Result<Outcome> {
        let (probe, text) = (&*self.0, turn.text());
        probe.runs.fetch_add(1, Ordering::SeqCst);
        let _over = Over(probe);
        let later = text.strip_prefix("later ");
        if later.is_some() {
            probe.reached.give(1);
            probe.step.take().await;
        }
        let text = later.unwrap_or(&text);
        let (verb, rest) = text.split_once(' ').unwrap_or((text, ""));
        let reply = match verb {
            "reply" => Some(rest.into()),
            "context" => Some(turn.context_messages().await?.iter().map(Message::text).collect::<Vec<_>>().join("|")),
            "references" => Some(turn.referenced_tasks().await?.iter().map(Task::text).collect::<Vec<_>>().join("|")),
            "who" => Some(format!("{} {:?} {}", turn.caller(), turn.extensions(), turn.accepts("image/png"))),
            "late-reply" => {
                probe.step.take().await;
                Some("late".into())
            }
            "recorded" => {
                turn.flush().await?;
                probe.reached.give(1);
                probe.step.take().await;
                (rest == "reply").then(|| "late".into())
            }
            "early-error" => return Err("secret cause".into()),
            _ => None,
        };
        if let Some(reply) = reply {
            return Ok(turn.reply(reply));
        }
        let task = turn.start().await?;
        let mut out = task.artifact("out");
        match verb {
            "ask" => return Ok(task.ask("Which?")),
            "count" => {
                let count = task.state().map_or(Ok(0), |state| state.parse::<u32>())? + 1;
                task.save(serde_json::json!(count))?;
                return Ok(task.ask(count.to_string()));
            }
            "auth" => return Ok(task.require_auth("Sign in")),
            "approved" => out.finish_with(format!("{:?}", task.approval().map(|approval| &approval.by))).await?,
            "authorize" => {
                out.write("before,").await?;
                let approval = task.authorize("May I?").await?;
                out.finish_with(format!("{} {}", approval.by, approval.note.unwrap_or_default())).await?;
            }
            "wait" => out.finish_with(task.ask_and_wait("Which?").await?.parts).await?,
            "reject" => return Ok(task.reject("No")),
            "fail" => return Ok(task.fail("Broken")),
            "error" => return Err("secret cause".into()),
            "panic" => panic!("secret cause"),
            "hold" => std::future::pending().await,
            "spin" => loop {
                tokio::task::consume_budget().await;
            },
            "tidy" => {
                let canceled = task.canceled();
                probe.reached.give(1);
                canceled.await;
                probe.step.take().await;
                assert!(task.progress("too late").await.is_err());
                probe.reached.give(1);
            }
            "flush" => {
                task.flush().await?;
                probe.reached.give(1);
            }
            "inbox" => out.finish_with(task.next_message().await?.parts).await?,
            "artifacts" => {
                for _ in 0..rest.parse()? {
                    task.artifact("one of many").finish_with("x").await?;
                }
            }
            "bulk" => {
                for number in 0..rest.parse()? {
                    out.write(format!("{number:>1000}")).await?;
                }
            }
            "chunks" | "steps" | "slow" => {
                task.progress("Counting").await?;
                for number in 0..rest.parse()? {
                    match verb {
                        "steps" => probe.step.take().await,
                        "slow" => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
                        _ => tokio::task::yield_now().await,
                    }
                    out.write(format!("{number},")).await?;
                }
                out.finish().await?;
            }
            _ => out.finish_with(task.message().parts.clone()).await?,
        }
        Ok(task.complete())
    }
}
