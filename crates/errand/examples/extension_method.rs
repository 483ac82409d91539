//! An extension that adds a method: `tasks/search` finds the caller's own tasks by what was said in them.

use errand::{Error, Extension, Hosted, Invocation, Outcome, Result, Server, Task, Turn, model::ListTasksRequest};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

const URI: &str = "https://example.com/extensions/task-search/v1";
/// How far back a search goes.
const RECENT: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Search {
    text: String,
}

/// It reads through a client with the caller's own rights, and so cannot find anybody else's tasks.
async fn search(call: Invocation) -> Result<Vec<Task>, Error> {
    let wanted = call.params::<Search>()?.text.to_lowercase();
    let matches = |task: &Task| task.history.iter().any(|message| message.text().to_lowercase().contains(&wanted));
    let recent = call.client().tasks(ListTasksRequest::default()).take(RECENT);
    recent.try_filter(|task| std::future::ready(matches(task))).try_collect().await
}

async fn note(turn: Turn) -> Result<Outcome> {
    Ok(turn.start().await?.complete())
}

/// The notes that mention milk, the newest first.
pub async fn run() -> Result<Vec<String>> {
    let extension = Extension::new(URI, "tasks/search finds tasks by their text").with_method("tasks/search", search);
    let client =
        Server::new(Hosted::new("notes", "Keeps notes", note).with_extension(extension)).test().await?.client();

    for text in ["Buy milk", "Call the bank", "Milk is off"] {
        client.send(text).await?;
    }
    let found: Vec<Task> = client.call_method(URI, "tasks/search", &Search { text: "milk".into() }).await?.parse()?;
    Ok(found.iter().map(|task| task.history[0].text()).collect())
}

#[tokio::main]
async fn main() -> Result<()> {
    run().await.map(|found| println!("{}", found.join("\n")))
}
