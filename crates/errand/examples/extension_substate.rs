//! An extension that adds a sub-state: WORKING, with a phase and how far it has come.

use errand::{Extensible, Extension, ExtensionData, Hosted, Outcome, Result, Server, StreamResponse, Turn};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Progress {
    phase: String,
    percent: u8,
}

impl ExtensionData for Progress {
    const URI: &'static str = "https://example.com/extensions/progress/v1";
}

async fn render(turn: Turn) -> Result<Outcome> {
    let task = turn.start().await?;
    for (phase, percent) in [("sketching", 20), ("shading", 70)] {
        task.progress_with(format!("Now {phase}"), &Progress { phase: phase.into(), percent }).await?;
    }
    Ok(task.complete())
}

/// The sub-states that a caller sees, which are none unless it activates the extension.
pub async fn run(activate: bool) -> Result<Vec<String>> {
    let agent =
        Hosted::new("render", "Draws", render).with_extension(Extension::new(Progress::URI, "How far it has come"));
    let client = Server::new(agent).test().await?.client();
    let client = if activate { client.with_extension(Progress::URI) } else { client };

    let (mut events, mut seen) = (client.stream("A lighthouse").await?, Vec::new());
    while let Some(event) = events.next().await {
        if let StreamResponse::StatusUpdate(update) = event?
            && let Some(Progress { phase, percent }) = update.status.extension_data()?
        {
            seen.push(format!("{phase} {percent}%"));
        }
    }
    Ok(seen)
}

#[tokio::main]
async fn main() -> Result<()> {
    run(true).await.map(|seen| println!("{}", seen.join("\n")))
}
