//! How records pass from one operator to the next on the same thread.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Result;
use crate::engine::Outbox;
use crate::state::Order;
use crate::time::Stamp;

/// Operators pass records on in slices of about this many, which stay in the cache.
pub(super) const SLICE: usize = 1024;

/// Where some consecutive records of one batch and partition stand.
#[derive(Debug, Clone, Copy)]
pub(super) struct Run {
    pub stamp: Stamp,
    pub order: Order,
    /// The number of their chunk in its partition. Other workers may have had those in between.
    pub sequence: u64,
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

    pub fn consumer(&self) -> Fanout<T> {
        Fanout(self.0.lock().iter().map(|make| make()).collect())
    }
}

/// Gives each reader the records. Only a second reader costs a copy.
pub(super) struct Fanout<T>(Vec<Box<dyn Consumer<T>>>);

impl<T: Clone + Send> Consumer<T> for Fanout<T> {
    fn push(&mut self, records: &mut Vec<T>, run: Run, out: &mut Outbox) -> Result<()> {
        let Some((last, others)) = self.0.split_last_mut() else {
            records.clear();
            return Ok(());
        };
        others
            .iter_mut()
            .try_for_each(|reader| reader.push(&mut records.clone(), run, out))?;
        last.push(records, run, out)
    }

    fn held_bytes(&self) -> usize {
        self.0.iter().map(|reader| reader.held_bytes()).sum()
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.0.iter_mut().try_for_each(|reader| reader.flush(out))
    }
}
