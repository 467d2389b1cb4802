//! The one source of chance in a trial, which also decides when the process dies.

use std::collections::BTreeSet;
use std::ops::Range;

use parking_lot::Mutex;

use crate::{Error, Result};

const CRASH: &str = "the process has crashed";

/// A part that breaks its promise, to show that the simulation notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sabotage {
    DiskAcknowledgesBeforeSync,
    SinkSkipsIdCheck,
}

/// Something that the seeds must bring about between them, or they prove little.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Incident {
    CleanStop,
    CrashInRecovery,
    DamageRefused,
    DamageSetAside,
    DeleteUndone,
    LateCommitLandsAfterRestart,
    LostStepLands,
    PublishedByRestart,
    ReplyLost,
    RowRejected,
    StaleCommitRefused,
    StepDuringSnapshot,
    UnsyncedFileLost,
}

impl Incident {
    pub const COUNT: usize = Self::UnsyncedFileLost as usize + 1;
}

pub(super) struct Fate {
    pub sabotage: Option<Sabotage>,
    /// Without faults, chance only decides the order of things.
    pub has_faults: bool,
    random: Mutex<fastrand::Rng>,
    life: Mutex<Life>,
    incidents: Mutex<BTreeSet<Incident>>,
}

/// That of the current process.
#[derive(Default)]
struct Life {
    number: u32,
    /// `None` once it has crashed.
    crash_points_left: Option<usize>,
}

impl Fate {
    pub fn new(seed: u64, has_faults: bool, sabotage: Option<Sabotage>) -> Self {
        Self {
            sabotage,
            has_faults,
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            life: Mutex::default(),
            incidents: Mutex::default(),
        }
    }

    pub fn pick(&self, range: Range<usize>) -> usize {
        self.random.lock().usize(range)
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.pick(0..times) == 0
    }

    pub fn fault_one_in(&self, times: usize) -> bool {
        self.has_faults && self.one_in(times)
    }

    /// Starts a process that gets past this many crash points.
    pub fn start_process(&self, crash_points: usize) {
        let mut life = self.life.lock();
        life.number += 1;
        life.crash_points_left = Some(crash_points);
    }

    pub fn process_number(&self) -> u32 {
        self.life.lock().number
    }

    /// Stands between any two writes. Once it has failed it always does, so nothing more is written.
    pub fn crash_point(&self) -> Result<()> {
        let left = &mut self.life.lock().crash_points_left;
        *left = left.and_then(|left| left.checked_sub(1));
        left.map(drop).ok_or_else(|| Error::failed(CRASH))
    }

    pub fn is_crash(error: &Error) -> bool {
        error.to_string().contains(CRASH)
    }

    pub fn note(&self, incident: Incident) {
        self.incidents.lock().insert(incident);
    }

    pub fn incidents(&self) -> BTreeSet<Incident> {
        self.incidents.lock().clone()
    }
}
