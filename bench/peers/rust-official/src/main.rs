//! Bench agent on the official Rust SDK. Usage: PORT memory (gRPC listens on PORT+1).

use std::{sync::Arc, time::Duration, time::SystemTime};

use a2a::*;
use axum::serve::ListenerExt;
use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::json;

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;
type Ids = (TaskId, String);

fn status(ids: Ids, state: TaskState) -> Events {
    update(ids, TaskStatus { state, message: None, timestamp: None })
}

fn update((task_id, context_id): Ids, status: TaskStatus) -> Events {
    let event = TaskStatusUpdateEvent { task_id, context_id, status, metadata: None };
    stream::iter([Ok(StreamResponse::StatusUpdate(event))]).boxed()
}

fn artifact((task_id, context_id): Ids, parts: Vec<Part>, append: bool, last: bool) -> StreamResponse {
    let artifact =
        Artifact { artifact_id: "out".into(), name: None, description: None, parts, metadata: None, extensions: None };
    StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id,
        context_id,
        artifact,
        append: Some(append),
        last_chunk: Some(last),
        metadata: None,
    })
}

fn execute(ids: Ids, message: Message, task: Option<Task>) -> Events {
    // A stream must open with the task. The SDK leaves that to the agent, and passes no task on streaming calls.
    let created = stream::iter(task.is_none().then(|| {
        let status = TaskStatus { state: TaskState::Submitted, message: None, timestamp: None };
        let ((id, context_id), history) = (ids.clone(), Some(vec![message.clone()]));
        Ok(StreamResponse::Task(Task { id, context_id, status, artifacts: None, history, metadata: None }))
    }));
    let working = status(ids.clone(), TaskState::Working);
    let completed = status(ids.clone(), TaskState::Completed);
    let words: Vec<&str> = message.text().unwrap_or("").splitn(4, ' ').collect();
    let output: Events = match words[..] {
        ["hold"] => stream::pending().boxed(),
        ["chunks", n, size] => {
            let (n, text) = (n.parse().unwrap_or(0usize), "x".repeat(size.parse().unwrap_or(0)));
            stream::iter(0..n)
                .map(move |i| Ok(artifact(ids.clone(), vec![Part::text(&text)], i > 0, i + 1 == n)))
                // Without a yield the SDK's fixed 32-event buffer overflows and the stream fails.
                .then(async |event| (event, tokio::task::yield_now().await).0)
                .boxed()
        }
        ["slow", n, size, millis] => {
            let [n, size, millis] = [n, size, millis].map(|word| word.parse().unwrap_or(0usize));
            stream::iter(0..n)
                .map(move |i| Ok(artifact(ids.clone(), vec![Part::text(format!("{i:0size$}"))], i > 0, i + 1 == n)))
                .then(move |event| tokio::time::sleep(Duration::from_millis(millis as u64)).map(|()| event))
                .boxed()
        }
        ["ask"] => {
            let message = Some(Message::new(Role::Agent, vec![Part::text("More?")]));
            let timestamp = Some(SystemTime::now().into());
            let asking = update(ids, TaskStatus { state: TaskState::InputRequired, message, timestamp });
            return created.chain(working).chain(asking).boxed();
        }
        _ => stream::iter([Ok(artifact(ids, message.parts, false, true))]).boxed(),
    };
    created.chain(working).chain(output).chain(completed).boxed()
}

struct Bench;

macro_rules! handler {
    ($sdk:ident) => {{
        impl $sdk::AgentExecutor for Bench {
            fn execute(&self, ctx: $sdk::ExecutorContext) -> Events {
                execute(ctx.task_info(), ctx.message.expect("a message"), ctx.stored_task)
            }
            fn cancel(&self, ctx: $sdk::ExecutorContext) -> Events {
                status(ctx.task_info(), TaskState::Canceled)
            }
        }
        let capabilities = AgentCapabilities { streaming: Some(true), ..Default::default() };
        let handler = $sdk::DefaultRequestHandler::new(Bench, $sdk::InMemoryTaskStore::new());
        Arc::new(handler.with_capabilities(capabilities))
    }};
}

#[tokio::main]
#[allow(non_local_definitions)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().collect();
    let port: u16 = args[1].parse()?;
    assert_eq!(args[2], "memory", "this SDK ships no other store");

    let interface = |url: String, binding| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"});
    let card = serde_json::from_value(json!({
        "name": "bench", "description": "bench agent", "version": "1",
        "supportedInterfaces": [
            interface(format!("http://127.0.0.1:{port}/jsonrpc"), "JSONRPC"),
            interface(format!("http://127.0.0.1:{port}/rest"), "HTTP+JSON"),
            interface(format!("127.0.0.1:{}", port + 1), "GRPC"),
        ],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["*/*"], "defaultOutputModes": ["*/*"],
        "skills": [{"id": "bench", "name": "bench", "description": "bench", "tags": ["bench"]}],
    }))?;

    let grpc = a2a_grpc::GrpcHandler::new(handler!(grpc_server));
    let grpc = tonic::transport::Server::builder()
        .tcp_nodelay(true)
        .add_service(grpc_pb::proto::a2a_service_server::A2aServiceServer::new(grpc));
    tokio::spawn(grpc.serve(([127, 0, 0, 1], port + 1).into()));

    let handler = handler!(a2a_server);
    let app = axum::Router::new()
        .nest("/jsonrpc", a2a_server::jsonrpc::jsonrpc_router(handler.clone()))
        .nest("/rest", a2a_server::rest::rest_router(handler))
        .merge(a2a_server::agent_card::agent_card_router(Arc::new(a2a_server::StaticAgentCard::new(card))));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    Ok(axum::serve(listener.tap_io(|tcp| drop(tcp.set_nodelay(true))), app).await?)
}
