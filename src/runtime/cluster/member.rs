//! Runs the shards that this process is assigned, and passes their notices on.
//!
//! The assignment only says who should run a shard. A shard's journal says who does, so it is safe
//! to start one at any time, and to go on until told otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Cluster;
use super::held::Held;
use super::upkeep::Upkeep;
use crate::checkpoint::Spread;
use crate::connectors::retry::Retry;
use crate::connectors::{Membership, NOTICES, Notices, ShuffleTopic};
use crate::engine::{Inbox, Notice, Opening, Shard, Sharding, Share};
use crate::metrics::Metrics;
use crate::runtime::run::{Halt, Run};
use crate::runtime::{Settings, Until};
use crate::time::millis;
use crate::{Error, Result};

/// How long a watermark may wait here on its way to another reader.
const ROUND: Duration = Duration::from_millis(10);
/// Notices that are not urgent are posted this often, so that a new process soon knows them all.
const REPEAT_EVERY: Duration = Duration::from_millis(250);
/// Processes tend to start together. The first would load every shard, only to lose most.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// A shard that another process has claimed is most likely about to be assigned to it.
const RECLAIM_AFTER: Duration = Duration::from_secs(1);
/// Leaving the group waits for its coordinator, which may be down.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Member<'a, 'b> {
    cluster: &'a mut Cluster<'b>,
    spread: &'a Spread,
    /// Those of each shard.
    settings: Settings,
    sharding: Arc<Sharding>,
    topic: ShuffleTopic,
    /// `None` for a process that runs all shards in order to gather them.
    group: Option<(Membership, Notices)>,
    group_outage: Retry,
    upkeep: Arc<Upkeep>,
    metrics: Arc<Metrics>,
    assigned: BTreeSet<usize>,
    /// No shard starts before this. It is `None` until the first assignment.
    start_from: Option<Instant>,
    has_started: bool,
    held: BTreeMap<usize, Held>,
    /// The latest of each shard, wherever it runs.
    notices: BTreeMap<usize, Notice>,
    last_repeat: Instant,
    last_report: Instant,
}

impl<'a, 'b> Member<'a, 'b> {
    pub fn join(cluster: &'a mut Cluster<'b>, spread: &'a Spread) -> Result<Self> {
        let until = cluster.run.settings.until;
        let mut member = Self::alone(cluster, spread, until)?;
        let badge = member.cluster.badge(&member.topic);
        member.group = Some(member.cluster.group()?.join(&member.topic, &badge)?);
        Ok(member)
    }

    /// Has every shard, and reads no more input unless it is to drain.
    pub fn alone(cluster: &'a mut Cluster<'b>, spread: &'a Spread, until: Until) -> Result<Self> {
        let graph = cluster.blueprint.whole(Vec::new());
        let mut settings = cluster.run.settings.clone();
        settings.until = until;
        for (node, source) in graph.sources.iter().zip(&mut cluster.connectors) {
            let mut opening = Opening {
                job: settings.name.clone(),
                name: node.name.clone(),
                ..Opening::default()
            };
            if node.has_records {
                opening.share = Share::Nothing;
            }
            let name = format!("source `{}`", node.name);
            (cluster.run).persist(|| source.open(&opening).map_err(|it| it.within(&name)))?;
        }
        Ok(Self {
            sharding: Arc::new(Sharding::new(&graph.stages, spread.width)),
            topic: cluster.topic(spread)?,
            cluster,
            spread,
            settings,
            group: None,
            group_outage: Retry::default(),
            upkeep: Arc::default(),
            metrics: Arc::default(),
            assigned: BTreeSet::new(),
            start_from: None,
            has_started: false,
            held: BTreeMap::new(),
            notices: BTreeMap::new(),
            last_repeat: Instant::now(),
            last_report: Instant::now(),
        })
    }

