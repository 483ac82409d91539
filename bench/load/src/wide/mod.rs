//! The wide workloads: uses of a server that the core ones leave out.

mod sends;
mod stored;
mod streams;

use serde_json::Value;

use crate::client::Result;
use crate::meter::Bench;
use crate::payload::{chunks_params, count_chunks};
use crate::{basic, grpc};
pub use streams::in_order;

pub async fn run(bench: Bench, workload: &str) -> Result<Value> {
    Ok(match workload {
        "send-history" => sends::with_history(&bench).await,
        "send-0.3" => sends::in_0_3(&bench).await,
        "send-tls-jwt" => sends::with_token(bench).await?,
        // These three are capped, because servers keep every task in memory.
        "send-escapes" => basic::send(&bench, 8, bench.capped(20_000), &sends::escapes(bench.scaled(8 << 10))).await,
        "send-random" => basic::send(&bench, 8, bench.capped(1000), &sends::noise(bench.scaled(256 << 10))).await,
        "send-10mb" => basic::send(&bench, 2, 16, &sends::noise(bench.scaled(10_000_000).min(10_000_000))).await,
        "turns" => sends::in_turns(&bench).await,
        "context-send" => stored::context_send(&bench).await?,
        "context-list" => stored::context_list(&bench).await?,
        "get-old" => stored::get_old(&bench).await?,
        "list-filtered" => stored::list_filtered(&bench).await?,
        "list-deep" => stored::list_deep(&bench).await?,
        "stream-rest" => {
            let count = bench.scaled(1000);
            bench
                .stream(4, count, async |conn, n| count_chunks(conn.stream_rest(chunks_params(n)).await?, n).await)
                .await
        }
        "stream-grpc" => bench.stream(4, bench.scaled(1000), grpc::chunks).await,
        "fan-out" => streams::fan_out(&bench).await?,
        "slow-streams" => streams::slow(&bench).await,
        other => return Err(format!("unknown workload {other}").into()),
    })
}

/// The next of a fixed sequence of scattered numbers (xorshift). `state` must not be zero.
fn scatter(mut state: u64) -> u64 {
    state ^= state << 13;
    state ^= state >> 7;
    state ^ state << 17
}
