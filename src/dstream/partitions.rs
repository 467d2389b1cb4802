//! Operators that see, merge and deal out a batch's partitions.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter::Flatten;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::vec;

use super::census::remembering;
use super::chain::{Feeder, Readers, Run};
use super::foreach::failure;
use super::gather::by_partition;
use super::stream::Call;
use super::{DStream, Data, Fallible, StoredData};
use crate::Result;
use crate::engine::Outbox;
use crate::time::Time;

/// The records of one partition of one batch, in order. It frees them as it goes.
#[derive(Debug)]
pub struct Rows<T> {
    time: Time,
    index: usize,
    left: usize,
    records: Flatten<vec::IntoIter<Vec<T>>>,
}

impl<T> Rows<T> {
    /// The time of the batch.
    pub fn time(&self) -> Time {
        self.time
    }

    /// The number of the partition, from 0.
    pub fn index(&self) -> usize {
        self.index
    }
}

impl<T> Iterator for Rows<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.records.next().inspect(|_| self.left -= 1)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl<T> ExactSizeIterator for Rows<T> {}

impl<T: StoredData> DStream<T> {
    /// Replaces each partition of each batch, empty ones too, with what `f` makes of it.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// // `run` puts each half of a batch in a partition of its own.
    /// let sums = run([[1, 2, 30, 40]], |s| s.map_partitions(|rows| [rows.sum::<i32>()]));
    /// assert_eq!(sums, [[3, 70]]);
    /// ```
    #[track_caller]
    pub fn map_partitions<I: IntoIterator<Item: Data>>(
        &self,
        f: impl Fn(Rows<T>) -> I + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        self.each_partition(
            Call::here("map_partitions"),
            |_| Ok(()),
            move |(), rows| Ok(f(rows)),
        )
    }

