//! Bench agent on a2a-protocol-server. Usage: PORT memory|FILE (gRPC listens on PORT+1).
//!
//! With `BENCH_TLS_CERT`, `BENCH_TLS_KEY` and `BENCH_JWT_KEY` it serves TLS and asks for a token.

use std::{env, fs, future::Future, pin::Pin, sync::Arc, time::Duration};

use a2a_protocol_server::auth::jwt::{Jwks, JwtAuthInterceptor, JwtValidator};
use a2a_protocol_server::*;
use a2a_protocol_types::events::{StreamResponse, TaskStatusUpdateEvent};
use a2a_protocol_types::message::{Message, Part};
use a2a_protocol_types::{error::A2aResult, task::TaskState, task::TaskStatus};
use serde_json::json;

struct Bench;

impl AgentExecutor for Bench {
    fn execute<'a>(
        &'a self,
        ctx: &'a RequestContext,
        queue: &'a dyn EventQueueWriter,
    ) -> Pin<Box<dyn Future<Output = A2aResult<()>> + Send + 'a>> {
        Box::pin(async move {
            let emit = EventEmitter::new(ctx, queue);
            emit.status(TaskState::Working).await?;
            let words: Vec<&str> = ctx.message.text().unwrap_or("").splitn(4, ' ').collect();
            match words[..] {
                ["hold"] => {
                    ctx.cancellation_token.cancelled().await;
                    return Ok(());
                }
                ["chunks", n, size] => {
                    let (n, text) = (n.parse().unwrap_or(0usize), "x".repeat(size.parse().unwrap_or(0)));
                    for i in 0..n {
                        emit.artifact("out", vec![Part::text(&text)], Some(i > 0), Some(i + 1 == n)).await?;
                    }
                }
                ["slow", n, size, millis] => {
                    let [n, size, millis] = [n, size, millis].map(|word| word.parse().unwrap_or(0usize));
                    for i in 0..n {
                        tokio::time::sleep(Duration::from_millis(millis as u64)).await;
                        if ctx.cancellation_token.is_cancelled() {
                            return Ok(());
                        }
                        let parts = vec![Part::text(format!("{i:0size$}"))];
                        emit.artifact("out", parts, Some(i > 0), Some(i + 1 == n)).await?;
                    }
                }
                ["ask"] => {
                    let mut status = TaskStatus::with_timestamp(TaskState::InputRequired);
                    status.message = Some(Message::agent(format!("re-{}", ctx.message.id), vec![Part::text("More?")]));
                    let (task_id, context_id) = (ctx.task_id.clone(), ctx.context_id.clone().into());
                    let event = TaskStatusUpdateEvent { task_id, context_id, status, metadata: None };
                    return queue.write(StreamResponse::StatusUpdate(event)).await;
                }
                _ => emit.artifact("out", ctx.message.parts.clone(), None, Some(true)).await?,
            }
            emit.status(TaskState::Completed).await
        })
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().collect();
    let port: u16 = args[1].parse()?;

    let interface = |url: String, binding| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"});
    let mut card = json!({
        "name": "bench", "description": "bench agent", "version": "1",
        "supportedInterfaces": [
            interface(format!("http://127.0.0.1:{port}/"), "JSONRPC"),
            interface(format!("http://127.0.0.1:{port}"), "HTTP+JSON"),
            interface(format!("127.0.0.1:{}", port + 1), "GRPC"),
        ],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["*/*"], "defaultOutputModes": ["*/*"],
        "skills": [{"id": "bench", "name": "bench", "description": "bench", "tags": ["bench"]}],
    });
    let keys = env::var("BENCH_JWT_KEY");
    if keys.is_ok() {
        card["securitySchemes"] = json!({"jwt": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
        card["securityRequirements"] = json!([{"schemes": {"jwt": {"list": []}}}]);
    }

    // Raised from the defaults that the workloads reach: 1,024 streams, 10,000 parts per artifact,
    // 10,000 stored tasks, and 512 logged events for a lagging stream to catch up from.
    let store = TaskStoreConfig::default().with_max_capacity(None).with_max_events_per_task(None);
    let builder = RequestHandlerBuilder::new(Bench)
        .with_agent_card(serde_json::from_value(card)?)
        .with_max_concurrent_streams(20_000)
        .with_handler_limits(HandlerLimits::default().with_max_parts_per_artifact(1_000_000));
    let builder = match args[2].as_str() {
        "memory" => builder.with_task_store_config(store),
        file => builder.with_task_store(SqliteTaskStore::with_migrations(&format!("sqlite:{file}")).await?),
    };
    let builder = match keys {
        Ok(keys) => {
            let validator = JwtValidator::new().with_issuer("bench").with_audience("bench");
            builder.with_interceptor(JwtAuthInterceptor::new(validator, Jwks::from_json(keys.as_bytes())?))
        }
        Err(_) => builder,
    };
    let handler = Arc::new(builder.build()?);

    // The gRPC dispatcher does not set TCP_NODELAY, so accepted sockets inherit it from the listener.
    let grpc = tokio::net::TcpSocket::new_v4()?;
    grpc.set_nodelay(true)?;
    grpc.set_reuseaddr(true)?;
    grpc.bind(([127, 0, 0, 1], port + 1).into())?;
    GrpcDispatcher::new(handler.clone(), GrpcConfig::default()).serve_with_listener(grpc.listen(1024)?)?;

    // The default is 4 MiB.
    let dispatcher =
        CombinedDispatcher::with_config(handler, DispatchConfig::default().with_max_request_body_size(32 << 20));
    let (Ok(certificate), Ok(key)) = (env::var("BENCH_TLS_CERT"), env::var("BENCH_TLS_KEY")) else {
        return Ok(serve(("127.0.0.1", port), dispatcher).await?);
    };
    let server = Server::bind(("127.0.0.1", port)).await?.with_tls_pem(&fs::read(certificate)?, &fs::read(key)?)?;
    let _ = server.serve_with_shutdown(dispatcher, std::future::pending()).await;
    Ok(())
}
