//! The manual's terminal sessions give the output that it shows.

use std::{fs, path::Path, process::Command};

use crate::rig::*;

/// Runs a `console` block. Until it starts a server of its own, it has the one that the README starts.
fn replay(block: &str, before: &str) {
    let mut served = Served::start(&["--", "tr", "a-z", "A-Z"]);
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    for step in block.split("\n$ ").skip(1) {
        let mut lines = step.lines().peekable();
        let mut command = lines.next().unwrap().to_owned();
        while let Some(more) = lines.next_if(|line| line.starts_with("    ")) {
            command = format!("{command}\n{more}");
        }
        if command == "errand serve" {
            let directory = tempfile::tempdir().unwrap();
            let file = before.rsplit("```toml").next().unwrap().split_once("```").unwrap().0;
            fs::write(directory.path().join("errand.toml"), file).unwrap();
            served = Served::launch(directory.into(), Command::new(BINARY), &[]);
            continue;
        }
        if let Some(arguments) = command.strip_prefix("errand serve ") {
            served = Served::start(&shlex::split(arguments).unwrap().iter().map(String::as_str).collect::<Vec<_>>());
            continue;
        }
        let command = command.replace("127.0.0.1:41241", &served.url[7..]);
        let ran = Command::new("sh")
            .args(["-c", &command])
            .env("PATH", &path)
            .current_dir(&*served.directory)
            .output()
            .unwrap();
        let (shown, printed) =
            (lines.map(|line| format!("{line}\n")).collect::<String>(), String::from_utf8_lossy(&ran.stdout));
        assert!(ran.status.success() && printed == shown, "{command}: {ran:?}");
    }
}

#[test]
#[ignore = "needs curl and Python: run scripts/test"]
fn every_session_replays() {
    let pages = fs::read_dir("../../docs").unwrap().map(|page| page.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|own| own == "md")).chain(["../../README.md".into()]);
    let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let replayed = text.match_indices("```console").map(|(at, fence)| {
        replay(text[at + fence.len()..].split_once("```").unwrap().0, &text[..at]);
    });
    assert!(replayed.count() >= 5);
}

/// Each command at or below `path`, with the flags in its help.
fn commands(path: &[&str]) -> Vec<(String, Vec<String>)> {
    let help = errand(".".as_ref(), &[path, &["--help"]].concat(), "").stdout;
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let below: Vec<_> =
        listed.filter(|name| *name != "help").flat_map(|name| commands(&[path, &[name]].concat())).collect();
    if below.is_empty() { vec![(path.join(" "), flags(&help.replace(" --", " `--")).collect())] } else { below }
}

/// The flags that stand in backticks.
fn flags(text: &str) -> impl Iterator<Item = String> {
    let name = |rest: &str| rest.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect::<String>();
    text.split("`--").skip(1).map(name).filter(|name| !name.is_empty() && name != "help")
}

#[test]
fn the_manual_has_every_command_and_flag_and_no_others() {
    let [serving, calling] =
        ["commands", "cli"].map(|page| fs::read_to_string(format!("../../docs/{page}.md")).unwrap());
    let all = commands(&[]);
    assert!(all.len() > 25);
    for (command, own) in &all {
        let page = if command == "serve" { &serving } else { &calling };
        let missing: Vec<_> = own.iter().filter(|flag| !page.contains(&format!("--{flag}"))).collect();
        assert!(page.contains(command) && missing.is_empty(), "{command}: {missing:?}");
    }
    for flag in flags(calling.split("## Differences").next().unwrap()) {
        assert!(flag == "version" || all.iter().any(|(_, own)| own.contains(&flag)), "--{flag}");
    }
}
