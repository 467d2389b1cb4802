//! Operators that take each record by itself.

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;

use super::chain::Run;
use super::stream::Call;
use super::{DStream, Data};
use crate::engine::DeadLetter;

impl<T: Data> DStream<T> {
    /// Replaces each record with what `f` makes of it.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([[1, 2], [3, 4]], |s| s.map(|n| n * 10)), [[10, 20], [30, 40]]);
    /// ```
    #[track_caller]
    pub fn map<U: Data>(&self, f: impl Fn(T) -> U + Send + Sync + 'static) -> DStream<U> {
        self.pipe(Call::here("map"), move |records, run, next, out| {
            next.send_one_for_one(records.drain(..).map(&f), run, out)
        })
    }

    /// Replaces each record with any number of others.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([[2, 0, 3]], |s| s.flat_map(|n| 0..n)), [[0, 1, 0, 1, 2]]);
    /// ```
    #[track_caller]
    pub fn flat_map<I: IntoIterator<Item: Data>>(
        &self,
        f: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        self.each(Call::here("flat_map"), f)
    }

    /// Keeps the records for which `keep` holds.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([[1, 2, 3, 4]], |s| s.filter(|n| n % 2 == 0)), [[2, 4]]);
    /// ```
    #[track_caller]
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.each(Call::here("filter"), move |record| {
            keep(&record).then_some(record)
        })
    }

    pub(super) fn each<I: IntoIterator<Item: Data>>(
        &self,
        call: Call,
        f: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        self.pipe(call, move |records, run, next, out| {
            for record in records.drain(..) {
                next.extend(f(record), run, out)?;
            }
            next.end_run(run, out)
        })
    }
}

impl<K: Data, V: Data> DStream<(K, V)> {
    /// Replaces each value, and keeps its key.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([[('a', 1)]], |s| s.map_values(|n| n + 1)), [[('a', 2)]]);
    /// ```
    #[track_caller]
    pub fn map_values<U: Data>(
        &self,
        f: impl Fn(V) -> U + Send + Sync + 'static,
    ) -> DStream<(K, U)> {
        self.each(Call::here("map_values"), move |(key, value)| {
            [(key, f(value))]
        })
    }

    /// Replaces each value with any number of others, under the same key.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// assert_eq!(run([[('a', 2)]], |s| s.flat_map_values(|n| 0..n)), [[('a', 0), ('a', 1)]]);
    /// ```
    #[track_caller]
    pub fn flat_map_values<I: IntoIterator<Item: Data>>(
        &self,
        f: impl Fn(V) -> I + Send + Sync + 'static,
    ) -> DStream<(K, I::Item)> {
        self.each(Call::here("flat_map_values"), move |(key, value)| {
            under(key, f(value))
        })
    }
}

/// Pairs each of `values` with `key`.
pub(super) fn under<K: Clone, I: IntoIterator>(
    key: K,
    values: I,
) -> impl Iterator<Item = (K, I::Item)> {
    values.into_iter().map(move |value| (key.clone(), value))
}

/// Fallible forms. A record that `f` refuses becomes a dead letter, with the error as its reason.
impl<T: Data + Serialize> DStream<T> {
    /// [`DStream::map`], with refused records sent to dead letters.
    ///
    /// ```
    /// use panewise::testing::{Batches, TestDriver};
    /// use panewise::{Feed, seconds};
    ///
    /// let mut driver = TestDriver::new(seconds(1));
    /// let (lines, numbers) = (driver.source(1), Batches::new());
    /// driver.start(|ssc| {
    ///     let lines = ssc.stream("lines", Feed::text(lines.clone()));
    ///     numbers.capture(&lines.try_map(|line| line.parse::<i64>()));
    /// })?;
    /// lines.send(0, ["1", "two"]);
    /// driver.advance(seconds(1))?;
    /// assert_eq!(numbers.take(), [(1000, vec![1])]);
    /// assert_eq!(driver.dead_letters()[0]["record"], "two");
    /// # Ok::<(), panewise::Error>(())
    /// ```
    #[track_caller]
    pub fn try_map<U: Data, E: Display>(
        &self,
        f: impl Fn(&T) -> Result<U, E> + Send + Sync + 'static,
    ) -> DStream<U> {
        self.try_each(Call::here("try_map"), f, |_, made| [made])
    }

