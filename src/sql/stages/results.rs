//! The last stage of a stream, where a slide's rows meet and go on to sinks, tables and streams.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::kept::{Ported, by_port, decode_ipc, decode_tagged, encode_ipc, encode_tagged};
use super::novelty::{Novelty, digests};
use super::{Emitting, Stream, Subscriber, Subscribers, Subscription};
use crate::Result;
use crate::connectors::table::Table;
use crate::engine::{
    Definition, Graph, Group, Operator, Outbox, Parcel, Seat, StageNode, StateFormat, Upstream,
};
use crate::format::{Outlet, encode_keys, encode_slide};
use crate::sql::eval::rollup::{Rollup, Tally};
use crate::sql::eval::steps::{batch_bytes, batch_of, concat, take_rows};
use crate::sql::functions::in_window;
use crate::sql::internal;
use crate::sql::plan::Role;
use crate::state::{Account, Label, Order};
use crate::time::{NEVER, Stamp, Time};
use crate::window::Frontier;

/// The panes under which this stage stores the last result's digests, and the result itself.
const NOVELTY: Time = 0;
const TABLE: Time = 1;
/// A result is in memory about this often: as handed over, as one batch, and encoded.
const RESULT_COPIES: usize = 3;

/// What one instance of a ring hands over for one slide.
pub(super) struct Rows {
    pub added: Ported,
    /// Without these, `added` is all that the instance has.
    pub removed: Option<RecordBatch>,
}

impl Rows {
    pub fn whole(rows: RecordBatch) -> Self {
        Self {
            added: vec![(0, rows)],
            removed: None,
        }
    }
}

enum Mail {
    /// For the slide at a time, from an instance.
    Rows(Time, usize, Rows),
    Stored(Label, Vec<u8>),
}

/// A ring's way to the stage after it. Nothing on that way is stored, as both close in one step,
/// unless they are in different shards.
pub(super) struct Sender {
    pub stream: Arc<Stream>,
    stage: usize,
    instance: usize,
    last_fired: Option<Time>,
}

impl Sender {
    pub fn new(stream: &Arc<Stream>, seat: &Seat) -> Self {
        Self {
            stream: stream.clone(),
            stage: seat.stage + 1,
            instance: seat.instance,
            last_fired: None,
        }
    }

    /// Whether the slide at `time` cannot be told as changes to the one before.
    pub fn must_be_whole(&self, time: Time) -> bool {
        self.last_fired
            .is_none_or(|last| self.stream.starts_afresh(last, time))
    }

    pub fn send(&mut self, time: Time, rows: Rows, out: &mut Outbox) -> Result<()> {
        self.last_fired = Some(time);
        if out.is_remote(self.stage) {
            assert!(rows.removed.is_none(), "changes stay in one shard");
            let order = Order {
                batch: time,
                partition: self.instance as u32,
                ..Order::ANY
            };
            let label = Label {
                pane: time,
                order,
                expires: time,
                replaces: false,
            };
            return out.ship(self.stage, label, |_| Ok(vec![encode_tagged(&rows.added)?]));
        }
        let bytes = rows
            .added
            .iter()
            .map(|(_, rows)| rows)
            .chain(&rows.removed)
            .map(batch_bytes)
            .sum::<usize>();
        out.send(
            self.stage,
            vec![Box::new(Mail::Rows(time, self.instance, rows))],
            bytes + size_of::<Mail>(),
        );
        Ok(())
    }
}

/// A sink, as a stream sees it.
#[derive(Clone)]
pub(crate) struct Destination {
    pub outlet: Outlet,
    /// The result columns that are its key.
    pub key: Vec<usize>,
}

/// Where a stream's result goes, other than to streams.
#[derive(Clone, Default)]
pub(crate) struct Readers {
    pub destinations: Vec<Destination>,
    pub tables: Vec<Table>,
}

/// Adds the stage, which must come right after the stream's ring.
pub(super) fn add(
    graph: &mut Graph,
    stream: &Arc<Stream>,
    readers: Readers,
    subscribers: Subscribers,
) -> usize {
    let (name, slide, stream) = (
        format!("{}/result", stream.name),
        stream.window.slide(),
        stream.clone(),
    );
    for Destination { outlet, .. } in &readers.destinations {
        graph.writers.insert(outlet.sink, graph.stages.len());
    }
    let steps = stream.split.steps.as_ref();
    let schemas = vec![steps.map_or(&stream.schema, |steps| &steps.schema).clone()];
    let state = Arc::new(Stored(schemas.clone()));
    let operator = move |seat: &Seat| -> Box<dyn Operator> {
        Box::new(Results {
            stage: seat.stage,
            schemas: schemas.clone(),
            account: seat.account(),
            slides: BTreeMap::new(),
            last_fired: stream.window.end_until(seat.closed),
            rollup: None,
            novelty: Novelty::default(),
            readers: readers.clone(),
            is_table_unsaved: false,
            subscriptions: subscribers
                .lock()
                .iter()
                .map(Subscriber::subscribe)
                .collect(),
            stream: stream.clone(),
        })
    };
    graph.add_stage(StageNode {
        name,
        parallelism: Some(1),
        inputs: vec![Upstream::Stage(graph.stages.len() - 1)],
        slide,
        one_slide_a_step: false,
        stays_with_next: false,
        // What was last emitted stays true however the query is edited.
        definition: Definition::new(),
        state,
        operator: Arc::new(operator),
    })
}

