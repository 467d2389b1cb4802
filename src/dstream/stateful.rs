//! The stage that keeps a state for each key from batch to batch.
//!
//! It stores the records of open batches as a ring does, and each step's changes of state in one
//! pane that never expires, which snapshots compact.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chain::{Feeder, Readers, Run};
use super::gather::{Piece, PieceLayout, by_key, concatenate, deal_by_key};
use super::group::group;
use super::state_table::{Change, StateTable};
use super::stream::Call;
use super::{DStream, Data, KeyData, StoredData};
use crate::Result;
use crate::engine::{Definition, Operator, Outbox, Parcel, Seat, StageNode, StateFormat};
use crate::error::guard;
use crate::state::{self, Account, Label, Order, Spill};
use crate::time::{DAWN, NEVER, Time, Window};
use crate::window::{Frontier, Layout, OpenPanes, Share};

/// What one instance does with its keys' states.
pub(super) trait Logic<K, V>: Send + 'static {
    type State: StoredData;

    /// Whether it reads [`StateTable::oldest`].
    fn tracks_age(&self) -> bool {
        false
    }

    /// The states that a job without a checkpoint starts from, those of other instances too.
    fn initial_states(&self) -> Vec<(K, Self::State)> {
        Vec::new()
    }

    /// Takes one batch, and sends `run` even if it is empty.
    fn batch(
        &mut self,
        table: &mut StateTable<K, Self::State>,
        pairs: Vec<(K, V)>,
        run: Run,
        out: &mut Outbox,
    ) -> Result<()>;

    /// When it needs a batch even without records. [`DAWN`] means at once. Once the input has
    /// `ended`, it must come to need none.
    fn due(&self, table: &StateTable<K, Self::State>, ended: bool) -> Option<Time>;

    fn flush(&mut self, out: &mut Outbox) -> Result<()>;
}

impl<K: KeyData, V: StoredData> DStream<(K, V)> {
    /// Adds a stage whose instances each run what `make` makes.
    pub(super) fn stateful<U: Data, L: Logic<K, V>>(
        &self,
        call: Call,
        make: impl Fn(Feeder<U>) -> L + Send + Sync + 'static,
    ) -> DStream<U> {
        let (readers, batches, is_fired) = (Readers::new(), self.each_batch(), self.is_fired());
        let next = readers.clone();
        let operator = move |seat: &Seat| -> Box<dyn Operator> {
            let logic = make(next.stage_feeder());
            Box::new(Stateful {
                label: call.label(),
                stage: seat.stage,
                instance: seat.instance,
                batches,
                closed: seat.closed,
                empty_after: Some(seat.fire_empty_after).filter(|time| !is_fired && *time != NEVER),
                ended: false,
                has_begun: false,
                open: OpenPanes::new(Arc::new(layout()), seat.account()),
                batch_account: seat.account(),
                table_account: seat.account(),
                table: StateTable::new(logic.tracks_age()),
                logic,
            })
        };
        let mut builder = self.builder.lock();
        let stage = builder.graph.add_stage(StageNode {
            name: String::new(),
            parallelism: None,
            inputs: self.origins.clone(),
            slide: self.slide,
            one_slide_a_step: false,
            stays_with_next: false,
            definition: Definition::from([("window".to_owned(), batches.describe())]),
            state: Arc::new(Format::<K, V, L::State>(PhantomData)),
            operator: Arc::new(operator),
        });
        builder.enrol(stage, call);
        self.collect_pieces(batches, move |pane, order, pieces, out| {
            let label = Label {
                pane,
                order,
                expires: pane,
                replaces: false,
            };
            if out.is_remote(stage) {
                let records = Segment::<K, V, L::State>::Records(pieces);
                return out.ship(stage, label, |count| encode_shares(records, count));
            }
            out.keep(stage, label, || Stored::<_, ()>::Records(&pieces).encode())?;
            let bytes = layout().bytes(&pieces) + size_of::<Label>();
            let (weight, instances) = (layout().weight(&pieces), out.width(stage));
            out.batch_weight += weight;
            let spill = out.overflow(|| weight);
            let parcels = Delivery::<K, V, L::State>::records(&label, pieces, instances, spill)?;
            out.send(stage, parcels, bytes);
            Ok(())
        });
        self.behind(stage, readers, self.slide)
    }
}

