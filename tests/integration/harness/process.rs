//! A running `panewise`, and what it has printed.

use std::io::{BufRead, BufReader, Read};
use std::ops::Deref;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{HANG_DEADLINE, POLL_INTERVAL};

#[derive(Default)]
pub struct Output {
    pub stdout: Vec<String>,
    pub stderr: Vec<String>,
}

impl Output {
    /// The rows of a JSON console sink, which must be all there is on stdout.
    pub fn rows(&self) -> Vec<Value> {
        self.stdout.iter().map(|line| parse(line)).collect()
    }

    /// The times in a text console sink's headers.
    pub fn batch_times(&self) -> Vec<i64> {
        let time = |line: &String| {
            line.strip_prefix("Time: ")?
                .strip_suffix(" ms")?
                .parse()
                .ok()
        };
        self.stdout.iter().filter_map(time).collect()
    }

    /// The entries with this message, in a log written with `--log-format json`.
    pub fn log_entries(&self, message: &str) -> Vec<Value> {
        let entries = self.stderr.iter().map(|line| parse(line));
        entries
            .filter(|entry| entry["message"] == message)
            .collect()
    }

    pub fn count_logged(&self, text: &str) -> usize {
        self.stderr
            .iter()
            .filter(|line| line.contains(text))
            .count()
    }

    pub fn logged(&self, text: &str) -> bool {
        self.count_logged(text) > 0
    }

    /// Whether `number` stands in the log as a whole number, not as part of a longer one.
    pub fn logged_number(&self, number: i64) -> bool {
        let mut numbers = self
            .stderr
            .iter()
            .flat_map(|line| line.split(|c: char| !c.is_numeric()));
        numbers.any(|digits| digits == number.to_string())
    }

    #[track_caller]
    pub fn assert_logged(&self, texts: &[&str]) {
        for text in texts {
            assert!(self.logged(text), "the log lacks {text:?}");
        }
    }
}

/// The test runner shows this only if the test fails.
impl Drop for Output {
    fn drop(&mut self) {
        for line in &self.stderr[self.stderr.len().saturating_sub(40)..] {
            eprintln!("  | {line:.600}");
        }
    }
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in the line {line:.300}"))
}

pub struct Finished {
    pub status: ExitStatus,
    output: Output,
}

impl Finished {
    #[track_caller]
    pub fn expect_exit(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "ended with {}", self.status);
        self
    }
}

impl Deref for Finished {
    type Target = Output;

    fn deref(&self) -> &Output {
        &self.output
    }
}

enum Line {
    Stdout(String),
    Stderr(String),
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    lines: Receiver<Line>,
    /// Nobody reads stdout while this exists.
    stdout_gate: Option<Sender<()>>,
    output: Output,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Self::spawn_with_stalled_stdout(command);
        process.resume_stdout();
        process
    }

    /// Leaves stdout unread, so that a console sink blocks once the pipe is full.
    pub fn spawn_with_stalled_stdout(command: &mut Command) -> Self {
        eprintln!("starting with {:?}", command.get_args().collect::<Vec<_>>());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (stdout_sender, lines) = mpsc::channel();
        let stderr_sender = stdout_sender.clone();
        let (gate, opened) = mpsc::channel();
        std::thread::spawn(move || {
            let _ = opened.recv();
            forward_lines(stdout, Line::Stdout, &stdout_sender);
        });
        std::thread::spawn(move || forward_lines(stderr, Line::Stderr, &stderr_sender));
        Self {
            child,
            lines,
            stdout_gate: Some(gate),
            output: Output::default(),
        }
    }

    pub fn resume_stdout(&mut self) {
        self.stdout_gate = None;
    }

    /// What had been printed when the last wait ended.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// Waits until `condition` holds, and returns false if the process ends first. The condition
    /// is also polled, so it may look at files or topics.
    #[track_caller]
    pub fn runs_until(&mut self, what: &str, mut condition: impl FnMut(&Output) -> bool) -> bool {
        let deadline = Instant::now() + HANG_DEADLINE;
        while !condition(&self.output) {
            assert!(Instant::now() < deadline, "gave up waiting for {what}");
            let first = match self.lines.recv_timeout(POLL_INTERVAL) {
                Err(RecvTimeoutError::Disconnected) => return false,
                line => line.ok(),
            };
            for line in first.into_iter().chain(self.lines.try_iter()) {
                match line {
                    Line::Stdout(line) => self.output.stdout.push(line),
                    Line::Stderr(line) => self.output.stderr.push(line),
                }
            }
        }
        true
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, condition: impl FnMut(&Output) -> bool) {
        let held = self.runs_until(what, condition);
        assert!(
            held,
            "ended with {} before {what}",
            self.child.wait().unwrap()
        );
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        self.wait_until(&format!("{text:?} in the log"), |output| {
            output.logged(text)
        });
    }

    #[track_caller]
    pub fn wait_for_retry_of(&mut self, address: &str) {
        let is_retry = |line: &String| line.contains("retrying") && line.contains(address);
        self.wait_until("a warning of the outage", |output| {
            output.stderr.iter().any(is_retry)
        });
    }

    /// Waits until a JSON console sink has printed `count` rows in all.
    #[track_caller]
    pub fn wait_for_rows(&mut self, count: usize) {
        self.wait_until(&format!("{count} rows"), |output| {
            output.stdout.len() >= count
        });
    }

    /// Lets time pass by the job's own clock: `count` more of its `report_interval`s.
    #[track_caller]
    pub fn wait_for_reports(&mut self, count: usize) {
        // Reports already on their way tell of time that had passed before this call.
        let mut looks = 0;
        self.wait_until("earlier output", |_| {
            looks += 1;
            looks > 1
        });
        let target = self.output.count_logged("records_per_second") + count;
        self.wait_until("reports", |output| {
            output.count_logged("records_per_second") >= target
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.runs_until("the process to end", |_| false);
        Finished {
            status: self.child.wait().unwrap(),
            output: std::mem::take(&mut self.output),
        }
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.signal(Signal::TERM);
        self.finish().expect_exit(0)
    }

    /// Sends SIGKILL, and expects that the process had been running.
    #[track_caller]
    pub fn kill(self) {
        self.signal(Signal::KILL);
        let status = self.finish().status;
        assert_eq!(
            status.signal(),
            Some(Signal::KILL.as_raw()),
            "had ended with {status}"
        );
    }

    #[cfg(target_os = "linux")]
    pub fn peak_resident_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn forward_lines(pipe: impl Read, label: fn(String) -> Line, lines: &Sender<Line>) {
    for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
        if lines
            .send(label(String::from_utf8_lossy(&line).into_owned()))
            .is_err()
        {
            return;
        }
    }
}
