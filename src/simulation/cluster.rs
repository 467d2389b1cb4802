//! One job that goes from one process to shards, and perhaps back. Shards move at any moment, and
//! their old owners may go on as if they had been frozen meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::disk::Disk;
use super::fate::Fate;
use super::run::Run;
use super::shuffle::Shuffle;
use super::trial::{Ending, Trial};
use crate::checkpoint::{Fenced, Shards, Spread, Store};
use crate::engine::{Inbox, Notice, Shard, Sharding};
use crate::runtime::{Blueprint, shape};
use crate::{Error, Result, Until};

const MOST_ACTS: usize = 300_000;
/// After this many moves and crashes the shards are left to finish.
const MOST_UPSETS: usize = 12;

/// What the seeds must bring about between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    CrashWhileSwitching,
    DrainedInShards,
    Gathered,
    OldOwnerFenced,
    OwnerCrashed,
    SpreadWithState,
}

impl Event {
    pub const COUNT: usize = Self::SpreadWithState as usize + 1;
}

struct Owner {
    shard: Arc<Shard>,
    store: Arc<dyn Store>,
    /// `None` once it has reached its end.
    run: Option<Run>,
}

pub(super) struct Cluster<'a, 'b> {
    trial: Trial<'a>,
    fate: Arc<Fate>,
    spread: Spread,
    sharding: Arc<Sharding>,
    disks: Vec<Arc<Disk>>,
    shuffle: Shuffle,
    owners: BTreeMap<usize, Owner>,
    old_owners: Vec<Owner>,
    notices: BTreeMap<usize, Notice>,
    upsets: usize,
    events: &'b mut BTreeSet<Event>,
}

impl<'a, 'b> Cluster<'a, 'b> {
    /// Runs the job in one process for a while, and then distributes it.
    pub fn start(trial: Trial<'a>, events: &'b mut BTreeSet<Event>) -> Result<Self> {
        let fate = trial.fate.clone();
        let own: Arc<dyn Store> = trial.disk.clone();
        fate.start_process(usize::MAX);
        let (graph, settings) = trial.build()?;
        let (width, shape) = (fate.pick(1..4), shape(&graph, &settings));
        let sharding = Arc::new(Sharding::new(&graph.stages, width));
        let job = trial.launch(graph, &settings, own.clone(), |it| it.run())?;
        let mut alone = Run::new(&fate, &trial.time, job);
        // It is dropped long before it could have read everything.
        for act in 0..fate.pick(0..20) {
            if alone.act()?.is_some() {
                break;
            }
            events.extend((act > 15).then_some(Event::SpreadWithState));
        }
        let spread = Spread {
            life: 1,
            width,
            count: sharding.count(),
            shape,
            is_gathering: false,
        };
        let mut disks = Vec::new();
        while Spread::find(&own)?.is_none() {
            disks = (0..spread.count)
                .map(|_| Arc::new(Disk::new(&fate)))
                .collect();
            let stores: Vec<_> = disks.iter().map(|disk| disk.clone() as _).collect();
            switch(&trial, events, || {
                let (graph, settings) = trial.build()?;
                let job =
                    trial.launch(graph, &settings, own.clone(), |it| it.run_without_state())?;
                (job.checkpoint).spread(&spread, &sharding, &stores, settings.wall_clock.now())
            })?;
        }
        Ok(Self {
            shuffle: Shuffle::new(&fate, spread.count),
            trial,
            fate,
            spread,
            sharding,
            disks,
            owners: BTreeMap::new(),
            old_owners: Vec::new(),
            notices: BTreeMap::new(),
            upsets: 0,
            events,
        })
    }

    pub fn play(mut self) -> Result<Ending> {
        let acts = match self.fate.one_in(2) {
            true => MOST_ACTS,
            false => self.fate.pick(0..60 * self.spread.count),
        };
        if self.run_shards(Until::Drained, acts)? {
            self.events.insert(Event::DrainedInShards);
            return Ok(Ending::Drained(self.trial.sinks.results()));
        }
        let (shards, own): (_, Arc<dyn Store>) = (self.settle()?, self.trial.disk.clone());
        while Spread::find(&own)?.is_some() {
            switch(&self.trial, self.events, || shards.gather(&own))?;
        }
        self.events.insert(Event::Gathered);
        self.trial.play()
    }

    fn settle(&mut self) -> Result<Shards> {
        loop {
            let owners = std::mem::take(&mut self.owners).into_values();
            self.old_owners.extend(owners);
            // Notices do not reach the process that gathers.
            self.old_owners.retain(|owner| owner.run.is_some());
            self.notices.clear();
            let until = match self.claim_all()?.is_drained() {
                true => Until::Drained,
                false => Until::End,
            };
            self.run_shards(until, MOST_ACTS)?;
            let shards = self.claim_all()?;
            if shards.are_settled()? {
                return Ok(shards);
            }
        }
    }

