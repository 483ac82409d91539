//! The process between the server and a command, which sees to it that nothing of the command outlives its turn.
//!
//! It is this same program, joined to the server by a socket. One byte from the server starts the command, and a second
//! asks it to stop. The socket's closing, which even `kill -9` of the server brings about, kills the command. The
//! keeper answers with the command's process group at once, and with its wait status when every descendant is gone.

use std::{
    fs::{self, File},
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
        recvmsg, sendmsg,
    },
    process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait},
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdout},
};

/// Names a file in the turn's workspace, by which its keeper knows the directory to remove.
pub(super) const TURN_VARIABLE: &str = "A2A_TURN";
pub(super) const WORKSPACE_PREFIX: &str = "a2a-turn-";
/// What the program is called when it is a keeper. `pkill errand` then leaves it alive to do its job.
const NAME: &str = "a2a-keeper";
/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const HUNT_INTERVAL: Duration = Duration::from_millis(10);

/// A keeper for `command`, which also removes the turn's workspace at the end. Its environment is the command's.
pub(super) fn command(command: &[String]) -> tokio::process::Command {
    // On Linux this path still works after an upgrade has replaced the file.
    let own =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe().unwrap_or_default() };
    let mut keeper = tokio::process::Command::new::<PathBuf>(own);
    keeper.arg0(NAME).args(command).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
    keeper
}

/// The server's end. Dropping it kills the command.
pub(super) struct Keeper {
    socket: tokio::net::UnixStream,
    /// What the keeper has said so far: the command's process group, and then its wait status.
    said: Vec<u8>,
}

impl Keeper {
    pub fn spawn(mut command: tokio::process::Command) -> io::Result<(Self, ChildStdout, ChildStderr)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let Child { stdout, stderr, .. } = command.stdin(OwnedFd::from(theirs)).spawn()?;
        let (stdout, stderr) = stdout.zip(stderr).ok_or_else(|| io::Error::other("the keeper has no pipes"))?;
        Ok((Self { socket: ours.try_into()?, said: Vec::new() }, stdout, stderr))
    }

    /// Starts the command, with this as its stdin.
    pub fn start(&mut self, stdin: OwnedFd) -> io::Result<()> {
        let (descriptors, mut space) = ([stdin.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut attached, SendFlags::empty())?;
        Ok(())
    }

    pub async fn wait(&mut self) -> errand::Result<ExitStatus> {
        while self.said.len() < 8 && self.socket.read_buf(&mut self.said).await.is_ok_and(|read| read > 0) {}
        let mut numbers = self.said.as_chunks().0.iter().copied().map(i32::from_be_bytes);
        let group = numbers.next().and_then(Pid::from_raw).ok_or("the command did not start")?;
        numbers.next().map(ExitStatus::from_raw).ok_or_else(|| {
            _ = kill_process_group(group, Signal::KILL);
            "the command's keeper was killed".into()
        })
    }

    /// Asks the command to stop, and waits until it has or is killed.
    pub async fn stop(&mut self) {
        _ = self.socket.write_u8(0).await;
        _ = self.wait().await;
    }
}

enum Event {
    Exited(i32),
    NoneLeft,
    StopAsked,
    ServerGone,
}

/// Does a keeper's work, if that is what this process was started for.
pub fn run_if_asked() -> Option<io::Result<()>> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == NAME)?;
    let kept = keep(Command::new(arguments.next()?).args(arguments));
    let workspace = std::env::var_os(TURN_VARIABLE).and_then(|turn| Some(PathBuf::from(turn).parent()?.to_owned()));
    let is_workspace =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(WORKSPACE_PREFIX));
    _ = workspace.filter(is_workspace).map(fs::remove_dir_all);
    Some(kept)
}

/// Waits for the word to start, which brings the command's stdin. There is none if the server has gone instead.
fn await_start(socket: &UnixStream) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut attached, RecvFlags::empty())?;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next() else { return Ok(None) };
    // The copy is closed on exec, and the one that was received is not.
    descriptors.next().map(|stdin| stdin.try_clone()).transpose()
}

fn keep(command: &mut Command) -> io::Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Descendants that leave the command's process group become this one's children, and so can still be found.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid())).and(rustix::thread::set_name(c"a2a-keeper"))?;
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let Some(stdin) = await_start(&socket)? else { return Ok(()) };
    let child = command.stdin(stdin).process_group(0).spawn();
    // Otherwise this process would hold the pipe open for a command that has closed it.
    command.stdin(Stdio::null());
    let child = child.map_err(|error| io::Error::other(format!("cannot run {:?}: {error}", command.get_program())))?;
    let (group, (sender, events)) = (Pid::from_child(&child), mpsc::channel());
    _ = socket.write_all(&group.as_raw_nonzero().get().to_be_bytes());
    let signalled = sender.clone();
    thread::spawn(move || signals.forever().try_for_each(|_| signalled.send(Event::StopAsked)));
    let (listener, requests) = (sender.clone(), socket.try_clone()?);
    let listening = thread::spawn(move || listen(requests, &listener));
    thread::spawn(move || reap(group, &sender));
    let status = see_out(group, &events);
    rustix::stdio::dup2_stdout(File::open("/dev/null")?)?;
    _ = socket.write_all(&status.to_be_bytes());
    // The workspace stays until the server has read the files in it.
    _ = listening.join();
    Ok(())
}

fn listen(mut socket: UnixStream, events: &Sender<Event>) {
    while socket.read_exact(&mut [0]).is_ok() {
        _ = events.send(Event::StopAsked);
    }
    _ = events.send(Event::ServerGone);
}

fn reap(command: Pid, events: &Sender<Event>) {
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => _ = events.send(Event::Exited(status.as_raw())),
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => break,
        }
    }
    _ = events.send(Event::NoneLeft);
}

/// Waits until the command and all its descendants are gone, and gives its wait status.
fn see_out(group: Pid, events: &Receiver<Event>) -> i32 {
    let (mut status, mut kill_at) = (Signal::KILL.as_raw(), None::<Instant>);
    loop {
        let patience =
            kill_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()).max(HUNT_INTERVAL));
        match events.recv_timeout(patience) {
            Ok(Event::Exited(own)) => (status, kill_at) = (own, kill_at.or(Some(Instant::now()))),
            Ok(Event::StopAsked) => {
                _ = kill_process_group(group, Signal::TERM);
                kill_at.get_or_insert(Instant::now() + GRACE);
            }
            Ok(Event::ServerGone) => kill_at = Some(Instant::now()),
            Ok(Event::NoneLeft) | Err(RecvTimeoutError::Disconnected) => {
                _ = kill_process_group(group, Signal::KILL);
                return status;
            }
            Err(RecvTimeoutError::Timeout) => children().for_each(|child| _ = kill_process(child, Signal::KILL)),
        }
        if kill_at.is_some_and(|at| at <= Instant::now()) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// This process's children on Linux, and none elsewhere.
fn children() -> impl Iterator<Item = Pid> {
    let processes = cfg!(target_os = "linux").then(|| fs::read_dir("/proc").ok()).flatten();
    processes.into_iter().flatten().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?;
        (Pid::from_raw(parent) == Some(getpid())).then_some(pid)
    })
}
