//! One job over one input, through as many processes as it takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::disk::{Damage, Disk};
use super::fate::{Fate, Incident};
use super::input::{INTERVAL, Input, WALL_CLOCK_START};
use super::job::{self, Results, Sinks};
use super::run::Run;
use crate::checkpoint::Store;
use crate::engine::Graph;
use crate::runtime::{Launch, Launched};
use crate::state::Memory;
use crate::time::Time;
use crate::{Error, Result, Settings, WallClock};

/// The process after this many is left to finish.
const MOST_CRASHES: u32 = 6;
/// A snapshot, the entry after it, and a part or two with the last panes.
const MOST_FILES_AT_END: usize = 4;

pub(super) enum Ending {
    Drained(Results),
    /// A commit of a step that was set aside as damaged landed afterwards, and the job refuses to
    /// go on. These are the results so far.
    Refused(Results),
}

pub(super) struct Trial<'a> {
    pub fate: Arc<Fate>,
    input: &'a Input,
    pub disk: Arc<Disk>,
    pub sinks: Sinks,
    pub time: Arc<AtomicI64>,
    memory: &'a Arc<Memory>,
    /// Damage that no process has got past yet.
    damage: Option<Damage>,
    /// The steps whose entries were damaged, and never repaired.
    lost_steps: Vec<u64>,
}

impl<'a> Trial<'a> {
    pub fn new(fate: &Arc<Fate>, input: &'a Input, memory: &'a Arc<Memory>) -> Self {
        Self {
            fate: fate.clone(),
            input,
            memory,
            disk: Arc::new(Disk::new(fate)),
            sinks: Sinks::new(fate),
            time: Arc::new(AtomicI64::new(WALL_CLOCK_START)),
            damage: None,
            lost_steps: Vec::new(),
        }
    }

    /// Fails if the job stops without a reason.
    pub fn play(mut self) -> Result<Ending> {
        loop {
            match self.run_process() {
                Ok(false) => {}
                Ok(true) if self.disk.file_count() > MOST_FILES_AT_END => {
                    return Err(Error::failed("old files are left in the journal"));
                }
                Ok(true) => break,
                Err(error) if Fate::is_crash(&error) => {}
                // The crash came after the drain had been stored.
                Err(error) if error.to_string().contains("was drained") => break,
                Err(error) => {
                    let error_text = error.to_string();
                    let blames = |step| {
                        error_text.contains(&format!("step {step}"))
                            && error_text.contains("--reset")
                    };
                    if let Some(damage) = self
                        .damage
                        .take_if(|damage| error_text.contains(&damage.name))
                    {
                        self.fate.note(Incident::DamageRefused);
                        self.lost_steps.pop();
                        self.disk.repair(damage);
                    } else if self.lost_steps.iter().any(blames) {
                        self.fate.note(Incident::LostStepLands);
                        return Ok(Ending::Refused(self.sinks.results()));
                    } else {
                        return Err(error);
                    }
                }
            }
            self.be_down();
        }
        Ok(Ending::Drained(self.sinks.results()))
    }

    /// Says whether the job has drained.
    fn run_process(&mut self) -> Result<bool> {
        let may_crash = self.fate.has_faults && self.fate.process_number() < MOST_CRASHES;
        self.fate.start_process(match may_crash {
            true if self.fate.one_in(4) => self.fate.pick(0..15),
            true => self.fate.pick(0..100),
            false => usize::MAX,
        });
        let (graph, settings) = self.build()?;
        let job = self
            .launch(graph, &settings, self.disk.clone(), |it| it.run())
            .inspect_err(|error| {
                if Fate::is_crash(error) {
                    self.fate.note(Incident::CrashInRecovery);
                }
            })?;
        if self.damage.take().is_some() {
            self.fate.note(Incident::DamageSetAside);
        }
        Run::new(&self.fate, &self.time, job).play()
    }

    pub fn build(&self) -> Result<(Graph, Settings)> {
        let time = self.time.clone();
        let wall_clock = WallClock::new(move || time.load(Ordering::Relaxed));
        job::build(&self.fate, self.input, &self.sinks, wall_clock)
    }

    pub fn launch(
        &self,
        graph: Graph,
        settings: &Settings,
        store: Arc<dyn Store>,
        how: fn(Launch<'_>) -> Result<Launched>,
    ) -> Result<Launched> {
        how(Launch {
            graph,
            settings,
            store,
            memory: self.memory.clone(),
            console: Box::new(|_| Err(Error::failed("the job has no console"))),
            new_life: &mut || self.fate.pick(0..usize::MAX) as u64,
            wait_out: &mut |error| match error {
                Error::Outage(_) => Ok(()),
                other => Err(other),
            },
        })
    }

    /// What happens between two processes. The wall clock may also be set back.
    fn be_down(&mut self) {
        self.disk.lose_power();
        let batches = self.fate.pick(0..8) as Time - 2;
        self.time.fetch_add(batches * INTERVAL, Ordering::Relaxed);
        let may_damage = self.damage.is_none() && self.fate.process_number() < MOST_CRASHES;
        if may_damage && self.fate.fault_one_in(5) {
            self.damage = self.disk.damage_newest_entry();
            let step = |damage: &Damage| damage.name.split('.').next()?.parse::<u64>().ok();
            self.lost_steps.extend(self.damage.as_ref().and_then(step));
        }
    }
}
