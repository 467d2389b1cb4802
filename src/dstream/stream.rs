//! A stream, and what its operators need to know of it.

use std::hash::Hash;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::census::PartitionCount;
use super::chain::{Feeder, Pipe, Readers, Run};
use super::context::Builder;
use crate::Result;
use crate::engine::{Definition, Emit, Inlet, Outbox, Seat, Upstream, WindowStage};
use crate::runtime::check_name;
use crate::state::KEY_GROUPS;
use crate::time::{Window, millis};
use crate::window::{Layout, Store};

/// What a stream can carry.
pub trait Data: Clone + Send + 'static {}

impl<T: Clone + Send + 'static> Data for T {}

/// What a checkpoint or a sink can store. Keys that are equal must serialize alike.
pub trait StoredData: Data + Serialize + DeserializeOwned {}

impl<T: Data + Serialize + DeserializeOwned> StoredData for T {}

/// What a stream can be grouped by.
pub trait KeyData: StoredData + Hash + Eq {}

impl<T: StoredData + Hash + Eq> KeyData for T {}

/// Adds the operator behind [`DStream::keep_empty_keys`].
pub(super) type WithEmptyKeys<T> = Arc<dyn Fn(Call) -> DStream<T> + Send + Sync>;

/// A stream of records in batches. Its operators add to the job; nothing runs until that starts.
///
/// A mistake, such as a window that is no multiple of the batch interval, is reported when the
/// job starts, with the operator's name and line.
pub struct DStream<T> {
    pub(super) builder: Arc<Mutex<Builder>>,
    pub(super) readers: Readers<T>,
    /// The sources and stages on whose threads its records are.
    pub(super) origins: Vec<Upstream>,
    /// The time between its batches, in milliseconds.
    pub(super) slide: i64,
    pub(super) partitions: PartitionCount,
    /// How many streams a union has made it of. `Order::input` is below this.
    pub(super) inputs: u32,
    /// Set on the result of a reduce with an inverse.
    pub(super) with_empty_keys: Option<WithEmptyKeys<T>>,
}

impl<T> Clone for DStream<T> {
    fn clone(&self) -> Self {
        Self {
            with_empty_keys: self.with_empty_keys.clone(),
            ..self.beside(self.readers.clone())
        }
    }
}

/// An operator, and the line that added it.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub operator: &'static str,
    pub location: &'static Location<'static>,
}

impl Call {
    #[track_caller]
    pub fn here(operator: &'static str) -> Self {
        Self {
            operator,
            location: Location::caller(),
        }
    }

    /// What to call it if it panics.
    pub fn label(self) -> Arc<str> {
        format!(
            "{} at {}:{}",
            self.operator,
            self.location.file(),
            self.location.line()
        )
        .into()
    }
}

impl<T: Data> DStream<T> {
    /// Names the operator that this stream's last shuffle leads to.
    ///
    /// Stored state is found by name. Unnamed operators are numbered, so adding or removing one
    /// makes the job refuse the state of its kind; named ones keep theirs.
    #[track_caller]
    pub fn name(&self, name: &str) -> Self {
        let call = Call::here("name");
        self.change_stage(call, |builder, stage| {
            check_name(name)?;
            if builder.graph.stages.iter().any(|stage| stage.name == name) {
                return Err(format!("another operator is called `{name}`"));
            }
            builder.name_stage(stage, name.to_owned());
            Ok(())
        })
    }

    /// Sets how many instances the operator that this stream's last shuffle leads to has. On keys,
    /// that is Spark's `numPartitions`.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let partitions = run([['a']], |s| s.count_by_value().parallelism(5).glom().count());
    /// assert_eq!(partitions, [[5]]);
    /// ```
    #[track_caller]
    pub fn parallelism(&self, instances: usize) -> Self {
        self.change_stage(Call::here("parallelism"), |builder, stage| {
            if !(1..=KEY_GROUPS).contains(&instances) {
                return Err(format!("{instances} is not between 1 and {KEY_GROUPS}"));
            }
            if builder.whole_batch.contains(&stage) {
                return Err("the operator before it sees whole batches, in one instance".to_owned());
            }
            builder.graph.stages[stage].parallelism = Some(instances);
            Ok(())
        })
    }

    fn change_stage(
        &self,
        call: Call,
        change: impl FnOnce(&mut Builder, usize) -> Result<(), String>,
    ) -> Self {
        let mut builder = self.builder.lock();
        let changed = match self.origins[..] {
            [Upstream::Stage(stage)] => change(&mut builder, stage),
            _ => Err("this stream has no one operator on keys or windows before it".to_owned()),
        };
        changed.unwrap_or_else(|cause| {
            builder.complain(call, cause, "call it right after such an operator")
        });
        self.clone()
    }
}

