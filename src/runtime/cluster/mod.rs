//! Runs one job in several processes. `docs/distributed.md` describes the whole.

mod blueprint;
mod fitness;
mod held;
mod member;
mod switch;
mod upkeep;

use std::sync::Arc;

pub(crate) use self::blueprint::Blueprint;
pub(crate) use self::fitness::{obstacles, shape};
use self::member::Member;
pub(super) use self::switch::abandon;
use super::run::Run;
use crate::Result;
use crate::checkpoint::{Location, Spread, Store};
use crate::connectors::{Group, ShuffleTopic};
use crate::engine::{Definition, Graph, Source};

/// One process's view of a job that is distributed, or is on its way to or from that.
pub(super) struct Cluster<'a> {
    run: &'a mut Run,
    location: &'a Location,
    blueprint: Blueprint,
    shape: Definition,
    /// The graph's own. They load the tables, and count partitions for operators that ask.
    connectors: Vec<Box<dyn Source>>,
}

impl<'a> Cluster<'a> {
    pub fn new(run: &'a mut Run, location: &'a Location, graph: Graph) -> Self {
        let shape = shape(&graph, &run.settings);
        let (blueprint, connectors) = Blueprint::new(graph);
        Self {
            run,
            location,
            blueprint,
            shape,
            connectors,
        }
    }

    /// Takes a share of the job until it is stopped, or the job ends.
    pub fn take_part(mut self) -> Result<()> {
        let spread = self.enter()?;
        // Whatever they asked for is done, and must not happen again when a shard moves here.
        self.run.settings.reset.clear();
        let topic = self.topic(&spread)?;
        self.await_strangers(&topic)?;
        tracing::info!(
            job = self.run.settings.name,
            shards = spread.count,
            topic = topic.name,
            "job started"
        );
        Member::join(&mut self, &spread)?.run().map(drop)
    }

    /// Brings the shards' journals into `store`, and gives the graph back for one process to run.
    pub fn leave(mut self, spread: Spread, store: &Arc<dyn Store>) -> Result<Graph> {
        self.gather(spread, store)?;
        Ok(self.blueprint.whole(self.connectors))
    }

    /// Processes work together only on one shuffle, and to one end: readers that had finished
    /// would wait for ever for those that go on.
    fn badge(&self, topic: &ShuffleTopic) -> String {
        format!("{}-{:?}", topic.name, self.run.settings.until)
    }

    /// Waits until the group has no member that this process cannot work with.
    fn await_strangers(&self, topic: &ShuffleTopic) -> Result<()> {
        (self.run).await_departure(&self.group()?, Some(&self.badge(topic)))
    }

    fn group(&self) -> Result<Group> {
        Ok(Group::new(self.blueprint.kafka()?, &self.run.settings.name))
    }

    fn topic(&self, spread: &Spread) -> Result<ShuffleTopic> {
        let (kafka, job) = (self.blueprint.kafka()?, &self.run.settings.name);
        Ok(ShuffleTopic::new(kafka, job, spread.life))
    }
}
