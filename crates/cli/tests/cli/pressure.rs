//! A reader that stops, and a disk that fills.

use std::{fs, process::Command};

use errand::{ErrorKind, Message, TaskState::*};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::rig::*;

const STREAMED: usize = 50_000_000;

fn peak_mib(served: &Served) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", served.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() / 1024
}

/// Streams 50 MB to one reader while `stalled` others read nothing, and gives the server's peak memory.
async fn stream_past(stalled: usize) -> usize {
    let served =
        Served::script(&format!("echo; until [ -e go ]; do sleep 0.01; done; seq 9999999 | head -c {STREAMED}"));
    let mut reader = served.client().await.stream("").await.unwrap();
    let (mut task, mut others) = (until_output(&mut reader).await, Vec::new());
    for _ in 0..stalled {
        others.push(served.client().await.subscribe(&task.id).await.unwrap());
    }
    fs::write(served.directory.path().join("go"), "").unwrap();
    rest_of(reader).await.iter().for_each(|event| task.apply(event));
    assert_eq!((task.status.state, task.text().len()), (Completed, STREAMED + 1));
    for other in others {
        assert!(fold(&rest_of(other).await) == task);
    }
    peak_mib(&served)
}

#[tokio::test]
async fn a_subscriber_that_stops_reading_holds_no_memory_and_then_gets_everything() {
    let (without, with) = (stream_past(0).await, stream_past(1).await);
    println!("peak memory: {without} MiB without the subscriber, {with} MiB with it");
    assert!(with < without + 16, "{without} MiB without, {with} MiB with");
}

#[tokio::test]
async fn a_disk_without_room_fails_requests_until_there_is_room_again() {
    // Past its limit on file size a process's writes fail as on a full disk, once it ignores the signal for that.
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#, BINARY]);
    let served = Served::launch(tempfile::tempdir().unwrap().into(), command, &["--", "cat"]);
    let limit = |current| {
        prlimit(Some(Pid::from_child(&served.process)), Resource::Fsize, Rlimit { current, maximum: None }).unwrap()
    };
    let (client, mut acknowledged) = (served.client().await, Vec::new());
    limit(Some(1_000_000));
    let (message, error) = loop {
        let message = Message::user("x".repeat(20_000));
        match client.send(message.clone()).await {
            Ok(answer) => acknowledged.push(answer.into_task().unwrap()),
            Err(error) => break (message, error),
        }
    };
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("storage"), "{error}");
    assert_eq!(client.get_task(&acknowledged[0].id).await.unwrap(), acknowledged[0]);
    limit(None);
    acknowledged.push(served.task("room again").await);
    while client.send(message.clone()).await.is_err() {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    acknowledged.push(served.task(message).await);

    let directory = served.directory.clone();
    drop(served);
    let served = Served::launch(directory, Command::new(BINARY), &["--", "cat"]);
    let request = errand::model::ListTasksRequest { include_artifacts: Some(true), ..Default::default() };
    let stored = served.client().await.list_tasks(request).await.unwrap().tasks;
    assert!(
        stored.len() == acknowledged.len()
            && acknowledged.iter().all(|task| task.status.state == Completed && stored.contains(task))
    );
}
