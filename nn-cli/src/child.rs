//! Running a plugin's code in a child process, so that a crash or a hang can be reported.
//!
//! The child is this program again. It [`send`]s messages, and [`supervise`] hands them to the
//! parent. Whatever else it writes, to either stream, goes to the parent's standard error.

use crate::{Result, output};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

/// Begins a line that is a message, among the lines that a plugin prints.
const MARK: &str = "\u{1e}nn ";
/// A child's first line. No plugin is to blame for a death before it.
const STARTED: &str = "\u{1e}nn started";
/// Tells a child that its standard input stays open for as long as its parent lives.
const SUPERVISED: &str = "NN_SUPERVISED";
/// Signals that no fault in a plugin's code raises.
const OUTSIDE_SIGNALS: [i32; 5] =
    [libc::SIGKILL, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGXCPU];
const LONGEST_LINE: u64 = 1 << 28;
/// How many other lines are passed on, unless `NN_LOG` asks for them.
const MOST_NOTES: usize = 100;
const TICK: Duration = Duration::from_millis(50);

/// Why a child did not end well. It displays as a predicate, such as "crashed (...)".
#[derive(Clone, Debug)]
pub enum Death {
    /// It ended by a signal, or with a status other than 0.
    Crashed(ExitStatus),
    /// It sent nothing for this long, and was killed.
    Hung(Duration),
    /// It could not be started, so no plugin was loaded.
    NotRun(String),
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crashed(status) if status.code().is_some() => {
                write!(f, "ended the process ({status})")
            }
            Self::Crashed(status) => write!(f, "crashed ({status})"),
            Self::Hung(limit) => write!(f, "hung: it gave no answer in {} s", limit.as_secs_f64()),
            Self::NotRun(why) => write!(f, "was not tried, as no child process starts: {why}"),
        }
    }
}

impl Death {
    /// What to do, where the plugin may well be sound.
    pub fn outside_remedy(&self) -> Option<&'static str> {
        match self {
            Self::Hung(_) => Some("If it is only slow, allow it longer with --timeout."),
            Self::NotRun(_) => Some(
                "Raise the limit on open files, processes or memory that `ulimit -a` shows, and \
                 try again.",
            ),
            Self::Crashed(status) => OUTSIDE_SIGNALS.contains(&status.signal()?).then_some(
                "That signal comes from outside, as when memory or processor time runs out. Free \
                 some, and try again.",
            ),
        }
    }

    /// The predicate, and then any [remedy](Self::outside_remedy).
    pub fn with_remedy(&self) -> String {
        self.outside_remedy().map_or_else(|| self.to_string(), |remedy| format!("{self}. {remedy}"))
    }
}

/// Reads the value of a `--timeout` option, for clap.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0 && seconds <= 1e6);
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds above 0, up to a million")
}

/// In a child: tells the parent that it has started. It will end if its parent is killed, which
/// would leave a hanging plugin to run for ever.
pub fn join_parent() -> Result {
    if env::var_os(SUPERVISED).is_none() {
        return Ok(());
    }
    let _ = thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        // An orderly exit would wait for a library that is still being loaded.
        std::process::abort()
    });
    output::reserve()?;
    output::write_line(&format!("\n{STARTED}"))
}

/// In the child: sends a message to the parent.
pub fn send(message: &impl Serialize) -> Result {
    output::write_line(&format!("{MARK}{}", serde_json::to_string(message)?))
}

/// Runs `nn` with these arguments, and gives each of its messages to `receive`.
///
/// The child has `limit` for its first message, for each next one, and to exit. So one that
/// announces each step can run for long, and a hang is known by its step.
pub fn supervise<T: DeserializeOwned>(
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    limit: Duration,
    receive: impl FnMut(T),
) -> Result<(), Death> {
    let not_run = |error: io::Error| Death::NotRun(error.to_string());
    let mut command = Command::new(env::current_exe().map_err(not_run)?);
    command.args(args).env(SUPERVISED, "1");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(not_run)?;

    let (sender, lines) = mpsc::sync_channel(64);
    let mut has_started = false;
    let result = forward(child.stdout.take(), sender.clone())
        .and_then(|()| forward(child.stderr.take(), sender))
        .and_then(|()| watch(&mut child, &lines, limit, &mut has_started, receive));
    match result {
        Ok(Some(status)) if status.success() => Ok(()),
        Ok(Some(status)) if has_started => Err(Death::Crashed(status)),
        Ok(Some(status)) => Err(Death::NotRun(format!("it ended at once ({status})"))),
        Ok(None) | Err(_) => {
            // A child that is stuck in a driver cannot be killed, so nothing here waits for it.
            let _ = child.kill();
            let _ = thread::Builder::new().spawn(move || child.wait());
            Err(result.map_or_else(not_run, |_| Death::Hung(limit)))
        }
    }
}

/// Runs a child that sends one message, and gives that.
pub fn ask<T: DeserializeOwned>(
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    limit: Duration,
) -> Result<T, Death> {
    let mut answer = None;
    supervise(args, limit, |message| answer = Some(message))?;
    answer.ok_or(Death::Crashed(ExitStatus::default()))
}

/// The thread is never joined: a process that the plugin started may keep the pipe open.
fn forward(pipe: Option<impl Read + Send + 'static>, to: SyncSender<String>) -> io::Result<()> {
    let mut pipe = BufReader::new(pipe.ok_or(io::ErrorKind::BrokenPipe)?);
    let mut line = Vec::new();
    let read = move || {
        while (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|n| n > 0)
            && to.send(String::from_utf8_lossy(&line).trim_end().into()).is_ok()
        {
            line.clear();
        }
    };
    thread::Builder::new().spawn(read).map(drop)
}

/// Gives the child's status, or nothing once its time is up.
fn watch<T: DeserializeOwned>(
    child: &mut Child,
    lines: &Receiver<String>,
    limit: Duration,
    has_started: &mut bool,
    mut receive: impl FnMut(T),
) -> io::Result<Option<ExitStatus>> {
    let mut notes_left = if env::var_os("NN_LOG").is_some() { usize::MAX } else { MOST_NOTES };
    let mut last_message = Instant::now();
    let mut quiet_ticks_since_exit = 0;
    while last_message.elapsed() < limit && quiet_ticks_since_exit < 40 {
        match lines.recv_timeout(TICK) {
            Ok(line) if line == STARTED => *has_started = true,
            Ok(line) => match line.strip_prefix(MARK).map(serde_json::from_str) {
                Some(Ok(message)) => {
                    receive(message);
                    last_message = Instant::now();
                }
                _ if line.is_empty() || notes_left == 0 => {}
                _ => {
                    notes_left -= 1;
                    output::note(line.chars().take(2000).collect::<String>());
                }
            },
            Err(RecvTimeoutError::Timeout) => {
                quiet_ticks_since_exit += usize::from(child.try_wait()?.is_some());
            }
            Err(RecvTimeoutError::Disconnected) => match child.try_wait()? {
                Some(status) => return Ok(Some(status)),
                None => thread::sleep(Duration::from_micros(200)),
            },
        }
    }
    child.try_wait()
}
