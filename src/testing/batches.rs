//! Batches in, batches out.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{TestDriver, TestSource};
use crate::{DStream, Feed, StoredData, StreamingContext, Time, seconds};

type Batch<T> = (Time, Vec<T>);

/// Catches a stream's batches, with their times. Its clones share them.
#[derive(Debug, Clone)]
pub struct Batches<T>(Arc<Mutex<Vec<Batch<T>>>>);

impl<T> Default for Batches<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: StoredData> Batches<T> {
    /// One that has caught nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an output to `stream` that keeps each of its batches here, empty ones too.
    #[track_caller]
    pub fn capture(&self, stream: &DStream<T>) {
        let batches = self.0.clone();
        stream.foreach_rdd(move |rdd, time| {
            batches.lock().push((time, rdd.into_iter().collect()));
            Ok(())
        });
    }

    /// The batches since the last call.
    pub fn take(&self) -> Vec<(Time, Vec<T>)> {
        std::mem::take(&mut self.0.lock())
    }
}

/// The batches that `job` makes of `input`.
///
/// Batches are a second long, the first ends at 1000 ms, and each half of one is a partition. The
/// job has a parallelism of 2. Records enter it as JSON.
///
/// # Panics
///
/// If the job has a mistake, or fails.
#[track_caller]
pub fn run<T: StoredData, U: StoredData, R: Into<DStream<U>>>(
    input: impl IntoIterator<Item: IntoIterator<Item = T>>,
    job: impl FnOnce(DStream<T>) -> R,
) -> Vec<Vec<U>> {
    run_two(input, [[(); 0]; 0], |stream, _| job(stream))
}

/// Like [`run`], with two inputs. It runs until the longer one ends.
#[track_caller]
pub fn run_two<A: StoredData, B: StoredData, U: StoredData, R: Into<DStream<U>>>(
    first: impl IntoIterator<Item: IntoIterator<Item = A>>,
    second: impl IntoIterator<Item: IntoIterator<Item = B>>,
    job: impl FnOnce(DStream<A>, DStream<B>) -> R,
) -> Vec<Vec<U>> {
    let mut driver = TestDriver::new(seconds(1));
    let (left, right, output) = (driver.source(2), driver.source(2), Batches::new());
    let build = |ssc: &StreamingContext| {
        let first = ssc.stream("first", Feed::json(left.clone()));
        let second = ssc.stream("second", Feed::json(right.clone()));
        output.capture(&job(first, second).into());
    };
    driver.start(build).expect("the job should start");
    let (mut first, mut second) = (first.into_iter().fuse(), second.into_iter().fuse());
    while send_halves(&left, first.next()) | send_halves(&right, second.next()) {
        driver.advance(seconds(1)).expect("the job should run");
    }
    driver.stop().expect("the job should stop");
    output.take().into_iter().map(|(_, rows)| rows).collect()
}

/// Says whether there was a batch.
fn send_halves<T: StoredData>(
    source: &TestSource,
    batch: Option<impl IntoIterator<Item = T>>,
) -> bool {
    let Some(batch) = batch.map(Vec::from_iter) else {
        return false;
    };
    let (front, back) = batch.split_at(batch.len().div_ceil(2));
    source.send_json(0, front);
    source.send_json(1, back);
    true
}

/// Sorts each batch. Operators on keys give their keys in no set order.
pub fn sorted<T: Ord>(mut batches: Vec<Vec<T>>) -> Vec<Vec<T>> {
    batches.iter_mut().for_each(|batch| batch.sort());
    batches
}
