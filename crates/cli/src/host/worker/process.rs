//! A worker's process: keeping it running, and passing lines between it and its runs.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    process::ChildStdout,
    sync::{mpsc, watch},
    time::Instant,
};

use super::line::{ID_PREFIX, Line, addressee};
use crate::host::{
    program::{LOG_LINE, Program},
    turn::TurnDocument,
};

/// How many lines wait in each direction. When a run's are not taken, the worker's writes block.
const LINES: usize = 64;
const FIRST_RESTART: Duration = Duration::from_millis(100);
/// A process that has lived this long is also restarted as if it had never died before.
const SLOWEST_RESTART: Duration = Duration::from_secs(10);

/// Dropping it stops the process.
pub(super) struct Worker {
    /// The process that is running now, if one is.
    current: watch::Receiver<Option<Arc<Session>>>,
    next_id: AtomicU64,
}

/// One life of the process.
struct Session {
    input: mpsc::Sender<Vec<u8>>,
    /// Where each run's lines go. It is `None` once the process is gone.
    runs: Mutex<Option<HashMap<String, mpsc::Sender<Vec<u8>>>>>,
}

/// One turn in the worker. Dropping it before it has [`ended`](Run::ended) tells the worker to stop it.
pub(super) struct Run {
    id: String,
    session: Arc<Session>,
    output: mpsc::Receiver<Vec<u8>>,
    is_running: bool,
}

fn line(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_string(value)? + "\n";
    // Newer versions of Node.js end a line at these too.
    if !line.is_ascii() {
        line = line.replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029");
    }
    Ok(line.into())
}

impl Worker {
    pub fn start(name: String, program: Program, line_limit: u64) -> Self {
        let (announce, current) = watch::channel(None);
        tokio::spawn(async move {
            let mut delay = FIRST_RESTART;
            while !announce.is_closed() {
                let began = Instant::now();
                let Err(cause) = live(&name, &program, line_limit, &announce).await else { return };
                delay = if began.elapsed() < SLOWEST_RESTART { delay } else { FIRST_RESTART };
                tracing::error!(agent = name, %cause, "the worker has stopped, and starts again in {delay:?}");
                tokio::time::sleep(delay).await;
                delay = SLOWEST_RESTART.min(delay * 2);
            }
        });
        Self { current, next_id: AtomicU64::new(1) }
    }

    /// Hands a turn to the process, waiting for one to start if need be.
    pub async fn begin(&self, turn: TurnDocument) -> errand::Result<Run> {
        #[derive(Serialize)]
        struct TurnLine<'a> {
            r#type: &'a str,
            id: &'a str,
            #[serde(flatten)]
            turn: TurnDocument,
        }
        let id = format!("{ID_PREFIX}{}", self.next_id.fetch_add(1, Ordering::Relaxed));
        let line = line(&TurnLine { r#type: "turn", id: &id, turn })?;
        let session = self.current.clone().wait_for(Option::is_some).await?.clone().ok_or("the worker is gone")?;
        let (sender, output) = mpsc::channel(LINES);
        session.with_runs(|runs| runs.insert(id.clone(), sender));
        let mut run = Run { id, session, output, is_running: false };
        // If the process has just died, the run finds that out when it reads.
        run.is_running = run.session.input.send(line).await.is_ok();
        Ok(run)
    }
}

impl Session {
    fn with_runs<T>(&self, act: impl FnOnce(&mut HashMap<String, mpsc::Sender<Vec<u8>>>) -> T) -> Option<T> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(act)
    }
}

impl Run {
    /// The run's next line, or `None` if the process has died.
    pub async fn next(&mut self) -> errand::Result<Option<Line>> {
        let Some(line) = self.output.recv().await else { return Ok(None) };
        Ok(Some(Line::read(&line).map_err(|error| format!("the worker sent a bad line: {error}"))?))
    }

    /// Sends the worker a line about this run.
    pub async fn tell(&self, mut fields: serde_json::Value) -> errand::Result<()> {
        fields["id"] = self.id.as_str().into();
        // If the process has died, the run finds that out when it reads.
        _ = self.session.input.send(line(&fields)?).await;
        Ok(())
    }

    pub fn ended(&mut self) {
        self.is_running = false;
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.session.with_runs(|runs| runs.remove(&self.id));
        if self.is_running
            && let Ok(cancel) = line(&serde_json::json!({"type": "cancel", "id": self.id}))
        {
            let input = self.session.input.clone();
            tokio::spawn(async move { input.send(cancel).await });
        }
    }
}

/// Runs the process once. It is `Ok` only if it was stopped because the agent is gone.
async fn live(
    name: &str,
    program: &Program,
    line_limit: u64,
    announce: &watch::Sender<Option<Arc<Session>>>,
) -> errand::Result<()> {
    let (mut keeper, stdin, stdout) = program.converse(name)?;
    let (input, lines) = mpsc::channel(LINES);
    let session = Arc::new(Session { input, runs: Mutex::new(Some(HashMap::new())) });
    announce.send_replace(Some(session.clone()));
    let deaf = async {
        _ = write(stdin, lines).await;
        // Usually it has died, and its last lines are still to be read.
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    let read = tokio::select! {
        read = read(name, stdout, line_limit, &session) => Some(read),
        () = deaf => Some(Err("it has closed its stdin".into())),
        () = announce.closed() => None,
    };
    announce.send_replace(None);
    *session.runs.lock().unwrap_or_else(PoisonError::into_inner) = None;
    keeper.stop().await;
    let Some(read) = read else { return Ok(()) };
    read?;
    Err(keeper.wait().await?.to_string().into())
}

async fn write(mut stdin: pipe::Sender, mut lines: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    let mut waiting = Vec::new();
    while lines.recv_many(&mut waiting, LINES).await > 0 {
        stdin.write_all(&std::mem::take(&mut waiting).concat()).await?;
    }
    Ok(())
}

async fn read(name: &str, stdout: ChildStdout, limit: u64, session: &Session) -> errand::Result<()> {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    loop {
        let mut line = Vec::new();
        match (&mut stdout).take(limit.saturating_add(1)).read_until(b'\n', &mut line).await? {
            0 => return Ok(()),
            length if length as u64 > limit => {
                return Err(format!("it wrote a line past the task size limit of {limit} bytes").into());
            }
            // It died while writing, which is its run's death and not a bad line.
            _ if !line.ends_with(b"\n") && serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_err() => {
                return Ok(());
            }
            _ => {}
        }
        let text = String::from_utf8_lossy(&line);
        match addressee(&text).map(|id| session.with_runs(|runs| runs.get(&id).cloned()).flatten()) {
            Some(Some(run)) => _ = run.send(line).await,
            // Its run is over.
            Some(None) => {}
            None => tracing::info!(of = %name, stdout = ?text.trim_end().chars().take(LOG_LINE).collect::<String>()),
        }
    }
}
