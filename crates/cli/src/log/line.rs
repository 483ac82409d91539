//! One event as one line, with the ids of the work that it came from.

use std::{fmt::Debug, io::Write};

use console::Style;
use errand::{model::Timestamp, trace::Work};
use serde_json::{Map, Value};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{Layer, layer::Context};

use super::LogFormat;
use crate::terminal::one_line;

pub struct Lines(pub LogFormat);

/// Each field's name, its value, and its text for people.
#[derive(Default)]
struct Fields(Vec<(&'static str, Value, String)>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        // Numbers, quoted strings and content are JSON already.
        let value = serde_json::from_str(&text).ok().filter(|_| field.name() != "message");
        self.0.push((field.name(), value.unwrap_or_else(|| text.as_str().into()), text));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), value);
    }
}

impl Fields {
    fn add(&mut self, name: &'static str, value: &str) {
        if self.0.iter().all(|(own, ..)| *own != name) {
            self.0.push((name, value.into(), format!("{value:?}")));
        }
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let (mut fields, level) = (Fields::default(), *event.metadata().level());
        event.record(&mut fields);
        if let Some(Work { caller, task, trace, .. }) = Work::current() {
            if let Some((task, context)) = &task {
                fields.add("task", task);
                fields.add("context", context);
            }
            fields.add("caller", caller.as_deref().unwrap_or("anonymous"));
            trace.inspect(|trace| fields.add("trace", trace.trace_id()));
        }
        let kind = match event.metadata().target() {
            "errand::audit" => Some("audit"),
            "errand::content" => Some("content"),
            _ => None,
        };
        let line = match self.0 {
            LogFormat::Json => json(level, kind, fields),
            LogFormat::Text => text(level, kind, fields),
        };
        // A log that cannot be written must not stop the server.
        _ = std::io::stderr().write_all((line + "\n").as_bytes());
    }
}

fn json(level: Level, kind: Option<&str>, Fields(fields): Fields) -> String {
    let mut line: Map<_, _> = fields.into_iter().map(|(name, value, _)| (name.into(), value)).collect();
    let head = [
        ("time", Timestamp::now().to_string()),
        ("level", level.as_str().to_lowercase()),
        ("kind", kind.unwrap_or("event").into()),
    ];
    line.extend(head.map(|(name, value)| (name.into(), value.into())));
    one_line(&Value::Object(line).to_string())
}

fn text(level: Level, kind: Option<&str>, Fields(fields): Fields) -> String {
    let (plain, dim) = (Style::new().for_stderr(), Style::new().for_stderr().dim());
    let colour = match level {
        Level::ERROR => plain.red(),
        Level::WARN => plain.yellow(),
        _ => plain.green(),
    };
    let mut line = format!("{} {:>5}", dim.apply_to(Timestamp::now()), colour.apply_to(level));
    line.extend(kind.map(|kind| format!(" {kind}:")));
    for (name, _, text) in fields {
        let label = (name != "message").then(|| dim.apply_to(format!("{name}=")).to_string());
        line += &format!(" {}{}", label.unwrap_or_default(), one_line(&text));
    }
    line
}
