//! A durable server and a client for the A2A (Agent2Agent) protocol 1.0.
//!
//! An agent is an async function from a [`Turn`] to an [`Outcome`]. A [`Server`] stores every event before anyone
//! sees it and serves the agent over JSON-RPC, HTTP+JSON and gRPC. A [`Client`] calls any A2A agent.
//!
//! ```
//! use errand::{Outcome, Result, Turn};
//!
//! async fn shout(turn: Turn) -> Result<Outcome> {
//!     let task = turn.start().await?;
//!     task.artifact("answer").finish_with(task.text().to_uppercase()).await?;
//!     Ok(task.complete())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! let client = errand::test_client(shout).await?;
//! assert_eq!(client.send("hello").await?.text(), "HELLO");
//! # Ok(()) }
//! ```
//!
//! | Feature | Gives | Default |
//! |---|---|---|
//! | `client` | [`Client`] | yes |
//! | `server` | `client`, [`Server`], the agent API and [`MemoryStore`] | yes |
//! | `grpc` | The gRPC binding, for whichever of those two is on | yes |
//! | `oauth` | [`OAuth`], by which a client gets tokens | yes |
//! | `opentelemetry` | Spans that join the traces of a `tracing-opentelemetry` layer | no |
//! | `postgres` | `server` and `PostgresStore` | no |
//! | `sqlite` | `server` and [`SqliteStore`] | yes |
//!
//! What these pages do not show is for errand's own crates, and can change in any release.

#[cfg(feature = "server")]
mod agent;
#[cfg(feature = "server")]
pub mod auth;
#[cfg(feature = "server")]
mod binding;
#[cfg(feature = "client")]
pub mod catalog;
#[cfg(feature = "client")]
mod client;
#[cfg(feature = "server")]
mod delegation;
#[cfg(feature = "server")]
mod envelope;
#[cfg(feature = "server")]
mod extension;
#[cfg(all(feature = "grpc", feature = "client"))]
mod grpc;
#[cfg(feature = "client")]
mod json;
#[cfg(feature = "client")]
pub mod keys;
#[cfg(feature = "server")]
mod limits;
#[cfg(feature = "server")]
mod metrics;
#[cfg(feature = "client")]
mod operation;
#[cfg(feature = "server")]
pub mod push;
#[cfg(feature = "server")]
mod runtime;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod service;
#[cfg(feature = "server")]
pub mod store;
#[cfg(feature = "client")]
pub mod trace;

#[cfg(feature = "oauth")]
pub use client::{Authorization, Login, OAuth};
#[cfg(feature = "client")]
pub use client::{
    Client, ClientBuilder, EventStream, Follower, agent_url, card_file,
    http::{is_private, retry_after},
};
pub use errand_model as model;
pub use errand_model::{
    AgentCard, AgentSkill, Artifact, Binding, Content, Error, ErrorKind, Extensible, ExtensionData, Message, Part,
    SendMessageRequest, SendMessageResponse, StreamResponse, Task, TaskState,
};
#[cfg(feature = "postgres")]
pub use store::PostgresStore;
#[cfg(feature = "sqlite")]
pub use store::SqliteStore;
#[cfg(feature = "server")]
pub use {
    agent::{Agent, Approval, ArtifactWriter, Input, Outcome, Stopped, TaskHandle, Turn},
    auth::caller::Caller,
    delegation::{Delegate, DelegateError},
    extension::{Extension, Invocation},
    limits::Limits,
    metrics::{Activity, LATENCY_BOUNDS},
    server::{Access, Handler, Hosted, Listening, ServedAgent, Server, StartError, Tls, test_client},
    store::MemoryStore,
};

/// The crates whose types are in errand's API, in the versions that it uses.
pub mod dependencies {
    #[cfg(feature = "server")]
    pub use axum;
    #[cfg(feature = "client")]
    pub use reqwest;
    pub use {bytes, futures_util, http, serde_json, tower, url};
}

/// The seam for custom bindings and for tower layers.
///
/// A binding carries a [`Call`](custom::Call) one way and a [`Reply`](custom::Reply) the other. On the client it is a
/// `tower::Service`, given to [`ClientBuilder::custom_binding`]. On the server it passes calls to a
/// [`Handler`], and is declared with [`Server::interface`].
#[cfg(feature = "client")]
pub mod custom {
    pub use crate::client::Transport;
    pub use crate::operation::{Call, Event, MethodCall, Operation, Reply};
}

/// Any error. `?` converts every error type to it, and strings too.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What agents return.
pub type Result<T, E = BoxError> = std::result::Result<T, E>;

/// An error and its causes, on one line.
#[cfg(feature = "client")]
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Whether a host, as a URL writes it, can only be this machine.
#[cfg(feature = "client")]
#[doc(hidden)]
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<std::net::IpAddr>();
    address.map_or_else(|_| host.eq_ignore_ascii_case("localhost"), |address| address.to_canonical().is_loopback())
}

/// Runs the manual's examples.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/agents.md")]
    struct Agents;
    #[doc = include_str!("../../../docs/bindings.md")]
    struct Bindings;
    #[doc = include_str!("../../../docs/catalog.md")]
    struct Catalog;
    #[doc = include_str!("../../../docs/client.md")]
    struct Client;
    #[doc = include_str!("../../../docs/delegation.md")]
    struct Delegation;
    #[doc = include_str!("../../../docs/server.md")]
    struct Server;
    #[doc = include_str!("../../../docs/durability.md")]
    struct Durability;
    #[doc = include_str!("../../../docs/extensions.md")]
    struct Extensions;
    #[doc = include_str!("../../../docs/security.md")]
    struct Security;
    #[doc = include_str!("../../../docs/webhooks.md")]
    struct Webhooks;
}
