//! Builds a typed job, and runs it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::stream::Call;
use super::{DStream, Data, Feed};
use crate::connectors::{FileSource, KafkaSource};
use crate::engine::{DEAD_LETTERS, DeadLetter, Graph, Sink, Upstream};
use crate::error::Problem;
use crate::format::Text;
use crate::runtime::{JobHandle, Settings, check_name, init_logging, obstacles};
use crate::time::{Window, millis};
use crate::{Error, Result};

/// The graph that a context and its streams add to.
#[derive(Default)]
pub(super) struct Builder {
    pub graph: Graph,
    /// The stages that the program has not named, and their operators.
    pub unnamed: Vec<(usize, &'static str)>,
    /// The stages that are windows, for which a record can be late.
    pub windows: Vec<(usize, Window)>,
    /// The stages that see a whole batch, and so have one instance.
    pub whole_batch: BTreeSet<usize>,
    problems: Vec<Problem>,
}

impl Builder {
    pub fn complain(&mut self, call: Call, cause: String, hint: &str) {
        self.problems.push(Problem {
            file: Some(call.location.file().into()),
            line: Some(call.location.line() as usize),
            key: Some(call.operator.to_owned()),
            ..Problem::new(cause, hint)
        });
    }

    /// Checks the name of a new source or sink.
    pub fn claim_name(&mut self, call: Call, name: &str) {
        let Graph { sources, sinks, .. } = &self.graph;
        let is_taken = name == DEAD_LETTERS
            || sources.iter().any(|s| s.name == name)
            || sinks.iter().any(|s| s.name == name);
        let checked = if is_taken {
            Err(format!("the name `{name}` is taken"))
        } else {
            check_name(name)
        };
        checked.unwrap_or_else(|cause| self.complain(call, cause, "choose another name"));
    }

    /// `base`, numbered if that is taken.
    pub fn free_name(&self, base: &str) -> String {
        let Graph { sources, sinks, .. } = &self.graph;
        let is_free = |name: &String| {
            sources.iter().all(|s| s.name != *name) && sinks.iter().all(|s| s.name != *name)
        };
        let numbered = (2..).map(|number| format!("{base}-{number}"));
        std::iter::once(base.to_owned())
            .chain(numbered)
            .find(is_free)
            .expect("the numbers do not run out")
    }

    /// Notes which operator a new stage is.
    pub fn enrol(&mut self, stage: usize, call: Call) {
        self.unnamed.push((stage, call.operator));
        let definition = &mut self.graph.stages[stage].definition;
        definition.insert("operator".to_owned(), call.operator.to_owned());
    }

    /// Gives a stage the name by which its state is found.
    pub fn name_stage(&mut self, stage: usize, name: String) {
        self.unnamed.retain(|(unnamed, _)| *unnamed != stage);
        self.graph.stages[stage].name = name;
    }

    /// Adds an output that has no name of its own. Returns its sink's number and name.
    pub fn add_output(&mut self, call: Call, store: Option<Box<dyn Sink>>) -> (usize, String) {
        let name = self.free_name(call.operator);
        (self.graph.add_sink(&name, store), name)
    }

    fn finish(mut self, dead_letters: Option<Box<dyn Sink>>) -> Result<Graph> {
        let Graph {
            sources,
            stages,
            sinks,
            ..
        } = &mut self.graph;
        if sinks.is_empty() && self.problems.is_empty() {
            return Err(Error::invalid(
                "the job has no output",
                "end a stream with `print`, `sink` or `foreach`",
            ));
        }
        for (place, (stage, operator)) in self.unnamed.iter().enumerate() {
            let alike = |range: &[(usize, &str)]| {
                range.iter().filter(|(_, other)| other == operator).count()
            };
            stages[*stage].name = format!("{operator}-{}", alike(&self.unnamed[..=place]));
            // With more or fewer of them, a number may stand for another operator than it did.
            stages[*stage].definition.insert(
                format!("count of unnamed `{operator}` operators"),
                alike(&self.unnamed).to_string(),
            );
        }
        let mut read: Vec<BTreeSet<usize>> = Vec::new();
        for stage in stages.iter_mut() {
            let behind = |input: &Upstream| match input {
                Upstream::Source(source) => BTreeSet::from([*source]),
                Upstream::Stage(stage) => read[*stage].clone(),
            };
            let behind: BTreeSet<_> = stage.inputs.iter().flat_map(behind).collect();
            let time = |source: &usize| {
                if sources[*source].event_time.is_some() {
                    "event"
                } else {
                    "arrival"
                }
            };
            if behind.iter().map(time).collect::<BTreeSet<_>>().len() > 1 {
                let cause = format!("`{}` reads sources with and without event time", stage.name);
                self.problems.push(Problem::new(
                    cause,
                    "give all of them an event time, or none",
                ));
            }
            let describe =
                |source: &usize| format!("{} by {} time", sources[*source].name, time(source));
            stage.definition.insert(
                "source".to_owned(),
                behind.iter().map(describe).collect::<Vec<_>>().join(", "),
            );
            read.push(behind);
        }
        for (stage, window) in self.windows {
            for input in BTreeSet::from_iter(&stages[stage].inputs) {
                if let Upstream::Source(source) = input {
                    sources[*source]
                        .windows
                        .push((stages[stage].name.clone(), window));
                }
            }
        }
        self.graph.add_sink(DEAD_LETTERS, dead_letters);
        Error::check(self.problems).map(|()| self.graph)
    }
}

/// Where a typed job starts: make streams from it, then run it.
///
/// ```no_run
/// use panewise::{StreamingContext, seconds};
///
/// let ssc = StreamingContext::new("echo", seconds(1));
/// ssc.kafka_stream("localhost:9092", ["lines"]).print();
/// ssc.run()?;
/// # Ok::<(), panewise::Error>(())
/// ```
pub struct StreamingContext {
    builder: Arc<Mutex<Builder>>,
    settings: Settings,
    dead_letters: Mutex<Option<Box<dyn Sink>>>,
}

impl StreamingContext {
    /// A job with the default [`Settings`], which `PANEWISE_*` variables override.
    pub fn new(name: &str, batch_interval: Duration) -> Self {
        let defaults = Settings::new(name, batch_interval);
        let layered = defaults.clone().layered(None);
        let context = Self::with_settings(layered.clone().unwrap_or(defaults));
        if let Err(Error::Invalid(problems)) = layered {
            context.builder.lock().problems.extend(problems);
        }
        context
    }

