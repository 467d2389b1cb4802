//! Puts a ring behind a shuffle. Both front ends build their stages this way.

use std::sync::Arc;

use super::{Definition, Graph, Operator, Outbox, Parcel, Seat, StageNode, StateFormat, Upstream};
use crate::Result;
use crate::state::{Label, Order, Spill};
use crate::time::{Placement, Stamp, Time, Window};
use crate::window::{Firing, Frontier, Layout, Ring, Share, Store};

/// What a stage does with each window.
pub(crate) trait Emit<S>: Send + 'static {
    /// Reads the window that ends at `end`.
    fn fire(&mut self, store: &mut S, end: Time, out: &mut Outbox) -> Result<()>;

    /// Ends a step, after any number of windows.
    fn finish_step(&mut self, _out: &mut Outbox) -> Result<()> {
        Ok(())
    }

    /// Takes back a segment that [`Emit::finish_step`] kept, with a label that `replaces`.
    fn restore(&mut self, _label: &Label, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Describes a stage that is a ring.
pub(crate) struct WindowStage<L> {
    pub name: String,
    pub parallelism: Option<usize>,
    pub inputs: Vec<Upstream>,
    pub window: Window,
    /// Whether it only gathers the windows that earlier stages fired, and adds no empty ones.
    pub gathers: bool,
    pub definition: Definition,
    pub layout: Arc<L>,
}

impl<L: Layout> WindowStage<L> {
    /// Adds the stage to `graph`. `build` makes the store and the emitter of each instance.
    pub fn add<S: Store<Layout = L>, E: Emit<S>>(
        self,
        graph: &mut Graph,
        build: impl Fn(&Seat) -> (S, E) + Send + Sync + 'static,
    ) -> Inlet<L> {
        let Self {
            name,
            parallelism,
            inputs,
            window,
            gathers,
            mut definition,
            layout,
        } = self;
        definition.insert("window".to_owned(), window.describe());
        let ring_layout = layout.clone();
        let operator = move |seat: &Seat| -> Box<dyn Operator> {
            let (store, emit) = build(seat);
            let firing = if gathers {
                Firing::NeverEmpty
            } else {
                Firing::EmptyAfter(seat.fire_empty_after)
            };
            let (layout, account) = (ring_layout.clone(), seat.account());
            let ring = Ring::new(window, firing, layout, store, seat.closed, account);
            Box::new(RingOperator {
                ring,
                emit,
                last_fired: None,
            })
        };
        let stage = graph.add_stage(StageNode {
            name,
            parallelism,
            inputs,
            slide: window.slide(),
            one_slide_a_step: false,
            stays_with_next: false,
            definition,
            state: Arc::new(StoredParts(layout.clone(), window)),
            operator: Arc::new(operator),
        });
        Inlet {
            stage,
            window,
            gathers,
            layout,
        }
    }
}

/// The sending side of a ring's shuffle.
pub(crate) struct Inlet<L> {
    pub stage: usize,
    window: Window,
    gathers: bool,
    pub layout: Arc<L>,
}

impl<L> Clone for Inlet<L> {
    fn clone(&self) -> Self {
        Self {
            layout: self.layout.clone(),
            ..*self
        }
    }
}

impl<L: Layout> Inlet<L> {
    /// The pane for rows with this stamp, if they have one.
    pub fn pane(&self, stamp: Stamp) -> Option<Time> {
        match self.window.place(stamp) {
            Placement::Pane(pane) => Some(pane),
            Placement::Late(_) | Placement::Gap => None,
        }
    }

    /// Sends a part of `pane` to the instances that own its keys, and to the journal.
    ///
    /// Every instance gets a share, even an empty one, so that all fire the same windows.
    pub fn send(&self, pane: Time, order: Order, part: L::Part, out: &mut Outbox) -> Result<()> {
        let expiry = self.window.expiry(pane);
        // Panes that leave together are stored as one, so that snapshots merge them.
        let (stored_pane, order) = match self.window.accumulates() {
            true => (
                expiry,
                Order {
                    batch: pane,
                    ..order
                },
            ),
            false => (pane, order),
        };
        let last_window = self.window.end_until(expiry - 1);
        let expires = if self.gathers { last_window } else { expiry };
        let label = Label {
            pane: stored_pane,
            order,
            expires,
            replaces: false,
        };
        if out.is_remote(self.stage) {
            return out.ship(self.stage, label, |count| {
                encode_shares(&*self.layout, part, count)
            });
        }
        // After its last window, a pane matters only in that an empty window is due to follow.
        let is_spent = last_window <= out.closed(self.stage);
        let encode = || {
            if is_spent {
                Ok(Vec::new())
            } else {
                self.layout.encode(&part)
            }
        };
        out.keep(self.stage, label, encode)?;
        let bytes = self.layout.bytes(&part) + size_of::<Label>();
        let instances = out.width(self.stage);
        if self.window.is_each_batch() && !L::COMBINES {
            out.batch_weight += self.layout.weight(&part);
        }
        let spill = out.overflow(|| self.layout.weight(&part));
        let parcels = parcels(&*self.layout, pane, order, part, instances, spill)?;
        out.send(self.stage, parcels, bytes);
        Ok(())
    }
}

/// The parcels that a [`RingOperator`] takes.
enum Delivery<P> {
    Part(Time, Order, Share<P>),
    EmitterState(Label, Vec<u8>),
}

fn encode_shares<L: Layout>(layout: &L, part: L::Part, instances: usize) -> Result<Vec<Vec<u8>>> {
    let shares = layout.shares(part, instances)?;
    shares.iter().map(|share| layout.encode(share)).collect()
}

fn parcels<L: Layout>(
    layout: &L,
    pane: Time,
    order: Order,
    part: L::Part,
    instances: usize,
    spill: Option<&mut Spill>,
) -> Result<Vec<Parcel>> {
    let parcel = |share| Box::new(Delivery::Part(pane, order, share)) as _;
    let shares = Share::deal(layout, part, instances, spill)?;
    Ok(shares.into_iter().map(parcel).collect())
}

/// A ring's state is the parts that were sent to it, so loading it is sending them again.
struct StoredParts<L>(Arc<L>, Window);

impl<L: Layout> StoredParts<L> {
    fn part(&self, bytes: &[u8]) -> Result<L::Part> {
        if bytes.is_empty() {
            self.0.merge(Vec::new())
        } else {
            self.0.decode(bytes)
        }
    }
}

impl<L: Layout> StateFormat for StoredParts<L> {
    fn load(&self, label: &Label, bytes: &[u8], instances: usize) -> Result<Vec<Parcel>> {
        if label.replaces {
            let copy = |_| Box::new(Delivery::<L::Part>::EmitterState(*label, bytes.to_vec())) as _;
            return Ok((0..instances).map(copy).collect());
        }
        let pane = if self.1.accumulates() {
            label.order.batch
        } else {
            label.pane
        };
        let part = self.part(bytes)?;
        parcels(&*self.0, pane, label.order, part, instances, None)
    }

    fn merge(&self, segments: &[&[u8]], _from_start: bool) -> Result<Vec<u8>> {
        let parts = segments
            .iter()
            .map(|bytes| self.part(bytes))
            .collect::<Result<_>>()?;
        self.0.encode(&self.0.merge(parts)?)
    }

    fn combines(&self) -> bool {
        L::COMBINES
    }

    fn split(&self, bytes: &[u8], instances: usize) -> Result<Vec<Vec<u8>>> {
        match bytes {
            [] => Ok(vec![Vec::new(); instances]),
            _ => encode_shares(&*self.0, self.0.decode(bytes)?, instances),
        }
    }
}

struct RingOperator<S: Store, E> {
    ring: Ring<S>,
    emit: E,
    last_fired: Option<Time>,
}

impl<S: Store, E: Emit<S>> Operator for RingOperator<S, E> {
    fn take(&mut self, parcel: Parcel) -> Result<()> {
        let delivery = parcel.downcast::<Delivery<<S::Layout as Layout>::Part>>();
        match *delivery.expect("an inlet sends only what its ring takes") {
            Delivery::Part(pane, order, part) => self.ring.add(pane, order, part),
            Delivery::EmitterState(label, bytes) => self.emit.restore(&label, &bytes),
        }
    }

    fn close(&mut self, frontier: Frontier, out: &mut Outbox) -> Result<()> {
        self.ring.advance(frontier, |store, end| {
            self.emit.fire(store, *self.last_fired.insert(end), out)
        })?;
        self.emit.finish_step(out)
    }

    fn next_due(&self) -> Option<Time> {
        self.ring.next_due()
    }

    fn last_fired(&self) -> Option<Time> {
        self.last_fired
    }

    fn key_count(&self) -> usize {
        self.ring.key_count()
    }
}
