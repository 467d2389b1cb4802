//! All that happens before the first record: recover, connect, load state, store the start.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Settings, Until};
use crate::checkpoint::{Checkpoint, Console, Delivery, Recovery, Store};
use crate::engine::{Graph, Lane, Machine, Opening, Partition, Plan, Schedule, Share, Source};
use crate::error::guard;
use crate::metrics::Metrics;
use crate::state::Memory;
use crate::status::{Board, Outline};
use crate::time::{NEVER, millis};
use crate::{Error, Result};

/// What a run starts from. The last sink of `graph` is the one for dead letters.
pub(crate) struct Launch<'a> {
    pub graph: Graph,
    pub settings: &'a Settings,
    pub store: Arc<dyn Store>,
    pub memory: Arc<Memory>,
    pub console: Console,
    pub new_life: &'a mut dyn FnMut() -> u64,
    /// Hears each error of a connector, and returns when to try again, or with the error to give up.
    pub wait_out: &'a mut dyn FnMut(Error) -> Result<()>,
}

/// A job that is ready for its first record.
pub(crate) struct Launched {
    pub plan: Arc<Plan>,
    pub metrics: Arc<Metrics>,
    pub board: Arc<Board>,
    pub schedule: Schedule,
    pub machine: Machine,
    pub checkpoint: Checkpoint,
    pub deliveries: Vec<Delivery>,
    pub sources: Vec<Box<dyn Source>>,
    pub partitions: Vec<(Box<dyn Partition>, Arc<Lane>)>,
    /// Whether the job ends when its partitions have finished.
    pub ends: bool,
    /// Whether that end fires every window, and is final.
    pub drains: bool,
}

impl Launch<'_> {
    pub fn run(self) -> Result<Launched> {
        self.run_with(Recovery::load)
    }

    /// For a job that is only to be dealt out to shards, and may not fit in one process.
    pub fn run_without_state(self) -> Result<Launched> {
        self.run_with(|_, _| Ok(()))
    }

    fn run_with(self, load: fn(&Recovery, &mut Machine) -> Result<()>) -> Result<Launched> {
        let Self {
            graph,
            settings,
            store,
            memory,
            console,
            new_life,
            wait_out,
        } = self;
        let outline = Outline::of(&graph);
        let Graph {
            sources: nodes,
            connectors: mut sources,
            stages,
            mut sinks,
            shard,
            ..
        } = graph;
        let interval = millis(settings.batch_interval);
        let mut plan = Plan::new(
            nodes,
            stages,
            interval,
            settings.parallelism,
            settings.checkpoint.is_some(),
            memory,
        );
        let share = shard.as_ref().map_or(Share::All, |shard| shard.share());
        let metrics = shard
            .as_ref()
            .map_or_else(Arc::default, |it| it.metrics.clone());
        plan.shard = shard;
        let plan = Arc::new(plan);
        let mut recovery = Recovery::read(store, &plan, &sinks, &settings.reset, new_life)?;
        // Only a reader's time ever closes for good.
        let has_drained = (recovery.progress().0.values()).any(|source| source.closed == NEVER);
        if has_drained && settings.until != Until::Drained {
            return Err(Error::invalid(
                "the job was drained, which is final: it cannot read on",
                "run with --drain to finish that, or with --fresh to set the checkpoint aside and start over",
            ));
        }

        let mut opened = Vec::new();
        for (index, (source, node)) in sources.iter_mut().zip(&plan.sources).enumerate() {
            let opening = Opening {
                job: settings.name.clone(),
                name: node.name.clone(),
                positions: recovery
                    .progress()
                    .0
                    .get(&node.name)
                    .map(|stored| stored.positions.clone()),
                until_end: settings.until != Until::Stopped,
                accept_loss: settings.reset.contains(&node.name),
                event_time: node.event_time.is_some(),
                prefetch_bytes: Some(plan.memory.portion() / 32 / plan.sources.len()),
                share,
            };
            let partitions = persist(&format!("source `{}`", node.name), wait_out, || {
                source.open(&opening)
            })?;
            let positions = partitions
                .iter()
                .map(|partition| (partition.name(), partition.position()))
                .filter(|(name, _)| share.owns(name));
            recovery.set_positions(index, BTreeMap::from_iter(positions));
            opened.extend(partitions.into_iter().map(|partition| (index, partition)));
        }

        for (index, node) in sinks.iter_mut().enumerate() {
            if let Some(sink) = &mut node.store {
                let opening = recovery.sink_opening(&settings.name, index);
                let name = format!("sink `{}`", node.name);
                persist(&name, wait_out, || sink.fence(&opening))?;
            }
        }
        // Every sink is heard before the journal grows, or one that is ahead could go unnoticed.
        let mut deliveries = Vec::new();
        for (index, node) in sinks.into_iter().enumerate() {
            let Some(mut sink) = node.store else { continue };
            let opening = recovery.sink_opening(&settings.name, index);
            let committed = persist(&format!("sink `{}`", node.name), wait_out, || {
                sink.open(&opening)
            })?;
            recovery.set_committed(index, committed)?;
            deliveries.push(Delivery::new(
                &settings.name,
                &node.name,
                index,
                sink,
                committed,
            ));
        }

        let finite: Vec<bool> = sources.iter().map(|source| source.is_finite()).collect();
        let draining: Vec<bool> = match settings.until {
            Until::Stopped => finite.clone(),
            Until::End | Until::Drained => vec![settings.until == Until::Drained; finite.len()],
        };
        let drains = !draining.contains(&false);
        let now = settings.wall_clock.now();
        let mut schedule = Schedule::new(plan.clone(), recovery.progress().clone(), &draining, now);
        let with_lane = |(source, partition): (usize, Box<dyn Partition>)| {
            let lane = schedule.add_lane(source, partition.name(), finite[source], now);
            (partition, lane)
        };
        let partitions = opened.into_iter().map(with_lane);
        let partitions = partitions.filter(|(_, lane)| !lane.is_foreign).collect();
        let mut machine = Machine::new(&plan, &schedule, &metrics);
        load(&recovery, &mut machine)?;
        let checkpoint = recovery.begin(console, metrics.clone())?;
        let ends = drains || settings.until == Until::End;
        Ok(Launched {
            board: Board::new(&plan, outline, &metrics, &settings.wall_clock),
            plan,
            metrics,
            schedule,
            machine,
            checkpoint,
            deliveries,
            sources,
            partitions,
            ends,
            drains,
        })
    }
}

fn persist<T>(
    name: &str,
    wait_out: &mut dyn FnMut(Error) -> Result<()>,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    loop {
        match guard(name, &mut attempt) {
            Ok(connected) => return Ok(connected),
            Err(error) => wait_out(error.within(name))?,
        }
    }
}
