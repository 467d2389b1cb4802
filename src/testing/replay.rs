//! Drains a job over records that are all known beforehand, on the calling thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::MemoryRecords;
use super::driver::close_batches;
use crate::checkpoint::ObjectJournalStore;
use crate::engine::{Graph, Opening, Output, Partition, Source};
use crate::runtime::Launch;
use crate::state::Memory;
use crate::time::{Time, WallClock};
use crate::{Result, Settings, Until};

/// When records with event time arrive: the end of the year 9999, so that no clock holds them back.
const END_OF_DAYS: Time = 253_402_300_799_999;

/// Stands in for a connector. [`replay`] brings its records.
pub(crate) struct Unplugged {
    pub is_finite: bool,
}

impl Source for Unplugged {
    fn is_finite(&self) -> bool {
        self.is_finite
    }

    fn open(&mut self, _: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        Ok(Vec::new())
    }
}

/// Records that reach a source together.
pub(crate) struct Arrival {
    pub source: usize,
    /// `None` under event time.
    pub time: Option<Time>,
    pub records: MemoryRecords,
}

/// Gives what each sink of `graph` was sent. All of them must be consoles.
pub(crate) fn replay(
    graph: Graph,
    mut settings: Settings,
    memory: Arc<Memory>,
    mut arrivals: Vec<Arrival>,
) -> Result<Vec<Output>> {
    arrivals.sort_by_key(|arrival| arrival.time);
    let start = arrivals
        .iter()
        .find_map(|arrival| arrival.time)
        .unwrap_or(0);
    (settings.checkpoint, settings.until) = (None, Until::Drained);
    settings.wall_clock = WallClock::new(move || start);

    let sent = Arc::new(Mutex::new(vec![Output::default(); graph.sinks.len()]));
    let by_sink = sent.clone();
    let console = move |outputs: &[(usize, Output)]| {
        for (sink, output) in outputs {
            by_sink.lock()[*sink].0.extend(&output.0);
        }
        Ok(())
    };
    let launch = Launch {
        graph,
        settings: &settings,
        store: Arc::new(ObjectJournalStore::in_memory()),
        memory,
        console: Box::new(console),
        new_life: &mut || fastrand::u64(..),
        wait_out: &mut Err,
    };
    let mut job = launch.run()?;

    // Every partition holds the watermark back from the start.
    let name = |records: &MemoryRecords| format!("{}/{}", records.topic, records.partition);
    let mut lanes = BTreeMap::new();
    for Arrival {
        source, records, ..
    } in &arrivals
    {
        let is_finite = job.sources[*source].is_finite();
        let add = || {
            job.schedule
                .add_lane(*source, name(records), is_finite, start)
        };
        lanes.entry((*source, name(records))).or_insert_with(add);
    }
    for Arrival {
        source,
        time,
        records,
    } in arrivals
    {
        if let Some(now) = time {
            job.schedule.refresh(now);
            if job.schedule.is_behind() {
                close_batches(&mut job)?;
            }
        }
        let lane = &lanes[&(source, name(&records))];
        let chunk = lane.cut(Box::new(records), time.unwrap_or(END_OF_DAYS));
        job.machine
            .feed(lane.partition as usize % job.plan.workers, chunk)?;
    }
    lanes.values().for_each(|lane| lane.finish());
    close_batches(&mut job)?;
    Ok(std::mem::take(&mut sent.lock()))
}
