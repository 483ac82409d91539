//! The checks that every [`Store`] must pass.
//!
//! ```
//! # #[tokio::main] async fn main() {
//! errand::store::contract::check(&errand::MemoryStore::new()).await;
//! # }
//! ```

mod documents;
mod upkeep;
mod webhooks;

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use errand_model::{
    Artifact, Detail, EncodedSize, Json, Message, Metadata, Part, StreamResponse, Task, TaskArtifactUpdateEvent,
    TaskId,
    TaskState::{self, *},
    TaskStatus, TaskStatusUpdateEvent, Timestamp,
};

use super::{Batch, Caller, Head, Micros, Node, Outline, Query, Record, Scope, Store, Verdict, Write};

const HOUR: Duration = Duration::from_secs(3600);

/// Runs every check, each under an agent name of its own, so the store need not be empty.
///
/// # Panics
///
/// At the first breach of the contract.
pub async fn check(store: &dyn Store) {
    loads_the_fold_of_every_write(store).await;
    keeps_the_log_of_a_task_without_a_snapshot(store).await;
    keeps_saved_state_until_the_end(store).await;
    hides_a_message_until_it_becomes_a_task(store).await;
    fences_stale_writers(store).await;
    judges_each_write_of_a_commit(store).await;
    keeps_scopes_apart(store).await;
    reads_the_log_from_any_event(store).await;
    lists_newest_first_through_every_filter(store).await;
    pages_without_gap_or_repeat(store).await;
    hands_over_tasks_whose_lease_lapsed(store).await;
    recalls_recent_receipts(store).await;
    keeps_notes_past_the_end(store).await;
    lists_all_callers_together(store).await;
    webhooks::check(store).await;
    upkeep::check(store).await;
    documents::check(store).await;
}

/// One task, written the way the runtime writes it.
#[derive(Clone)]
struct Author {
    scope: Scope,
    node: Node,
    task: Task,
    head: Head,
    log: Vec<StreamResponse>,
    stored: usize,
    snapshots: bool,
    /// What was last saved, and the number of events that had been stored by then.
    saved: Option<(usize, Json)>,
    notes: Option<Json>,
}

fn fresh_scope() -> Scope {
    Scope { agent: format!("contract-{}", TaskId::generate()).into(), caller: Caller::default() }
}

impl Author {
    fn new(scope: &Scope, context: &str) -> Self {
        let head = Head { epoch: 1, receipt: Some(rand::random()), ..Head::default() };
        let data = Part::data(serde_json::json!({"digits": 9_007_199_254_740_993_u64}));
        let task = Task {
            id: TaskId::generate(),
            context_id: context.into(),
            status: TaskStatus { state: Submitted, ..TaskStatus::default() },
            history: vec![Message::user([Part::text("é\0\n"), Part::raw(vec![0, 255]), data])],
            metadata: Metadata::new(&serde_json::json!({"key": null})).ok(),
            ..Task::default()
        };
        let author = Self {
            scope: scope.clone(),
            node: Node(1),
            task: Task::default(),
            head,
            log: vec![],
            stored: 0,
            snapshots: true,
            saved: None,
            notes: None,
        };
        author.event(StreamResponse::Task(task))
    }

    fn event(mut self, event: StreamResponse) -> Self {
        self.task.apply(&event);
        self.head.held = self.task.status.state.is_running();
        self.head.last += 1;
        self.head.size += event.encoded_size();
        self.log.push(event);
        self
    }

