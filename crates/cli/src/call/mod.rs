//! The commands that call an agent.

mod answer;
mod card;
mod catalog;
mod chat;
mod config;
mod connection;
mod download;
mod listen;
mod login;
mod logins;
mod mcp;
mod parts;
mod push;
mod send;
mod task;

use std::time::Duration;

pub use card::CardCommand;
pub use catalog::CatalogCommand;
pub use chat::Chat;
pub use config::show_settings;
pub use connection::{Connection, Format, Interrupted, Target, TimedOut, trust};
pub use listen::Listen;
pub use login::AuthCommand;
pub use mcp::Mcp;
pub use send::Send;
pub use task::TaskCommand;

/// A state as people write it, such as `input required`.
fn word(state: errand::TaskState) -> String {
    state.as_str()["TASK_STATE_".len()..].to_lowercase().replace('_', " ")
}

/// A time with a unit, or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.into() })
}

/// Whether an agent is given by its name or identifier in a catalog. A host has a dot or a port.
fn is_name(agent: &str) -> bool {
    let is_word = !agent.is_empty() && agent.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    agent.starts_with("urn:air:") || is_word && !agent.eq_ignore_ascii_case("localhost")
}
