//! A stream, and what its operators need to know of it.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::chain::Readers;
use super::context::Builder;
use crate::engine::{Definition, Upstream, WindowStage};
use crate::runtime::check_name;
use crate::state::KEY_GROUPS;
use crate::time::{Window, millis};

/// What a stream can carry.
pub trait Data: Clone + Send + 'static {}

impl<T: Clone + Send + 'static> Data for T {}

/// What a checkpoint or a sink can store. Keys that are equal must serialize alike.
pub trait StoredData: Data + Serialize + DeserializeOwned {}

impl<T: Data + Serialize + DeserializeOwned> StoredData for T {}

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
}

impl<T> Clone for DStream<T> {
    fn clone(&self) -> Self {
        Self {
            builder: self.builder.clone(),
            readers: self.readers.clone(),
            origins: self.origins.clone(),
            slide: self.slide,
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
    pub fn name(self, name: &str) -> Self {
        let call = Call::here("name");
        self.change_stage(call, |builder, stage| {
            check_name(name)?;
            if builder.graph.stages.iter().any(|stage| stage.name == name) {
                return Err(format!("another operator is called `{name}`"));
            }
            builder.unnamed.retain(|(unnamed, _)| *unnamed != stage);
            builder.graph.stages[stage].name = name.to_owned();
            Ok(())
        })
    }

    /// Sets how many instances the operator that this stream's last shuffle leads to has.
    #[track_caller]
    pub fn parallelism(self, instances: usize) -> Self {
        self.change_stage(Call::here("parallelism"), |builder, stage| {
            if !(1..=KEY_GROUPS).contains(&instances) {
                return Err(format!("{instances} is not between 1 and {KEY_GROUPS}"));
            }
            builder.graph.stages[stage].parallelism = Some(instances);
            Ok(())
        })
    }

    fn change_stage(
        self,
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
        drop(builder);
        self
    }

    /// A stream of other records on the same threads.
    pub(super) fn beside<U: Data>(&self) -> DStream<U> {
        DStream {
            builder: self.builder.clone(),
            readers: Readers::new(),
            origins: self.origins.clone(),
            slide: self.slide,
        }
    }

    /// The stream of what `stage` gives to `readers`.
    pub(super) fn behind<U>(&self, stage: usize, readers: Readers<U>, slide: i64) -> DStream<U> {
        DStream {
            builder: self.builder.clone(),
            readers,
            origins: vec![Upstream::Stage(stage)],
            slide,
        }
    }

    /// Checks a window over this stream. After a mistake, it gives one that lets building go on.
    pub(super) fn checked_window(&self, call: Call, length: Duration, slide: Duration) -> Window {
        Window::new(millis(length), millis(slide), self.slide).unwrap_or_else(|cause| {
            self.builder
                .lock()
                .complain(call, cause, "change it, or the interval of its input");
            Window::each_batch(self.slide)
        })
    }

    /// Describes a stage that reads this stream. The builder names it.
    pub(super) fn stage<L>(&self, window: Window, layout: Arc<L>) -> WindowStage<L> {
        WindowStage {
            name: String::new(),
            parallelism: None,
            inputs: self.origins.clone(),
            window,
            gathers: false,
            definition: Definition::new(),
            layout,
        }
    }
}
