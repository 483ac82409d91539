//! Repeats an operation in a closed loop, and measures what it costs the server.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nix::{time::ClockId, unistd::Pid};
use serde_json::{Value, json};

use crate::client::{BYTES, Conn, Endpoint, Result};
use crate::payload::check;

pub const MANY: usize = usize::MAX;

/// CPU time of a process in microseconds (Linux reports it in 10 ms ticks).
pub fn cpu_us(pid: &str) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() * 1e4).sum()
}

/// The same without the ticks, which are too coarse for a workload of few calls.
pub fn exact_cpu_us(pid: &str) -> f64 {
    let time = pid.parse().ok().and_then(|pid| ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).ok()?.now().ok());
    time.map_or(0.0, |time| Duration::from(time).as_secs_f64() * 1e6)
}

fn rss_kib(pid: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = status.lines().find(|line| line.starts_with("VmRSS"));
    line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).unwrap_or(0.0)
}

pub struct Bench {
    pub endpoint: Endpoint,
    pub pid: String,
    pub seconds: f64,
    pub scale: f64,
    /// How long the warm-up lasts, in seconds.
    pub warm_up: f64,
    /// How long one call can take.
    pub timeout: Duration,
    pub server_cpu_us: fn(&str) -> f64,
}

/// The counters at the start of a measurement.
pub struct Reading {
    time: Instant,
    cpu: f64,
    own_cpu: f64,
    rss: f64,
    bytes: usize,
}

impl Bench {
    pub fn scaled(&self, size: usize) -> usize {
        ((size as f64 * self.scale).round() as usize).max(1)
    }

    /// A number of calls that keeps as many bytes in the server at every scale.
    pub fn capped(&self, calls: usize) -> usize {
        ((calls as f64 / self.scale).round() as usize).max(4)
    }

    pub fn reading(&self) -> Reading {
        let (time, cpu) = (Instant::now(), (self.server_cpu_us)(&self.pid));
        Reading { time, cpu, own_cpu: cpu_us("self"), rss: rss_kib(&self.pid), bytes: BYTES.get() }
    }

    pub fn since(&self, before: &Reading, ops: usize, mut latencies: Vec<Duration>, errors: &[String]) -> Value {
        let (now, ops) = (self.reading(), ops as f64);
        let (elapsed, cpu) = ((now.time - before.time).as_secs_f64(), now.cpu - before.cpu);
        latencies.sort();
        let ms = |percent: usize| latencies.get(latencies.len() * percent / 100).map(|d| d.as_secs_f64() * 1e3);
        json!({
            "ops": ops, "ops_per_s": ops / elapsed, "p50_ms": ms(50), "p99_ms": ms(99), "cpu_us_per_op": cpu / ops,
            "rss_mib": now.rss / 1024.0, "rss_kib_per_op": (now.rss - before.rss) / ops,
            "reply_bytes_per_op": (now.bytes - before.bytes) as f64 / ops,
            "server_busy": cpu / 1e6 / elapsed, "driver_busy": (now.own_cpu - before.own_cpu) / 1e6 / elapsed,
            "errors": errors.len(), "first_error": errors.first(),
        })
    }

    /// Repeats `op` on `conns` connections until `seconds` pass or `limit` calls began. A call counts as `weight` ops.
    pub async fn run(
        &self,
        conns: usize,
        seconds: f64,
        limit: usize,
        weight: usize,
        op: &impl AsyncFn(&mut Conn) -> Result<()>,
    ) -> Value {
        let (began, latencies, errors) = (Cell::new(0), RefCell::new(Vec::new()), RefCell::new(Vec::new()));
        let before = self.reading();
        let start = before.time;
        let worker = async |_| {
            let mut kept = None;
            while start.elapsed().as_secs_f64() < seconds && began.get() < limit && errors.borrow().len() < 1000 {
                began.set(began.get() + 1);
                let call = async {
                    let mut conn = match kept.take() {
                        Some(conn) => conn,
                        None => Conn::open(&self.endpoint).await?,
                    };
                    let sent = Instant::now();
                    op(&mut conn).await?;
                    latencies.borrow_mut().push(sent.elapsed());
                    Result::Ok(conn)
                };
                match tokio::time::timeout(self.timeout, call).await {
                    Ok(Ok(conn)) => kept = Some(conn),
                    Ok(Err(error)) => errors.borrow_mut().push(error.to_string()),
                    Err(_) => errors.borrow_mut().push(format!("no end after {:?}", self.timeout)),
                }
            }
        };
        join_all((0..conns).map(worker)).await;
        let latencies = latencies.into_inner();
        self.since(&before, latencies.len() * weight, latencies, &errors.into_inner())
    }

    /// A warm-up, then the measured run.
    pub async fn measure(&self, conns: usize, limit: usize, op: impl AsyncFn(&mut Conn) -> Result<()>) -> Value {
        self.run(conns, self.warm_up, limit / 4, 1, &op).await;
        self.run(conns, self.seconds, limit, 1, &op).await
    }

    /// A warm-up on short streams, then streams of `count` chunks.
    pub async fn stream(&self, conns: usize, count: usize, op: impl AsyncFn(&mut Conn, usize) -> Result<()>) -> Value {
        self.run(conns, self.warm_up, 200, 1, &async |conn| op(conn, 100).await).await;
        self.run(conns, self.seconds, MANY, count, &async |conn| op(conn, count).await).await
    }

    /// Makes `count` tasks, or as many as fit in `seconds`, and returns what `make` gave for each.
    pub async fn fill<T>(
        &self,
        count: usize,
        seconds: f64,
        make: impl AsyncFn(&mut Conn) -> Result<T>,
    ) -> Result<Vec<T>> {
        let made = RefCell::new(Vec::new());
        let result = self
            .run(16, seconds, count, 1, &async |conn| make(conn).await.map(|one| made.borrow_mut().push(one)))
            .await;
        check(result["errors"] == 0, || format!("storing tasks: {}", result["first_error"]))?;
        Ok(made.into_inner())
    }
}

/// Notes that a result was taken with fewer tasks in the store than were wanted.
pub fn with_stored(mut result: Value, stored: usize, wanted: usize) -> Value {
    result["stored"] = stored.into();
    if stored < wanted {
        result["note"] = format!("only {stored} of {wanted} tasks were stored in time").into();
    }
    result
}
