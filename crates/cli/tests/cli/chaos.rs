//! Three replicas behind a round-robin proxy take a seeded mix of calls, while they are killed and paused and their
//! database is restarted. All that clients and webhooks see is then checked. `ERRAND_TEST_CHAOS` sets the seconds.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{body::Bytes, http::HeaderMap};
use errand::{
    Client, Error, ErrorKind, EventStream, Message, SendMessageRequest, StreamResponse, Task, TaskState,
    model::{TaskId, TaskPushNotificationConfig},
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use crate::{
    lasting::{counted, setting},
    replicas::{Database, replica},
    rig::*,
};

const CHUNKS: usize = 12;

#[derive(Default)]
struct Seen {
    /// What each task's events were, by number, whoever saw them, and the numbers that its webhook got.
    logs: HashMap<TaskId, BTreeMap<u64, StreamResponse>>,
    delivered: HashMap<TaskId, BTreeMap<u64, StreamResponse>>,
    endings: HashMap<TaskId, HashSet<TaskState>>,
    /// The tasks that each first message was given.
    begun: HashMap<String, HashSet<TaskId>>,
    breaches: Vec<String>,
}

impl Seen {
    fn state(&mut self, id: &TaskId, state: Option<TaskState>) {
        self.endings.entry(id.clone()).or_default().extend(state.filter(|state| state.is_terminal()));
    }

    fn event(&mut self, number: u64, event: &StreamResponse) {
        let id = event.task_id().unwrap();
        self.state(id, event.state());
        if !matches!(event, StreamResponse::Task(_))
            && let Some(other) =
                self.logs.entry(id.clone()).or_default().insert(number, event.clone()).filter(|own| own != event)
        {
            self.breaches.push(format!("two events {number} of {id}: {other:?} and {event:?}"));
        }
    }
}

async fn watch(seen: &Mutex<Seen>, mut events: EventStream) -> Result<Task, Error> {
    let (mut task, mut last) = (Task::default(), None);
    while let Some(event) = events.next().await.transpose()? {
        let mut seen = seen.lock();
        seen.state(event.task_id().unwrap(), event.state());
        // gRPC gives its events no numbers.
        if let Some(number) = events.last_event_id().map(|id| id.parse::<u64>().unwrap()) {
            // A caller's own answer takes a number, and is not shown.
            let is_next = |last: u64| number == last + 1 || task.status.state.is_interrupted() && number == last + 2;
            if !last.replace(number).is_none_or(is_next) {
                seen.breaches.push(format!("a stream of {} has a gap or a repeat at {number}", task.id));
            }
            seen.event(number, &event);
        }
        task.apply(&event);
        if task.status.state == TaskState::Completed && task.text() != counted(CHUNKS) {
            seen.breaches.push(format!("a stream folds to {task:?}"));
        }
    }
    Ok(task)
}

/// One task's worth of calls. Each has a connection, and so a replica, of its own.
async fn exercise(url: &str, hook: &str, seen: &Mutex<Seen>, random: &mut StdRng) -> Result<(), Error> {
    let card = Client::builder().retries(0).fetch_card(url).await?;
    let binding = ["JSONRPC", "HTTP+JSON", "GRPC"][random.random_range(0..3)];
    let any = || Client::builder().retries(0).binding(binding).build(card.clone()).unwrap();
    let (kind, delay) = (random.random_range(0..5), Duration::from_millis(random.random_range(0..400)));
    let mut request = SendMessageRequest::from(if kind == 0 { "ask".into() } else { CHUNKS.to_string() });
    request.configuration.task_push_notification_config =
        Some(TaskPushNotificationConfig { url: hook.into(), ..Default::default() });
    let note = |task: Task| {
        let mut seen = seen.lock();
        seen.state(&task.id, Some(task.status.state));
        seen.begun.entry(request.message.message_id.to_string()).or_default().insert(task.id.clone());
        task.id
    };
    let send =
        async |request: SendMessageRequest| Ok::<_, Error>(note(any().send(request).await?.into_task().unwrap()));
    let stream =
        async |request: SendMessageRequest| Ok::<_, Error>(note(watch(seen, any().stream(request).await?).await?));
    match kind {
        0 => {
            let answer =
                SendMessageRequest::from(Message::user(CHUNKS.to_string()).in_task(send(request.clone()).await?));
            let (sent, streamed) = tokio::join!(send(answer.clone()), stream(answer));
            sent.and(streamed).map(drop)
        }
        1 => {
            let (sent, streamed) = tokio::join!(send(request.clone()), stream(request.clone()));
            sent.and(streamed).or(send(request.clone()).await).map(drop)
        }
        2 => stream(request.clone()).await.map(drop),
        _ => {
            let id = send(request.clone().immediately()).await?;
            let cancel = async {
                sleep(delay).await;
                any().cancel_task(&id).await.map(note)
            };
            let (watched, canceled) = tokio::join!(async { watch(seen, any().subscribe(&id).await?).await }, cancel);
            watched.and(canceled).map(drop)
        }
    }
}

async fn round_robin(listener: TcpListener, replicas: Vec<String>) {
    for address in replicas.into_iter().cycle() {
        let (mut outer, _) = listener.accept().await.unwrap();
        tokio::spawn(async move {
            tokio::io::copy_bidirectional(&mut outer, &mut TcpStream::connect(address).await?).await
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn no_guarantee_is_breached() {
    let (database, ports, seen) = (Database::new(), [(); 3].map(|()| closed_port()), Arc::<Mutex<Seen>>::default());
    let [front, receiver] =
        [TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap()];
    let [url, hook] = [&front, &receiver].map(|listener| format!("http://{}", listener.local_addr().unwrap()));
    let start = |at: usize| replica(&database.url(), &["--listen", &ports[at].1, "--public-url", &url]);
    let (mut replicas, told) = ([0, 1, 2].map(start), seen.clone());
    tokio::spawn(round_robin(front, ports.iter().map(|port| port.1.clone()).collect()));
    let take = async move |headers: HeaderMap, body: Bytes| {
        let number = headers["errand-delivery-id"].to_str().unwrap().split_once('.').unwrap().1.parse().unwrap();
        let (event, mut seen): (StreamResponse, _) = (serde_json::from_slice(&body).unwrap(), told.lock());
        seen.event(number, &event);
        let delivered = seen.delivered.entry(event.task_id().unwrap().clone()).or_default();
        if delivered.insert(number, event).is_none() && delivered.keys().last() != Some(&number) {
            seen.breaches.push(format!("a webhook first gets event {number} after a later one"));
        }
    };
    tokio::spawn(axum::serve(receiver, axum::Router::new().fallback(take)).into_future());

    let end = Instant::now() + Duration::from_secs(setting("ERRAND_TEST_CHAOS", 16));
    let callers = (0..12).map(|seed| {
        let (url, hook, seen, mut random) = (url.clone(), hook.clone(), seen.clone(), StdRng::seed_from_u64(seed));
        tokio::spawn(async move {
            while Instant::now() < end {
                match timeout(Duration::from_secs(15), exercise(&url, &hook, &seen, &mut random)).await {
                    Ok(Err(error)) if error.kind().is_transient() => sleep(Duration::from_millis(100)).await,
                    Ok(Err(error))
                        if ![ErrorKind::TaskNotCancelable, ErrorKind::UnsupportedOperation].contains(&error.kind()) =>
                    {
                        seen.lock().breaches.push(format!("a call gives {error:?}"));
                    }
                    _ => {}
                }
            }
        })
    });
    let (callers, mut random, mut faults) = (callers.collect::<Vec<_>>(), StdRng::seed_from_u64(7), 0);
    while Instant::now() < end {
        sleep(Duration::from_millis(random.random_range(500..3000))).await;
        let at = random.random_range(0..3);
        match faults % 4 {
            0 => {
                replicas[at].kill();
                replicas[at] = start(at);
            }
            2 => ["stop", "start"].into_iter().for_each(|action| database.control(action)),
            // The longer pause outlasts the replica's lease.
            pause => {
                kill_process(Pid::from_child(&replicas[at].process), Signal::STOP).unwrap();
                sleep(Duration::from_secs(if pause == 1 { 2 } else { 14 })).await;
                kill_process(Pid::from_child(&replicas[at].process), Signal::CONT).unwrap();
            }
        }
        faults += 1;
    }
    join_all(callers).await.into_iter().for_each(Result::unwrap);

    let (client, settled) = (Client::connect(&url).await.unwrap(), Instant::now() + Duration::from_secs(30));
    let ids: Vec<_> = seen.lock().endings.keys().cloned().collect();
    for id in &ids {
        let task = loop {
            let task = client.get_task(id).await.unwrap();
            let delivered: Vec<_> =
                seen.lock().delivered.get(id).into_iter().flat_map(BTreeMap::values).cloned().collect();
            if task.status.state.is_at_rest()
                && (fold(&delivered).status, fold(&delivered).text()) == (task.status.clone(), task.text())
            {
                break task;
            }
            assert!(
                Instant::now() < settled + Duration::from_millis(5) * ids.len() as u32,
                "an orphan, or a lost delivery: {task:?} {delivered:?}"
            );
            sleep(Duration::from_millis(100)).await;
        };
        let (mut seen, state) = (seen.lock(), task.status.state);
        let is_whole = state != TaskState::Failed && (state != TaskState::Completed || task.text() == counted(CHUNKS));
        if !is_whole || seen.endings[id].iter().any(|ending| *ending != state) {
            let breach = format!("{:?} was seen of {task:?}", seen.endings[id]);
            seen.breaches.push(breach);
        }
    }
    let seen = seen.lock();
    println!("{faults} faults, {} tasks, {} events", ids.len(), seen.logs.values().map(BTreeMap::len).sum::<usize>());
    assert!(
        seen.breaches.is_empty(),
        "{} breaches, such as {:#?}",
        seen.breaches.len(),
        &seen.breaches[..seen.breaches.len().min(3)]
    );
    assert!(seen.begun.values().all(|tasks| tasks.len() == 1) && ids.len() > 20);
}
