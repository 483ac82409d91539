//! The smallest agent, served on 127.0.0.1:41241.
use errand::{Hosted, Outcome, Result, Server, Turn};

async fn hello(turn: Turn) -> Result<Outcome> {
    let greeting = format!("Hello, {}!", turn.text());
    Ok(turn.reply(greeting))
}

#[tokio::main]
async fn main() -> Result<()> {
    Ok(Server::new(Hosted::new("hello", "Greets whoever writes", hello)).serve().await?)
}
