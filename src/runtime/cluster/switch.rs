//! Takes a job from one process to many, and back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::Member;
use super::{Cluster, fitness};
use crate::checkpoint::{IN_USE, Location, Shards, Spread, Store};
use crate::connectors::{Group, ShuffleTopic};
use crate::engine::{Graph, Sharding};
use crate::runtime::Until;
use crate::runtime::run::Run;
use crate::{Error, Result};

/// Unless `shards` says, there is one for each partition of the largest source, within these bounds.
const WIDTHS: (usize, usize) = (4, 16);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// What Kafka may take, beyond the session timeout, to notice that a process has died.
const EVICTION_SLACK: Duration = Duration::from_secs(5);

impl Cluster<'_> {
    /// Finds how the job is distributed, or else distributes it.
    pub(super) fn enter(&mut self) -> Result<Spread> {
        let mut attempts = Vec::new();
        let spread = self.find_or_distribute(&mut attempts)?;
        // An attempt that was fenced may still have landed, so only now is it known which did not.
        for lost in attempts.iter().filter(|it| it.life != spread.life) {
            delete(&self.topic(lost)?);
            if let Err(error) = self.location.remove_shards(lost) {
                tracing::debug!("the journals of a lost attempt were not deleted: {error}");
            }
        }
        Ok(spread)
    }

    /// Adds each of its own to `attempts`.
    fn find_or_distribute(&mut self, attempts: &mut Vec<Spread>) -> Result<Spread> {
        // In S3 two processes that start together take the journal from each other, until one
        // has waited long enough for the other to finish.
        let (mut patience, mut next_attempt) = (Duration::from_secs(2), Instant::now());
        loop {
            let is_fresh = self.run.settings.fresh;
            if !is_fresh && let Some(spread) = self.location.spread()?.filter(|it| self.fits(it)) {
                return Ok(spread);
            }
            if Instant::now() >= next_attempt {
                match self.distribute(attempts) {
                    Err(Error::Fenced(_)) if !is_fresh => {
                        next_attempt = Instant::now() + patience.mul_f32(1.0 + fastrand::f32());
                        patience *= 2;
                    }
                    Err(Error::Failed(cause)) if !is_fresh && cause.ends_with(IN_USE) => {
                        self.run.wait_out(Error::Outage(cause))?
                    }
                    distributed => return distributed,
                }
            }
            self.run.pause(LOOK_EVERY)?;
        }
    }

    /// Whether this process can take part as things stand.
    fn fits(&self, spread: &Spread) -> bool {
        let settings = &self.run.settings;
        !spread.is_gathering
            && spread.shape == self.shape
            && settings.shards.is_none_or(|width| width == spread.width)
            && settings.reset.is_empty()
    }

    fn distribute(&mut self, attempts: &mut Vec<Spread>) -> Result<Spread> {
        let store = self.location.own_journal(self.run.settings.fresh)?;
        // Damage is for the launch to explain.
        match Spread::find(&store).ok().flatten() {
            Some(spread) if self.fits(&spread) => return Ok(spread),
            Some(spread) => self.gather(spread, &store)?,
            None => self.run.await_departure(&self.group()?, None)?,
        }
        let graph = self.blueprint.whole(self.blueprint.connectors(true));
        let launched = self.run.launch(graph, store, |it| it.run_without_state())?;
        let partitions = |source| {
            launched
                .schedule
                .lanes()
                .filter(|it| it.source == source)
                .count()
        };
        let most = (0..launched.sources.len())
            .map(partitions)
            .max()
            .unwrap_or(0);
        let width = (self.run.settings.shards).unwrap_or(most.clamp(WIDTHS.0, WIDTHS.1));
        drop((launched.partitions, launched.sources));

        let sharding = Sharding::new(&launched.plan.stages, width);
        let spread = Spread {
            life: fastrand::u64(..),
            width,
            count: sharding.count(),
            shape: self.shape.clone(),
            is_gathering: false,
        };
        let topic = self.topic(&spread)?;
        attempts.push(spread.clone());
        self.run.persist(|| topic.create(spread.count))?;
        let stores = self.location.shard_stores(&spread, Location::open)?;
        let now = self.run.settings.wall_clock.now();
        (launched.checkpoint).spread(&spread, &sharding, &stores, now)?;
        tracing::info!(
            shards = spread.count,
            topic = topic.name,
            "the job is now distributed"
        );
        Ok(spread)
    }

    /// Runs all shards here until nothing is on its way between them, and joins their journals.
    pub(super) fn gather(&mut self, mut spread: Spread, store: &Arc<dyn Store>) -> Result<()> {
        self.run.await_departure(&self.group()?, None)?;
        let location = self.location;
        let read = |spread: &Spread| {
            let claim = |place: &Location| Ok(Arc::new(place.claim()?) as _);
            Shards::read(spread, &location.shard_stores(spread, claim)?)
        };
        let is_edited = spread.shape != self.shape;
        if is_edited && !read(&spread)?.are_settled()? {
            return Err(fitness::edited(&spread.shape, &self.shape));
        }
        tracing::info!(shards = spread.count, "bringing the job's shards together");
        spread.begin_gathering(store)?;
        let mut shards = read(&spread)?;
        // A drain that has begun must end, as some windows have fired early.
        let mut must_drain = shards.is_drained() && !is_edited;
        // It takes another round if an old owner has made a shard start again.
        while std::mem::take(&mut must_drain) || !shards.are_settled()? {
            if is_edited {
                return Err(fitness::edited(&spread.shape, &self.shape));
            }
            let until = if shards.is_drained() {
                Until::Drained
            } else {
                Until::End
            };
            if !Member::alone(self, &spread, until)?.run()? {
                return Err(Error::outage("it was stopped"));
            }
            shards = read(&spread)?;
        }
        shards.gather(store)?;
        delete(&self.topic(&spread)?);
        self.location.remove_shards(&spread)
    }
}

/// Before `--fresh`: makes sure that no process runs the job distributed, and deletes its topic.
pub(in crate::runtime) fn abandon(run: &Run, location: &Location, graph: &Graph) -> Result<()> {
    let kafka = graph.connectors.iter().find_map(|source| source.replica());
    if let (Ok(Some(spread)), Some(kafka)) = (location.spread(), kafka) {
        run.await_departure(&Group::new(&kafka, &run.settings.name), None)?;
        delete(&ShuffleTopic::new(&kafka, &run.settings.name, spread.life));
    }
    Ok(())
}

fn delete(topic: &ShuffleTopic) {
    if let Err(error) = topic
        .admin()
        .and_then(|it| it.delete().map_err(Error::failed))
    {
        tracing::warn!(
            topic = topic.name,
            "a topic that is no longer needed was not deleted: {error}"
        );
    }
}

impl Run {
    /// Waits until the members of `group` have gone, other than those with `badge`.
    pub(super) fn await_departure(&self, group: &Group, badge: Option<&str>) -> Result<()> {
        let deadline = Instant::now() + group.session_timeout() + EVICTION_SLACK;
        loop {
            let hosts = self.persist(|| group.members_without(badge))?;
            if hosts.is_empty() {
                return Ok(());
            }
            let cause = format!("processes on {} run this job distributed", hosts.join(", "));
            if Instant::now() > deadline {
                return Err(Error::Failed(format!(
                    "{cause}. To join them, give this one the same job, the same checkpoint, and \
                     --until-end or --drain just if they have it, without --fresh or --reset. \
                     For anything else, stop them first"
                )));
            }
            self.wait_out(Error::Outage(cause))?;
        }
    }
}
