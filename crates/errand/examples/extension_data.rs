//! An extension that is only data in the card: a statement of where and how long an agent keeps what it is sent.

use errand::{Extensible, Extension, ExtensionData, Hosted, Result, Server, Turn, model::Metadata};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Compliance {
    standards: Vec<String>,
    region: String,
    retention_days: u32,
}

impl ExtensionData for Compliance {
    const URI: &'static str = "https://example.com/extensions/compliance/v1";
}

/// A caller reads the statement before it sends anything.
pub async fn run() -> Result<String> {
    let statement = Compliance { standards: vec!["GDPR".into()], region: "EU".into(), retention_days: 30 };
    let extension = Extension::new(Compliance::URI, "How data is handled").with_params(Metadata::new(&statement)?);
    let agent = Hosted::new("payroll", "Answers about pay", async |turn: Turn| Ok(turn.reply("On the 25th.")));
    let client = Server::new(agent.with_extension(extension)).test().await?.client();

    match client.card().extension_data::<Compliance>()? {
        Some(Compliance { region, .. }) if region == "EU" => Ok(client.send("When is pay day?").await?.text()),
        other => Err(format!("the agent may not have this data: {other:?}").into()),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    run().await.map(|answer| println!("{answer}"))
}
