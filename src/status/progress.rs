//! Progress and time left on a terminal, while a job works off a backlog.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::RwLock;

use super::Board;
use super::words::{count, duration, left, percent};
use crate::{Error, Result};

const DRAW_EVERY: Duration = Duration::from_millis(250);
const LINE_EVERY: Duration = Duration::from_secs(5);
const BAR_LENGTH: u64 = 1000;

/// The bar on the terminal's last line. A process has one terminal, so it has one bar.
static BAR: RwLock<Option<ProgressBar>> = RwLock::new(None);

/// Runs `write` with the bar out of the way.
pub(crate) fn without_progress<T>(write: impl FnOnce() -> T) -> T {
    match &*BAR.read() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Shows progress until it is dropped.
pub(crate) struct Progress(Option<(Sender<()>, JoinHandle<()>)>);

impl Progress {
    /// Does nothing unless stderr is a terminal.
    pub fn start(board: &Arc<Board>) -> Result<Self> {
        if !io::stderr().is_terminal() {
            return Ok(Self(None));
        }
        let (board, (stop, stopped)) = (board.clone(), mpsc::channel());
        let has_console = board
            .outline
            .sinks
            .iter()
            .any(|it| it.destination.is_none());
        // A pipe's reader may write to this terminal at any moment, which only whole lines survive.
        let in_lines = (has_console && is_stdout_a_pipe()) || ProgressBar::no_length().is_hidden();
        let show = move || {
            let mut last_line: Option<Instant> = None;
            while stopped.recv_timeout(DRAW_EVERY) == Err(RecvTimeoutError::Timeout) {
                match describe(&board) {
                    progress if !in_lines => draw(progress),
                    Some((_, text)) if last_line.is_none_or(|at| at.elapsed() >= LINE_EVERY) => {
                        last_line = Some(Instant::now());
                        io::stderr().write_all(format!("{text}\n").as_bytes()).ok();
                    }
                    _ => {}
                }
            }
            draw(None);
        };
        let thread = std::thread::Builder::new().name("progress".to_owned());
        Ok(Self(Some((
            stop,
            thread.spawn(show).map_err(Error::failed)?,
        ))))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

fn is_stdout_a_pipe() -> bool {
    use std::os::unix::fs::FileTypeExt;

    let stdout = io::stdout().as_fd().try_clone_to_owned();
    let kind = stdout.and_then(|stdout| std::fs::File::from(stdout).metadata());
    kind.is_ok_and(|kind| kind.file_type().is_fifo() || kind.file_type().is_socket())
}

/// The share that is done, and a line of text, for the source that will take longest.
fn describe(board: &Board) -> Option<(f64, String)> {
    let sources = board.sources.iter().zip(&board.plan.sources);
    let (backlog, source, node) = sources
        .filter_map(|(source, node)| Some((source.backlog.lock().estimate?, source, node)))
        .max_by_key(|(backlog, ..)| backlog.seconds_left.map_or(u64::MAX, |left| left as u64))?;
    board.refresh();
    let time = (backlog.seconds_left).map_or("not catching up".to_owned(), |seconds| {
        format!("{} left", duration(seconds))
    });
    let text = format!(
        "{} of {}, {time}, {} to go at {} records/s",
        percent(backlog.done),
        node.name,
        left(&backlog),
        count(source.trend.per_second())
    );
    Some((backlog.done, text))
}

fn draw(progress: Option<(f64, String)>) {
    let Some((done, text)) = progress else {
        if BAR.read().is_some() {
            BAR.write().take().inspect(ProgressBar::finish_and_clear);
        }
        return;
    };
    let new = || {
        let style = ProgressStyle::with_template("{bar:16.cyan} {wide_msg}");
        ProgressBar::new(BAR_LENGTH).with_style(style.expect("the template is valid"))
    };
    let bar = BAR.write().get_or_insert_with(new).clone();
    bar.update(|state| state.set_pos((done * BAR_LENGTH as f64) as u64));
    bar.set_message(text);
}
