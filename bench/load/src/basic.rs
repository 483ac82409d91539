//! The core workloads.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::client::{Conn, Event, Page, Result, read};
use crate::grpc;
use crate::meter::{Bench, MANY, with_stored};
use crate::payload::{COMPLETED, Payload, cancel, check, chunks, nested_data, sentence, working};

pub const WORKLOADS: [&str; 11] = [
    "send",
    "send-rest",
    "send-grpc",
    "send-1",
    "send-large",
    "send-data",
    "get",
    "list",
    "stream",
    "stream-long",
    "idle",
];

pub async fn run(bench: &Bench, workload: &str) -> Result<Value> {
    let (words, short) = (sentence(bench.scale), Payload::text(&sentence(1.0)));
    let text = Payload::text(&words);
    let fill = async |count| bench.fill(count, 70.0, async |conn| short.send(conn).await).await;
    Ok(match workload {
        "send" => send(bench, 64, MANY, &text).await,
        "send-1" => send(bench, 1, MANY, &text).await,
        // Capped, because servers keep every task in memory. 349,528 base64 characters hold 256 KiB.
        "send-large" => {
            let raw = "QTJB".repeat(bench.scaled(87_381)) + "QQ==";
            send(bench, 8, bench.capped(2000), &Payload::new(json!({"raw": raw}))).await
        }
        "send-data" => {
            send(bench, 8, bench.capped(2000), &Payload::new(json!({"data": nested_data(bench.scaled(132))}))).await
        }
        "send-grpc" => bench.measure(64, MANY, async |conn| grpc::send(conn, &words).await).await,
        "send-rest" => {
            let op = async |conn: &mut Conn| {
                let reply = read(conn.request("POST", "/message:send", text.params().into()).await?).await?;
                text.echoed(serde_json::from_slice::<Event>(&reply)?.task).map(drop)
            };
            bench.measure(64, MANY, op).await
        }
        "get" => {
            let (ids, turn) = (fill(bench.scaled(500)).await?, Cell::new(0));
            let op = async |conn: &mut Conn| short.get(conn, &ids[turn.replace(turn.get() + 1) % ids.len()]).await;
            bench.measure(64, MANY, op).await
        }
        "list" => {
            let wanted = bench.scaled(20_000);
            let stored = fill(wanted).await?.len();
            with_stored(bench.measure(8, MANY, first_page).await, stored, wanted)
        }
        "stream" => bench.stream(4, bench.scaled(1000), chunks).await,
        "stream-long" => bench.stream(1, bench.scaled(10_000), chunks).await,
        "idle" => {
            fill(100).await?;
            // Each stream takes one of the 28,000 ports that Linux gives out by default.
            idle(bench, bench.scaled(5000).min(15_000)).await
        }
        other => return Err(format!("unknown workload {other}").into()),
    })
}

pub async fn send(bench: &Bench, conns: usize, limit: usize, payload: &Payload) -> Value {
    bench.measure(conns, limit, async |conn| payload.send(conn).await.map(drop)).await
}

async fn first_page(conn: &mut Conn) -> Result<()> {
    let page: Page = conn.rpc("ListTasks", r#"{"pageSize":50,"historyLength":0}"#).await?;
    let done = page.tasks.iter().filter(|task| task.status.state == COMPLETED).count();
    check(done == 50 && page.tasks.len() == 50, || format!("{done} completed tasks in a page"))
}

/// Opens `count` streams that stay WORKING, checks that they remain open, then cancels them.
async fn idle(bench: &Bench, count: usize) -> Value {
    let (hold, open) = (Payload::text("hold"), RefCell::new(Vec::new()));
    let open_one = async |conn: &mut Conn| {
        let mut own = std::mem::replace(conn, Conn::open(&bench.endpoint).await?);
        let (id, events) = working(&mut own, &hold).await?;
        open.borrow_mut().push((id, own, events));
        Ok(())
    };
    let mut result = bench.run(32, 45.0, count, 1, &open_one).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    open.borrow_mut().retain_mut(|(_, _, events)| tokio::task::unconstrained(events.next()).now_or_never().is_none());
    let (held, next) = (open.take(), Cell::new(0));
    let cancel_next = async |conn: &mut Conn| cancel(conn, &held[next.replace(next.get() + 1)].0).await;
    let cancelled = bench.run(32, 10.0, held.len(), 1, &cancel_next).await;
    if held.len() < count && result["errors"] == 0 {
        result["errors"] = json!(count - held.len());
        result["first_error"] = json!(format!("only {} streams open", held.len()));
    }
    result["cancel_errors"] = cancelled["errors"].clone();
    result
}
