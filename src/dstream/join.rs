//! Two streams matched by key, a batch at a time.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::stream::Call;
use super::{DStream, Data, KeyData, StoredData};

#[derive(Clone, Serialize, Deserialize)]
enum Side<V, W> {
    Left(V),
    Right(W),
}

/// Most keys of a join have one value on a side, which then needs no allocation.
type Values<V> = SmallVec<[V; 1]>;

/// Both streams of a join must have the same slide. To match records of different batches,
/// [`window`](DStream::window) them first.
impl<K: KeyData, V: StoredData> DStream<(K, V)> {
    /// Each key's values in this stream's batch, and in that of `other`.
    ///
    /// ```
    /// # use panewise::testing::{run_two, sorted};
    /// let groups = run_two([[('a', 1), ('a', 2)]], [[('b', 9)]], |a, b| a.cogroup(&b));
    /// assert_eq!(sorted(groups), [[('a', (vec![1, 2], vec![])), ('b', (vec![], vec![9]))]]);
    /// ```
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "it is Spark's type")]
    pub fn cogroup<W: StoredData>(
        &self,
        other: &DStream<(K, W)>,
    ) -> DStream<(K, (Vec<V>, Vec<W>))> {
        let call = Call::here("cogroup");
        self.both_sides(call, other)
            .each(call, |(key, (left, right))| {
                [(key, (left.into_vec(), right.into_vec()))]
            })
    }

    /// Every pair of a value here and one in `other` that have the same key.
    ///
    /// ```
    /// # use panewise::testing::run_two;
    /// let pairs = run_two([[('a', 1), ('b', 2)]], [[('a', 8), ('a', 9)]], |a, b| a.join(&b));
    /// assert_eq!(pairs, [[('a', (1, 8)), ('a', (1, 9))]]);
    /// ```
    #[track_caller]
    pub fn join<W: StoredData>(&self, other: &DStream<(K, W)>) -> DStream<(K, (V, W))> {
        self.join_sides(Call::here("join"), other, |left, right| (left, right))
    }

    /// Like [`DStream::join`], and a value here that has no match comes with `None`.
    ///
    /// ```
    /// # use panewise::testing::{run_two, sorted};
    /// let pairs = run_two([[('a', 1), ('b', 2)]], [[('a', 8), ('c', 9)]], |a, b| a.left_outer_join(&b));
    /// assert_eq!(sorted(pairs), [[('a', (1, Some(8))), ('b', (2, None))]]);
    /// ```
    #[track_caller]
    pub fn left_outer_join<W: StoredData>(
        &self,
        other: &DStream<(K, W)>,
    ) -> DStream<(K, (V, Option<W>))> {
        self.join_sides(Call::here("left_outer_join"), other, |left, right| {
            (left, or_none(right))
        })
    }

    /// Like [`DStream::join`], and a value in `other` that has no match comes with `None`.
    ///
    /// ```
    /// # use panewise::testing::{run_two, sorted};
    /// let pairs = run_two([[('a', 1), ('b', 2)]], [[('a', 8), ('c', 9)]], |a, b| a.right_outer_join(&b));
    /// assert_eq!(sorted(pairs), [[('a', (Some(1), 8)), ('c', (None, 9))]]);
    /// ```
    #[track_caller]
    pub fn right_outer_join<W: StoredData>(
        &self,
        other: &DStream<(K, W)>,
    ) -> DStream<(K, (Option<V>, W))> {
        self.join_sides(Call::here("right_outer_join"), other, |left, right| {
            (or_none(left), right)
        })
    }

    /// Like [`DStream::join`], and a value on either side that has no match comes with `None`.
    ///
    /// ```
    /// # use panewise::testing::{run_two, sorted};
    /// let pairs = run_two([[('a', 1)]], [[('b', 9)]], |a, b| a.full_outer_join(&b));
    /// assert_eq!(sorted(pairs), [[('a', (Some(1), None)), ('b', (None, Some(9)))]]);
    /// ```
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "it is Spark's type")]
    pub fn full_outer_join<W: StoredData>(
        &self,
        other: &DStream<(K, W)>,
    ) -> DStream<(K, (Option<V>, Option<W>))> {
        self.join_sides(Call::here("full_outer_join"), other, |left, right| {
            (or_none(left), or_none(right))
        })
    }

    fn both_sides<W: StoredData>(
        &self,
        call: Call,
        other: &DStream<(K, W)>,
    ) -> DStream<(K, Sides<V, W>)> {
        let left = self.each(call, |(key, value)| [(key, Side::Left(value))]);
        let right = other.each(call, |(key, value)| [(key, Side::Right(value))]);
        let add = |(left, right): &mut Sides<V, W>, value| match value {
            Side::Left(value) => left.push(value),
            Side::Right(value) => right.push(value),
        };
        left.unite(call, &right)
            .group_over(call, self.each_batch(), add)
    }

    /// For each key, the product of its two sides once `pad` has filled in for missing ones.
    fn join_sides<W: StoredData, A: Data, B: Data>(
        &self,
        call: Call,
        other: &DStream<(K, W)>,
        pad: impl Fn(Values<V>, Values<W>) -> Sides<A, B> + Send + Sync + 'static,
    ) -> DStream<(K, (A, B))> {
        self.both_sides(call, other)
            .pipe(call, move |groups, run, next, out| {
                for (key, (left, right)) in groups.drain(..) {
                    let (left, right) = pad(left, right);
                    for a in left {
                        next.extend(
                            right.iter().map(|b| (key.clone(), (a.clone(), b.clone()))),
                            run,
                            out,
                        )?;
                    }
                }
                next.end_run(run, out)
            })
    }
}

type Sides<V, W> = (Values<V>, Values<W>);

fn or_none<V>(values: Values<V>) -> Values<Option<V>> {
    if values.is_empty() {
        return Values::from_buf([None]);
    }
    values.into_iter().map(Some).collect()
}
