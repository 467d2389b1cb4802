//! One holder's standing with the memory budget.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytesize::ByteSize;

use super::{Memory, Spill};
use crate::{Error, Result};

/// What one holder cannot spill.
pub(super) struct Ledger {
    stream: String,
    keys: AtomicUsize,
    bytes: AtomicUsize,
}

/// Tells the budget what a part of one operator instance keeps in memory.
pub(crate) struct Account {
    pub memory: Arc<Memory>,
    pub spill: Spill,
    ledger: Arc<Ledger>,
    held: usize,
    is_holder: bool,
    /// The gauge's reading, and the number of keys, when those were last weighed.
    weighed: (u64, usize),
}

impl Account {
    pub fn new(memory: &Arc<Memory>, stream: &str) -> Self {
        let ledger = Arc::new(Ledger {
            stream: stream.to_owned(),
            keys: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
        });
        let mut ledgers = memory.ledgers.lock();
        ledgers.retain(|ledger| ledger.strong_count() > 0);
        ledgers.push(Arc::downgrade(&ledger));
        Self {
            memory: memory.clone(),
            spill: Spill::new(memory),
            ledger,
            held: 0,
            is_holder: false,
            weighed: (0, 0),
        }
    }

    /// How much it keeps in memory that can spill.
    pub fn held(&self) -> usize {
        self.held
    }

    /// Sets that.
    pub fn hold(&mut self, bytes: usize) {
        if bytes > 0 && !std::mem::replace(&mut self.is_holder, true) {
            self.memory.holders.fetch_add(1, Relaxed);
        }
        let before = std::mem::replace(&mut self.held, bytes);
        (self.memory.held).fetch_add(bytes.wrapping_sub(before), Relaxed);
    }

    /// Whether it should spill some of what it holds.
    pub fn must_spill(&self) -> bool {
        self.held > self.memory.floor() && self.memory.is_over()
    }

    /// Notes state for so many `keys`, which cannot spill, and fails if the limit is reached.
    /// `weigh` gives its size, and is called only now and then, once memory is tight.
    pub fn pin(&mut self, keys: usize, weigh: impl FnOnce() -> usize) -> Result<()> {
        let reading = self.memory.look();
        self.ledger.keys.store(keys, Relaxed);
        if !self.memory.is_tight() {
            self.unpin();
            return Ok(());
        }
        let (last_reading, last_keys) = self.weighed;
        if reading != last_reading || keys.abs_diff(last_keys) > last_keys / 8 {
            self.weighed = (reading, keys);
            self.set_pinned(weigh());
        }
        self.memory.check(0)
    }

    /// Notes the `bytes` of rows that a slide needs at once, and fails if the limit is reached, or
    /// will be with the bytes that are `coming`.
    pub fn pin_rows(&mut self, bytes: usize, coming: usize) -> Result<()> {
        self.memory.look();
        self.set_pinned(bytes + coming);
        self.memory.check(coming)
    }

    /// Fails at once if a slide is sure to need rows of more `bytes` than the whole limit.
    #[cfg(feature = "sql")]
    pub fn foresee_rows(&self, bytes: usize) -> Result<()> {
        match self.memory.limit() {
            limit if bytes > limit => Err(stop(&self.ledger.stream, None, limit)),
            _ => Ok(()),
        }
    }

    /// Notes that the slide is done with its rows.
    pub fn unpin(&mut self) {
        self.set_pinned(0);
    }

    /// Collects `items` for work that needs them all at once, unless they do not fit.
    pub fn gather<T>(
        &mut self,
        items: impl Iterator<Item = Result<T>>,
        weigh: impl Fn(&T) -> usize,
    ) -> Result<Vec<T>> {
        let mut bytes = 0;
        let pin = |item: Result<T>| {
            let item = item?;
            bytes += weigh(&item);
            self.pin_rows(bytes, 0).map(|()| item)
        };
        let all = items.map(pin).collect();
        self.unpin();
        all
    }

    fn set_pinned(&self, bytes: usize) {
        let before = self.ledger.bytes.swap(bytes, Relaxed);
        if bytes != before {
            (self.memory.pinned).fetch_add(bytes.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.hold(0);
        self.unpin();
        (self.memory.holders).fetch_sub(usize::from(self.is_holder), Relaxed);
    }
}

/// Says which stream has filled the `limit`.
pub(super) fn blame(ledgers: &[Weak<Ledger>], limit: usize) -> Error {
    let ledgers: Vec<_> = ledgers.iter().filter_map(Weak::upgrade).collect();
    // By stream: all its bytes, those of its keys, and how many keys.
    let mut streams = BTreeMap::<&str, [usize; 3]>::new();
    for ledger in &ledgers {
        let (bytes, keys) = (ledger.bytes.load(Relaxed), ledger.keys.load(Relaxed));
        let sums = streams.entry(&ledger.stream).or_default();
        sums[0] += bytes;
        sums[1] += if keys > 0 { bytes } else { 0 };
        sums[2] += keys;
    }
    let largest = streams.into_iter().max_by_key(|(_, sums)| *sums);
    let (stream, [bytes, keyed_bytes, keys]) = largest.unwrap_or_default();
    stop(stream, (keyed_bytes > bytes / 8).then_some(keys), limit)
}

/// Without `keys`, the rows of one slide are the cause.
fn stop(stream: &str, keys: Option<usize>, limit: usize) -> Error {
    let limit = ByteSize(limit as u64);
    let (cause, cure) = if let Some(keys) = keys {
        (
            format!("holds {keys} keys, whose state cannot spill"),
            "keep fewer keys, or keep them for less long",
        )
    } else {
        (
            "needs more rows at once than fit in memory".to_owned(),
            "filter or aggregate them first, or use a shorter window or batch",
        )
    };
    Error::Failed(format!(
        "`{stream}` {cause}, and the job has reached its memory_limit of {limit}. Raise the limit, \
         and a job with a checkpoint goes on from where it was; or {cure}"
    ))
}
