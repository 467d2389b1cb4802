//! The stage that shuffles whole records, and gives each window's to a function.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chain::{Consumer, Feeder, Run};
use super::stream::Call;
use super::{DStream, Data, KeyData, StoredData};
use crate::Result;
use crate::engine::{Emit, Outbox};
use crate::error::guard;
use crate::state::{self, Account, FEW_SAMPLES, Order, weigh};
use crate::time::{Placement, Time, Window};
use crate::window::{Layout, RowStore};

/// Consecutive records of one batch and partition.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Piece<T> {
    pub batch: Time,
    pub partition: usize,
    pub records: Vec<T>,
}

impl<T: Serialize> Piece<T> {
    /// Roughly the memory in use.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + weigh(&self.records, FEW_SAMPLES)
    }
}

/// By instance.
type Shares<T> = Vec<Vec<Piece<T>>>;

/// Makes a share of some pieces for each of several instances.
pub(super) type Route<T> = fn(Vec<Piece<T>>, usize) -> Result<Shares<T>>;

fn route_whole<T>(
    pieces: Vec<Piece<T>>,
    instances: usize,
    number: fn(&Piece<T>) -> usize,
) -> Shares<T> {
    let mut shares: Vec<_> = (0..instances).map(|_| Vec::new()).collect();
    pieces
        .into_iter()
        .for_each(|piece| shares[number(&piece) % instances].push(piece));
    shares
}

/// A partition stays with one instance from batch to batch.
pub(super) fn by_partition<T>(pieces: Vec<Piece<T>>, instances: usize) -> Result<Shares<T>> {
    Ok(route_whole(pieces, instances, |piece| piece.partition))
}

/// Spreads even a single partition, a batch at a time.
pub(super) fn by_batch<T>(pieces: Vec<Piece<T>>, instances: usize) -> Result<Shares<T>> {
    Ok(route_whole(pieces, instances, |piece| {
        xxhash_rust::xxh3::xxh3_64(&piece.batch.to_le_bytes()) as u16 as usize + piece.partition
    }))
}

pub(super) fn by_key<K: KeyData, V>(
    pieces: Vec<Piece<(K, V)>>,
    instances: usize,
) -> Result<Shares<(K, V)>> {
    let mut shares: Vec<_> = (0..instances).map(|_| Vec::new()).collect();
    for Piece {
        batch,
        partition,
        records,
    } in pieces
    {
        for (share, records) in shares.iter_mut().zip(deal_by_key(records, instances)?) {
            share.extend((!records.is_empty()).then_some(Piece {
                batch,
                partition,
                records,
            }));
        }
    }
    Ok(shares)
}

/// The pairs that each of `instances` owns.
pub(super) fn deal_by_key<K: KeyData, V>(
    pairs: Vec<(K, V)>,
    instances: usize,
) -> Result<Vec<Vec<(K, V)>>> {
    if instances == 1 {
        return Ok(vec![pairs]);
    }
    let owners = state::owners(pairs.iter().map(|(key, _)| key), instances)?;
    let mut sizes = vec![0; instances];
    owners.iter().for_each(|owner| sizes[*owner as usize] += 1);
    Ok(crate::window::deal(pairs, &owners, &sizes))
}

pub(super) struct PieceLayout<T>(pub Route<T>);

impl<T: StoredData> Layout for PieceLayout<T> {
    type Part = Vec<Piece<T>>;

    fn bytes(&self, part: &Self::Part) -> usize {
        part.iter().map(|it| size_of_val(&it.records[..])).sum()
    }

    fn weight(&self, part: &Self::Part) -> usize {
        part.iter().map(Piece::weight).sum()
    }

    fn merge(&self, parts: Vec<Self::Part>) -> Result<Self::Part> {
        Ok(parts.into_iter().flatten().collect())
    }

    fn split(&self, part: Self::Part, instances: usize) -> Result<Vec<Self::Part>> {
        (self.0)(part, instances)
    }

    fn encode(&self, part: &Self::Part) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        state::encode(&mut bytes, part).map(|()| bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Self::Part> {
        state::decode_all(bytes)
    }
}

/// One instance's share of a window.
pub(super) struct Gathered<'a, T> {
    pub end: Time,
    pub instance: usize,
    pub instances: usize,
    /// In the order of batch, input, partition and offset.
    pub pieces: &'a mut dyn Iterator<Item = Result<Piece<T>>>,
    /// Roughly the memory that they would use, were they all read.
    pub weight: usize,
    pub account: &'a mut Account,
}

impl<T: StoredData> Gathered<'_, T> {
    /// All pieces at once, unless they do not fit in memory.
    pub fn all(self) -> Result<Vec<Piece<T>>> {
        self.account.gather(self.pieces, Piece::weight)
    }

    /// The run of a stage that has one partition for each instance.
    pub fn run(&self) -> Run {
        Run::fired(self.end, self.instance)
    }
}

/// All the records of `pieces`.
pub(super) fn concatenate<T>(pieces: impl IntoIterator<Item = Piece<T>>) -> Vec<T> {
    let join = |mut all: Vec<T>, records| {
        all.extend(records);
        all
    };
    pieces
        .into_iter()
        .map(|piece| piece.records)
        .reduce(join)
        .unwrap_or_default()
}