    /// Says whether the job has reached its end, rather than been stopped.
    pub fn run(mut self) -> Result<bool> {
        let mut connectors = std::mem::take(&mut self.cluster.connectors);
        let sources = self.cluster.blueprint.whole(Vec::new()).sources;
        let (upkeep, topic) = (self.upkeep.clone(), self.topic.clone());
        let (location, spread) = (self.cluster.location, self.spread);
        let result = std::thread::scope(|scope| {
            let upkeep = &upkeep;
            for (node, source) in sources.iter().zip(&mut connectors) {
                scope.spawn(move || {
                    upkeep.survey(&format!("source `{}`", node.name), &mut **source)
                });
            }
            scope.spawn(|| upkeep.trim(&topic));
            scope.spawn(|| upkeep.check(location, spread));
            let result = crate::error::guard("the job", || self.serve());
            let halt = if result == Ok(false) {
                Halt::Stop
            } else {
                Halt::Abandon
            };
            let halted = self.halt_all(halt);
            upkeep.end();
            self.leave_group();
            if result == Ok(true) {
                let released = upkeep.released.lock().clone();
                topic.admin().map(|admin| admin.trim(&released)).ok();
            }
            result.and_then(|has_ended| halted.map(|()| has_ended))
        });
        self.cluster.connectors = connectors;
        self.cluster.run.memory.share_among(1);
        self.metrics.report_whole_run(0);
        result
    }

    fn serve(&mut self) -> Result<bool> {
        while self.cluster.run.next_halt().is_none() {
            if let Some(failure) = self.upkeep.failure.lock().take() {
                return Err(failure);
            }
            self.collect_results()?;
            self.follow_assignment()?;
            self.exchange_notices()?;
            let last = self.notices.get(&self.sharding.last());
            if self.ends() && last.is_some_and(|notice| notice.last_serial.is_some()) {
                return Ok(true);
            }
            if self.last_report.elapsed() >= self.settings.report_interval {
                self.last_report = Instant::now();
                let lag = self.held.values().map(|held| held.shard.lag()).sum();
                self.metrics.report_recent(lag);
            }
        }
        tracing::info!("stopping");
        Ok(false)
    }

    fn ends(&self) -> bool {
        self.settings.until != Until::Stopped
    }

    /// Forgets the shards that have gone. One that has reached its end stays, to tell of that.
    fn collect_results(&mut self) -> Result<()> {
        let mut gone = Vec::new();
        let mut outcome = Ok(());
        for (number, held) in &mut self.held {
            match (held.take_result(), held.halt) {
                (None, Some(_)) if !held.is_running() => {}
                (None, _) | (Some(Ok(())), None) => continue,
                (Some(Err(Error::Fenced(_))), None) => {
                    tracing::info!(shard = number, "another process has taken a shard over");
                    self.start_from = Some(Instant::now() + RECLAIM_AFTER);
                }
                (
                    Some(Err(failure @ (Error::Failed(_) | Error::Invalid(_)))),
                    None | Some(Halt::Stop),
                ) => {
                    outcome = outcome.and(Err(failure));
                }
                (Some(_), _) => {}
            }
            gone.push(*number);
        }
        for number in gone {
            self.held.remove(&number);
            self.cluster.run.status.hide(number);
        }
        outcome
    }

