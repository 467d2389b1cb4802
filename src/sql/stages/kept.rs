//! A ring of rows that are kept whole.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde_bytes::{ByteBuf, Bytes};

use super::subscriber::Collector;
use crate::Result;
use crate::engine::{Inlet, Outbox};
use crate::sql::eval::steps::{batch_bytes, concat, take_rows};
use crate::sql::internal;
use crate::sql::keys::{PackedRows, Plain, hold_all};
use crate::sql::plan::{Core, Split};
use crate::state::{self, Order};
use crate::time::Time;
use crate::window::Layout;

/// What an array is taken to use beyond its values.
const ARRAY_BYTES: usize = 256;

/// Batches, each with the port of the ring that it is for.
pub(super) type Ported = Vec<(usize, RecordBatch)>;

pub(super) fn ported_bytes(part: &Ported) -> usize {
    part.iter().map(|(_, rows)| batch_bytes(rows)).sum()
}

/// Roughly the memory that `rows` use.
pub(super) fn batch_weight(rows: &RecordBatch) -> usize {
    batch_bytes(rows) + rows.num_columns() * ARRAY_BYTES
}

/// Joins `parts` into pieces of about `bytes`. There is at least one.
pub(super) fn in_pieces(
    parts: impl Iterator<Item = Result<Ported>>,
    bytes: usize,
) -> impl Iterator<Item = Result<Ported>> {
    let (mut parts, mut is_first) = (parts.peekable(), true);
    std::iter::from_fn(move || {
        if !std::mem::take(&mut is_first) {
            parts.peek()?;
        }
        let (mut piece, mut weight) = (Vec::new(), 0);
        while let Some(part) = parts.next_if(|_| weight <= bytes) {
            match part {
                Ok(part) => {
                    weight += PortsLayout::weigh(&part);
                    piece.extend(part);
                }
                Err(error) => return Some(Err(error)),
            }
        }
        Some(Ok(piece))
    })
}

pub(super) fn encode_ipc(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema()).map_err(internal)?;
    writer.write(batch).map_err(internal)?;
    writer.into_inner().map_err(internal)
}

pub(super) fn decode_ipc(bytes: &[u8]) -> Result<RecordBatch> {
    let batch = StreamReader::try_new(bytes, None).map_err(internal)?.next();
    batch
        .ok_or_else(|| internal("stored rows are cut short"))?
        .map_err(internal)
}

/// The keys of a join's rows, which are their last columns.
pub(super) fn join_keys(plains: &[Plain], rows: &RecordBatch) -> Result<PackedRows> {
    let keys =
        hold_all(plains, &rows.columns()[rows.num_columns() - plains.len()..]).map_err(internal)?;
    Ok(PackedRows::new(plains, &keys, rows.num_rows()))
}

/// The [`Layout`] of kept rows. They are stored as pairs of a port and an Arrow IPC stream.
pub(super) struct PortsLayout {
    pub schemas: Vec<SchemaRef>,
    /// The types of the keys, if the rows are the sides of a join.
    keys: Vec<Plain>,
}

impl PortsLayout {
    fn weigh(part: &Ported) -> usize {
        part.iter().map(|(_, rows)| batch_weight(rows)).sum()
    }

    pub fn new(split: &Split) -> Self {
        let schemas = split
            .feeds
            .chunk_by(|a, b| a.port == b.port)
            .map(|feeds| feeds[0].steps.schema.clone())
            .collect();
        Self {
            schemas,
            keys: if let Core::Pairs(keys, _) = &split.core {
                keys.clone()
            } else {
                Vec::new()
            },
        }
    }
}

/// One batch for each of `schemas`.
pub(super) fn by_port<'a>(
    schemas: &[SchemaRef],
    parts: impl Iterator<Item = &'a (usize, RecordBatch)> + Clone,
) -> Result<Vec<RecordBatch>> {
    let join = |(port, schema)| {
        concat(
            schema,
            parts
                .clone()
                .filter(|(of, _)| *of == port)
                .map(|(_, rows)| rows),
        )
    };
    schemas
        .iter()
        .enumerate()
        .map(join)
        .collect::<Result<_, _>>()
        .map_err(internal)
}

impl Layout for PortsLayout {
    type Part = Ported;

    fn bytes(&self, part: &Ported) -> usize {
        ported_bytes(part)
    }

    fn weight(&self, part: &Ported) -> usize {
        Self::weigh(part)
    }

    fn merge(&self, parts: Vec<Ported>) -> Result<Ported> {
        let ports = by_port(&self.schemas, parts.iter().flatten())?;
        Ok(ports
            .into_iter()
            .enumerate()
            .filter(|(_, rows)| rows.num_rows() > 0)
            .collect())
    }

    fn split(&self, part: Ported, instances: usize) -> Result<Vec<Ported>> {
        let mut shares = vec![Vec::new(); instances];
        for (port, rows) in part {
            let keys = join_keys(&self.keys, &rows)?;
            let keys: Vec<_> = keys.bytes().map(Bytes::new).collect();
            let mut picks = vec![Vec::new(); instances];
            (0..)
                .zip(state::owners(keys.iter(), instances)?)
                .for_each(|(row, owner)| picks[owner as usize].push(row));
            for (share, picked) in shares
                .iter_mut()
                .zip(picks)
                .filter(|(_, picked)| !picked.is_empty())
            {
                share.push((port, take_rows(&rows, picked).map_err(internal)?));
            }
        }
        Ok(shares)
    }

    fn encode(&self, part: &Ported) -> Result<Vec<u8>> {
        encode_tagged(part)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Ported> {
        decode_tagged(bytes)
    }
}

pub(super) fn encode_tagged(part: &Ported) -> Result<Vec<u8>> {
    let tagged = part
        .iter()
        .map(|(tag, rows)| Ok((tag, ByteBuf::from(encode_ipc(rows)?))));
    let mut bytes = Vec::new();
    state::encode(&mut bytes, &tagged.collect::<Result<Vec<_>>>()?).map(|()| bytes)
}

pub(super) fn decode_tagged(mut bytes: &[u8]) -> Result<Ported> {
    let tagged: Vec<(usize, ByteBuf)> = state::decode(&mut bytes)?;
    tagged
        .into_iter()
        .map(|(tag, rows)| Ok((tag, decode_ipc(&rows)?)))
        .collect()
}

/// Holds one worker's rows of one port.
pub(super) struct Keeping {
    inlet: Inlet<PortsLayout>,
    port: usize,
    parts: Vec<(Time, Order, RecordBatch)>,
    bytes: usize,
}

impl Keeping {
    pub fn new(inlet: Inlet<PortsLayout>, port: usize) -> Self {
        Self {
            inlet,
            port,
            parts: Vec::new(),
            bytes: 0,
        }
    }
}

impl Collector for Keeping {
    fn add(&mut self, pane: Time, order: Order, rows: RecordBatch) -> Result<()> {
        self.bytes += batch_bytes(&rows) + size_of::<(Time, Order, RecordBatch)>();
        self.parts.push((pane, order, rows));
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.bytes
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.bytes = 0;
        let part =
            |rows: RecordBatch| Vec::from_iter((rows.num_rows() > 0).then_some((self.port, rows)));
        self.parts
            .drain(..)
            .try_for_each(|(pane, order, rows)| self.inlet.send(pane, order, part(rows), out))
    }
}
