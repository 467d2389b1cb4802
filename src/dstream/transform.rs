//! Any function of a whole batch.

use super::gather::{by_partition, concatenate};
use super::stream::Call;
use super::{DStream, Data, Rdd, StoredData};
use crate::Result;
use crate::time::Time;

impl<T: StoredData> DStream<T> {
    /// Replaces each batch with what `f` makes of it and its time: an [`Rdd`], or any collection.
    ///
    /// The batch is gathered on one thread, and the result is one partition. So reduce and filter
    /// before this, where all threads share the work.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let stamped = run([[3, 1, 3], [2, 2, 2]], |s| {
    ///     s.transform(|rdd, time| rdd.distinct().sort_by(|n| *n, true).map(|n| (time, n)))
    /// });
    /// assert_eq!(stamped, [vec![(1000, 1), (1000, 3)], vec![(2000, 2)]]);
    /// ```
    #[track_caller]
    pub fn transform<I: IntoIterator<Item: Data>>(
        &self,
        f: impl Fn(Rdd<T>, Time) -> I + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        self.each_rdd(Call::here("transform"), move |rdd, time| Ok(f(rdd, time)))
    }

    pub(super) fn each_rdd<I: IntoIterator<Item: Data>>(
        &self,
        call: Call,
        f: impl Fn(Rdd<T>, Time) -> Result<I> + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        let stream = self.gather_with(
            call,
            self.each_batch(),
            by_partition,
            move |gathered, next, out| {
                let (run, time) = (gathered.run(), gathered.end);
                next.send(f(concatenate(gathered.all()?).into(), time)?, run, out)
            },
        );
        stream.whole_batch()
    }
}
