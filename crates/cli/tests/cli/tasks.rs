//! `errand task`, files in and out, and the client commands against the official SDKs' servers.

use std::{fs, path::Path};

use serde_json::Value;

use crate::rig::*;

#[tokio::test]
async fn tasks_are_listed_across_pages_followed_and_canceled() {
    let served = serve(
        "[agents.echo]\nworker = ['python3', '-c', '''\nimport json, sys\nfor turn in map(json.loads, sys.stdin):\n    print(json.dumps({'type': turn.get('text'), 'id': turn['id'], 'text': 'Said'}))''']",
    );
    let client = served.client().await;
    futures_util::future::join_all((0..120).map(|_| task(&client, "done"))).await;
    let held = served.ok(&["send", "--async", "progress", "--context-id", "one"]).trim().to_owned();
    reaches(&client, &held.clone().into(), errand::TaskState::Working).await;
    let rows = |flags: &[&str]| served.ok(&[&["task", "list"], flags].concat()).lines().count() - 1;
    assert_eq!(
        [
            rows(&[]),
            rows(&["--limit", "3"]),
            rows(&["--status", "WORKING"]),
            rows(&["--context-id", "one"]),
            rows(&["--since", "1h"])
        ],
        [121, 3, 1, 1, 121]
    );
    assert_eq!(served.ok(&["task", "list", "-o", "json"]).parse::<Value>().unwrap()["totalSize"], 121);

    assert!(served.ok(&["task", "get", &held, "--history", "5"]).contains("State: working"));
    assert_eq!(served.run(&["task", "get", &held, "--wait", "--timeout", "0.2"]).status, 5);
    let mut subscriber =
        served.command(&["task", "subscribe", &held]).stderr(std::process::Stdio::null()).spawn().unwrap();
    assert!(served.ok(&["task", "cancel", &held]).contains("State: canceled"));
    assert_eq!((subscriber.wait().unwrap().code(), served.run(&["task", "get", "unknown"]).status), (Some(8), 1));
}

