//! Outputs that run the program's own code. They store nothing, so they run at least once.

use super::stream::Call;
use super::{DStream, Data, Rdd, Rows, StoredData};
use crate::Error;
use crate::engine::{Sink, Upstream};
use crate::time::Time;

/// What a function that talks to the outside returns. An error stops the job, and names the
/// operator. `?` takes any error.
pub type Fallible<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(super) fn failure(call: Call) -> impl Fn(Box<dyn std::error::Error + Send + Sync>) -> Error {
    move |error| Error::Failed(format!("`{}` failed: {error}", call.label()))
}

/// These functions run before their step is stored, so a crash can repeat them. For exactly once,
/// use [`DStream::sink`].
impl<T: Data> DStream<T> {
    /// Calls `f` with each record, on the thread that has it, without waiting for its batch to end.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// run([[1, 2, 3]], |s| {
    ///     s.foreach(move |n| Ok(sender.send(n)?));
    ///     s
    /// });
    /// assert_eq!(receiver.iter().sum::<i32>(), 6);
    /// ```
    #[track_caller]
    pub fn foreach(&self, f: impl Fn(T) -> Fallible + Send + Sync + 'static) {
        let call = Call::here("foreach");
        self.builder.lock().add_output(call, None);
        self.pipe::<()>(call, move |records, _, _, _| {
            records.drain(..).try_for_each(&f).map_err(failure(call))
        });
    }

    /// Makes an output of the stage that `add` adds, given the number of its sink.
    pub(super) fn output_stage(
        &self,
        call: Call,
        store: Option<Box<dyn Sink>>,
        add: impl FnOnce(usize) -> DStream<()>,
    ) {
        let (sink, name) = self.builder.lock().add_output(call, store);
        if let [Upstream::Stage(stage)] = add(sink).origins[..] {
            let mut builder = self.builder.lock();
            builder.name_stage(stage, format!("{name}.rows"));
            builder.graph.writers.insert(sink, stage);
        }
    }
}

impl<T: StoredData> DStream<T> {
    /// Calls `f` with each whole batch and its time, in order, on one thread.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// run([vec![1, 2], vec![]], |s| {
    ///     s.foreach_rdd(move |rdd, time| Ok(sender.send((time, rdd.collect()?))?));
    ///     s
    /// });
    /// assert_eq!(Vec::from_iter(receiver), [(1000, vec![1, 2]), (2000, vec![])]);
    /// ```
    #[track_caller]
    pub fn foreach_rdd(&self, f: impl Fn(Rdd<T>, Time) -> Fallible + Send + Sync + 'static) {
        let call = Call::here("foreach_rdd");
        self.output_stage(call, None, |_| {
            self.each_rdd(call, move |rdd, time| {
                f(rdd, time).map(|()| None).map_err(failure(call))
            })
        });
    }

    /// Calls `f` with each partition of each batch, empty ones too, side by side.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// run([[1, 2, 3]], |s| {
    ///     s.foreach_partition(move |rows| Ok(sender.send((rows.index(), rows.len()))?));
    ///     s
    /// });
    /// assert_eq!(Vec::from_iter(receiver), [(0, 2), (1, 1)]);
    /// ```
    #[track_caller]
    pub fn foreach_partition(&self, f: impl Fn(Rows<T>) -> Fallible + Send + Sync + 'static) {
        self.foreach_partition_with(|_| Ok(()), move |(), rows| f(rows));
    }

    /// Like [`DStream::foreach_partition`], with a connection that lasts from batch to batch.
    /// `connect` makes it once in a run for each partition, given its number.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let (connections, made) = std::sync::mpsc::channel();
    /// run([[1, 2], [3, 4], [5, 6]], |s| {
    ///     let connect = move |partition| {
    ///         connections.send(partition)?;
    ///         Ok(std::io::sink())
    ///     };
    ///     s.foreach_partition_with(connect, |connection, mut rows| {
    ///         use std::io::Write;
    ///         Ok(rows.try_for_each(|n| writeln!(connection, "{n}"))?)
    ///     });
    ///     s
    /// });
    /// assert_eq!(Vec::from_iter(made), [0, 1]);
    /// ```
    #[track_caller]
    pub fn foreach_partition_with<C: Send + 'static>(
        &self,
        connect: impl Fn(usize) -> Fallible<C> + Send + Sync + 'static,
        f: impl Fn(&mut C, Rows<T>) -> Fallible + Send + Sync + 'static,
    ) {
        let call = Call::here("foreach_partition");
        self.output_stage(call, None, |_| {
            self.each_partition(call, connect, move |kept, rows| {
                f(kept, rows).map(|()| None)
            })
        });
    }
}