    fn claim_all(&self) -> Result<Shards> {
        self.fate.start_process(usize::MAX);
        let claim = |disk: &Arc<Disk>| Ok(Arc::new(Fenced::claim(disk.clone())?) as _);
        let stores = self.disks.iter().map(claim).collect::<Result<Vec<_>>>()?;
        Shards::read(&self.spread, &stores)
    }

    /// Says whether the last shard has reached its end within so many `acts`.
    fn run_shards(&mut self, until: Until, acts: usize) -> Result<bool> {
        for _ in 0..acts {
            let last = self.owners.get(&self.sharding.last());
            if last.is_some_and(|owner| owner.run.is_none()) {
                return Ok(true);
            }
            let number = self.fate.pick(0..self.spread.count);
            let is_upset = self.upsets < MOST_UPSETS && self.fate.fault_one_in(100);
            self.upsets += usize::from(is_upset);
            let crashes = is_upset && self.fate.one_in(2);
            if is_upset && !crashes {
                self.old_owners.extend(self.owners.remove(&number));
            }
            (self.fate).start_process(if crashes {
                self.fate.pick(0..3)
            } else {
                usize::MAX
            });
            match self.act(number, until) {
                Err(error) if Fate::is_crash(&error) => {
                    self.events.insert(Event::OwnerCrashed);
                    self.disks[number].lose_power();
                }
                acted => acted?,
            }
            if !self.old_owners.is_empty() && self.fate.one_in(4) {
                self.wake_an_old_owner(until)?;
            }
        }
        match acts {
            MOST_ACTS => Err(Error::failed("the shards do not end")),
            _ => Ok(false),
        }
    }

    fn act(&mut self, number: usize, until: Until) -> Result<()> {
        let mut owner = match self.owners.remove(&number) {
            Some(owner) => owner,
            None => self.claim(number, until)?,
        };
        self.notices
            .insert(number, owner.shard.notice(owner.run.is_none()));
        if self.play_on(&mut owner)? {
            self.owners.insert(number, owner);
        }
        Ok(())
    }

    fn wake_an_old_owner(&mut self, until: Until) -> Result<()> {
        self.fate.start_process(usize::MAX);
        let mut owner = self
            .old_owners
            .swap_remove(self.fate.pick(0..self.old_owners.len()));
        if until == Until::Drained {
            let notice = owner.shard.notice(owner.run.is_none());
            self.notices.insert(owner.shard.number, notice);
        }
        let played = self.play_on(&mut owner);
        match played.or_else(|error| owner.store.check_owner().and(Err(error))) {
            Err(Error::Fenced(_)) => drop(self.events.insert(Event::OldOwnerFenced)),
            Err(error) => return Err(error),
            Ok(goes_on) => {
                (self.old_owners).extend((goes_on && !self.fate.one_in(40)).then_some(owner))
            }
        }
        Ok(())
    }

    /// Says whether `owner` still has its shard.
    fn play_on(&self, owner: &mut Owner) -> Result<bool> {
        let Some(run) = &mut owner.run else {
            return Ok(true);
        };
        if self.fate.one_in(3) {
            let now = self.trial.time.load(Ordering::Relaxed);
            owner.shard.follow(&self.notices, now, true);
        }
        let ending = run.act()?;
        owner.run.take_if(|_| ending.is_some());
        Ok(ending != Some(false))
    }

    fn claim(&self, number: usize, until: Until) -> Result<Owner> {
        let store: Arc<dyn Store> = Arc::new(Fenced::claim(self.disks[number].clone())?);
        let (graph, mut settings) = self.trial.build()?;
        let (is_parked, metrics) = (until == Until::End, Arc::default());
        let shard = Shard::new(
            &self.sharding,
            number,
            settings.parallelism,
            is_parked,
            &metrics,
        );
        settings.until = until;
        if !shard.is_reader() {
            settings.parallelism = 1;
        }
        let inbox = Inbox {
            shard: shard.clone(),
            log: Box::new(self.shuffle.clone()),
            release: Box::new(drop),
        };
        let graph = Blueprint::new(graph)
            .0
            .shard(inbox, Box::new(self.shuffle.clone()));
        let job = (self.trial).launch(graph, &settings, store.clone(), |it| it.run())?;
        let run = Some(Run::new(&self.fate, &self.trial.time, job));
        Ok(Owner { shard, store, run })
    }
}

/// Makes one attempt to spread or to gather, which may crash.
fn switch(
    trial: &Trial<'_>,
    events: &mut BTreeSet<Event>,
    attempt: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let fate = &trial.fate;
    let crashes = fate.fault_one_in(2);
    fate.start_process(if crashes {
        fate.pick(0..40)
    } else {
        usize::MAX
    });
    match attempt() {
        Err(error) if Fate::is_crash(&error) => {
            events.insert(Event::CrashWhileSwitching);
            trial.disk.lose_power();
            Ok(())
        }
        attempted => attempted,
    }
}