impl<T: StoredData> DStream<T> {
    /// Shuffles records by `route`. `make` makes each instance's function, which must send at
    /// least one run, even an empty one, for each window.
    pub(super) fn gather<U: Data, F>(
        &self,
        call: Call,
        window: Window,
        route: Route<T>,
        make: impl Fn() -> F + Send + Sync + 'static,
    ) -> DStream<U>
    where
        F: FnMut(Gathered<'_, T>, &mut Feeder<U>, &mut Outbox) -> Result<()> + Send + 'static,
    {
        let (inlet, stream) = self.ring(
            call,
            window,
            Arc::new(PieceLayout(route)),
            move |seat, next| {
                let emit = EmitPieces {
                    label: call.label(),
                    stage: seat.stage,
                    instance: seat.instance,
                    overlaps: window.start(window.slide()) < 0,
                    account: seat.account(),
                    fire: make(),
                    next,
                };
                (RowStore::new(seat.account()), emit)
            },
        );
        self.collect_pieces(window, move |pane, order, pieces, out| {
            inlet.send(pane, order, pieces, out)
        });
        stream
    }

    /// Like [`DStream::gather`], with one function for all instances.
    pub(super) fn gather_with<U: Data>(
        &self,
        call: Call,
        window: Window,
        route: Route<T>,
        fire: impl Fn(Gathered<'_, T>, &mut Feeder<U>, &mut Outbox) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> DStream<U> {
        let fire = Arc::new(fire);
        self.gather(call, window, route, move || {
            let fire = fire.clone();
            move |gathered, next, out| fire(gathered, next, out)
        })
    }

    /// Adds a reader that gives `send` the records of each pane and order.
    pub(super) fn collect_pieces(
        &self,
        window: Window,
        send: impl Fn(Time, Order, Vec<Piece<T>>, &mut Outbox) -> Result<()>
        + Clone
        + Send
        + Sync
        + 'static,
    ) {
        self.readers.add(move || Collector {
            window,
            send: send.clone(),
            parts: Vec::new(),
            bytes: 0,
        });
    }
}

struct Collector<T, F> {
    window: Window,
    send: F,
    parts: Vec<(Time, Order, Vec<Piece<T>>)>,
    bytes: usize,
}

impl<T: StoredData, F> Consumer<T> for Collector<T, F>
where
    F: Fn(Time, Order, Vec<Piece<T>>, &mut Outbox) -> Result<()> + Send,
{
    fn push(&mut self, records: &mut Vec<T>, run: Run, _: &mut Outbox) -> Result<()> {
        let Placement::Pane(pane) = self.window.place(run.stamp) else {
            records.clear();
            return Ok(());
        };
        if self
            .parts
            .last()
            .is_none_or(|(of, order, _)| (*of, *order) != (pane, run.order))
        {
            self.parts.push((pane, run.order, Vec::new()));
        }
        if !records.is_empty() {
            self.bytes += weigh(records, FEW_SAMPLES);
            // A copy of the exact size, so that the slice keeps its room and no piece has slack.
            let mut own = Vec::with_capacity(records.len());
            own.append(records);
            let (.., pieces) = self.parts.last_mut().expect("one was just added");
            pieces.push(Piece {
                batch: run.stamp.batch,
                partition: run.partition,
                records: own,
            });
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.bytes
    }

    fn flush(&mut self, out: &mut Outbox) -> Result<()> {
        self.bytes = 0;
        self.parts
            .drain(..)
            .try_for_each(|(pane, order, pieces)| (self.send)(pane, order, pieces, out))
    }
}

struct EmitPieces<F, U> {
    label: Arc<str>,
    stage: usize,
    instance: usize,
    /// Whether a later window needs the records too.
    overlaps: bool,
    account: Account,
    fire: F,
    next: Feeder<U>,
}

impl<T: StoredData, U: Data, F> Emit<RowStore<PieceLayout<T>>> for EmitPieces<F, U>
where
    F: FnMut(Gathered<'_, T>, &mut Feeder<U>, &mut Outbox) -> Result<()> + Send + 'static,
{
    fn fire(
        &mut self,
        store: &mut RowStore<PieceLayout<T>>,
        end: Time,
        out: &mut Outbox,
    ) -> Result<()> {
        let weight = store.weight();
        let parts: &mut dyn Iterator<Item = Result<Vec<Piece<T>>>> = if self.overlaps {
            &mut store.parts()
        } else {
            &mut store.take_parts()
        };
        let pieces = &mut parts.flat_map(|part| {
            let failure = part.as_ref().err().cloned().map(Err);
            part.into_iter().flatten().map(Ok).chain(failure)
        });
        let gathered = Gathered {
            end,
            instance: self.instance,
            instances: out.width(self.stage),
            pieces,
            weight,
            account: &mut self.account,
        };
        guard(&self.label, || (self.fire)(gathered, &mut self.next, out))
    }

    fn finish_step(&mut self, out: &mut Outbox) -> Result<()> {
        self.next.flush(out)
    }
}
