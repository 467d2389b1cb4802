//! The last stage of a stream, where a slide's rows meet, are ordered, and go to the sinks.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use super::intake::Collector;
use super::internal;
use super::steps::{Steps, batch_of};
use super::stream::Stream;
use crate::Result;
use crate::engine::{DeadLetter, Emit, Inlet, Outbox};
use crate::format::{Outlet, encode_batch, row_as_json};
use crate::state::{Label, Order};
use crate::time::{Time, rfc3339};
use crate::window::{Layout, RowStore};

/// The [`Layout`] of rows that are kept whole. They are stored as Arrow IPC streams.
pub(super) struct BatchLayout(pub SchemaRef);

impl BatchLayout {
    fn join<'a>(
        &self,
        parts: impl Iterator<Item = &'a RecordBatch> + Clone,
    ) -> Result<RecordBatch> {
        let rows = parts.clone().map(RecordBatch::num_rows).sum();
        let joined = concat_batches(&self.0, parts).map_err(internal)?;
        batch_of(&self.0, joined.columns().to_vec(), rows).map_err(internal)
    }
}

impl Layout for BatchLayout {
    type Part = RecordBatch;

    fn bytes(&self, part: &RecordBatch) -> usize {
        part.columns()
            .iter()
            .map(|column| column.to_data().get_slice_memory_size().unwrap_or(0))
            .sum()
    }

    fn merge(&self, parts: Vec<RecordBatch>) -> Result<RecordBatch> {
        self.join(parts.iter())
    }

    fn encode(&self, part: &RecordBatch) -> Result<Vec<u8>> {
        let mut writer = StreamWriter::try_new(Vec::new(), &self.0).map_err(internal)?;
        writer.write(part).map_err(internal)?;
        writer.into_inner().map_err(internal)
    }

    fn decode(&self, bytes: &[u8]) -> Result<RecordBatch> {
        let parts = StreamReader::try_new(bytes, None)
            .and_then(Iterator::collect)
            .map_err(internal)?;
        self.merge(parts)
    }
}

/// Holds one worker's rows for a stream that keeps them whole.
pub(super) struct Keeping {
    inlet: Inlet<BatchLayout>,
    parts: Vec<(Time, Order, RecordBatch)>,
    bytes: usize,
}

impl Keeping {
    pub fn new(inlet: Inlet<BatchLayout>) -> Self {
        Self {
            inlet,
            parts: Vec::new(),
            bytes: 0,
        }
    }
}

impl Collector for Keeping {
    fn add(&mut self, pane: Time, order: Order, rows: RecordBatch) -> Result<()> {
        self.bytes += self.inlet.layout.bytes(&rows) + size_of::<(Time, Order, RecordBatch)>();
        self.parts.push((pane, order, rows));
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.bytes
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.bytes = 0;
        self.parts
            .drain(..)
            .try_for_each(|(pane, order, rows)| self.inlet.send(pane, order, rows, out))
    }
}

/// The work on one window's result, and the rows that it has had to set aside.
pub(super) struct Slide<'a> {
    stream: &'a Stream,
    end: Time,
    pub letters: Vec<DeadLetter>,
}

impl<'a> Slide<'a> {
    pub fn new(stream: &'a Stream, end: Time) -> Self {
        Self {
            stream,
            end,
            letters: Vec::new(),
        }
    }

    pub fn reject(&mut self, rows: &RecordBatch, row: usize, reason: String) -> Result<()> {
        let (name, position) = (
            &self.stream.name,
            format!("the window that ends at {}", rfc3339(self.end)),
        );
        self.letters.push(
            DeadLetter::new(name, position, reason, &row_as_json(rows, row)?).of_stream(name),
        );
        Ok(())
    }

    pub fn run(&mut self, steps: &Steps, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut failures = Vec::new();
        let result = steps
            .run(rows, &mut |row, cause| failures.push((row, cause)))
            .map_err(internal)?;
        failures
            .into_iter()
            .try_for_each(|(row, cause)| self.reject(rows, row, cause))?;
        Ok(result.batch)
    }
}

/// A sink, as a stream sees it.
#[derive(Clone)]
pub(crate) struct Destination {
    pub outlet: Outlet,
    /// The result columns that are its key.
    pub key: Vec<usize>,
}

pub(super) struct EmitResults {
    pub stream: Arc<Stream>,
    pub stage: usize,
    pub layout: Arc<BatchLayout>,
    pub destinations: Vec<Destination>,
}

impl Emit<RowStore<BatchLayout>> for EmitResults {
    fn fire(
        &mut self,
        store: &mut RowStore<BatchLayout>,
        end: Time,
        out: &mut Outbox,
    ) -> Result<()> {
        let (query, mut slide) = (&self.stream.query, Slide::new(&self.stream, end));
        let rows = self.stream.in_window(end, || {
            let mut rows = self.layout.join(store.parts())?;
            // Groups have been through these steps in their own stage.
            if query.grouping.is_none() {
                rows = slide.run(&query.result, &rows)?;
            }
            if let Some(ordering) = &query.ordering {
                rows = ordering.apply(&rows).map_err(internal)?;
            }
            slide.run(&query.finish, &rows)
        })?;
        slide
            .letters
            .into_iter()
            .for_each(|letter| out.reject(letter));
        for Destination { outlet, key } in &mut self.destinations {
            outlet.write(end, encode_batch(&rows, key, outlet.form)?, out)?;
        }
        Ok(())
    }

    fn finish_step(&mut self, out: &mut Outbox) -> Result<()> {
        self.destinations
            .iter_mut()
            .try_for_each(|to| to.outlet.save(self.stage, out))
    }

    fn restore(&mut self, label: &Label, bytes: &[u8]) -> Result<()> {
        self.destinations
            .iter_mut()
            .try_for_each(|to| to.outlet.restore(label, bytes))
    }
}
