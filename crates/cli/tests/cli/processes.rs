//! Nothing of a command outlives its turn.

use errand::{ErrorKind, SendMessageRequest, TaskState::*};

use crate::rig::*;

/// Children in the command's group, in a group of their own and in a session of their own, all deaf to SIGTERM.
const STUBBORN: &str =
    "trap '' TERM; sleep 600 & timeout 600 sleep 600 & (setsid sleep 600 &); echo started; sleep 600";

#[tokio::test]
async fn cancel_ends_every_descendant() {
    let served = Served::script(STUBBORN);
    let mut events = served.client().await.stream("").await.unwrap();
    let id = until_output(&mut events).await.id;
    assert!(served.descendants().len() >= 4);
    assert_eq!(served.client().await.cancel_task(id).await.unwrap().status.state, Canceled);
    served.left_nothing().await;
}

#[tokio::test]
async fn cancel_lets_a_command_clean_up() {
    let served = Served::script("trap 'echo bye; touch tidied; exit' TERM; echo started; while :; do sleep 0.05; done");
    let id = until_output(&mut served.client().await.stream("").await.unwrap()).await.id;
    served.client().await.cancel_task(id).await.unwrap();
    served.left_nothing().await;
    assert!(served.directory.path().join("tidied").exists());
}

#[tokio::test]
async fn the_time_limit_ends_every_descendant() {
    let served = Served::start(&["--timeout", "300ms", "--", "sh", "-c", STUBBORN]);
    assert_eq!(said(&served.task("").await), "The turn passed its time limit of 300ms.");
    served.left_nothing().await;
}

#[tokio::test]
async fn the_servers_death_ends_every_descendant() {
    let mut served = Served::script(STUBBORN);
    until_output(&mut served.client().await.stream("").await.unwrap()).await;
    served.kill();
    served.left_nothing().await;
}

#[tokio::test]
async fn the_commands_own_end_ends_what_it_left_running() {
    let served = Served::script("sleep 600 & (setsid sleep 600 &); cut -d ' ' -f 1,5 /proc/$$/stat");
    let task = served.task("").await;
    let (process, group) = task.text().trim().split_once(' ').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
    assert_eq!((task.status.state, process), (Completed, group));
    served.left_nothing().await;
}

#[tokio::test]
async fn turns_past_the_concurrency_wait_and_past_the_queue_are_refused() {
    let served = Served::start(&["--concurrency", "1", "--queue", "1", "--", "sh"]);
    let client = served.client().await;
    let running = until_output(&mut client.stream("echo; sleep 600").await.unwrap()).await;
    let queued = served.task(SendMessageRequest::from("echo next").immediately()).await;
    assert_eq!(client.send("true").await.unwrap_err().kind(), ErrorKind::Busy);
    let events = client.subscribe(queued.id).await.unwrap();
    client.cancel_task(running.id).await.unwrap();
    let events = rest_of(events).await;
    assert_eq!((events[0].state(), fold(&events).text()), (Some(Submitted), "next\n".into()));
}

#[tokio::test]
async fn a_signal_to_the_keeper_ends_the_command() {
    let served = Served::start(&["--", "sh"]);
    for signal in ["TERM", "KILL"] {
        let task = served.task(format!("cat /proc/$PPID/comm; sleep 1; kill -{signal} $PPID; sleep 600")).await;
        assert_eq!((task.status.state, task.text()), (Failed, "a2a-keeper\n".into()));
        served.left_nothing().await;
    }
}