    /// Like [`DStream::map_partitions`], with something that lasts from batch to batch, such as a
    /// connection. `open` makes it once in a run for each partition, given its number.
    ///
    /// An error from either function stops the job.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let seen = run([['a', 'b', 'c'], ['d', 'e', 'f']], |s| {
    ///     s.map_partitions_with(|_| Ok(0), |seen, rows| {
    ///         *seen += rows.len();
    ///         Ok([*seen])
    ///     })
    /// });
    /// assert_eq!(seen, [[2, 1], [4, 2]]);
    /// ```
    #[track_caller]
    pub fn map_partitions_with<C: Send + 'static, I: IntoIterator<Item: Data>>(
        &self,
        open: impl Fn(usize) -> Fallible<C> + Send + Sync + 'static,
        f: impl Fn(&mut C, Rows<T>) -> Fallible<I> + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        self.each_partition(Call::here("map_partitions"), open, f)
    }

    /// Makes each partition one record: the list of what it held.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([[1, 2, 3]], |s| s.glom()), [[vec![1, 2], vec![3]]]);
    /// ```
    #[track_caller]
    pub fn glom(&self) -> DStream<Vec<T>> {
        self.each_partition(
            Call::here("glom"),
            |_| Ok(()),
            |(), rows| Ok([rows.collect()]),
        )
    }

    /// Gives each batch at most `n` partitions, by joining neighbours. That moves no record and
    /// keeps their order. With `shuffle`, it is [`DStream::repartition`].
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([[1, 2, 3]], |s| s.coalesce(1, false).glom()), [[[1, 2, 3]]]);
    /// ```
    #[track_caller]
    pub fn coalesce(&self, n: usize, shuffle: bool) -> Self {
        let call = Call::here("coalesce");
        let n = self.checked_count(call, n);
        if shuffle {
            return self.deal(call, n);
        }
        let (readers, count) = (Readers::new(), self.partitions.clone());
        self.pipe_to(call, &readers, move || {
            let mut count = remembering(count.clone());
            move |records, mut run, next, out| {
                // Group i of m starts at partition ⌊i·p/m⌋, as in Spark.
                let before = count(run.stamp.open, out).max(run.partition + 1);
                run.partition = ((run.partition + 1) * before.min(n) - 1) / before;
                next.pass(records, run, out)
            }
        });
        let count = self.partitions.clone();
        Self {
            partitions: Arc::new(move |time, out| count(time, out).min(n)),
            ..self.beside(readers)
        }
    }

    /// Deals each batch's records evenly into `n` partitions, spread over the job's threads.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let sizes = run([0..12], |s| s.repartition(3).map_partitions(|rows| [rows.len()]));
    /// assert_eq!(sizes, [[4, 4, 4]]);
    /// ```
    #[track_caller]
    pub fn repartition(&self, n: usize) -> Self {
        let call = Call::here("repartition");
        self.deal(call, self.checked_count(call, n))
    }

    fn checked_count(&self, call: Call, n: usize) -> usize {
        if n == 0 {
            self.complain(
                call,
                "a batch cannot have 0 partitions".to_owned(),
                "use 1 or more",
            );
        }
        n.max(1)
    }

    fn deal(&self, call: Call, n: usize) -> Self {
        // Shared, so that threads with few records each do not all favour the same partitions.
        let dealt = AtomicUsize::new(0);
        let hands = self.pipe(call, move |records, run, next, out| {
            let size = records.len();
            let first = dealt.fetch_add(size, Ordering::Relaxed);
            let mut records = records.drain(..);
            for hand in 0..n.min(size).max(1) {
                let run = Run {
                    partition: (first % n + hand) % n,
                    ..run
                };
                next.send(records.by_ref().take((size - hand).div_ceil(n)), run, out)?;
            }
            Ok(())
        });
        let hands = Self {
            partitions: Arc::new(move |_, _| n),
            ..hands
        };
        hands.each_partition(call, |_| Ok(()), |(), rows| Ok(rows))
    }

    pub(super) fn each_partition<C: Send + 'static, I: IntoIterator<Item: Data>>(
        &self,
        call: Call,
        open: impl Fn(usize) -> Fallible<C> + Send + Sync + 'static,
        f: impl Fn(&mut C, Rows<T>) -> Fallible<I> + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        let functions = Arc::new((open, f));
        self.visit_partitions(call, move || {
            let (functions, mut opened) = (functions.clone(), BTreeMap::new());
            move |rows, next, out| {
                let ((open, f), run) = (&*functions, Run::fired(rows.time, rows.index));
                let kept = match opened.entry(rows.index) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(open(rows.index).map_err(failure(call))?),
                };
                next.send(f(kept, rows).map_err(failure(call))?, run, out)
            }
        })
    }

    /// Gives each whole partition to the function that `make` made for its instance.
    pub(super) fn visit_partitions<U: Data, F>(
        &self,
        call: Call,
        make: impl Fn() -> F + Send + Sync + 'static,
    ) -> DStream<U>
    where
        F: FnMut(Rows<T>, &mut Feeder<U>, &mut Outbox) -> Result<()> + Send + 'static,
    {
        let count = self.partitions.clone();
        let stream = self.gather(call, self.each_batch(), by_partition, move || {
            let (count, mut visit) = (count.clone(), make());
            move |gathered, next, out| {
                let time = gathered.end;
                let own = (gathered.instance..count(time, out)).step_by(gathered.instances);
                let mut partitions: BTreeMap<_, _> = own.map(|index| (index, Vec::new())).collect();
                for piece in gathered.all()? {
                    partitions
                        .entry(piece.partition)
                        .or_default()
                        .push(piece.records);
                }
                if partitions.is_empty() {
                    return next.end_run(Run::fired(time, 0), out);
                }
                partitions.into_iter().try_for_each(|(index, pieces)| {
                    let left = pieces.iter().map(Vec::len).sum();
                    visit(
                        Rows {
                            time,
                            index,
                            left,
                            records: pieces.into_iter().flatten(),
                        },
                        next,
                        out,
                    )
                })
            }
        });
        DStream {
            partitions: self.partitions.clone(),
            ..stream
        }
    }
}
