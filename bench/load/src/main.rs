//! A2A load driver. Usage: BASE_URL SERVER_PID WORKLOAD SECONDS SCALE. Prints one JSON line.

mod basic;
mod client;
mod grpc;
mod meter;
mod payload;
mod soak;
mod wide;

use std::time::Duration;

use client::{Endpoint, Result};
use meter::Bench;
use serde_json::{Value, json};

async fn measure(url: &str, pid: &str, workload: &str, seconds: f64, scale: f64) -> Result<Value> {
    let (binding, version) = match workload {
        "send-rest" | "stream-rest" => ("HTTP+JSON", "1.0"),
        "send-grpc" | "stream-grpc" => ("GRPC", "1.0"),
        "send-0.3" => ("JSONRPC", "0.3"),
        _ => ("JSONRPC", "1.0"),
    };
    let Some(endpoint) = Endpoint::discover(url, binding, version).await? else {
        return Ok(json!({"unsupported": true}));
    };
    let timeout = Duration::from_secs(30).mul_f64(scale.clamp(1.0, 2.0));
    let (pid, warm_up, server_cpu_us) = (pid.into(), seconds / 2.0, meter::cpu_us);
    let bench = Bench { endpoint, pid, seconds, scale, warm_up, timeout, server_cpu_us };
    if workload == "soak" {
        Ok(soak::run(&bench).await)
    } else if basic::WORKLOADS.contains(&workload) {
        basic::run(&bench, workload).await
    } else {
        let (warm_up, timeout) = (seconds / 3.0, timeout * 2);
        wide::run(Bench { warm_up, timeout, server_cpu_us: meter::exact_cpu_us, ..bench }, workload).await
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [url, pid, workload, seconds, scale] = &args[..] else {
        return Err("usage: BASE_URL SERVER_PID WORKLOAD SECONDS SCALE".into());
    };
    println!("{}", measure(url, pid, workload, seconds.parse()?, scale.parse()?).await?);
    Ok(())
}