#[test]
fn files_keep_their_names_and_bytes_and_overwrite_nothing() {
    let served = Served::script(r#"cp "$A2A_INPUT_DIR"/* "$A2A_OUTPUT_DIR"; cat"#);
    let (name, bytes, here) = ("мой отчёт 报告.bin", [0, 159, 255], served.directory.path());
    fs::write(here.join(name), bytes).unwrap();
    fs::write(here.join("my data.json"), "\u{feff}{\"a\":\r\n1}\r\n").unwrap();
    let send = ["send", "--file-part", name, "--data-part", "my data.json"];
    assert_eq!(served.ok(&[&send[..], &["--save", "out"]].concat()).parse::<Value>().unwrap()["a"], 1);
    let id = served.ok(&[&send[..], &["--async"]].concat());
    served.ok(&["task", "get", "--wait", id.trim()]);
    assert_eq!(served.ok(&["task", "download", id.trim(), "--save", "out"]).lines().count(), 2);
    for saved in [name, "мой отчёт 报告-2.bin"] {
        assert_eq!(fs::read(here.join("out").join(saved)).unwrap(), bytes);
    }
}

#[test]
fn an_agent_cannot_choose_where_its_files_go() {
    let parts = ["../escape", "/tmp/absolute", ".bashrc", "-rf", "a\\u001b[2J"]
        .map(|name| format!(r#"{{"raw": "eA==", "filename": "{name}"}}"#));
    let lines =
        format!(r#"{{"type": "artifact", "id": ID, "parts": [{}]}}\n{{"type": "done", "id": ID}}"#, parts.join(","));
    let worker = format!(
        "import json, sys\nfor turn in map(json.loads, sys.stdin): print(r'{lines}'.replace('ID', json.dumps(turn['id'])).replace(r'\\n', '\\n'))"
    );
    let served = Served::start(&["--worker", "--", "python3", "-c", &worker]);
    served.ok(&["send", "hi", "--save", "out"]);
    let saved = fs::read_dir(served.directory.path().join("out"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        saved.inspect(|name| assert!(!name.starts_with(['.', '-']) && !name.contains('\x1b'), "{name:?}")).count(),
        5
    );
}

#[test]
fn completions_name_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(errand(Path::new("."), &["completion", shell], "").stdout.contains("push-config"));
    }
}

#[test]
#[ignore = "needs the official SDKs: run scripts/test"]
fn the_client_commands_work_against_the_official_python_servers() {
    for sdk in ["python", "python_0_3"] {
        let (server, directory) = (Peer::python(sdk), tempfile::tempdir().unwrap());
        let run =
            |arguments: &[&str], stdin| errand(directory.path(), &[arguments, &["-a", &server.url]].concat(), stdin);
        let ok = |arguments: &[&str]| {
            let ran = run(arguments, "");
            assert_eq!(ran.status, 0, "{sdk} {arguments:?}: {ran:?}");
            ran.stdout.trim().to_owned()
        };
        assert!(ok(&["card", "get"]).starts_with("Name: script"));
        assert_eq!([ok(&["send", "chunks 3"]), ok(&["send", "--stream", "slow 3"])], ["0,1,2,"; 2]);
        let asked = run(&["send", "ask"], "");
        let id = asked.stderr.split_whitespace().skip_while(|word| *word != "--task-id").nth(1).unwrap();
        ok(&["task", "push-config", "create", id, "--id", "hook", "--url", &format!("{}/hook", server.url)]);
        assert!(
            ok(&["task", "push-config", "list", id]).contains("/hook")
                && ok(&["task", "push-config", "get", id, "hook"]).contains("/hook")
        );
        ok(&["task", "push-config", "delete", id, "hook"]);
        assert_eq!(ok(&["send", "--task-id", id, "this one"]), "this one");
        assert!(ok(&["task", "get", id]).contains("State: completed"));
        assert_eq!(fs::read_to_string(directory.path().join(ok(&["task", "download", id]))).unwrap(), "this one");
        assert_eq!(ok(&["task", "subscribe", &ok(&["send", "--async", "slow 9"])]), "0,1,2,3,4,5,6,7,8,");
        assert!(ok(&["task", "cancel", &ok(&["send", "--async", "hold"])]).contains("canceled"));
        assert_eq!(run(&["task", "list"], "").stdout.contains(id), sdk == "python");
        assert_eq!(run(&["chat"], "ask\nthat one\n").stdout, "Which?\nthat one\n");
        assert!(run(&["check", "--send"], "").stdout.contains("Errors: "));
    }
}

#[test]
fn nothing_in_a_last_message_is_dropped_and_a_timeout_names_its_task() {
    let parts = r#"[{"raw": "eA==", "filename": "r.pdf"}, {"data": {"why": "quota"}}]"#;
    let worker = format!(
        "import json, sys\nfor turn in map(json.loads, sys.stdin):\n  print(json.dumps(dict(type='artifact', id=turn['id'], parts=[dict(text='a,b', filename='r.csv')])))\n  if turn.get('text') == 'end': print(json.dumps(dict(type='done', id=turn['id'], parts={parts})))"
    );
    let served = Served::start(&["--worker", "--", "python3", "-c", &worker]);
    assert!(served.run(&["send", "end", "--save", "out"]).stderr.contains("quota"));
    assert!(["out/r.pdf", "out/r.csv"].iter().all(|name| served.directory.path().join(name).exists()));
    let late = served.run(&["send", "hold", "--timeout", "1s", "--transport", "rest"]);
    let cancel = late.stderr.lines().find(|line| line.contains("task cancel")).unwrap();
    assert!(late.status == 5 && cancel.contains("--transport http+json"), "{late:?}");
    assert!(std::process::Command::new("sh").args(["-c", cancel]).output().unwrap().status.success());
}
