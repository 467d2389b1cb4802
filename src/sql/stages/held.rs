//! Holds rows back until their batch closes, for a feed that looks up another stream's result.
//!
//! Under event time, rows arrive long before the slides that come earlier have fired. Looked up
//! then, a backlog would see another table than live rows do.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::kept::{Ported, decode_tagged, encode_tagged, ported_bytes};
use super::{Stream, Subscribers, Subscription};
use crate::Result;
use crate::engine::{Definition, Emit, Graph, Group, Inlet, Outbox, Upstream, WindowStage};
use crate::sql::functions::in_window;
use crate::state::{Account, Order};
use crate::time::{Stamp, Time, Window};
use crate::window::{Layout, RowStore};

/// Each batch of rows is tagged with how many milliseconds their own batch lies before the one that holds them.
pub(in crate::sql) struct HeldLayout;

impl Layout for HeldLayout {
    type Part = Ported;

    fn bytes(&self, part: &Ported) -> usize {
        ported_bytes(part)
    }

    fn merge(&self, parts: Vec<Ported>) -> Result<Ported> {
        Ok(parts.concat())
    }

    fn encode(&self, part: &Ported) -> Result<Vec<u8>> {
        encode_tagged(part)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Ported> {
        decode_tagged(bytes)
    }
}

/// Adds the stage for one `feed`. `released` gets the one subscriber that takes its rows.
pub(super) fn add(
    graph: &mut Graph,
    stream: &Arc<Stream>,
    feed: usize,
    interval: i64,
    released: Subscribers,
) -> Inlet<HeldLayout> {
    let read = &stream.split.feeds[feed];
    let stage = WindowStage {
        name: format!("{}/held-{feed}", stream.name),
        parallelism: Some(1),
        inputs: vec![Upstream::Source(read.relation)],
        window: Window::each_batch(interval),
        gathers: true,
        definition: Definition::from([(
            "columns that wait for a lookup".to_owned(),
            read.column_types.clone(),
        )]),
        layout: Arc::new(HeldLayout),
    };
    let stream = stream.clone();
    stage.add(graph, move |seat| {
        (
            RowStore::new(seat.account()),
            Release {
                stream: stream.clone(),
                subscription: released.lock()[0].subscribe(),
                account: seat.account(),
            },
        )
    })
}

struct Release {
    stream: Arc<Stream>,
    subscription: Subscription,
    account: Account,
}

impl Emit<RowStore<HeldLayout>> for Release {
    fn fire(
        &mut self,
        store: &mut RowStore<HeldLayout>,
        time: Time,
        out: &mut Outbox,
    ) -> Result<()> {
        let parts = self.account.gather(store.take_parts(), ported_bytes)?;
        for (offset, (behind, rows)) in (0..).zip(parts.into_iter().flatten()) {
            let groups = [Group {
                stamp: Stamp {
                    batch: time - behind as i64,
                    open: time,
                },
                rows: (0..rows.num_rows() as u32).collect(),
            }];
            let letter = |row: u32, cause| {
                self.stream
                    .dead_letter(time, &RecordBatch::slice(&rows, row as usize, 1), cause)
            };
            let order = |_, _| Order {
                batch: time,
                offset,
                ..Order::ANY
            };
            in_window(self.stream.window, time, || {
                self.subscription
                    .deliver(rows.clone(), &groups, &order, &letter, out)
            })?;
        }
        Ok(())
    }

    fn finish_step(&mut self, out: &mut Outbox) -> Result<()> {
        self.subscription.collector.flush(out)
    }
}
