//! How much a running job's checkpoint holds.

use std::time::Duration;

use super::Checkpoint;

/// The journal is locked while it writes, and a disk may hang.
const PATIENCE: Duration = Duration::from_millis(50);

/// Sizes in bytes.
#[derive(Clone, Default)]
pub(crate) struct Stored {
    /// All of the journal's files.
    pub bytes: u64,
    /// By stage.
    pub state: Vec<u64>,
    /// By sink, the output that it has yet to take.
    pub pending: Vec<u64>,
}

impl Checkpoint {
    /// Gives `None` if the journal is busy.
    pub fn stored(&self) -> Option<Stored> {
        let journal = self.journal.try_lock_for(PATIENCE)?;
        let mut state = vec![0; self.plan.stages.len()];
        for ((stage, ..), segments) in &journal.state {
            state[*stage] += segments.iter().map(|(_, at)| at.length).sum::<u64>();
        }
        let pending = |sink| journal.untaken(sink).map(|at| at.length).sum();
        Some(Stored {
            bytes: journal.files.values().sum(),
            state,
            pending: (0..journal.summary.sinks.len()).map(pending).collect(),
        })
    }
}
