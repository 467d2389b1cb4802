//! One value that all workers read.

use std::sync::Arc;

use parking_lot::RwLock;

use super::stream::Call;
use super::{DStream, Data, StreamingContext};

/// A value that all threads share without a copy, and that any of them can replace.
///
/// It is not checkpointed: the program makes it again when it starts.
#[derive(Debug)]
pub struct Broadcast<T>(Arc<RwLock<Arc<T>>>);

impl<T> Clone for Broadcast<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Broadcast<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(value))))
    }

    /// The current value. This takes a lock, so for each record use [`DStream::map_with`].
    pub fn value(&self) -> Arc<T> {
        self.0.read().clone()
    }

    /// Replaces the value. Records that are being processed finish with the old one.
    ///
    /// ```
    /// use panewise::testing::{Batches, TestDriver};
    /// use panewise::{Broadcast, Feed, seconds};
    ///
    /// let mut driver = TestDriver::new(seconds(1));
    /// let (prices, taxed, rate) = (driver.source(1), Batches::new(), Broadcast::new(10));
    /// driver.start(|ssc| {
    ///     let prices = ssc.stream("prices", Feed::<i32>::json(prices.clone()));
    ///     taxed.capture(&prices.map_with(&rate, |price, rate| price + rate));
    /// })?;
    /// for next_rate in [20, 30] {
    ///     prices.send_json(0, [100]);
    ///     driver.advance(seconds(1))?;
    ///     rate.refresh(next_rate);
    /// }
    /// assert_eq!(taxed.take(), [(1000, vec![110]), (2000, vec![120])]);
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn refresh(&self, value: T) {
        // A large old value is freed after the lock is, so that no worker waits for that.
        let old = std::mem::replace(&mut *self.0.write(), Arc::new(value));
        drop(old);
    }
}

impl StreamingContext {
    /// Shares `value` among all workers. The same as [`Broadcast::new`].
    pub fn broadcast<T>(&self, value: T) -> Broadcast<T> {
        Broadcast::new(value)
    }
}

impl<T: Data> DStream<T> {
    /// [`DStream::map`], with the current value of `shared`.
    ///
    /// ```
    /// # use panewise::{Broadcast, testing::run};
    /// let prices = Broadcast::new(std::collections::HashMap::from([('a', 5)]));
    /// let priced = run([['a', 'b']], |s| s.map_with(&prices, |item, prices| prices.get(&item).copied()));
    /// assert_eq!(priced, [[Some(5), None]]);
    /// ```
    #[track_caller]
    pub fn map_with<B: Send + Sync + 'static, U: Data>(
        &self,
        shared: &Broadcast<B>,
        f: impl Fn(T, &B) -> U + Send + Sync + 'static,
    ) -> DStream<U> {
        self.each_with(Call::here("map_with"), shared, move |record, value| {
            [f(record, value)]
        })
    }

    /// [`DStream::filter`], with the current value of `shared`.
    ///
    /// ```
    /// # use panewise::{Broadcast, testing::run};
    /// let banned = Broadcast::new(std::collections::HashSet::from(['b']));
    /// assert_eq!(run([['a', 'b']], |s| s.filter_with(&banned, |user, banned| !banned.contains(user))), [['a']]);
    /// ```
    #[track_caller]
    pub fn filter_with<B: Send + Sync + 'static>(
        &self,
        shared: &Broadcast<B>,
        keep: impl Fn(&T, &B) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.each_with(Call::here("filter_with"), shared, move |record, value| {
            keep(&record, value).then_some(record)
        })
    }

    /// Takes the lock once for each slice.
    fn each_with<B: Send + Sync + 'static, I: IntoIterator<Item: Data>>(
        &self,
        call: Call,
        shared: &Broadcast<B>,
        f: impl Fn(T, &B) -> I + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        let shared = shared.clone();
        self.pipe(call, move |records, run, next, out| {
            let value = shared.value();
            next.send(
                records.drain(..).flat_map(|record| f(record, &value)),
                run,
                out,
            )
        })
    }
}
