//! How a stream takes the rows of a source, or of another stream.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::held::HeldLayout;
use super::{MakeCollector, Stream};
use crate::Result;
use crate::engine::{DeadLetter, Group, Inlet, Outbox};
use crate::sql::eval::steps::take_rows;
use crate::sql::internal;
use crate::sql::plan::Feed;
use crate::state::Order;
use crate::time::{Placement, Stamp, Time};

/// Takes rows after their steps on arrival, and sends them to the ring.
pub(in crate::sql) trait Collector: Send {
    fn add(&mut self, pane: Time, order: Order, rows: RecordBatch) -> Result<()>;
    fn held_bytes(&self) -> usize;
    fn flush(&mut self, out: &mut Outbox) -> Result<()>;
}

/// One feed of one stream.
#[derive(Clone)]
pub(crate) struct Subscriber {
    pub(in crate::sql) stream: Arc<Stream>,
    pub(super) feed: usize,
    pub(super) collector: MakeCollector,
    /// Where rows wait for their batch to close, if they must.
    pub(super) hold: Option<Inlet<HeldLayout>>,
}

impl Subscriber {
    pub(in crate::sql) fn feed(&self) -> &Feed {
        &self.stream.split.feeds[self.feed]
    }

    /// For one thread.
    pub(in crate::sql) fn subscribe(&self) -> Subscription {
        Subscription {
            collector: (self.collector)(self.feed()),
            subscriber: self.clone(),
        }
    }
}

pub(in crate::sql) struct Subscription {
    subscriber: Subscriber,
    pub collector: Box<dyn Collector>,
}

impl Subscription {
    pub fn feed(&self) -> &Feed {
        self.subscriber.feed()
    }

    /// Takes `rows`, which are the columns that the feed reads. `order` places a run by its first
    /// row, and `letter` makes a dead letter of a row.
    pub fn deliver(
        &mut self,
        mut rows: RecordBatch,
        groups: &[Group],
        order: &dyn Fn(Stamp, u32) -> Order,
        letter: &dyn Fn(u32, String) -> Result<DeadLetter>,
        out: &mut Outbox,
    ) -> Result<()> {
        let stream = &self.subscriber.stream;
        let pane = |group: &Group| match stream.window.place(group.stamp) {
            Placement::Pane(pane) => Some(pane),
            Placement::Late(_) | Placement::Gap => None,
        };
        let placed: Vec<_> = groups
            .iter()
            .filter_map(|group| Some((pane(group)?, group)))
            .collect();
        if let Some(hold) = &self.subscriber.hold {
            return placed.into_iter().try_for_each(
                |(
                    _,
                    Group {
                        stamp,
                        rows: picked,
                    },
                )| {
                    let part = vec![(
                        (stamp.open - stamp.batch) as usize,
                        take_rows(&rows, picked.clone()).map_err(internal)?,
                    )];
                    hold.send(stamp.open, order(*stamp, picked[0]), part, out)
                },
            );
        }
        // With the groups one after another, the steps run once and each group is a slice.
        let picked: Vec<u32> = placed
            .iter()
            .map(|(_, group)| &group.rows[..])
            .collect::<Vec<_>>()
            .concat();
        if picked.len() < rows.num_rows() || !picked.is_sorted() {
            rows = take_rows(&rows, picked.clone()).map_err(internal)?;
        }
        let mut failures = Vec::new();
        let result = self
            .subscriber
            .feed()
            .steps
            .run(&rows, &mut |row, cause| failures.push((picked[row], cause)))
            .map_err(internal)?;
        for (row, cause) in failures {
            out.reject(letter(row, cause)?.of_stream(&stream.name));
        }
        let (mut passed, mut start) = (0, 0);
        for (pane, group) in placed {
            passed += group.rows.len();
            let end = result
                .origins
                .partition_point(|origin| (*origin as usize) < passed);
            let order = Order {
                input: self.subscriber.feed as u32,
                ..order(group.stamp, group.rows[0])
            };
            self.collector
                .add(pane, order, result.batch.slice(start, end - start))?;
            start = end;
        }
        Ok(())
    }
}