    fn status(mut self, state: TaskState, at: Micros) -> Self {
        self.head.updated = at;
        let (message, timestamp) = (Some(Message::agent(state.as_str())), Some(Timestamp::from_millis(at / 1000)));
        let (task_id, context_id) = (self.task.id.clone(), self.task.context_id.clone());
        let status = TaskStatus { state, message, timestamp };
        self.event(StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status, metadata: None }))
    }

    fn chunk(self, text: &str) -> Self {
        let artifact = Artifact { artifact_id: "out".into(), parts: vec![Part::text(text)], ..Artifact::default() };
        let update = TaskArtifactUpdateEvent { artifact, append: true, ..TaskArtifactUpdateEvent::default() };
        self.event(StreamResponse::ArtifactUpdate(update))
    }

    fn write(&self) -> Write {
        let (events, state) = (&self.log[self.stored..], self.task.status.state);
        let batch = || Arc::new(Batch::new(self.stored as u64 + 1, events.to_vec(), events.encoded_size()));
        Write {
            scope: self.scope.clone(),
            id: self.task.id.clone(),
            context: self.task.context_id.clone(),
            node: self.node,
            after: self.stored as u64,
            state,
            queued: false,
            head: self.head,
            saved: self.saved.clone().filter(|(at, _)| *at == self.stored).map(|(_, saved)| saved),
            notes: Some(self.notes.clone()),
            webhooks: Vec::new(),
            events: (!events.is_empty()).then(batch),
            snapshot: (!self.head.held && self.snapshots).then(|| Arc::new(self.task.clone())),
        }
    }

    async fn expect(&self, store: &dyn Store, verdict: Verdict, why: &str) {
        assert_eq!(store.commit([self.write()].into()).await.expect("commit"), [verdict], "{why}");
    }

    /// Commits, and checks that the task loads as written.
    async fn save(mut self, store: &dyn Store) -> Self {
        self.expect(store, Verdict::Stored, "a write that follows the log is stored").await;
        self.stored = self.log.len();
        self.assert_loads(store).await;
        self
    }

    async fn assert_loads(&self, store: &dyn Store) {
        let loaded = store.load(&self.scope, &self.task.id).await.expect("load");
        let saved = self.saved.clone().filter(|_| !self.task.status.state.is_terminal()).map(|(_, saved)| saved);
        assert_eq!(
            loaded,
            Some(Record { task: Arc::new(self.task.clone()), head: self.head, saved, notes: self.notes.clone() })
        );
    }

    async fn stored_log(&self, store: &dyn Store, after: usize) -> Vec<StreamResponse> {
        let mut log = Vec::new();
        loop {
            let batches = store.events(&self.scope, &self.task.id, (after + log.len()) as u64).await.expect("events");
            if batches.is_empty() {
                return log;
            }
            for batch in batches {
                let skip = (after + log.len() + 1).checked_sub(batch.first() as usize).expect("the log has no gap");
                log.extend_from_slice(&batch.events().expect("events decode")[skip..]);
            }
        }
    }
}

async fn listed(store: &dyn Store, scope: &Scope, query: Query) -> (Vec<TaskId>, u64) {
    let page = store.list(scope, &query).await.expect("list");
    (page.tasks.iter().map(|task| task.id.clone()).collect(), page.total)
}

async fn loads_the_fold_of_every_write(store: &dyn Store) {
    let scope = fresh_scope();
    let author = Author::new(&scope, "c").save(store).await.status(Working, 1).chunk("a").save(store).await;
    let author = author.chunk("b").save(store).await.status(InputRequired, 2).save(store).await;
    let author = author.event(StreamResponse::Message(Message::user("answer"))).status(Working, 3).save(store).await;
    let author = author.chunk("c").save(store).await;
    for (history, artifacts) in [(0, false), (2, false), (0, true), (usize::MAX, true)] {
        let detail = Detail { history, artifacts };
        let page = store.list(&scope, &Query { detail, ..Query::default() }).await.expect("list");
        assert_eq!(page.tasks[0].view(detail).to_task(), author.task.view(detail).to_task());
    }
    let author = author.status(AuthRequired, 4).save(store).await.status(Completed, 5).save(store).await;
    store.compact(&scope, &author.task.id);
    Author::new(&scope, "c").chunk("all at once").status(Completed, 6).save(store).await;
    author.assert_loads(store).await;
}

async fn keeps_the_log_of_a_task_without_a_snapshot(store: &dyn Store) {
    let mut author = Author::new(&fresh_scope(), "c").status(InputRequired, 1).save(store).await;
    author.snapshots = false;
    let author = author.chunk("a").status(AuthRequired, 2).save(store).await.status(Failed, 3).save(store).await;
    store.compact(&author.scope, &author.task.id);
    Author::new(&author.scope, "c").save(store).await;
    author.assert_loads(store).await;
}

