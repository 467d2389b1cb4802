//! How far each source has been read, and how far time has closed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Plan, Position, Report, Step};
use crate::time::{DAWN, Time};

/// By source name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress(pub BTreeMap<String, SourceProgress>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceProgress {
    pub event_time: bool,
    pub closed: Time,
    pub watermark: Time,
    /// By partition name.
    pub positions: BTreeMap<String, Position>,
    /// By partition name.
    pub watermarks: BTreeMap<String, Time>,
}

impl SourceProgress {
    /// A source whose time has not begun.
    pub fn new(event_time: bool, positions: BTreeMap<String, Position>) -> Self {
        Self {
            event_time,
            closed: DAWN,
            watermark: DAWN,
            positions,
            watermarks: BTreeMap::new(),
        }
    }
}

impl Progress {
    /// The greatest of some time over the sources of a timeline.
    pub fn greatest(&self, plan: &Plan, timeline: usize, of: fn(&SourceProgress) -> Time) -> Time {
        let sources = plan.sources.iter().enumerate();
        let members = sources.filter(|(source, _)| plan.source_timeline(*source) == timeline);
        members
            .filter_map(|(_, node)| self.0.get(&node.name))
            .map(of)
            .max()
            .unwrap_or(DAWN)
    }

    /// Moves on by one step, and says whether any partition moved.
    pub fn apply(&mut self, plan: &Plan, step: &Step, report: &mut Report) -> bool {
        for (source, node) in plan.sources.iter().enumerate() {
            let new = || SourceProgress::new(node.event_time.is_some(), BTreeMap::new());
            let progress = self.0.entry(node.name.clone()).or_insert_with(new);
            progress.closed = step.frontiers[plan.source_timeline(source)].closed;
            progress.watermark = step.watermarks[plan.source_timeline(source)];
        }
        for (source, partition, reached) in report.watermarks.drain(..) {
            let watermark = self
                .source(plan, source)
                .watermarks
                .entry(partition)
                .or_insert(DAWN);
            *watermark = reached.max(*watermark);
        }
        let mut moved = false;
        for (source, partition, position) in report.positions.drain(..) {
            let positions = &mut self.source(plan, source).positions;
            moved |= positions.get(&partition) != Some(&position);
            positions.insert(partition, position);
        }
        moved
    }

    fn source(&mut self, plan: &Plan, source: usize) -> &mut SourceProgress {
        self.0
            .get_mut(&plan.sources[source].name)
            .expect("`apply` adds every source first")
    }
}