/// Has the columns of what is handed over, by port.
struct Stored(Vec<SchemaRef>);

impl StateFormat for Stored {
    fn load(&self, label: &Label, bytes: &[u8], _: usize) -> Result<Vec<Parcel>> {
        let mail = match label.expires {
            NEVER => Mail::Stored(*label, bytes.to_vec()),
            time => {
                let (added, removed) = (decode_tagged(bytes)?, None);
                Mail::Rows(
                    time,
                    label.order.partition as usize,
                    Rows { added, removed },
                )
            }
        };
        Ok(vec![Box::new(mail)])
    }

    /// Only digests are ever stored as more than one segment.
    fn merge(&self, segments: &[&[u8]], _: bool) -> Result<Vec<u8>> {
        Ok(Novelty::merge(segments))
    }

    fn traffic(&self) -> String {
        let fields = self.0.iter().flat_map(|schema| schema.fields());
        fields
            .map(|it| format!("{} {};", it.name(), it.data_type()))
            .collect()
    }
}

struct Results {
    stream: Arc<Stream>,
    stage: usize,
    /// Of what is handed over, by port.
    schemas: Vec<SchemaRef>,
    account: Account,
    /// By time and instance.
    slides: BTreeMap<Time, BTreeMap<usize, Rows>>,
    last_fired: Time,
    rollup: Option<Rollup>,
    novelty: Novelty,
    readers: Readers,
    is_table_unsaved: bool,
    subscriptions: Vec<Subscription>,
}

impl Results {
    /// The result at `time`. If rows that left come with it, it is only those that came.
    fn result(
        &mut self,
        time: Time,
        handed: &[Rows],
        out: &mut Outbox,
    ) -> Result<(RecordBatch, Option<RecordBatch>)> {
        let (stream, split) = (&self.stream, &self.stream.split);
        // A ring of whole rows has one instance, which has run all of the query.
        if let (None, [Rows { added, .. }]) = (&split.steps, handed) {
            return Ok((added[0].1.clone(), None));
        }
        let mut inputs = by_port(&self.schemas, handed.iter().flat_map(|rows| &rows.added))?;
        let removed = handed
            .iter()
            .map(|rows| rows.removed.as_ref())
            .collect::<Option<Vec<_>>>();
        let mut removed = removed
            .map(|parts| concat(&self.schemas[0], parts.into_iter()))
            .transpose()
            .map_err(internal)?;
        stream.slide(time, out, |reject| {
            if let Some(grouping) = &split.rollup {
                let kept = self.rollup.take().filter(|_| removed.is_some());
                let rollup = self
                    .rollup
                    .insert(kept.unwrap_or_else(|| Rollup::new(grouping)));
                rollup.add(Tally::of(grouping, &inputs[0])?);
                if let Some(removed) = removed.take() {
                    rollup.remove(Tally::of(grouping, &removed)?);
                }
                inputs = vec![rollup.rows(grouping, reject)?];
            }
            let removed = removed.map(|rows| stream.finish(&[rows][..], &mut |_, _| {}));
            Ok((stream.finish(&inputs[..], reject)?, removed.transpose()?))
        })
    }

    /// The rows of `result` that the stream emits.
    fn emitted(
        &mut self,
        result: &RecordBatch,
        removed: Option<&RecordBatch>,
    ) -> Result<RecordBatch> {
        let is_compared = match self.stream.emitting {
            Emitting::All => return Ok(result.clone()),
            Emitting::Changes => |role: Role| role != Role::WindowTime,
            Emitting::New => |role: Role| role == Role::Key,
        };
        let columns: Vec<usize> = (0..result.num_columns())
            .filter(|column| is_compared(self.stream.roles[*column]))
            .collect();
        let removed = removed.map(|rows| digests(rows, &columns)).transpose()?;
        take_rows(
            result,
            self.novelty
                .advance(&digests(result, &columns)?, removed.as_deref()),
        )
        .map_err(internal)
    }