async fn keeps_saved_state_until_the_end(store: &dyn Store) {
    let mut author = Author::new(&fresh_scope(), "c");
    for state in [serde_json::json!({"step": 1}), serde_json::Value::Null] {
        author.saved = Some((author.stored, state.into()));
        author = author.status(InputRequired, 1).save(store).await.status(Working, 2).save(store).await;
    }
    author.status(Completed, 3).save(store).await;
}

async fn hides_a_message_until_it_becomes_a_task(store: &dyn Store) {
    let (scope, heir) = (fresh_scope(), Node(rand::random()));
    let mut author = Author { node: Node(rand::random()), ..Author::new(&scope, "c") };
    author.head.exchange = true;
    let mut author = author.save(store).await;
    assert_eq!(listed(store, &scope, Query::default()).await, (vec![], 0));
    let claimed = store.claim(heir, std::slice::from_ref(&scope.agent), 9).await.expect("claim");
    author.node = heir;
    author.head = Head { exchange: false, ..claimed.first().expect("it is claimed like a running task").1.head };
    let id = author.status(Failed, 1).save(store).await.task.id;
    assert_eq!(listed(store, &scope, Query::default()).await, (vec![id], 1));
    assert_eq!(listed(store, &scope, Query { state: Some(Submitted), ..Query::default() }).await, (vec![], 0));
}

async fn fences_stale_writers(store: &dyn Store) {
    let new = Author::new(&fresh_scope(), "c");
    let old = new.clone().save(store).await;
    new.expect(store, Verdict::Fenced, "a task is created once").await;
    let mut current = old.clone().status(Working, 1);
    current.head.epoch += 1;
    let current = current.save(store).await;
    old.status(Failed, 2).expect(store, Verdict::Fenced, "a write must follow the end of the log").await;
    let mut outdated = current.clone().chunk("late");
    outdated.head.epoch -= 1;
    outdated.expect(store, Verdict::Fenced, "an old epoch cannot write").await;
    let ended = current.status(Canceled, 3).save(store).await;
    let mut second = ended.clone().status(Completed, 4);
    second.head.epoch += 1;
    second.expect(store, Verdict::Fenced, "a task ends once").await;
    ended.assert_loads(store).await;
}

async fn judges_each_write_of_a_commit(store: &dyn Store) {
    let [first, mut unknown, last] = [(); 3].map(|()| Author::new(&fresh_scope(), "c").status(Working, 1));
    unknown.stored = 1;
    let verdicts = store.commit([first.write(), unknown.write(), last.write()].into()).await.expect("commit");
    assert_eq!(verdicts, [Verdict::Stored, Verdict::Fenced, Verdict::Stored]);
    first.assert_loads(store).await;
    last.assert_loads(store).await;
}

async fn keeps_scopes_apart(store: &dyn Store) {
    let own = fresh_scope();
    let author = Author::new(&own, "shared").save(store).await;
    let named = |name: &str| Scope { caller: Caller::named(name), ..own.clone() };
    for other in [fresh_scope(), named("anonymous"), named("")] {
        let theirs = Author::new(&other, "shared").save(store).await.task.id;
        assert_eq!(store.load(&other, &author.task.id).await.expect("load"), None);
        assert!(store.events(&other, &author.task.id, 0).await.expect("events").is_empty());
        for context in [None, Some("shared".into())] {
            assert_eq!(listed(store, &other, Query { context, ..Query::default() }).await, (vec![theirs.clone()], 1));
        }
        let intruder = Author { scope: other, ..author.clone() }.status(Canceled, 1);
        intruder.expect(store, Verdict::Fenced, "another scope cannot write to the task").await;
    }
}

