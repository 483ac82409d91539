//! `errand config show`: each setting, and where it comes from.

use clap::{ArgMatches, parser::ValueSource};

use super::{Connection, logins};
use crate::Exit;

pub fn show_settings(command: &clap::Command, matches: &ArgMatches, connection: &Connection) -> anyhow::Result<Exit> {
    let setting = |argument: &clap::Arg| {
        let (id, name) = (argument.get_id().as_str(), argument.get_long().filter(|name| *name != "help")?);
        let given = matches
            .get_raw(id)
            .map(|values| values.map(|value| value.to_string_lossy()).collect::<Vec<_>>().join(", "));
        let is_secret = argument.is_hide_env_values_set()
            || id == "svc_param"
            || given.as_ref().is_some_and(|own| own.contains('@') && own.contains(':'));
        let source = match matches.value_source(id) {
            Some(ValueSource::CommandLine) => "flag".into(),
            Some(ValueSource::EnvVariable) => argument.get_env()?.to_string_lossy(),
            _ => "default".into(),
        };
        Some([
            name.to_owned(),
            given.map(|value| if is_secret { "[masked]".into() } else { value }).unwrap_or_default(),
            source.into_owned(),
        ])
    };
    let logins = ["logins".into(), logins::origins()?.join(", "), logins::path()?.display().to_string()];
    let rows: Vec<_> = command.get_arguments().filter_map(setting).chain([logins]).collect();
    let json: serde_json::Map<_, _> = rows
        .iter()
        .map(|[name, value, source]| (name.clone(), serde_json::json!({"value": value, "source": source})))
        .collect();
    connection.print(&json, |output, _| output.table(["SETTING", "VALUE", "SOURCE"], rows))
}
