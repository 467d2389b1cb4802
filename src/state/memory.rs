//! The memory budget of a job.
//!
//! Holders estimate what they keep, and the kernel says what the process really uses. Nothing
//! spills or stops on an estimate alone, so a wrong one cannot harm a job that fits.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytesize::ByteSize;
use parking_lot::Mutex;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::account::{self, Ledger};
use super::spill;
use crate::Result;

/// Below this, the program itself leaves no room to work in.
pub(crate) const LEAST_MEMORY_LIMIT: usize = 64 << 20;
/// What is set aside for the program's own pages.
const PROGRAM_BYTES: usize = 40 << 20;
/// Buffers have their full size from this limit on, and shrink with a smaller one.
const ROOMY_LIMIT: usize = 512 << 20;
/// More than any machine has, with room for arithmetic.
const UNLIMITED: usize = usize::MAX / 16;
const MOST_SEGMENT_BYTES: usize = 4 << 20;
const MILLIS_PER_READING: u64 = 10;

/// Shared by all that a job runs in one process.
pub(crate) struct Memory {
    limit: usize,
    /// How far the process should grow. The rest of the limit is slack.
    target: usize,
    /// The process's size at which the kernel is about to kill it.
    ceiling: usize,
    /// How many shards of the job the process runs side by side.
    sharers: AtomicUsize,
    pub(super) folders: Vec<PathBuf>,
    /// Reads the process's own memory, without pages of files, which the kernel can take back.
    gauge: fn() -> Option<usize>,
    /// What the gauge said at the start. A program may have had other work before the job.
    baseline: usize,
    began: Instant,
    /// The number of the gauge's last reading, and what it said, which is 0 if nothing.
    reading: AtomicU64,
    resident: AtomicUsize,
    /// How much of what can spill may be in memory, as of the last reading.
    allowance: AtomicUsize,
    /// The estimate of all that can spill and is in memory, and how many accounts have had any.
    pub(super) held: AtomicUsize,
    pub(super) holders: AtomicUsize,
    /// The estimate of all that cannot spill, and whose it is.
    pub(super) pinned: AtomicUsize,
    pub(super) ledgers: Mutex<Vec<Weak<Ledger>>>,
    /// The bytes that are in spill files.
    pub(super) spilled: AtomicUsize,
    pub(super) turn: AtomicUsize,
    has_spilled: AtomicBool,
}

impl Memory {
    /// A budget of `limit`, or else half of what the process may use. It removes the files that
    /// dead processes left in `folders`.
    pub fn new(limit: Option<usize>, folders: Vec<PathBuf>) -> Arc<Self> {
        folders.iter().for_each(|folder| spill::sweep(folder));
        let available = available_bytes().unwrap_or(UNLIMITED);
        let fitted = fit(limit, available);
        if limit.is_some_and(|limit| fitted < limit) {
            let fitted = ByteSize(fitted as u64);
            tracing::warn!("memory_limit is more than this process can have, so it is {fitted}");
        }
        Arc::new(Self {
            ceiling: available / 20 * 19,
            ..Self::of(fitted, folders, || process_status("RssAnon:"))
        })
    }

    /// For drivers that keep everything in memory.
    pub fn unlimited() -> Arc<Self> {
        Arc::new(Self::of(UNLIMITED, Vec::new(), || Some(1)))
    }

    /// A budget that spills all but `bytes`, by estimates alone, and never stops a job.
    #[cfg(test)]
    pub fn cramped(bytes: usize, folders: Vec<PathBuf>) -> Arc<Self> {
        Arc::new(Self {
            target: bytes,
            ..Self::of(UNLIMITED, folders, || None)
        })
    }