async fn reads_the_log_from_any_event(store: &dyn Store) {
    let mut author = Author::new(&fresh_scope(), "c");
    for size in [1, 300_000, 1, 100_000, 200_000] {
        author = author.chunk(&"x".repeat(size)).chunk("y").save(store).await;
    }
    let author = author.status(InputRequired, 1).save(store).await;
    store.compact(&author.scope, &author.task.id);
    Author::new(&author.scope, "c").save(store).await;
    for after in 0..=author.log.len() {
        assert!(author.stored_log(store, after).await == author.log[after..], "the log after event {after}");
    }
    let log = author.log.clone();
    let ended = author.status(Completed, 2).save(store).await;
    assert!(ended.stored_log(store, 0).await.starts_with(&log), "the log outlives the task until it is compacted");
}

async fn lists_newest_first_through_every_filter(store: &dyn Store) {
    let scope = fresh_scope();
    let moved = Author::new(&scope, "a").status(Working, 10).save(store).await;
    let done = Author::new(&scope, "b").status(Completed, 20).save(store).await.task.id;
    let asking = Author::new(&scope, "a").status(InputRequired, 30).save(store).await.task.id;
    let mut exchange = Author::new(&scope, "a").status(Completed, 35);
    exchange.head.exchange = true;
    let exchange = exchange.save(store).await.task.id;
    let moved = moved.status(Completed, 40).save(store).await.task.id;
    let query = |context: Option<&str>, state, since: Option<Micros>| Query {
        context: context.map(Into::into),
        state,
        since: since.unwrap_or(Micros::MIN),
        ..Query::default()
    };
    for (query, expected) in [
        (query(None, None, None), vec![&moved, &asking, &done]),
        (query(Some("a"), None, None), vec![&moved, &asking]),
        (query(None, Some(Completed), None), vec![&moved, &done]),
        (query(None, Some(Working), None), vec![]),
        (query(None, None, Some(30)), vec![&moved, &asking]),
        (query(None, Some(Completed), Some(21)), vec![&moved]),
        (query(Some("a"), Some(Completed), Some(0)), vec![&moved]),
        (query(Some("none"), None, None), vec![]),
    ] {
        let expected: Vec<_> = expected.into_iter().cloned().collect();
        assert_eq!(listed(store, &scope, query.clone()).await, (expected.clone(), expected.len() as u64), "{query:?}");
    }
    let conversation = Query { conversation: true, ..query(Some("a"), None, None) };
    assert_eq!(listed(store, &scope, conversation).await.0, [moved, exchange, asking]);
}

async fn pages_without_gap_or_repeat(store: &dyn Store) {
    let (scope, mut all) = (fresh_scope(), Vec::new());
    for at in [1, 2, 2, 2, 2, 3] {
        all.push((at, Author::new(&scope, "c").status(Completed, at).save(store).await.task.id));
    }
    all.sort();
    let all: Vec<_> = all.into_iter().rev().map(|(_, id)| id).collect();
    for (limit, max_bytes, pages) in [(2, usize::MAX, 3), (4, usize::MAX, 2), (6, usize::MAX, 1), (6, 1, 6)] {
        let (mut query, mut seen) = (Query { limit, max_bytes, ..Query::default() }, Vec::new());
        for number in 1..=pages {
            let page = store.list(&scope, &query).await.expect("list");
            assert_eq!((page.total, page.next.is_some()), (6, number < pages));
            seen.extend(page.tasks.iter().map(|task| task.id.clone()));
            query.before = page.next;
        }
        assert_eq!(seen, all);
    }
}