/// A segment. It is written from borrowed values, and read into owned ones.
#[derive(Serialize, Deserialize)]
enum Stored<R, C> {
    Records(R),
    Changes(C),
}

impl<R: Serialize, C: Serialize> Stored<R, C> {
    fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        state::encode(&mut bytes, self).map(|()| bytes)
    }
}

type Pieces<K, V> = Vec<Piece<(K, V)>>;
type Segment<K, V, S> = Stored<Pieces<K, V>, Vec<Change<K, S>>>;

fn encode_shares<K: KeyData, V: StoredData, S: StoredData>(
    segment: Segment<K, V, S>,
    instances: usize,
) -> Result<Vec<Vec<u8>>> {
    let shares: Vec<Segment<K, V, S>> = match segment {
        Stored::Records(pieces) => {
            (by_key(pieces, instances)?.into_iter().map(Stored::Records)).collect()
        }
        Stored::Changes(changes) => (deal_by_key(changes, instances)?
            .into_iter()
            .map(Stored::Changes))
        .collect(),
    };
    shares.iter().map(Stored::encode).collect()
}

fn layout<K: KeyData, V>() -> PieceLayout<(K, V)> {
    PieceLayout(by_key)
}

enum Delivery<K, V, S> {
    Records(Time, Order, Share<Pieces<K, V>>),
    Changes(Vec<Change<K, S>>),
}

impl<K: KeyData, V: StoredData, S: StoredData> Delivery<K, V, S> {
    /// Every instance gets a share, even an empty one, so that all run the batch.
    fn records(
        label: &Label,
        pieces: Pieces<K, V>,
        instances: usize,
        spill: Option<&mut Spill>,
    ) -> Result<Vec<Parcel>> {
        let parcel = |share| Box::new(Self::Records(label.pane, label.order, share)) as _;
        let shares = Share::deal(&layout(), pieces, instances, spill)?;
        Ok(shares.into_iter().map(parcel).collect())
    }
}

struct Format<K, V, S>(PhantomData<fn(K, V, S)>);

impl<K: KeyData, V: StoredData, S: StoredData> Format<K, V, S> {
    /// Only changes are compacted: a batch's records expire as soon as they could be merged.
    fn changes(mut bytes: &[u8]) -> Result<Vec<Change<K, S>>> {
        match state::decode::<Segment<K, V, S>>(&mut bytes)? {
            Stored::Changes(changes) => Ok(changes),
            Stored::Records(_) => unreachable!("the records of a closed batch have expired"),
        }
    }
}

impl<K: KeyData, V: StoredData, S: StoredData> StateFormat for Format<K, V, S> {
    fn load(&self, label: &Label, mut bytes: &[u8], instances: usize) -> Result<Vec<Parcel>> {
        match state::decode::<Segment<K, V, S>>(&mut bytes)? {
            Stored::Records(pieces) => Delivery::<K, V, S>::records(label, pieces, instances, None),
            Stored::Changes(changes) => {
                let parcel = |share| Box::new(Delivery::<K, V, S>::Changes(share)) as _;
                Ok(deal_by_key(changes, instances)?
                    .into_iter()
                    .map(parcel)
                    .collect())
            }
        }
    }

    fn merge(&self, segments: &[&[u8]], from_start: bool) -> Result<Vec<u8>> {
        let all = segments.iter().map(|bytes| Self::changes(bytes));
        let all: Vec<_> = all.collect::<Result<_>>()?;
        let latest = group(all.into_iter().flatten(), |latest, state| *latest = state);
        let needed: Vec<Change<K, S>> = latest
            .filter(|(_, state)| !from_start || state.is_some())
            .collect();
        Stored::<(), _>::Changes(needed).encode()
    }