    pub(super) fn of(limit: usize, folders: Vec<PathBuf>, gauge: fn() -> Option<usize>) -> Self {
        let baseline = gauge().unwrap_or(0);
        Self {
            limit,
            target: (limit - PROGRAM_BYTES) / 10 * 9,
            ceiling: UNLIMITED,
            sharers: AtomicUsize::new(1),
            folders,
            gauge,
            baseline,
            began: Instant::now(),
            reading: AtomicU64::new(0),
            resident: AtomicUsize::new(baseline),
            allowance: AtomicUsize::new(usize::MAX),
            held: AtomicUsize::new(0),
            holders: AtomicUsize::new(0),
            pinned: AtomicUsize::new(0),
            ledgers: Mutex::default(),
            spilled: AtomicUsize::new(0),
            turn: AtomicUsize::new(0),
            has_spilled: AtomicBool::new(false),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Notes how many shards the process runs.
    pub fn share_among(&self, shards: usize) {
        self.sharers.store(shards.max(1), Relaxed);
    }

    /// The part of the limit by which one shard, or a whole job, sizes its buffers.
    pub fn portion(&self) -> usize {
        self.limit / self.sharers.load(Relaxed)
    }

    /// The bytes that are in spill files.
    pub fn spilled_bytes(&self) -> usize {
        self.spilled.load(Relaxed)
    }

    /// The size of a buffer that has `full` bytes when memory is plentiful.
    pub fn buffer(&self, full: usize) -> usize {
        (full as u128 * self.portion().min(ROOMY_LIMIT) as u128 / ROOMY_LIMIT as u128) as usize
    }

    /// The most of what can spill that is ever kept in memory.
    pub fn share(&self) -> usize {
        self.target / 5 * 3
    }

    /// What each of so many `threads` may take for a moment's work.
    pub fn room(&self, threads: usize) -> usize {
        self.look();
        let spare = self.target.saturating_sub(self.grown());
        spare.max(self.share()) / (2 * threads * self.sharers.load(Relaxed))
    }

    /// What a holder may keep however full memory is, so that it never spills in crumbs.
    pub(super) fn floor(&self) -> usize {
        self.share() / (4 * self.holders())
    }

    /// How many accounts have something that can spill.
    pub fn holders(&self) -> usize {
        self.holders.load(Relaxed).max(1)
    }

    /// How large a holder may let a part grow by merging, which takes a copy.
    pub fn merge_bytes(&self) -> usize {
        self.share() / (2 * if self.is_tight() { self.holders() } else { 1 })
    }

    /// About how much to read at a time, of something that may not fit in memory.
    pub fn piece_bytes(&self) -> usize {
        self.share() / 16
    }

    /// About how much to spill as one segment.
    pub fn segment_bytes(&self) -> usize {
        self.floor().min(MOST_SEGMENT_BYTES)
    }

    /// Reads the gauge if that is due, and gives the number of its reading.
    pub(super) fn look(&self) -> u64 {
        let due = self.began.elapsed().as_millis() as u64 / MILLIS_PER_READING + 1;
        if self.reading.load(Relaxed) < due && self.reading.fetch_max(due, Relaxed) < due {
            self.resident.store((self.gauge)().unwrap_or(0), Relaxed);
            self.allowance.store(self.fitting(), Relaxed);
        }
        due
    }

    fn resident(&self) -> Option<usize> {
        Some(self.resident.load(Relaxed)).filter(|bytes| *bytes > 0)
    }

    /// What the job uses. Where the system does not tell, estimates must do.
    fn grown(&self) -> usize {
        match self.resident() {
            Some(resident) => resident.saturating_sub(self.baseline),
            None => self.held.load(Relaxed) + self.pinned.load(Relaxed),
        }
    }

    /// How much of what can spill would bring the job to its target.
    fn fitting(&self) -> usize {
        (self.held.load(Relaxed) + self.target).saturating_sub(self.grown())
    }

    /// Whether the process is large enough for estimates to matter.
    pub fn is_tight(&self) -> bool {
        self.look();
        self.resident().is_none_or(|bytes| bytes > self.share())
    }

    /// Whether something should spill.
    pub(super) fn is_over(&self) -> bool {
        if !self.is_tight() {
            return false;
        }
        let allowance = match self.resident() {
            Some(_) => self.allowance.load(Relaxed),
            None => self.fitting(),
        };
        self.held.load(Relaxed) > allowance.min(self.share())
    }

    /// Fails if what cannot spill has filled the limit, or will with the bytes that are `coming`.
    pub(super) fn check(&self, coming: usize) -> Result<()> {
        let (limit, pinned) = (self.limit, self.pinned.load(Relaxed));
        // State may lie in memory that the program had freed, which is no growth.
        let used = self.grown().max(pinned.min(self.resident().unwrap_or(0))) + coming;
        // The further past the limit, the less of it the estimate has to explain.
        let is_full =
            (used > limit && pinned > limit / 2) || (used > limit / 2 * 3 && pinned > limit / 4);
        // A sample of keys can miss the one that has grown, so the kernel has the last word.
        let is_doomed = self.resident().is_some_and(|bytes| bytes > self.ceiling);
        if is_full || is_doomed {
            return Err(account::blame(&self.ledgers.lock(), limit));
        }
        Ok(())
    }

    pub(super) fn announce_spilling(&self) {
        if !self.has_spilled.swap(true, Relaxed) {
            let folders = self.folders.iter().map(|it| it.display().to_string());
            tracing::info!(
                memory_limit = %ByteSize(self.limit as u64),
                local_dirs = folders.collect::<Vec<_>>().join(", "),
                "windows have outgrown memory, and spill to disk"
            );
        }
    }
}

/// The limit for a process that can have `available` bytes.
fn fit(limit: Option<usize>, available: usize) -> usize {
    let fitted = limit.map_or(available / 2, |limit| limit.min(available / 10 * 9));
    fitted.max(LEAST_MEMORY_LIMIT)
}

/// The machine's memory, or the limit of the process's cgroup.
fn available_bytes() -> Option<usize> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let own = [sysinfo::Pid::from_u32(std::process::id())];
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&own), false, nothing);
    let cgroup = system.process(own[0]).and_then(|own| own.cgroup_limits());
    let bytes = cgroup.map_or(system.total_memory(), |limits| limits.total_memory);
    (bytes > 0).then_some(bytes as usize)
}

