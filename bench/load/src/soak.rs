//! A mix of callers at a fixed rate, some of whom vanish.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use serde_json::Value;
use tokio::{io::AsyncWriteExt, net::TcpStream, time::Instant};

use crate::client::{Conn, Page, Result};
use crate::meter::{Bench, MANY};
use crate::payload::{Payload, ask, cancel, check, chunks, sentence, turns, working};
use crate::wide::in_order;

/// Visits a second, at scale 1.
const RATE: usize = 200;

/// Starts a stream on a connection of its own, and hangs up once the task is WORKING.
async fn abandon(bench: &Bench, text: &str) -> Result<String> {
    Ok(working(&mut Conn::open(&bench.endpoint).await?, &Payload::text(text)).await?.0)
}

/// Hangs up in the middle of a request's body.
async fn break_off(bench: &Bench) -> Result<()> {
    let (address, path) = (&bench.endpoint.address, &bench.endpoint.path);
    let path = if path.is_empty() { "/" } else { path };
    let headers =
        format!("host: {address}\r\na2a-version: 1.0\r\ncontent-type: application/json\r\ncontent-length: 100");
    let request = format!("POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{{\"jsonrpc\":");
    Ok(TcpStream::connect(address).await?.write_all(request.as_bytes()).await?)
}

pub async fn run(bench: &Bench) -> Value {
    let (text, recent) = (Payload::text(&sentence(1.0)), RefCell::new(VecDeque::<String>::new()));
    let (start, gap, visits) = (Instant::now(), Duration::from_secs(1) / bench.scaled(RATE) as u32, Cell::new(0));
    let visit = async |conn: &mut Conn| {
        let number = visits.replace(visits.get() + 1);
        tokio::time::sleep_until(start + gap * number).await;
        let known = recent.borrow().front().cloned();
        match (number % 20, known) {
            (1, _) => chunks(conn, 100).await,
            (3, _) => in_order(conn, 10, 20).await,
            (5, _) => turns(conn, 5).await,
            (7, _) => {
                let id = ask(conn).await?;
                cancel(conn, &id).await
            }
            (9, _) => cancel(conn, &abandon(bench, "hold").await?).await,
            (11, _) => abandon(bench, "slow 10 32 20").await.map(drop),
            (13, _) => break_off(bench).await,
            (15, Some(_)) => {
                let page: Page = conn.rpc("ListTasks", r#"{"pageSize":50,"historyLength":0}"#).await?;
                check((1..=50).contains(&page.tasks.len()), || format!("{} tasks in a page", page.tasks.len()))
            }
            (16..=19, Some(id)) => text.get(conn, &id).await,
            _ => {
                let id = text.send(conn).await?;
                let mut recent = recent.borrow_mut();
                recent.push_back(id);
                if recent.len() > 10_000 {
                    recent.pop_front();
                }
                Ok(())
            }
        }
    };
    bench.run(32, bench.seconds, MANY, 1, &visit).await
}