    /// A job with exactly these settings.
    pub fn with_settings(settings: Settings) -> Self {
        Self {
            builder: Arc::default(),
            settings,
            dead_letters: Mutex::new(None),
        }
    }

    /// The values of Kafka records as text, in the batch in which they arrive. The first run
    /// starts after the newest record.
    #[track_caller]
    pub fn kafka_stream(
        &self,
        brokers: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> DStream<Text> {
        let name = self.builder.lock().free_name("kafka");
        self.stream(&name, Feed::text(KafkaSource::new(brokers, topics)))
    }

    /// The lines of a file, a folder or a glob.
    #[track_caller]
    pub fn text_file_stream(&self, path: impl Into<PathBuf>) -> DStream<Text> {
        let name = self.builder.lock().free_name("files");
        self.stream(&name, Feed::text(FileSource::new(path)))
    }

    /// The records of any [`Feed`]. Its positions are stored under `name`.
    #[track_caller]
    pub fn stream<T: Data>(&self, name: &str, feed: Feed<T>) -> DStream<T> {
        let mut builder = self.builder.lock();
        builder.claim_name(Call::here("stream"), name);
        let (source, readers, partitions) = feed.add(name, &mut builder.graph);
        let slide = millis(self.settings.batch_interval).max(1);
        DStream {
            builder: self.builder.clone(),
            readers,
            origins: vec![Upstream::Source(source)],
            slide,
            partitions,
            inputs: 1,
            with_empty_keys: None,
        }
    }

    /// Sends dead letters to `sink` rather than to the folder in the settings.
    pub fn dead_letters(&self, mut sink: impl Sink) {
        if let Some(shape) = sink.row_shape() {
            shape.columns = DeadLetter::columns();
        }
        *self.dead_letters.lock() = Some(Box::new(sink));
    }

    /// Runs the job until it ends, or until SIGINT or SIGTERM, and then checkpoints.
    ///
    /// It logs to stderr, unless the program has set up `tracing`. The job has threads of its own,
    /// so this also works under tokio, though [`StreamingContext::run_async`] blocks nothing there.
    pub fn run(self) -> Result<()> {
        self.start_with(true)?.wait()
    }

    /// Like [`StreamingContext::run`], as a future. Dropping that stops the job.
    pub async fn run_async(self) -> Result<()> {
        self.start_with(true)?.await
    }

    /// Starts the job, and leaves signals and logging to the program.
    pub fn start(self) -> Result<JobHandle> {
        self.start_with(false)
    }

    fn start_with(self, owns_process: bool) -> Result<JobHandle> {
        if owns_process {
            init_logging(self.settings.log_format);
        }
        let (graph, settings) = self.into_graph()?;
        JobHandle::start(graph, settings, owns_process)
    }

    pub(crate) fn into_graph(self) -> Result<(Graph, Settings)> {
        self.settings
            .check()
            .map_err(|cause| Error::invalid(cause, "correct the settings"))?;
        let dead_letters = self
            .dead_letters
            .into_inner()
            .unwrap_or_else(|| self.settings.default_dead_letters());
        let builder = std::mem::take(&mut *self.builder.lock());
        let graph = builder.finish(Some(dead_letters))?;
        Error::check(obstacles(&graph, &self.settings))?;
        Ok((graph, self.settings))
    }
}
