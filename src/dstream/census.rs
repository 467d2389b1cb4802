//! How many partitions a batch has. No record tells of the empty ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Result;
use crate::engine::{Opening, Outbox, Partition, Replica, Source, Survey};
use crate::time::Time;

/// The number of partitions in a stream's batch at some time.
pub(super) type PartitionCount = Arc<dyn Fn(Time, &Outbox) -> usize + Send + Sync>;

/// `count`, remembering its last answer. A window's costs as much as it has batches.
pub(super) fn remembering(
    count: PartitionCount,
) -> impl FnMut(Time, &Outbox) -> usize + Send + use<> {
    let mut last = None;
    move |time, out| {
        last.take_if(|(of, _)| *of != time);
        last.get_or_insert_with(|| (time, count(time, out))).1
    }
}

/// A source whose partitions are counted as it finds them.
pub(super) struct Census {
    source: Box<dyn Source>,
    found: Arc<AtomicUsize>,
}

impl Census {
    pub fn of(source: Box<dyn Source>) -> (Box<dyn Source>, PartitionCount) {
        if let Some(count) = source.partitions_by_batch() {
            return (source, Arc::new(move |time, _| count(time)));
        }
        let found = Arc::new(AtomicUsize::new(0));
        let census = Self {
            source,
            found: found.clone(),
        };
        (
            Box::new(census),
            Arc::new(move |_, _| found.load(Ordering::SeqCst)),
        )
    }
}

impl Source for Census {
    fn is_finite(&self) -> bool {
        self.source.is_finite()
    }

    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        let partitions = self.source.open(opening)?;
        self.found.store(partitions.len(), Ordering::SeqCst);
        Ok(partitions)
    }

    fn survey(&mut self) -> Result<Survey> {
        let survey = self.source.survey()?;
        self.found.fetch_add(survey.added.len(), Ordering::SeqCst);
        Ok(survey)
    }

    fn report_offsets(&mut self, offsets: &BTreeMap<String, i64>) -> Result<()> {
        self.source.report_offsets(offsets)
    }

    fn replica(&self) -> Option<Replica> {
        self.source.replica()
    }
}