    /// [`DStream::flat_map`], with refused records sent to dead letters.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let ranges = run([[2, -1, 1]], |s| s.try_flat_map(|n| u8::try_from(*n).map(|n| 0..n)));
    /// assert_eq!(ranges, [[0, 1, 0]]);
    /// ```
    #[track_caller]
    pub fn try_flat_map<I: IntoIterator<Item: Data>, E: Display>(
        &self,
        f: impl Fn(&T) -> Result<I, E> + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        self.try_each(Call::here("try_flat_map"), f, |_, made| made)
    }

    /// [`DStream::filter`], with refused records sent to dead letters.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let odd = run([[1, 2, -3]], |s| s.try_filter(|n| u8::try_from(*n).map(|n| n % 2 == 1)));
    /// assert_eq!(odd, [[1]]);
    /// ```
    #[track_caller]
    pub fn try_filter<E: Display>(
        &self,
        keep: impl Fn(&T) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.try_each(Call::here("try_filter"), keep, |record, keep| {
            keep.then_some(record)
        })
    }

    /// `f` only borrows the record, so that a dead letter can still quote it.
    fn try_each<M, I: IntoIterator<Item: Data>, E: Display>(
        &self,
        call: Call,
        f: impl Fn(&T) -> Result<M, E> + Send + Sync + 'static,
        finish: impl Fn(T, M) -> I + Send + Sync + 'static,
    ) -> DStream<I::Item> {
        let label = call.label();
        self.pipe(call, move |records, run, next, out| {
            for record in records.drain(..) {
                match f(&record) {
                    Ok(made) => next.extend(finish(record, made), run, out)?,
                    Err(reason) => out.reject(dead_letter(&label, run, &record, &reason)),
                }
            }
            next.end_run(run, out)
        })
    }
}

impl<K: Data + Serialize, V: Data + Serialize> DStream<(K, V)> {
    /// [`DStream::map_values`], with refused pairs sent to dead letters.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let small = run([[('a', 1), ('b', 300)]], |s| s.try_map_values(|n| u8::try_from(*n)));
    /// assert_eq!(small, [[('a', 1)]]);
    /// ```
    #[track_caller]
    pub fn try_map_values<U: Data, E: Display>(
        &self,
        f: impl Fn(&V) -> Result<U, E> + Send + Sync + 'static,
    ) -> DStream<(K, U)> {
        self.try_each(
            Call::here("try_map_values"),
            move |(_, value)| f(value),
            |(key, _), made| [(key, made)],
        )
    }

    /// [`DStream::flat_map_values`], with refused pairs sent to dead letters.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let pairs = [[('a', 2), ('b', -1)]];
    /// let ranges = run(pairs, |s| s.try_flat_map_values(|n| u8::try_from(*n).map(|n| 0..n)));
    /// assert_eq!(ranges, [[('a', 0), ('a', 1)]]);
    /// ```
    #[track_caller]
    pub fn try_flat_map_values<I: IntoIterator<Item: Data>, E: Display>(
        &self,
        f: impl Fn(&V) -> Result<I, E> + Send + Sync + 'static,
    ) -> DStream<(K, I::Item)> {
        self.try_each(
            Call::here("try_flat_map_values"),
            move |(_, value)| f(value),
            |(key, _), made| under(key, made),
        )
    }
}

/// Quotes text as it is, and other records as JSON.
#[cold]
fn dead_letter(
    operator: &str,
    run: Run,
    record: &impl Serialize,
    reason: &dyn Display,
) -> DeadLetter {
    let quoted = match serde_json::to_value(record) {
        Ok(Value::String(text)) => text,
        Ok(value) => value.to_string(),
        Err(error) => format!("(it has no JSON form: {error})"),
    };
    let position = format!("batch {} ms, partition {}", run.stamp.batch, run.partition);
    DeadLetter::new(operator, position, reason.to_string(), quoted.as_bytes())
}
