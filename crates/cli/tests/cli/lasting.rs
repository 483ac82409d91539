//! Work that outlasts its server: webhooks and resumed runs across kills, SIGTERM, and upkeep.
//! `ERRAND_TEST_KILLS` sets how many kills a resumable agent meets, and `ERRAND_TEST_OUTAGE` a receiver's seconds away.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use errand::{Client, SendMessageRequest, Task, TaskState::*, push::Receiver};
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::rig::*;

/// Counts to the number that it is sent, and saves after every third. On `ask` it asks for the number.
const COUNTER: &str = r#"
import json, sys, threading, time
def count(turn):
    say = lambda kind, **fields: sys.stdout.write(json.dumps({"type": kind, "id": turn["id"], **fields}) + "\n")
    if turn["text"] == "ask": return say("ask", text="How many?")
    for number in range(turn["state"] or 0, int(turn["text"])):
        say("chunk", text=f"{number},")
        if number % 3 == 2: say("save", state=number + 1)
        time.sleep(0.02)
    say("done")
for line in map(json.loads, sys.stdin):
    if line["type"] == "turn": threading.Thread(target=count, args=[line], daemon=True).start()
"#;

pub fn counted(count: usize) -> String {
    (0..count).map(|number| format!("{number},")).collect()
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub fn counter_file() -> String {
    format!("[agents.counter]\nworker = ['python3', '-c', '''{COUNTER}''']\nresume = true\nreruns = 100")
}

/// Starts the counter again and again, at one address and on one store.
fn counter(flags: &'static [&'static str]) -> impl Fn() -> Served {
    let (directory, port) = (Arc::new(TempDir::new().unwrap()), closed_port());

    fs::write(directory.path().join("errand.toml"), counter_file()).unwrap();
    move || {
        let (_held, address) = &port;
        Served::launch(directory.clone(), Command::new(BINARY), &[flags, &["--listen", address]].concat())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receiver_that_is_away_through_two_kills_gets_every_event_in_order() {
    let (start, (socket, address)) = (counter(&["--allow-webhook", "127.0.0.1"]), closed_port());
    let (mut served, (receiver, mut events)) = (start(), Receiver::new(format!("http://{address}/")));
    let mut request = SendMessageRequest::from("60").immediately();
    request.configuration.task_push_notification_config = Some(receiver.config());
    let id = served.task(request).await.id;
    receiver.expect(&id);
    let third = Duration::from_secs(setting("ERRAND_TEST_OUTAGE", 2)) / 3;
    for _ in 0..2 {
        sleep(third).await;
        served.kill();
        served = start();
    }
    sleep(third).await;
    tokio::spawn(axum::serve(socket.listen(16).unwrap(), receiver.router()).into_future());
    let (mut task, mut count) = (Task::default(), 0);
    while task.status.state != Completed {
        task.apply(&tokio::time::timeout(Duration::from_secs(60), events.next()).await.unwrap().unwrap());
        count += 1;
    }
    assert!(task.text() == counted(60) && count > 62, "{count} {task:?}");
    assert_eq!(task, served.client().await.get_task(id).await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resumable_agent_gives_every_chunk_once_however_often_it_is_killed() {
    let (start, mut random) = (counter(&[]), StdRng::seed_from_u64(2));
    let (mut served, mut followers) = (start(), Vec::new());
    for round in 0..setting("ERRAND_TEST_KILLS", 8) as usize {
        let client =
            Client::builder().binding(["JSONRPC", "HTTP+JSON", "GRPC"][round % 3]).connect(&served.url).await.unwrap();
        let mut follower = client.follow("30").await.unwrap();
        followers.push(tokio::spawn(async move {
            let mut task = Task::default();
            while let Some(event) = follower.next().await {
                task.apply(&event.unwrap());
            }
            task
        }));
        sleep(Duration::from_millis(random.random_range(0..500))).await;
        served.kill();
        served = start();
    }
    for seen in join_all(followers).await.into_iter().map(Result::unwrap) {
        let stored = served.client().await.get_task(&seen.id).await.unwrap();
        assert_eq!((seen.status.state, seen.text(), stored.text()), (Completed, counted(30), counted(30)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_lets_short_runs_finish_fails_long_ones_and_exits_with_0() {
    let start = |directory| Served::launch(directory, Command::new(BINARY), &["--grace", "3s", "--", "sh"]);
    let mut served = start(Arc::new(TempDir::new().unwrap()));
    let client = served.client().await;
    let (mut short, mut long) =
        (client.stream("echo a; sleep 0.5").await.unwrap(), client.stream("echo a; sleep 600").await.unwrap());
    let (short_id, long_id) = (until_output(&mut short).await.id, until_output(&mut long).await.id);
    kill_process(Pid::from_child(&served.process), Signal::TERM).unwrap();
    assert_eq!(fold(&rest_of(short).await).status.state, Completed);
    assert!(client.send("true").await.unwrap_err().kind().is_transient());
    assert_eq!(fold(&rest_of(long).await).status.state, Failed);
    assert!(served.process.wait().unwrap().success());
    served.left_nothing().await;
    let again = start(served.directory.clone());
    for (id, state) in [(short_id, Completed), (long_id, Failed)] {
        assert_eq!(again.client().await.get_task(id).await.unwrap().status.state, state);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_hands_a_resumable_run_to_the_next_server() {
    let start = counter(&["--grace", "0s"]);
    let mut served = start();
    let id = until_output(&mut served.client().await.stream("60").await.unwrap()).await.id;
    kill_process(Pid::from_child(&served.process), Signal::TERM).unwrap();
    assert!(served.process.wait().unwrap().success());
    assert_eq!(reaches(&start().client().await, &id, Completed).await.text(), counted(60));
}

#[tokio::test]
async fn a_running_servers_store_is_copied_and_pruned() {
    let served = Served::start(&["--", "sh"]);
    let run = |arguments: &[&str]| errand(served.directory.path(), arguments, "");
    let [kept, pruned] =
        ["kept", "pruned"].map(|context| served.ok(&["send", "--async", "--context-id", context, "echo hi"]));
    let running = served.ok(&["send", "--async", "--context-id", "pruned", "sleep 600"]);
    [&kept, &pruned].iter().for_each(|id| _ = served.ok(&["task", "get", "--wait", id.trim()]));
    assert_eq!((run(&["backup", "my copy.db"]).status, run(&["backup", "my copy.db"]).status), (0, 1));
    assert_eq!(run(&["prune"]).status, 2);
    assert_eq!(run(&["prune", "--older-than", "1h"]).stdout, "Deleted 0 tasks.\n");
    assert_eq!(run(&["prune", "--context", "pruned"]).stdout, "Deleted 1 task.\n");
    assert_eq!([&kept, &pruned, &running].map(|id| served.run(&["task", "get", id.trim()]).status), [0, 1, 0]);
    let restored = Served::launch(served.directory.clone(), Command::new(BINARY), &["--db", "my copy.db", "--", "sh"]);
    assert!(restored.ok(&["task", "get", pruned.trim()]).ends_with("hi\n"));

    fs::write(served.directory.path().join("notes.txt"), "not a store").unwrap();
    for db in ["notes.txt", "missing.db"] {
        let refused = run(&["prune", "--older-than", "1h", "--db", db]);
        assert!(refused.status == 1 && refused.stderr.contains(db), "{refused:?}");
    }
    assert!(!served.directory.path().join("missing.db").exists());
}

#[test]
fn listen_prints_what_a_webhook_is_sent_and_push_config_manages_it() {
    let served = Served::start(&["--allow-webhook", "127.0.0.1", "--", "cat"]);
    let mut listen = Command::new(BINARY);
    listen.args(["listen", "--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut listener = Peer { process: listen.spawn().unwrap(), url: String::new() };
    BufReader::new(listener.process.stderr.as_mut().unwrap()).read_line(&mut listener.url).unwrap();
    let flags: Vec<_> = listener.url.split_once("Send with: ").unwrap().1.split_whitespace().collect();
    let id = served.ok(&[&["send", "--async", "hi\x1b"][..], &flags].concat()).trim().to_owned();
    let lines = BufReader::new(listener.process.stdout.take().unwrap())
        .lines()
        .take(4)
        .map(|line| line.unwrap().replace(&id, "ID"));
    assert_eq!(lines.collect::<Vec<_>>(), ["ID: submitted", "ID: working", "ID: artifact hi\\u001b", "ID: completed"]);

    let push =
        |arguments: &[&str]| served.run(&[&["task", "push-config", arguments[0], &id][..], &arguments[1..]].concat());
    let created =
        push(&["create", "--id", "second", "--url", flags[1], "--authorization", "Bearer s3cret", "-o", "json"]);
    assert!(created.stdout.contains("second") && !created.stdout.contains("s3cret"), "{created:?}");
    assert!(push(&["get", "second"]).stdout.contains(flags[1]) && push(&["list"]).stdout.lines().count() == 3);
    assert_eq!((push(&["delete", "second"]).status, push(&["get", "second"]).status), (0, 1));
    assert!(push(&["create", "--url", "http://[::1]/"]).stderr.contains("--allow-webhook"));
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_delivers_the_last_events_and_leaves_the_store_in_one_file() {
    let (socket, address) = closed_port();
    let (receiver, mut events) = Receiver::new(format!("http://{address}/"));
    let mut served = Served::start(&["--allow-webhook", "127.0.0.1", "--", "sh", "-c", "sleep 0.3; echo hi"]);
    let mut request = SendMessageRequest::from("hi").immediately();
    request.configuration.task_push_notification_config = Some(receiver.config());
    tokio::spawn(axum::serve(socket.listen(16).unwrap(), receiver.for_any_task().router()).into_future());
    served.task(request).await;
    kill_process(Pid::from_child(&served.process), Signal::TERM).unwrap();
    while tokio::time::timeout(Duration::from_secs(20), events.next()).await.unwrap().unwrap().state()
        != Some(Completed)
    {
        sleep(Duration::from_millis(300)).await;
    }
    assert!(served.process.wait().unwrap().success());
    assert_eq!(fs::metadata(served.directory.path().join("errand.db-wal")).map_or(0, |log| log.len()), 0);
}

#[test]
fn a_backup_is_not_mixed_with_the_log_of_the_store_that_it_replaces() {
    let mut served = Served::start(&["--", "cat"]);
    let directory = served.directory.clone();
    let (run, file) =
        (|arguments: &[&str]| errand(directory.path(), arguments, ""), |name: &str| directory.path().join(name));
    served.ok(&["send", "kept"]);
    run(&["backup", "copy.db"]);
    served.ok(&["send", "later"]);
    served.kill();
    fs::copy(file("copy.db"), file("errand.db")).unwrap();
    fs::write(file("one"), "x").unwrap();
    for (db, cause) in [("errand.db", "errand.db-wal"), ("one", "not an errand store")] {
        assert!(run(&["serve", "--listen", "127.0.0.1:0", "--db", db, "--", "cat"]).stderr.contains(cause));
    }
    fs::remove_file(file("errand.db-wal")).unwrap();
    for rows in [2, 3] {
        let restored = Served::launch(directory.clone(), Command::new(BINARY), &["--", "cat"]);
        assert_eq!(restored.ok(&["task", "list"]).lines().count(), rows);
        restored.ok(&["send", "new"]);
    }
}

#[test]
fn a_resumable_command_that_is_killed_runs_again() {
    let served =
        Served::start(&["--resume", "--", "sh", "-c", "[ -e once ] || { touch once; echo a; kill -9 $$; }; echo b"]);
    assert_eq!(served.ok(&["send", "hi"]), "b\n");
}

#[tokio::test]
async fn a_task_that_kills_its_worker_does_not_take_the_others_with_it() {
    let deadly = COUNTER.replace("    for number", "    if turn['text'] == 'die': say('progress', text='x'); time.sleep(0.05); __import__('os')._exit(1)\n    for number");
    let served =
        Served::start(&["--worker", "--resume", "--", "python3", "-c", &deadly.replace("number % 3 == 2", "False")]);
    let (healthy, deadly) = tokio::join!(served.task("30"), served.task("die"));
    assert_eq!((healthy.text(), deadly.status.state), (counted(30), Failed));
}
