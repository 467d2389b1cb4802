//! How records pass from one operator to the next on the same thread.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Result;
use crate::engine::Outbox;
use crate::error::guard;
use crate::state::Order;
use crate::time::{Stamp, Time};

/// Operators pass records on in slices of about this many, which stay in the cache.
pub(super) const SLICE: usize = 1024;

/// Where some consecutive records of one batch and partition stand.
#[derive(Debug, Clone, Copy)]
pub(super) struct Run {
    pub stamp: Stamp,
    pub order: Order,
    /// The number of their chunk in its partition. Other workers may have had those in between.
    pub sequence: u64,
    /// The partition as the program sees it. Unions and `coalesce` change it, and keep the order.
    pub partition: usize,
}

impl Run {
    /// One partition of what a stage gives at `time`.
    pub fn fired(time: Time, partition: usize) -> Self {
        Self {
            stamp: Stamp::on_time(time),
            order: Order {
                batch: time,
                partition: partition as u32,
                ..Order::ANY
            },
            sequence: 0,
            partition,
        }
    }
}

/// Takes a stream's records, a slice at a time.
pub(super) trait Consumer<T>: Send {
    /// Empties `records`. An empty slice says that the run's batch exists.
    fn push(&mut self, records: &mut Vec<T>, run: Run, out: &mut Outbox) -> Result<()>;

    /// Roughly the memory that [`Consumer::flush`] would free.
    fn held_bytes(&self) -> usize;

    /// Sends on all that it holds.
    fn flush(&mut self, out: &mut Outbox) -> Result<()>;
}

type MakeConsumer<T> = Box<dyn Fn() -> Box<dyn Consumer<T>> + Send + Sync>;

/// The operators that read one stream. They are made for each thread once the graph is complete.
pub(super) struct Readers<T>(Arc<Mutex<Vec<MakeConsumer<T>>>>);

impl<T> Clone for Readers<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone + Send + 'static> Readers<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn add<C: Consumer<T> + 'static>(&self, make: impl Fn() -> C + Send + Sync + 'static) {
        self.0.lock().push(Box::new(move || Box::new(make())));
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn feeder(&self) -> Feeder<T> {
        Feeder {
            slice: Vec::new(),
            readers: self.0.lock().iter().map(|make| make()).collect(),
            flushes_when_full: false,
        }
    }

    /// For a stage, one of whose slides may give more than its readers can hold.
    pub fn stage_feeder(&self) -> Feeder<T> {
        Feeder {
            flushes_when_full: true,
            ..self.feeder()
        }
    }
}

/// Gives records to a stream's readers on one thread. Only a second reader costs a copy.
pub(super) struct Feeder<T> {
    slice: Vec<T>,
    readers: Vec<Box<dyn Consumer<T>>>,
    flushes_when_full: bool,
}

impl<T: Clone> Feeder<T> {
    /// Adds to a run, which [`Feeder::end_run`] must end before the next begins.
    #[inline]
    pub fn extend(
        &mut self,
        records: impl IntoIterator<Item = T>,
        run: Run,
        out: &mut Outbox,
    ) -> Result<()> {
        for record in records {
            if self.slice.len() >= SLICE {
                self.end_run(run, out)?;
            }
            self.slice.push(record);
        }
        Ok(())
    }

    /// Passes on what has been added, even if that is nothing.
    pub fn end_run(&mut self, run: Run, out: &mut Outbox) -> Result<()> {
        let mut slice = std::mem::take(&mut self.slice);
        self.pass(&mut slice, run, out)?;
        self.slice = slice;
        Ok(())
    }

    /// Passes on a whole run.
    #[inline]
    pub fn send(
        &mut self,
        records: impl IntoIterator<Item = T>,
        run: Run,
        out: &mut Outbox,
    ) -> Result<()> {
        self.extend(records, run, out)?;
        self.end_run(run, out)
    }

    /// Passes on a whole run that is as long as the slice it was made of, so it needs no cutting.
    #[inline]
    pub fn send_one_for_one(
        &mut self,
        records: impl Iterator<Item = T>,
        run: Run,
        out: &mut Outbox,
    ) -> Result<()> {
        self.slice.extend(records);
        self.end_run(run, out)
    }

    /// Passes on a slice as it is, and empties it.
    pub fn pass(&mut self, records: &mut Vec<T>, run: Run, out: &mut Outbox) -> Result<()> {
        let Some((last, others)) = self.readers.split_last_mut() else {
            records.clear();
            return Ok(());
        };
        others
            .iter_mut()
            .try_for_each(|reader| reader.push(&mut records.clone(), run, out))?;
        last.push(records, run, out)?;
        if self.flushes_when_full && self.held_bytes() > out.room() / 2 {
            self.flush(out)?;
        }
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        self.readers.iter().map(|reader| reader.held_bytes()).sum()
    }

    pub fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.readers
            .iter_mut()
            .try_for_each(|reader| reader.flush(out))
    }
}

/// An operator that holds no records: `step` empties each slice into the next.
pub(super) struct Pipe<F, U> {
    pub label: Arc<str>,
    pub step: F,
    pub next: Feeder<U>,
}

impl<T, U: Clone + Send, F> Consumer<T> for Pipe<F, U>
where
    F: FnMut(&mut Vec<T>, Run, &mut Feeder<U>, &mut Outbox) -> Result<()> + Send,
{
    fn push(&mut self, records: &mut Vec<T>, run: Run, out: &mut Outbox) -> Result<()> {
        guard(&self.label, || {
            (self.step)(records, run, &mut self.next, out)
        })
    }

    fn held_bytes(&self) -> usize {
        self.next.held_bytes()
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.next.flush(out)
    }
}
