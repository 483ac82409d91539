//! What the binary logs, and how.

mod line;
mod otlp;

use std::{
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use clap::ValueEnum;
pub use otlp::{Exporter, SECRET_VARIABLES};
use schemars::JsonSchema;
use serde::Deserialize;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

static WIRE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Default, PartialEq, ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// Logs to stderr, and exports spans if the environment says where to.
pub fn for_server(format: LogFormat, level: LogLevel, with_content: bool) -> anyhow::Result<Option<Exporter>> {
    // Other crates' events can quote messages.
    let shown = Targets::new()
        .with_target(
            "errand",
            [LevelFilter::ERROR, LevelFilter::WARN, LevelFilter::INFO, LevelFilter::DEBUG][level as usize],
        )
        .with_target("errand::audit", LevelFilter::INFO)
        .with_target("errand::content", if with_content { LevelFilter::TRACE } else { LevelFilter::OFF })
        .with_targets(["errand::trace", "errand::wire"].map(|target| (target, LevelFilter::OFF)));
    let lines = line::Lines(format).with_filter(shown);
    let exporter = Exporter::from_environment()?;
    match &exporter {
        Some(exporter) => tracing_subscriber::registry().with(lines).with(exporter.layer()).init(),
        None => tracing_subscriber::registry().with(lines).init(),
    }
    Ok(exporter)
}

/// Prints each event, which is an agent's text as often as not, as a note.
struct Notes;

impl Write for Notes {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        crate::terminal::aside(String::from_utf8_lossy(event).trim_end());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn show_wire() {
    if !WIRE.swap(true, Ordering::Relaxed) {
        let format = tracing_subscriber::fmt::layer()
            .with_writer(|| Notes)
            .with_target(false)
            .with_level(false)
            .with_timer(tracing_subscriber::fmt::time::uptime());
        tracing_subscriber::registry()
            .with(format)
            .with(Targets::new().with_target("errand::wire", LevelFilter::DEBUG))
            .init();
    }
}

pub fn is_wire_shown() -> bool {
    WIRE.load(Ordering::Relaxed)
}
