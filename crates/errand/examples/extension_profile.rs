//! An extension that constrains messages: every part has to be data that meets the JSON Schema in the card.

use errand::{Error, Extension, Hosted, Outcome, Part, Result, Server, Turn, model::Metadata};
use serde_json::{Value, json};

const URI: &str = "https://example.com/extensions/json-schema/v1";

fn schema_profile(schema: Value) -> Result<Extension> {
    let (validator, params) = (jsonschema::validator_for(&schema)?, Metadata::new(&json!({"schema": schema}))?);
    let extension = Extension::new(URI, "Every part is data that meets `schema`").with_params(params);
    Ok(extension.with_profile(move |request| {
        request.message.parts.iter().enumerate().try_for_each(|(at, part)| {
            let field = format!("message.parts[{at}].data");
            let data = part.as_data().ok_or_else(|| Error::invalid(&field, "is required"))?;
            let data = data.parse().map_err(|error| Error::invalid(&field, error))?;
            validator
                .validate(&data)
                .map_err(|error| Error::invalid(format!("{field}{}", error.instance_path()), error))
        })
    }))
}

async fn order(turn: Turn) -> Result<Outcome> {
    let count = turn.message().parts.len();
    Ok(turn.reply(format!("Ordered {count} line(s).")))
}

/// What a good order and a bad one are answered with.
pub async fn run() -> Result<[String; 2]> {
    let line =
        json!({"type": "object", "required": ["count"], "properties": {"count": {"type": "integer", "minimum": 1}}});
    // It is required, since a profile that a caller could leave inactive would promise the agent nothing.
    let agent = Hosted::new("orders", "Takes orders", order).with_extension(schema_profile(line)?.required());
    let client = Server::new(agent).test().await?.client().with_extension(URI);

    let send = async |count: i32| client.send(Part::data(json!({"count": count}))).await;
    Ok([send(2).await, send(0).await].map(|answer| answer.map_or_else(|error| error.to_string(), |own| own.text())))
}

#[tokio::main]
async fn main() -> Result<()> {
    run().await.map(|answers| println!("{}", answers.join("\n")))
}
