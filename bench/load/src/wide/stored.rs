//! Calls to a server that holds many tasks.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::{Value, json};

use super::scatter;
use crate::client::{Artifact, Conn, Result, Status, Task, message_id};
use crate::meter::{Bench, MANY, with_stored};
use crate::payload::{COMPLETED, INPUT_REQUIRED, Payload, ask, check, sentence};

/// How long a workload can spend on storing tasks.
const FILL_SECONDS: f64 = 20.0;
const PAGE: usize = 50;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placed {
    id: String,
    context_id: String,
    status: Status,
    #[serde(default)]
    artifacts: Vec<Artifact>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Page {
    tasks: Vec<Placed>,
    next_page_token: String,
}

/// `fields` go into the request, each after a comma.
async fn list(conn: &mut Conn, fields: &str) -> Result<Page> {
    conn.rpc("ListTasks", &format!(r#"{{"pageSize":{PAGE},"historyLength":0{fields}}}"#)).await
}

/// A way through the pages of a list, which must hold each expected task once and no other.
#[derive(Default)]
struct Walk<'a> {
    token: String,
    seen: HashSet<&'a str>,
}

impl<'a> Walk<'a> {
    /// Reads the next page, and says whether it was the last.
    async fn step(&mut self, conn: &mut Conn, filter: &str, expected: &'a HashSet<String>) -> Result<bool> {
        let token =
            if self.token.is_empty() { String::new() } else { format!(r#","pageToken":{}"#, json!(self.token)) };
        let page = list(conn, &[filter, &token].concat()).await?;
        let due = PAGE.min(expected.len() - self.seen.len());
        check(page.tasks.len() == due, || format!("{} tasks in a page, not {due}", page.tasks.len()))?;
        for task in &page.tasks {
            let id = expected.get(&task.id).ok_or("a listed task does not belong")?;
            check(self.seen.insert(id), || "a task was listed twice".into())?;
        }
        self.token = page.next_page_token;
        let whole = self.seen.len() == expected.len();
        check(whole || !self.token.is_empty(), || format!("the list ended after {} tasks", self.seen.len()))?;
        check(due > 0 || self.token.is_empty(), || "an empty page has a token".into())?;
        Ok(self.token.is_empty())
    }
}

/// One conversation, in which every message starts a task.
struct Context {
    id: String,
    field: String,
    text: Payload,
}

impl Context {
    async fn filled(bench: &Bench, count: usize) -> Result<(Self, usize)> {
        let id = message_id();
        let context = Context { field: format!(r#","contextId":"{id}""#), id, text: Payload::text(&sentence(1.0)) };
        let ids = bench.fill(count, FILL_SECONDS, async |conn| context.send(conn).await).await?;
        check(ids.iter().collect::<HashSet<_>>().len() == ids.len(), || "messages shared a task".into())?;
        Ok((context, ids.len()))
    }

    async fn send(&self, conn: &mut Conn) -> Result<String> {
        #[derive(Deserialize)]
        struct Reply {
            task: Placed,
        }
        let reply: Reply = conn.rpc("SendMessage", &self.text.params_with(&self.field)).await?;
        let Placed { id, context_id, status, artifacts } = reply.task;
        check(context_id == self.id, || "wrong context".into())?;
        self.text.echoed(Some(Task { id, status, artifacts }))
    }
}

/// Storing is the warm-up. The calls are capped, since each makes the context larger.
pub async fn context_send(bench: &Bench) -> Result<Value> {
    let wanted = bench.scaled(10_000);
    let (context, stored) = Context::filled(bench, wanted).await?;
    let op = async |conn: &mut Conn| context.send(conn).await.map(drop);
    Ok(with_stored(bench.run(64, bench.seconds, stored.div_ceil(2), 1, &op).await, stored, wanted))
}

pub async fn context_list(bench: &Bench) -> Result<Value> {
    let wanted = bench.scaled(10_000);
    let (context, stored) = Context::filled(bench, wanted).await?;
    // Newer tasks from elsewhere, which a server that ignored the filter would list first.
    bench.fill(stored.div_ceil(10), FILL_SECONDS, async |conn| context.text.send(conn).await).await?;
    let op = async |conn: &mut Conn| {
        let tasks = list(conn, &context.field).await?.tasks;
        let right = tasks.iter().filter(|task| task.context_id == context.id && task.status.state == COMPLETED).count();
        check(right == PAGE.min(stored) && right == tasks.len(), || format!("{right} of {} tasks belong", tasks.len()))
    };
    Ok(with_stored(bench.measure(8, MANY, op).await, stored, wanted))
}

pub async fn get_old(bench: &Bench) -> Result<Value> {
    let (text, wanted, random) = (Payload::text(&sentence(1.0)), bench.scaled(200_000), Cell::new(1));
    let ids = bench.fill(wanted, FILL_SECONDS, async |conn| text.send(conn).await).await?;
    let op = async |conn: &mut Conn| {
        random.set(scatter(random.get()));
        text.get(conn, &ids[random.get() as usize % ids.len()]).await
    };
    Ok(with_stored(bench.measure(64, MANY, op).await, ids.len(), wanted))
}

/// One task in twenty waits for input, and the filter takes those of the newer half.
pub async fn list_filtered(bench: &Bench) -> Result<Value> {
    let (text, half, made) = (Payload::text(&sentence(1.0)), bench.scaled(10_000), Cell::new(0));
    let make = async |conn: &mut Conn| match made.replace(made.get() + 1) % 20 {
        0 => ask(conn).await.map(Some),
        _ => text.send(conn).await.map(|_| None),
    };
    // The pauses keep every task clear of the dividing time, however a server rounds.
    let pause = Duration::from_millis(20);
    let older = bench.fill(half, FILL_SECONDS / 2.0, &make).await?;
    tokio::time::sleep(pause).await;
    let divide = humantime::format_rfc3339_millis(SystemTime::now());
    tokio::time::sleep(pause).await;
    let newer = bench.fill(half, FILL_SECONDS / 2.0, &make).await?;
    let stored = older.len() + newer.len();
    let expected: HashSet<String> = newer.into_iter().flatten().collect();

    // The first page would be the same without the time, so the whole list is checked once.
    let filter = format!(r#","status":"{INPUT_REQUIRED}","statusTimestampAfter":"{divide}""#);
    let (mut conn, mut walk) = (Conn::open(&bench.endpoint).await?, Walk::default());
    while !tokio::time::timeout(bench.timeout, walk.step(&mut conn, &filter, &expected)).await?? {}

    let op = async |conn: &mut Conn| Walk::default().step(conn, &filter, &expected).await.map(drop);
    Ok(with_stored(bench.measure(8, MANY, op).await, stored, half * 2))
}

pub async fn list_deep(bench: &Bench) -> Result<Value> {
    let (text, wanted) = (Payload::text(&sentence(1.0)), bench.scaled(20_000));
    let expected = HashSet::from_iter(bench.fill(wanted, FILL_SECONDS, async |conn| text.send(conn).await).await?);
    let (walks, deepest) = (RefCell::new(Vec::<Walk>::new()), Cell::new(0));
    let op = async |conn: &mut Conn| {
        let mut walk = walks.borrow_mut().pop().unwrap_or_default();
        let ended = walk.step(conn, "", &expected).await?;
        deepest.set(deepest.get().max(walk.seen.len()));
        walks.borrow_mut().extend((!ended).then_some(walk));
        Ok(())
    };
    let mut result = with_stored(bench.measure(4, MANY, op).await, expected.len(), wanted);
    if deepest.get() < expected.len() {
        result["note"] = format!("no walk got past task {} of {} stored", deepest.get(), expected.len()).into();
    }
    Ok(result)
}
