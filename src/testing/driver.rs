//! A job on the test's own thread, under a clock that the test moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::{TestSink, TestSource};
use crate::checkpoint::ObjectJournalStore;
use crate::engine::{Output, Polled};
use crate::runtime::{Launch, Launched};
use crate::state::Memory;
use crate::time::{Time, WallClock, millis};
use crate::{Error, Result, Settings, StreamingContext};

/// Runs a typed job a step at a time. When a call returns, all that it caused has happened.
///
/// ```
/// use panewise::testing::{Batches, TestDriver};
/// use panewise::{Feed, StreamingContext, seconds};
///
/// let mut driver = TestDriver::new(seconds(2));
/// let (lines, counts) = (driver.source(2), Batches::new());
/// let job = |ssc: &StreamingContext| {
///     let lines = ssc.stream("lines", Feed::text(lines.clone()));
///     counts.capture(&lines.flat_map(|line| line.words()).count_by_window(seconds(4), seconds(2)));
/// };
/// driver.start(job)?;
/// lines.send(0, ["to be"]);
/// driver.advance(seconds(2))?;
///
/// // A crash, and a restore at another parallelism.
/// driver.settings.parallelism = 5;
/// driver.start(job)?;
/// lines.send(1, ["or not"]);
/// driver.advance(seconds(4))?;
/// assert_eq!(counts.take(), [(2000, vec![2]), (4000, vec![4]), (6000, vec![2])]);
/// # Ok::<(), panewise::Error>(())
/// ```
pub struct TestDriver {
    /// What the next [`TestDriver::start`] uses. The parallelism is 2 at first. The checkpoint is
    /// in memory whatever its folder, and `None` turns it off. No memory limit applies.
    pub settings: Settings,
    pub(crate) memory: Arc<Memory>,
    time: Arc<AtomicI64>,
    store: Arc<ObjectJournalStore>,
    job: Option<Launched>,
    next_worker: usize,
    printed: Arc<Mutex<String>>,
    dead_letters: TestSink,
}

impl TestDriver {
    /// A driver whose clock reads 0.
    pub fn new(batch_interval: Duration) -> Self {
        Self::starting_at(0, batch_interval)
    }

    /// A driver whose clock reads `time`. No watermark passes the clock, so a test of event time
    /// starts at or after its records' times.
    pub fn starting_at(time: Time, batch_interval: Duration) -> Self {
        let time = Arc::new(AtomicI64::new(time));
        let (mut settings, read) = (Settings::new("test", batch_interval), time.clone());
        settings.parallelism = 2;
        settings.wall_clock = WallClock::new(move || read.load(Ordering::SeqCst));
        Self {
            settings,
            memory: Memory::unlimited(),
            time,
            store: Arc::new(ObjectJournalStore::in_memory()),
            job: None,
            next_worker: 0,
            printed: Arc::default(),
            dead_letters: TestSink::new(),
        }
    }

    /// A new source of this many `partitions`.
    pub fn source(&self, partitions: usize) -> TestSource {
        let interval = millis(self.settings.batch_interval).max(1);
        TestSource::new(partitions, self.settings.wall_clock.clone(), interval)
    }

    /// Starts the job that `build` makes, from the checkpoint that earlier ones left. A job that
    /// is still running ends as in a crash.
    pub fn start(&mut self, build: impl FnOnce(&StreamingContext)) -> Result<()> {
        self.job = None;
        if self.settings.fresh || self.settings.checkpoint.is_none() {
            self.store = Arc::new(ObjectJournalStore::in_memory());
        }
        let context = StreamingContext::with_settings(self.settings.clone());
        context.dead_letters(self.dead_letters.clone());
        build(&context);
        let ((graph, settings), printed) = (context.into_graph()?, self.printed.clone());
        let console = move |outputs: &[(usize, Output)]| {
            for message in outputs
                .iter()
                .flat_map(|(_, output)| Output::messages(&output.0))
            {
                let line = String::from_utf8_lossy(message.value.unwrap_or_default());
                printed.lock().extend([&*line, "\n"]);
            }
            Ok(())
        };
        let launch = Launch {
            graph,
            settings: &settings,
            store: self.store.clone(),
            memory: self.memory.clone(),
            console: Box::new(console),
            new_life: &mut || fastrand::u64(..),
            wait_out: &mut Err,
        };
        self.job = Some(launch.run()?);
        Ok(())
    }

    /// Reads what the sources hold, moves the clock on, and runs every batch that this closes.
    /// After an error the job is over.
    pub fn advance(&mut self, by: Duration) -> Result<()> {
        let mut job = self.take_job()?;
        self.read(&mut job)?;
        self.time.fetch_add(millis(by), Ordering::SeqCst);
        self.catch_up(&mut job)?;
        self.job = Some(job);
        Ok(())
    }

    /// Ends the job cleanly: reads what the sources hold, checkpoints the open batch, and has
    /// sinks finish their files.
    pub fn stop(&mut self) -> Result<()> {
        self.advance(Duration::ZERO)?;
        let mut job = self.take_job()?;
        deliver(&mut job, true)?;
        job.checkpoint.close(job.drains)
    }

    /// What `print` has written since the last call.
    pub fn take_printed(&self) -> String {
        std::mem::take(&mut self.printed.lock())
    }

    /// Every dead letter so far, unless the job gave them a sink of its own.
    pub fn dead_letters(&self) -> Vec<Value> {
        self.dead_letters.rows()
    }

    fn take_job(&mut self) -> Result<Launched> {
        self.job
            .take()
            .ok_or_else(|| Error::failed("no job is running: call `start` first"))
    }

    /// Partitions take turns, and so do workers, so that code which relies on neither shows it.
    fn read(&mut self, job: &mut Launched) -> Result<()> {
        let now = self.settings.wall_clock.now();
        let mut has_more = true;
        while std::mem::take(&mut has_more) {
            for (partition, lane) in job.partitions.iter_mut().rev() {
                match partition.poll()? {
                    Polled::Records(records) => {
                        self.next_worker = (self.next_worker + 1) % job.plan.workers;
                        job.machine.feed(self.next_worker, lane.cut(records, now))?;
                        has_more = true;
                    }
                    Polled::Pending => {}
                    Polled::Finished => lane.finish(),
                }
                lane.reach(partition.offset());
            }
        }
        Ok(())
    }

    fn catch_up(&self, job: &mut Launched) -> Result<()> {
        let now = self.settings.wall_clock.now();
        for (partition, lane) in &job.partitions {
            lane.observe_end(Some(partition.offset()), now);
        }
        job.schedule.refresh(now);
        close_batches(job)
    }
}

/// Runs one step, and more until no batch is left to close.
pub(super) fn close_batches(job: &mut Launched) -> Result<()> {
    loop {
        let step = job.schedule.begin_step();
        let mut report = job.machine.step(&step)?;
        let positions = job
            .partitions
            .iter()
            .map(|(partition, lane)| (lane.source, lane.name.clone(), partition.position()));
        report.positions.extend(positions);
        job.schedule.end_step(&report);
        job.checkpoint.record(&step, report)?;
        deliver(job, false)?;
        if job.checkpoint.is_snapshot_due() {
            job.checkpoint.snapshot()?;
        }
        if !job.schedule.is_behind() {
            return Ok(());
        }
    }
}

fn deliver(job: &mut Launched, closing: bool) -> Result<()> {
    for delivery in &mut job.deliveries {
        while delivery.advance(&job.checkpoint, closing)? {}
    }
    Ok(())
}