    fn split(&self, mut bytes: &[u8], instances: usize) -> Result<Vec<Vec<u8>>> {
        encode_shares::<K, V, S>(state::decode(&mut bytes)?, instances)
    }
}

struct Stateful<K: KeyData, V: StoredData, L: Logic<K, V>> {
    label: Arc<str>,
    stage: usize,
    instance: usize,
    batches: Window,
    closed: Time,
    /// Every batch after this runs, even if empty.
    empty_after: Option<Time>,
    ended: bool,
    /// Whether this run or an earlier one has had a batch, and so has taken the initial states.
    has_begun: bool,
    open: OpenPanes<PieceLayout<(K, V)>>,
    batch_account: Account,
    table: StateTable<K, L::State>,
    table_account: Account,
    logic: L,
}

impl<K: KeyData, V: StoredData, L: Logic<K, V>> Stateful<K, V, L> {
    fn run(&mut self, time: Time, out: &mut Outbox) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            let mut shares = deal_by_key(self.logic.initial_states(), out.width(self.stage))?;
            for (key, initial) in shares.swap_remove(self.instance) {
                let slot = self.table.slot(key);
                self.table
                    .visit(slot, time - self.batches.slide(), |_, state| {
                        *state = Some(initial)
                    });
            }
        }
        let parts = self.open.pop_until(time).into_iter();
        let parts = parts.flat_map(|(_, parts)| parts.drain());
        let parts = (self.batch_account).gather(parts, |pieces| layout().weight(pieces))?;
        let pairs = concatenate(parts.into_iter().flatten());
        let run = Run::fired(time, self.instance);
        guard(&self.label, || {
            self.logic.batch(&mut self.table, pairs, run, out)
        })?;
        self.pin()
    }

    /// Fails if the states have filled memory.
    fn pin(&mut self) -> Result<()> {
        (self.table_account).pin(self.table.len(), || self.table.weight())
    }

    /// Stores what changed. The first segment is stored even if empty, to say that it has begun.
    fn save(&mut self, is_first: bool, out: &mut Outbox) -> Result<()> {
        let changes = self.table.changes();
        if is_first || !changes.is_empty() {
            let order = Order {
                batch: self.closed,
                ..Order::ANY
            };
            let label = Label {
                pane: DAWN,
                order,
                expires: NEVER,
                replaces: false,
            };
            out.keep(self.stage, label, || {
                Stored::<(), _>::Changes(changes).encode()
            })?;
        }
        self.table.settle();
        Ok(())
    }
}

impl<K: KeyData, V: StoredData, L: Logic<K, V>> Operator for Stateful<K, V, L> {
    fn key_count(&self) -> usize {
        self.table.len()
    }

    fn take(&mut self, parcel: Parcel) -> Result<()> {
        let delivery = parcel.downcast::<Delivery<K, V, L::State>>();
        match *delivery.expect("a stage is sent only what it takes") {
            Delivery::Records(batch, order, share) => self.open.add(batch, order, share, DAWN),
            Delivery::Changes(changes) => {
                self.has_begun = true;
                self.table.restore(changes);
                self.pin()
            }
        }
    }

    fn close(&mut self, frontier: Frontier, out: &mut Outbox) -> Result<()> {
        let had_begun = self.has_begun;
        self.ended = frontier.ended;
        while let Some(time) = self.next_due().filter(|time| *time <= frontier.closed) {
            self.run(time, out)?;
            self.closed = time;
        }
        self.closed = self.closed.max(frontier.closed);
        self.save(self.has_begun && !had_begun, out)?;
        self.open.relieve()?;
        self.logic.flush(out)
    }

    fn next_due(&self) -> Option<Time> {
        let filled = self.open.first();
        let ended = self.ended && filled.is_none();
        let empty = self.empty_after.filter(|_| !ended).map(|time| time + 1);
        let due = [filled, empty, self.logic.due(&self.table, ended)]
            .into_iter()
            .flatten()
            .min()?;
        Some(self.batches.end_from(due.max(self.closed + 1)))
    }
}