/// A size from the process's status, such as `VmRSS:`. Only Linux has it.
pub(crate) fn process_status(field: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once(field)?;
    Some(rest.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::state::Account;

    const MIB: usize = 1 << 20;

    thread_local!(static RESIDENT: Cell<usize> = const { Cell::new(0) });

    /// A budget of 256 MiB in a process that has gone from `before` to `after` MiB.
    fn budget(before: usize, after: usize) -> Arc<Memory> {
        RESIDENT.set(before * MIB);
        let memory = Memory::of(256 * MIB, Vec::new(), || Some(RESIDENT.get()));
        RESIDENT.set(after * MIB);
        Arc::new(memory)
    }

    #[test]
    fn the_limit_follows_what_the_process_can_have() {
        assert_eq!(fit(None, 1000 * MIB), 500 * MIB);
        assert_eq!(fit(None, 100 * MIB), LEAST_MEMORY_LIMIT);
        assert_eq!(fit(Some(700 * MIB), 1000 * MIB), 700 * MIB);
        assert_eq!(fit(Some(4000 * MIB), 1000 * MIB), 900 * MIB);
    }

    #[test]
    fn an_estimate_alone_neither_spills_nor_stops() {
        let mut account = Account::new(&budget(10, 60), "clicks");
        account.hold(5000 * MIB);
        assert!(!account.must_spill());
        account.pin(9, || 5000 * MIB).unwrap();
    }

    #[test]
    fn growth_that_no_estimate_shows_still_spills() {
        let mut account = Account::new(&budget(10, 250), "clicks");
        account.hold(40 * MIB);
        assert!(account.must_spill());
    }

    #[test]
    fn what_a_program_had_before_the_job_does_not_count() {
        let mut account = Account::new(&budget(4000, 4200), "clicks");
        account.pin(9, || 200 * MIB).unwrap();
    }

    #[test]
    fn a_job_stops_before_the_kernel_kills_it_whatever_the_estimates_say() {
        let pin = |ceiling| {
            let memory = Arc::into_inner(budget(10, 490)).unwrap();
            let memory = Arc::new(Memory { ceiling, ..memory });
            Account::new(&memory, "trails").pin(9, || MIB)
        };
        pin(500 * MIB).unwrap();
        let error = pin(480 * MIB).unwrap_err().to_string();
        assert!(error.starts_with("`trails` holds 9 keys"), "{error}");
    }

    #[test]
    fn shards_in_one_process_divide_its_room() {
        let memory = budget(10, 10);
        let alone = memory.room(1);
        memory.share_among(4);
        assert_eq!((memory.room(1), memory.portion()), (alone / 4, 64 * MIB));
    }

    #[test]
    fn the_stop_names_the_largest_stream_with_the_keys_of_all_its_instances() {
        let memory = budget(10, 300);
        let mut accounts = ["views", "views", "clicks"].map(|name| Account::new(&memory, name));
        accounts[0].pin(1000, || 40 * MIB).unwrap();
        accounts[1].pin(234, || 40 * MIB).unwrap();
        let error = accounts[2].pin(7, || 60 * MIB).unwrap_err().to_string();
        assert!(error.starts_with("`views` holds 1234 keys"), "{error}");
    }
}