impl<T> DStream<T> {
    /// A stream with the same threads, batches and partitions.
    pub(super) fn beside<U>(&self, readers: Readers<U>) -> DStream<U> {
        DStream {
            builder: self.builder.clone(),
            readers,
            origins: self.origins.clone(),
            slide: self.slide,
            partitions: self.partitions.clone(),
            inputs: self.inputs,
            with_empty_keys: None,
        }
    }

    /// The stream of what `stage` gives to `readers`, in one partition for each instance.
    pub(super) fn behind<U>(&self, stage: usize, readers: Readers<U>, slide: i64) -> DStream<U> {
        DStream {
            origins: vec![Upstream::Stage(stage)],
            slide,
            partitions: Arc::new(move |_, out| out.width(stage)),
            inputs: 1,
            ..self.beside(readers)
        }
    }

    pub(super) fn complain(&self, call: Call, cause: String, hint: &str) {
        self.builder.lock().complain(call, cause, hint);
    }

    /// No window: each of this stream's batches by itself.
    pub(super) fn each_batch(&self) -> Window {
        Window::each_batch(self.slide)
    }

    /// Checks a window over this stream. After a mistake, it gives one that lets building go on.
    pub(super) fn checked_window(&self, call: Call, length: Duration, slide: Duration) -> Window {
        Window::new(millis(length), millis(slide), self.slide).unwrap_or_else(|cause| {
            self.complain(call, cause, "change it, or the interval of its input");
            self.each_batch()
        })
    }

    /// Whether earlier stages announce each of its batches, the empty ones too. Sources do not.
    pub(super) fn is_fired(&self) -> bool {
        self.origins
            .iter()
            .all(|origin| matches!(origin, Upstream::Stage(_)))
    }

    /// Describes a stage that reads this stream. The builder names it.
    pub(super) fn stage<L>(&self, window: Window, layout: Arc<L>) -> WindowStage<L> {
        WindowStage {
            name: String::new(),
            parallelism: None,
            inputs: self.origins.clone(),
            window,
            gathers: window.is_each_batch() && self.is_fired(),
            definition: Definition::new(),
            layout,
        }
    }

    /// Keeps the stage that was just added to one instance.
    pub(super) fn whole_batch(self) -> Self {
        if let [Upstream::Stage(stage)] = self.origins[..] {
            let mut builder = self.builder.lock();
            builder.graph.stages[stage].parallelism = Some(1);
            builder.whole_batch.insert(stage);
        }
        self
    }
}

impl<T: Data> DStream<T> {
    /// Adds an operator on slices that sends to `readers`. `make` makes it for each thread.
    pub(super) fn pipe_to<U: Data, F>(
        &self,
        call: Call,
        readers: &Readers<U>,
        make: impl Fn() -> F + Send + Sync + 'static,
    ) where
        F: FnMut(&mut Vec<T>, Run, &mut Feeder<U>, &mut Outbox) -> Result<()> + Send + 'static,
    {
        let (label, next) = (call.label(), readers.clone());
        self.readers.add(move || Pipe {
            label: label.clone(),
            step: make(),
            next: next.feeder(),
        });
    }

    /// The stream of what `step` makes of each slice.
    pub(super) fn pipe<U: Data>(
        &self,
        call: Call,
        step: impl Fn(&mut Vec<T>, Run, &mut Feeder<U>, &mut Outbox) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> DStream<U> {
        let (readers, step) = (Readers::new(), Arc::new(step));
        self.pipe_to(call, &readers, move || {
            let step = step.clone();
            move |records, run, next, out| step(records, run, next, out)
        });
        self.beside(readers)
    }

    /// Adds a ring that reads this stream. The caller adds the reader that sends to it.
    pub(super) fn ring<U: Data, L: Layout, S: Store<Layout = L>, E: Emit<S>>(
        &self,
        call: Call,
        window: Window,
        layout: Arc<L>,
        build: impl Fn(&Seat, Feeder<U>) -> (S, E) + Send + Sync + 'static,
    ) -> (Inlet<L>, DStream<U>) {
        let readers = Readers::new();
        let (next, mut builder) = (readers.clone(), self.builder.lock());
        let inlet = self
            .stage(window, layout)
            .add(&mut builder.graph, move |seat| {
                build(seat, next.stage_feeder())
            });
        builder.enrol(inlet.stage, call);
        if !window.is_each_batch() {
            builder.windows.push((inlet.stage, window));
        }
        let stream = self.behind(inlet.stage, readers, window.slide());
        (inlet, stream)
    }
}