    fn follow_assignment(&mut self) -> Result<()> {
        let assigned = match self
            .group
            .as_ref()
            .map(|(membership, _)| membership.shards())
        {
            None => (0..self.spread.count).collect(),
            Some(Ok(Some(assigned))) => assigned,
            // Most shards come back, and the others are safe to run until they are claimed.
            Some(Ok(None)) => return Ok(()),
            Some(Err(error)) => {
                (self.cluster.run.status.launch)
                    .note_outage(Some(&error).filter(|_| !self.has_started));
                return self.group_outage.after(error).map(drop);
            }
        };
        self.group_outage.succeeded("the job's consumer group");
        let wait = if self.group.is_some() {
            FIRST_WAIT
        } else {
            Duration::ZERO
        };
        let start_from = *self.start_from.get_or_insert(Instant::now() + wait);
        if !self.has_started {
            if Instant::now() < start_from {
                return Ok(());
            }
            // Two that started together, each with a checkpoint of its own, see each other only now.
            self.cluster.await_strangers(&self.topic)?;
            self.cluster.run.status.note_joined();
        }
        if !std::mem::replace(&mut self.has_started, true) || assigned != self.assigned {
            tracing::info!(shards = ?assigned, of = self.spread.count, "shards assigned");
            self.cluster.run.memory.share_among(assigned.len());
            self.assigned = assigned;
        }
        for (number, held) in &mut self.held {
            if !self.assigned.contains(number) && held.halt.is_none() {
                held.tell(Halt::Abandon);
            }
        }
        if Instant::now() >= start_from {
            for number in self.assigned.clone() {
                let is_blocked =
                    number == self.sharding.last() && self.cluster.blueprint.are_sinks_lent();
                if !self.held.contains_key(&number) && !is_blocked {
                    let held = self.start(number)?;
                    self.held.insert(number, held);
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, number: usize) -> Result<Held> {
        let mut settings = self.settings.clone();
        let is_parked = self.group.is_none() && settings.until == Until::End;
        let shard = Shard::new(
            &self.sharding,
            number,
            settings.parallelism,
            is_parked,
            &self.metrics,
        );
        // Frames must be unpacked in order. Readers share the cores, as one process may have all.
        settings.parallelism = match shard.is_reader() {
            true => settings.parallelism.div_ceil(self.sharding.width),
            false => 1,
        };
        let released = self.upkeep.released.clone();
        let inbox = Inbox {
            shard,
            log: Box::new(self.topic.source()),
            release: Box::new(move |offset| _ = released.lock().insert(number, offset)),
        };
        let graph = (self.cluster.blueprint).shard(inbox, Box::new(self.topic.sink()));
        let Run { status, memory, .. } = &self.cluster.run;
        let run = Run::new(settings, status.clone(), memory.clone());
        Held::start(run, graph, self.cluster.location, self.spread)
    }

    fn exchange_notices(&mut self) -> Result<()> {
        let is_repeat = self.last_repeat.elapsed() >= REPEAT_EVERY;
        if is_repeat {
            self.last_repeat = Instant::now();
        }
        let mut has_news = is_repeat;
        let is_own = |number: &usize| self.held.get(number).is_some_and(|it| it.halt.is_none());
        let heard = match &mut self.group {
            Some((_, notices)) => notices.hear(ROUND)?,
            None => {
                std::thread::sleep(ROUND);
                Vec::new()
            }
        };
        for (number, notice) in heard.into_iter().filter(|(number, _)| !is_own(number)) {
            self.notices.insert(number, notice);
            has_news = true;
        }
        let interval = millis(self.settings.batch_interval);
        for (number, held) in self.held.iter().filter(|(number, _)| is_own(number)) {
            let notice = held.shard.notice(!held.is_running());
            let earlier = self.notices.entry(*number).or_default();
            if notice.is_urgent_after(earlier, interval)
                || (is_repeat && notice != Notice::default())
            {
                (self.group.iter()).try_for_each(|(_, notices)| notices.post(*number, &notice))?;
                *earlier = notice;
                has_news = true;
            }
        }
        if let Some((_, notices)) = self
            .group
            .as_ref()
            .filter(|_| is_repeat && is_own(&NOTICES))
        {
            self.upkeep.released.lock().insert(NOTICES, notices.offset);
        }
        let (now, ends) = (self.settings.wall_clock.now(), self.ends());
        for held in self
            .held
            .values()
            .filter(|held| has_news && held.is_running())
        {
            held.shard.follow(&self.notices, now, ends);
        }
        Ok(())
    }

    /// Gives the first failure of a shard that was to stop cleanly.
    fn halt_all(&mut self, halt: Halt) -> Result<()> {
        self.held.values_mut().for_each(|held| held.tell(halt));
        let mut outcome = Ok(());
        while !self.held.is_empty() {
            // A second stop means now, as it does for one process.
            if self.cluster.run.next_halt().is_some() {
                self.held
                    .values_mut()
                    .for_each(|held| held.tell(Halt::Stop));
            }
            outcome = outcome.and(self.collect_results());
            std::thread::sleep(ROUND);
        }
        outcome
    }

    fn leave_group(&mut self) {
        let Some((membership, notices)) = self.group.take() else {
            return;
        };
        let (left, has_left) = std::sync::mpsc::channel::<()>();
        std::thread::spawn(move || {
            notices.flush();
            drop((membership, left));
        });
        has_left.recv_timeout(FAREWELL_PATIENCE).ok();
    }
}