async fn hands_over_tasks_whose_lease_lapsed(store: &dyn Store) {
    let (scope, holder, heir) = (fresh_scope(), Node(rand::random()), Node(rand::random()));
    let agents = [scope.agent.clone()];
    let held = |state| Author { node: holder, ..Author::new(&scope, "c") }.status(state, 1);
    store.renew(holder, HOUR).await.expect("renew");
    store.renew(heir, HOUR).await.expect("renew");
    let mut waiting = held(AuthRequired);
    waiting.head.held = true;
    let running = [held(Working).save(store).await, held(Submitted).save(store).await, waiting.save(store).await];
    held(InputRequired).save(store).await;
    held(Completed).save(store).await;
    assert_eq!(store.claim(heir, &agents, 9).await.expect("claim"), [], "a live lease is respected");
    store.renew(holder, Duration::ZERO).await.expect("renew");
    assert_eq!(store.claim(holder, &agents, 9).await.expect("claim"), [], "a node does not claim its own");
    assert_eq!(store.claim(heir, &["other".into()], 9).await.expect("claim"), [], "nor another agent's");
    let mut claimed = store.claim(heir, &agents, 1).await.expect("claim");
    assert_eq!(claimed.len(), 1);
    claimed.extend(store.claim(heir, &agents, 9).await.expect("claim"));
    assert_eq!(claimed.len(), 3, "held tasks are claimed once, and others never");
    assert_eq!(store.claim(holder, &agents, 9).await.expect("claim"), [], "the heir's lease covers them");
    for author in running {
        let (owner, record) = claimed.iter().find(|(_, record)| record.task.id == author.task.id).expect("claimed");
        assert_eq!((owner, &*record.task), (&scope, &author.task));
        author.clone().chunk("late").expect(store, Verdict::Fenced, "the old holder is fenced out").await;
        Author { node: heir, head: record.head, ..author }.status(Failed, 2).save(store).await;
    }
}

async fn recalls_recent_receipts(store: &dyn Store) {
    let (scope, mut expected) = (fresh_scope(), Vec::new());
    for (state, at, exchange) in
        [(Working, 1, false), (InputRequired, 1, false), (Failed, 50, false), (Completed, 60, true)]
    {
        let mut author = Author::new(&scope, "c").status(state, at);
        author.head.exchange = exchange;
        let Author { head, task, .. } = author.save(store).await;
        expected.push((head.receipt, task.id, state.is_terminal().then_some(at)));
    }
    let expired = Author::new(&scope, "c").status(Completed, 49).save(store).await.task.id;
    let (sender, receiver) = mpsc::channel();
    let visit = move |receipt, id: &str, ended| _ = sender.send((Some(receipt), TaskId::from(id), ended));
    store.receipts(50, Box::new(visit)).await.expect("receipts");
    let found: Vec<_> = receiver.try_iter().collect();
    assert!(expected.iter().all(|receipt| found.contains(receipt)), "{expected:?} are among {found:?}");
    assert!(found.iter().all(|(_, id, _)| *id != expired));
}

async fn keeps_notes_past_the_end(store: &dyn Store) {
    let scope = Scope { caller: Caller::named("someone"), ..fresh_scope() };
    let mut author = Author::new(&scope, "c").save(store).await;
    for notes in [Some(serde_json::json!({"a": 1})), None, Some(serde_json::json!({"b": 2}))] {
        author.notes = notes.map(Json::from);
        author = author.save(store).await;
    }
    let ending = author.status(Completed, 1);
    store.commit([Write { notes: None, ..ending.write() }].into()).await.expect("commit");
    let outline = Outline { caller: scope.caller, state: Completed, head: ending.head, notes: ending.notes };
    assert_eq!(store.outline(&scope.agent, &ending.task.id).await.expect("outline"), Some(outline));
    assert_eq!(store.outline("other", &ending.task.id).await.expect("outline"), None);
}

async fn lists_all_callers_together(store: &dyn Store) {
    let (own, mut all) = (fresh_scope(), Vec::new());
    for (at, name) in (1..).zip(["a", "b", "a", "c", "b"]) {
        let scope = Scope { caller: Caller::named(name), ..own.clone() };
        all.insert(0, Author::new(&scope, "c").status(Completed, at).save(store).await.task.id);
    }
    Author::new(&fresh_scope(), "c").status(Completed, 9).save(store).await;
    let query = Query { all_callers: true, limit: 3, ..Query::default() };
    let before = store.list(&own, &query).await.expect("list").next;
    assert_eq!(listed(store, &own, query.clone()).await, (all[..3].to_vec(), 5));
    assert_eq!(listed(store, &own, Query { before, ..query }).await, (all[3..].to_vec(), 5));
}