    fn fire(&mut self, time: Time, handed: &[Rows], out: &mut Outbox) -> Result<()> {
        let stream = self.stream.clone();
        let is_new_window =
            stream.starts_afresh(std::mem::replace(&mut self.last_fired, time), time);
        if is_new_window && stream.emitting != Emitting::All {
            self.novelty.clear();
        }
        let (result, removed) = self.result(time, handed, out)?;
        let keys = self.rollup.as_ref().map_or(0, Rollup::keys);
        self.account.pin(keys.max(self.novelty.keys()), || {
            let rollup = self.rollup.as_ref().map_or(0, Rollup::weight);
            rollup + self.novelty.weight() + RESULT_COPIES * batch_bytes(&result)
        })?;
        let emitted = self.emitted(&result, removed.as_ref())?;
        for Destination { outlet, key } in &mut self.readers.destinations {
            if is_new_window
                && key
                    .iter()
                    .any(|column| stream.roles[*column] == Role::WindowTime)
            {
                outlet.let_go();
            }
            let rows = encode_slide(&emitted, key, outlet.form, out.workers())?;
            if outlet.mirrors() && stream.emitting != Emitting::All {
                outlet.mirror_changes(
                    rows.messages,
                    encode_keys(&result, key, outlet.form)?.into_iter(),
                    out,
                )?;
            } else {
                outlet.write(time, rows, out)?;
            }
        }
        if self
            .readers
            .tables
            .first()
            .is_some_and(|table| table.rows() != result)
        {
            self.readers
                .tables
                .iter()
                .for_each(|table| table.set_after(time, result.clone()));
            self.is_table_unsaved = true;
        }
        let groups = [Group {
            stamp: Stamp::on_time(time),
            rows: (0..emitted.num_rows() as u32).collect(),
        }];
        for subscription in self
            .subscriptions
            .iter_mut()
            .filter(|_| emitted.num_rows() > 0)
        {
            let rows = emitted
                .project(&subscription.feed().columns)
                .map_err(internal)?;
            let letter =
                |row: u32, cause| stream.dead_letter(time, &emitted.slice(row as usize, 1), cause);
            let order = |_, _| Order {
                batch: time,
                ..Order::ANY
            };
            in_window(stream.window, time, || {
                subscription.deliver(rows, &groups, &order, &letter, out)
            })?;
        }
        Ok(())
    }

    fn restore(&mut self, label: &Label, bytes: &[u8]) -> Result<()> {
        match label.pane {
            NOVELTY if self.stream.emitting != Emitting::All => self.novelty.load(bytes),
            NOVELTY if !bytes.is_empty() => self.novelty.clear(),
            TABLE => {
                let rows = decode_ipc(bytes)?;
                // After an edit of its columns, a table is empty until the next slide.
                if let Ok(rows) = batch_of(
                    &self.stream.schema,
                    rows.columns().to_vec(),
                    rows.num_rows(),
                ) {
                    self.readers
                        .tables
                        .iter()
                        .for_each(|table| table.set(rows.clone()));
                }
            }
            _ => self
                .readers
                .destinations
                .iter_mut()
                .try_for_each(|to| to.outlet.restore(label, bytes))?,
        }
        Ok(())
    }

    fn save(&mut self, closed: Time, out: &mut Outbox) -> Result<()> {
        let label = |pane, replaces| Label {
            pane,
            order: Order {
                batch: closed,
                ..Order::ANY
            },
            expires: NEVER,
            replaces,
        };
        if let Some((bytes, replaces)) = self.novelty.take_unsaved() {
            out.keep(self.stage, label(NOVELTY, replaces), || Ok(bytes))?;
        }
        if std::mem::take(&mut self.is_table_unsaved) {
            out.keep(self.stage, label(TABLE, true), || {
                encode_ipc(&self.readers.tables[0].rows())
            })?;
        }
        self.readers
            .destinations
            .iter_mut()
            .try_for_each(|to| to.outlet.save(self.stage, out))
    }
}

impl Operator for Results {
    fn take(&mut self, parcel: Parcel) -> Result<()> {
        match *parcel
            .downcast()
            .expect("only a sender or the checkpoint writes to this stage")
        {
            Mail::Rows(time, instance, rows) => {
                drop(self.slides.entry(time).or_default().insert(instance, rows))
            }
            Mail::Stored(label, bytes) => self.restore(&label, &bytes)?,
        }
        Ok(())
    }

    fn close(&mut self, frontier: Frontier, out: &mut Outbox) -> Result<()> {
        // Some shards of the ring may be further than others.
        let later = self.slides.split_off(&(frontier.closed + 1));
        for (time, handed) in std::mem::replace(&mut self.slides, later) {
            self.fire(time, &handed.into_values().collect::<Vec<_>>(), out)?;
        }
        self.subscriptions
            .iter_mut()
            .try_for_each(|subscription| subscription.collector.flush(out))?;
        self.save(frontier.closed, out)
    }

    fn next_due(&self) -> Option<Time> {
        self.slides.keys().next().copied()
    }
}
