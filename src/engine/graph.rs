//! The named sources, stages and sinks of a job, as both front ends build them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Intake, Operator, Seat, Shard, Sink, Source, StateFormat};
use crate::state::{KEY_GROUPS, Memory};
use crate::time::{EventTime, Window};

/// The name of the sink that takes dead letters.
pub(crate) const DEAD_LETTERS: &str = "dead_letters";

/// What a stage's state means, as named parts. Stored state is used only under an equal one.
pub(crate) type Definition = BTreeMap<String, String>;

#[derive(Clone)]
pub(crate) struct SourceNode {
    pub name: String,
    /// A source without any is there to be opened and surveyed, as a table is.
    pub has_records: bool,
    pub event_time: Option<EventTime>,
    /// The windows that read the source, by stream name. They decide which records are late.
    pub windows: Vec<(String, Window)>,
    /// Makes the row-wise work on this source's records, once for each worker.
    pub intake: Arc<dyn Fn() -> Box<dyn Intake> + Send + Sync>,
}

impl SourceNode {
    pub fn without_records(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            has_records: false,
            event_time: None,
            windows: Vec::new(),
            intake: Arc::new(|| Box::new(super::operator::NoIntake)),
        }
    }
}

/// What feeds a stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Upstream {
    Source(usize),
    Stage(usize),
}

type MakeOperator = Arc<dyn Fn(&Seat) -> Box<dyn Operator> + Send + Sync>;

/// An operator behind a shuffle.
#[derive(Clone)]
pub(crate) struct StageNode {
    /// Finds its state. A stream's helper stages are named `stream/part`.
    pub name: String,
    /// `None` takes the job's.
    pub parallelism: Option<usize>,
    /// Only sources, and stages that come earlier in the graph.
    pub inputs: Vec<Upstream>,
    /// How often it gives results, in milliseconds.
    pub slide: i64,
    /// Whether it reads what later stages made of earlier batches, so that steps cannot close many.
    pub one_slide_a_step: bool,
    /// Whether the next stage must be in the same process, as it is told only what has changed.
    pub stays_with_next: bool,
    pub definition: Definition,
    pub state: Arc<dyn StateFormat>,
    pub operator: MakeOperator,
}

impl StageNode {
    /// Whether its instances can be in different shards.
    pub fn can_spread(&self) -> bool {
        self.parallelism != Some(1) && !self.stays_with_next
    }
}

pub(crate) struct SinkNode {
    pub name: String,
    /// `None` is the console, which stores nothing and gets its output at least once.
    pub store: Option<Box<dyn Sink>>,
}

/// A job, ready to run.
#[derive(Default)]
pub(crate) struct Graph {
    pub sources: Vec<SourceNode>,
    /// One for each of `sources`.
    pub connectors: Vec<Box<dyn Source>>,
    pub stages: Vec<StageNode>,
    pub sinks: Vec<SinkNode>,
    /// By sink, the stage that writes to it.
    pub writers: BTreeMap<usize, usize>,
    /// What in it cannot be distributed, each with a hint.
    pub needs_one_process: Vec<(String, &'static str)>,
    /// The part of it that is to run, if the job is distributed.
    pub shard: Option<Arc<Shard>>,
}

impl Graph {
    /// A copy with neither connectors nor sinks.
    pub fn outline(&self) -> Self {
        Self {
            sources: self.sources.clone(),
            stages: self.stages.clone(),
            writers: self.writers.clone(),
            ..Self::default()
        }
    }

    pub fn add_source(&mut self, node: SourceNode, connector: Box<dyn Source>) -> usize {
        self.sources.push(node);
        self.connectors.push(connector);
        self.sources.len() - 1
    }

    pub fn add_stage(&mut self, node: StageNode) -> usize {
        self.stages.push(node);
        self.stages.len() - 1
    }

    pub fn add_sink(&mut self, name: &str, store: Option<Box<dyn Sink>>) -> usize {
        self.sinks.push(SinkNode {
            name: name.to_owned(),
            store,
        });
        self.sinks.len() - 1
    }
}

/// The part of a graph that all actors share, with its parallelism and timelines worked out.
pub(crate) struct Plan {
    /// The batch interval, in milliseconds.
    pub interval: i64,
    pub workers: usize,
    /// Whether changes of state are written down.
    pub durable: bool,
    pub memory: Arc<Memory>,
    pub sources: Vec<SourceNode>,
    pub stages: Vec<StageNode>,
    pub shard: Option<Arc<Shard>>,
    /// Sources that meet in some stage share a timeline, and their batches close together.
    /// A timeline is numbered as the first of its sources.
    source_timelines: Vec<usize>,
    /// One of the sources behind each stage.
    stage_sources: Vec<usize>,
}

impl Plan {
    pub fn new(
        sources: Vec<SourceNode>,
        stages: Vec<StageNode>,
        interval: i64,
        workers: usize,
        durable: bool,
        memory: Arc<Memory>,
    ) -> Self {
        let mut source_timelines: Vec<usize> = (0..sources.len()).collect();
        let mut stage_sources: Vec<usize> = Vec::new();
        for stage in &stages {
            let source = |input: &Upstream| match input {
                Upstream::Source(source) => *source,
                Upstream::Stage(stage) => stage_sources[*stage],
            };
            let met: Vec<_> = stage
                .inputs
                .iter()
                .map(|i| source_timelines[source(i)])
                .collect();
            let first = *met.iter().min().expect("every stage has an input");
            source_timelines
                .iter_mut()
                .filter(|t| met.contains(t))
                .for_each(|t| *t = first);
            stage_sources.push(first);
        }
        Self {
            interval,
            workers,
            durable,
            memory,
            sources,
            stages,
            shard: None,
            source_timelines,
            stage_sources,
        }
    }

    pub fn source_timeline(&self, source: usize) -> usize {
        self.source_timelines[source]
    }

    pub fn stage_timeline(&self, stage: usize) -> usize {
        self.source_timelines[self.stage_sources[stage]]
    }

    /// Whether any stage closes with `timeline`.
    pub fn has_stages(&self, timeline: usize) -> bool {
        (0..self.stages.len()).any(|stage| self.stage_timeline(stage) == timeline)
    }

    /// How many instances `stage` has, in all shards.
    pub fn width(&self, stage: usize) -> usize {
        let usual = match &self.shard {
            Some(shard) if shard.sharding.holders(stage).len() > 1 => return shard.sharding.width,
            Some(shard) => shard.parallelism,
            None => self.workers,
        };
        let width = self.stages[stage].parallelism.unwrap_or(usual);
        width.min(KEY_GROUPS)
    }

    /// The instances of `stage` that run here.
    pub fn instances(&self, stage: usize) -> Range<usize> {
        match &self.shard {
            Some(shard) => shard.instances(stage, self.width(stage)),
            None => 0..self.width(stage),
        }
    }

    /// Whether `source` is the one through which other shards send.
    pub fn is_shuffle(&self, source: usize) -> bool {
        self.shard.is_some() && source == self.sources.len() - 1
    }

    /// Whether the workers send to `stage`. They also pass on what comes from other shards.
    pub fn reads_a_source(&self, stage: usize) -> bool {
        self.stages[stage].inputs.iter().any(|input| match input {
            Upstream::Source(_) => true,
            Upstream::Stage(other) => self.instances(*other).is_empty(),
        })
    }

    /// The stages that `stage` sends to.
    pub fn readers(&self, stage: usize) -> impl Iterator<Item = usize> {
        let reads =
            move |other: &usize| self.stages[*other].inputs.contains(&Upstream::Stage(stage));
        (0..self.stages.len()).filter(reads)
    }
}
