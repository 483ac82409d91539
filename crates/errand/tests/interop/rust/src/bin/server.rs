//! The scripted agent on the official SDK's server. It prints its URL once it listens.

use std::{sync::Arc, time::Duration};

use a2a::{A2AError, Message, Part, Role, StreamResponse};
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore, StaticAgentCard};
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

fn status(context: &ExecutorContext, state: &str, message: Option<Message>) -> Value {
    let (task, context) = context.task_info();
    json!({"statusUpdate": {"taskId": task, "contextId": context, "status": {"state": state, "message": message}}})
}

/// The SDK drops a stream whose events come faster than they are read, so each waits its turn.
fn paced(events: Vec<Value>, pause: u64) -> Events {
    let event = move |event| async move {
        tokio::time::sleep(Duration::from_millis(pause)).await;
        Ok(serde_json::from_value(event).unwrap())
    };
    stream::iter(events).then(event).boxed()
}

struct Script;

impl AgentExecutor for Script {
    fn execute(&self, context: ExecutorContext) -> Events {
        let (message, (task_id, context_id)) = (context.message.clone().unwrap(), context.task_info());
        let text = message.text().unwrap_or_default();
        let (verb, rest) = text.split_once(' ').unwrap_or((text, ""));
        let said = |text: &str| Message::new(Role::Agent, vec![Part::text(text)]);
        let chunk = |parts: Value, append: bool| {
            let artifact = json!({"artifactId": "out", "parts": parts});
            json!({"artifactUpdate": {"taskId": task_id, "contextId": context_id, "artifact": artifact, "append": append}})
        };
        let submitted = json!({"state": "TASK_STATE_SUBMITTED"});
        let task = json!({"task": {"id": task_id, "contextId": context_id, "status": submitted, "history": [message]}});
        let mut events = vec![task, status(&context, "TASK_STATE_WORKING", None)];
        match verb {
            "reply" => return paced(vec![json!({"message": said(rest)})], 0),
            "hold" => return paced(events, 0).chain(stream::pending()).boxed(),
            "ask" => events.push(status(&context, "TASK_STATE_INPUT_REQUIRED", Some(said("Which?")))),
            "chunks" | "slow" => {
                events.extend((0..rest.parse().unwrap()).map(|n: u32| chunk(json!([{"text": format!("{n},")}]), n > 0)))
            }
            _ => events.push(chunk(json!(message.parts), false)),
        }
        events.extend((verb != "ask").then(|| status(&context, "TASK_STATE_COMPLETED", None)));
        paced(events, if verb == "slow" { 20 } else { 1 })
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        paced(vec![status(&context, "TASK_STATE_CANCELED", None)], 0)
    }
}

#[tokio::main]
async fn main() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let interface =
        |path, binding| json!({"url": format!("{url}/{path}"), "protocolBinding": binding, "protocolVersion": "1.0"});
    let card = json!({
        "name": "script", "description": "Does as it is told", "version": "1", "capabilities": {"streaming": true},
        "supportedInterfaces": [interface("rpc", "JSONRPC"), interface("rest", "HTTP+JSON")],
        "defaultInputModes": ["*/*"], "defaultOutputModes": ["*/*"], "skills": [],
    });
    let card: a2a::AgentCard = serde_json::from_value(card).unwrap();
    let handler = DefaultRequestHandler::new(Script, InMemoryTaskStore::new());
    let handler = Arc::new(handler.with_capabilities(card.capabilities.clone()));
    let app = a2a_server::agent_card::agent_card_router(Arc::new(StaticAgentCard::new(card)))
        .nest("/rpc", a2a_server::jsonrpc::jsonrpc_router(handler.clone()))
        .nest("/rest", a2a_server::rest::rest_router(handler));
    println!("{url}");
    axum::serve(listener, app).await.unwrap();
}
