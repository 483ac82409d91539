//! Operations that meet at the same moment.

use std::collections::BTreeSet;

use errand::{ErrorKind, Message, SendMessageRequest, StreamResponse, Task, TaskState::*};
use futures_util::{StreamExt, stream};

use crate::rig::*;

const RACES: usize = 1000;

everywhere!(cancel_against_completion, subscribe_against_completion, an_instant_answer_to_a_question);

/// Runs the races, several at a time, and gives the different ways in which they came out.
async fn race<T: Ord>(one: impl AsyncFn(usize) -> T) -> BTreeSet<T> {
    stream::iter(0..RACES).map(|round| one(round)).buffer_unordered(8).collect().await
}

/// Some runs end before another call can arrive, and some long after.
fn length(round: usize) -> usize {
    [0, 1, 2, 4, 8, 16, 32, 64, 128, 400][round % 10]
}

/// Reads a stream to its end, and checks that its events are numbered without gap or repeat.
async fn follow(mut events: errand::EventStream, mut task: Task) -> Task {
    let number = |events: &errand::EventStream| events.last_event_id().map(|id| id.parse::<u64>().unwrap());
    let mut last = number(&events);
    while let Some(event) = events.next().await {
        assert!(!task.status.state.is_terminal(), "an event after the ending");
        assert!(last.is_none_or(|last| number(&events) == Some(last + 1)));
        task.apply(&event.unwrap());
        last = number(&events);
    }
    task
}

async fn cancel_against_completion(setup: Setup) {
    let rig = setup.start().await;
    let endings = race(async |round| {
        let mut events = rig.stream(format!("chunks {}", length(round))).await.unwrap();
        let first = fold(&[next(&mut events).await]);
        let (canceled, seen) = tokio::join!(rig.cancel_task(first.id.clone()), follow(events, first));
        assert_eq!(rig.get_task(&seen.id).await.unwrap(), seen);
        match canceled {
            Ok(canceled) => assert_eq!((canceled.status.state, &canceled), (Canceled, &seen)),
            Err(error) => {
                assert_eq!((error.kind(), seen.text()), (ErrorKind::TaskNotCancelable, counted(length(round))))
            }
        }
        seen.status.state
    });
    assert_eq!(endings.await, [Completed, Canceled].into(), "each side wins some");
}

async fn subscribe_against_completion(setup: Setup) {
    let rig = setup.start().await;
    let in_time = race(async |round| {
        let id = rig.task(SendMessageRequest::from(format!("chunks {}", length(round))).immediately()).await.id;
        let seen = match rig.subscribe(&id).await {
            Ok(events) => Some(follow(events, Task::default()).await),
            ended => {
                refused(ended, ErrorKind::UnsupportedOperation);
                None
            }
        };
        let stored = rig.get_task(id).await.unwrap();
        assert_eq!((stored.status.state, stored.text()), (Completed, counted(length(round))));
        seen.inspect(|seen| assert_eq!(*seen, stored)).is_some()
    });
    assert_eq!(in_time.await, [true, false].into(), "each side wins some");
}

async fn an_instant_answer_to_a_question(setup: Setup) {
    let rig = setup.with(|agent| errand::Server::new(agent.with_concurrency(8, 0))).await;
    let endings = race(async |_| {
        let (mut events, mut asked) = (rig.stream("ask").await.unwrap(), Task::default());
        while asked.status.state != InputRequired {
            asked.apply(&next(&mut events).await);
        }
        let done = rig.task(Message::user("blue").in_task(asked.id)).await;
        assert_eq!(rest_of(events).await, [] as [StreamResponse; 0], "the first stream shows nothing of the next turn");
        (done.status.state, done.history.iter().map(Message::text).collect::<Vec<_>>().join("|"))
    });
    assert_eq!(endings.await, [(Completed, "ask|Which?|blue".into())].into());
    assert_eq!(rig.probe.runs(), 2 * RACES);
}
