//! Aggregates as columns of states, one state per key.
//!
//! Loops here are compiled for each function. The ring sees them through trait objects, at the
//! cost of one dynamic call per pane.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::state::{self, FEW_SAMPLES, MANY_SAMPLES};

/// A function that merges states.
///
/// Law: `reduce` is associative. It need not be commutative.
pub(crate) trait Reduce: Send + Sync + 'static {
    type State: Clone + Send + Serialize + DeserializeOwned + 'static;

    /// Whether `inverse` exists. Without it, the window keeps two stacks.
    const INVERTIBLE: bool = false;

    fn reduce(&self, older: Self::State, newer: Self::State) -> Self::State;

    /// Adds a pane's state to a total. A function may keep totals in a form of their own.
    #[inline]
    fn include(&self, total: Option<Self::State>, newest: &Self::State) -> Self::State {
        match total {
            Some(total) => self.reduce(total, newest.clone()),
            None => newest.clone(),
        }
    }

    /// Takes the oldest state out of a total. `None` means that nothing is left.
    ///
    /// Law: `inverse(reduce(a, b), a)` is exactly `b`. Float addition breaks it.
    fn inverse(&self, _total: Self::State, _oldest: Self::State) -> Option<Self::State> {
        unreachable!("called only when INVERTIBLE is set")
    }

    /// Roughly what `state` keeps on the heap.
    fn heap_bytes(state: &Self::State) -> usize {
        state::heap_bytes(state)
    }
}

/// Roughly the memory of `states`, judged by so many `samples`.
fn weigh<R: Reduce>(states: &[Option<R::State>], samples: usize) -> usize {
    let heap = |state: &Option<R::State>| state.as_ref().map_or(0, R::heap_bytes);
    size_of_val(states) + state::sampled(states, samples, heap)
}

/// Merges two states, either of which may be absent.
#[inline]
fn merge<R: Reduce>(r: &R, older: Option<R::State>, newer: Option<R::State>) -> Option<R::State> {
    match (older, newer) {
        (Some(older), Some(newer)) => Some(r.reduce(older, newer)),
        (state, None) | (None, state) => state,
    }
}

/// Makes the columns of one aggregate.
pub(crate) trait Aggregate: Send + Sync {
    fn states(self: Arc<Self>, capacity: usize) -> Box<dyn States>;
    fn decode(self: Arc<Self>, bytes: &mut &[u8]) -> Result<Box<dyn States>>;
    fn totals(self: Arc<Self>) -> Box<dyn Totals>;
}

impl<R: Reduce> Aggregate for R {
    fn states(self: Arc<Self>, capacity: usize) -> Box<dyn States> {
        Box::new(Column {
            reduce: self,
            values: Vec::with_capacity(capacity),
        })
    }

    fn decode(self: Arc<Self>, bytes: &mut &[u8]) -> Result<Box<dyn States>> {
        let values = state::decode::<Vec<Stored<R::State>>>(bytes)?;
        let values = values
            .into_iter()
            .map(|stored| stored.map(|(value,)| value))
            .collect();
        Ok(Box::new(Column {
            reduce: self,
            values,
        }))
    }

    fn totals(self: Arc<Self>) -> Box<dyn Totals> {
        Box::new(Running {
            reduce: self,
            front: vec![],
            back: vec![],
        })
    }
}

/// MessagePack writes `Some(None)` as it does `None`, so a state is stored inside a tuple.
type Stored<T> = Option<(T,)>;

/// The states of one aggregate, for the keys of one pane.
pub(crate) trait States: Any + Send {
    /// Grows to `len`, then merges each state of `from` into the one that `at` names for it.
    fn fold(&mut self, len: usize, at: &[u32], from: Box<dyn States>);
    /// Moves `part` of the states of `from` to its end.
    fn append(&mut self, from: &mut dyn States, part: Range<usize>);
    fn clear(&mut self, positions: &[u32]);
    /// Deals the states out to their `owners`, whose shares have these `sizes`.
    fn split(self: Box<Self>, owners: &[u8], sizes: &[usize]) -> Vec<Box<dyn States>>;
    fn encode(&self, bytes: &mut Vec<u8>) -> Result<()>;
    /// The size of one state in bytes, less what it keeps on the heap.
    fn width(&self) -> usize;
    /// Roughly the memory in use.
    fn weight(&self) -> usize;
}

impl dyn States {
    /// The column behind this trait object.
    pub fn column_mut<R: Reduce>(&mut self) -> &mut Column<R> {
        (self as &mut dyn Any)
            .downcast_mut()
            .expect("states meet only their own aggregate")
    }
}

/// [`States`] for the function `R`. A key that has had no value has `None`.
pub(crate) struct Column<R: Reduce> {
    pub reduce: Arc<R>,
    pub values: Vec<Option<R::State>>,
}

impl<R: Reduce> Column<R> {
    /// Lets `fold` add a value to `slot`, which is at most one past the end.
    #[inline]
    pub fn add(&mut self, slot: u32, fold: impl FnOnce(&R, Option<R::State>) -> R::State) {
        match self.values.get_mut(slot as usize) {
            Some(state) => *state = Some(fold(&self.reduce, state.take())),
            None => self.values.push(Some(fold(&self.reduce, None))),
        }
    }

    /// Like [`States::fold`], from any run of values.
    #[inline]
    pub fn fold_values(
        &mut self,
        len: usize,
        at: &[u32],
        values: impl IntoIterator<Item = Option<R::State>>,
    ) {
        self.values.resize(len, None);
        for (position, value) in at.iter().zip(values) {
            let state = &mut self.values[*position as usize];
            *state = merge(&*self.reduce, state.take(), value);
        }
    }
}

impl<R: Reduce> States for Column<R> {
    fn fold(&mut self, len: usize, at: &[u32], mut from: Box<dyn States>) {
        self.fold_values(len, at, std::mem::take(&mut from.column_mut::<R>().values));
    }

    fn append(&mut self, from: &mut dyn States, part: Range<usize>) {
        let moved = from.column_mut::<R>().values[part].iter_mut();
        self.values.extend(moved.map(Option::take));
    }

    fn clear(&mut self, positions: &[u32]) {
        positions
            .iter()
            .for_each(|position| self.values[*position as usize] = None);
    }

    fn split(self: Box<Self>, owners: &[u8], sizes: &[usize]) -> Vec<Box<dyn States>> {
        let column = |values| {
            Box::new(Self {
                reduce: self.reduce.clone(),
                values,
            }) as _
        };
        deal(self.values, owners, sizes)
            .into_iter()
            .map(column)
            .collect()
    }

    fn encode(&self, bytes: &mut Vec<u8>) -> Result<()> {
        struct Values<'a, T>(&'a [Option<T>]);
        impl<T: Serialize> Serialize for Values<'_, T> {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let stored = self
                    .0
                    .iter()
                    .map(|value| value.as_ref().map(|value| (value,)));
                serializer.collect_seq(stored)
            }
        }
        state::encode(bytes, &Values(&self.values))
    }

    fn width(&self) -> usize {
        size_of::<Option<R::State>>()
    }

    fn weight(&self) -> usize {
        weigh::<R>(&self.values, FEW_SAMPLES)
    }
}

/// Deals `items` out to their `owners`, whose shares have these `sizes`.
pub(crate) fn deal<T>(items: Vec<T>, owners: &[u8], sizes: &[usize]) -> Vec<Vec<T>> {
    let mut shares: Vec<Vec<T>> = sizes.iter().map(|size| Vec::with_capacity(*size)).collect();
    for (item, owner) in items.into_iter().zip(owners) {
        shares[*owner as usize].push(item);
    }
    shares
}

/// One aggregate over the panes in the window. Callers keep the panes, and say which slots a
/// pane's states are for.
pub(crate) trait Totals: Any + Send {
    fn needs_flips(&self) -> bool;
    /// Adds the newest pane. Every slot is below `len`.
    fn enter(&mut self, len: usize, slots: &[u32], states: &mut dyn States);
    /// Takes the oldest pane out. Without an inverse, it must have been flipped. With a commutative
    /// inverse, any pane may leave.
    fn leave(&mut self, slots: &[u32], states: Box<dyn States>);
    /// Moves `part` of one or more panes from the back stack to the front, from its end to its
    /// start. Panes come newest first.
    fn flip(&mut self, slots: &[u32], states: &mut dyn States, part: Range<usize>);
    /// Roughly the memory in use.
    fn weight(&self) -> usize;
    fn forget(&mut self, slots: &[u32]);
    /// Moves the total in each `(old, new)` slot, and shrinks to `len`.
    fn renumber(&mut self, moves: &[(u32, u32)], len: usize);
}

impl dyn Totals {
    /// The totals behind this trait object.
    pub fn running<R: Reduce>(&self) -> &Running<R> {
        (self as &dyn Any)
            .downcast_ref()
            .expect("totals meet only their own aggregate")
    }
}

/// [`Totals`] for the function `R`.
///
/// With an inverse, `back` is the total. Without, `back` covers the newer panes and `front` the
/// older ones, and each older pane holds what `front` will be once that pane has left.
pub(crate) struct Running<R: Reduce> {
    reduce: Arc<R>,
    front: Vec<Option<R::State>>,
    back: Vec<Option<R::State>>,
}

impl<R: Reduce> Running<R> {
    /// The state of `slot` over the whole window.
    #[inline]
    pub fn total(&self, slot: u32) -> Option<R::State> {
        let back = self.back[slot as usize].clone();
        if R::INVERTIBLE {
            return back;
        }
        merge(&*self.reduce, self.front[slot as usize].clone(), back)
    }

    /// The same without a copy, for a function that has an inverse.
    #[cfg(feature = "sql")]
    pub fn peek(&self, slot: u32) -> Option<&R::State> {
        debug_assert!(R::INVERTIBLE);
        self.back[slot as usize].as_ref()
    }

    fn stacks(&mut self) -> impl Iterator<Item = &mut Vec<Option<R::State>>> {
        std::iter::once(&mut self.back).chain((!R::INVERTIBLE).then_some(&mut self.front))
    }
}

impl<R: Reduce> Totals for Running<R> {
    fn needs_flips(&self) -> bool {
        !R::INVERTIBLE
    }

    fn enter(&mut self, len: usize, slots: &[u32], states: &mut dyn States) {
        self.stacks().for_each(|stack| stack.resize(len, None));
        for (slot, state) in slots.iter().zip(&states.column_mut::<R>().values) {
            if let Some(state) = state {
                let back = &mut self.back[*slot as usize];
                *back = Some(self.reduce.include(back.take(), state));
            }
        }
    }

    fn leave(&mut self, slots: &[u32], mut states: Box<dyn States>) {
        let states = std::mem::take(&mut states.column_mut::<R>().values);
        for (slot, state) in slots.iter().zip(states) {
            if !R::INVERTIBLE {
                self.front[*slot as usize] = state;
            } else if let Some(oldest) = state {
                let total = &mut self.back[*slot as usize];
                *total = total
                    .take()
                    .and_then(|total| self.reduce.inverse(total, oldest));
            }
        }
    }

    fn flip(&mut self, slots: &[u32], states: &mut dyn States, part: Range<usize>) {
        if R::INVERTIBLE {
            return;
        }
        let states = &mut states.column_mut::<R>().values[part.clone()];
        for (slot, state) in slots[part].iter().zip(states).rev() {
            let front = &mut self.front[*slot as usize];
            let own = std::mem::replace(state, front.clone());
            *front = merge(&*self.reduce, own, front.take());
            self.back[*slot as usize] = None;
        }
    }

    fn weight(&self) -> usize {
        weigh::<R>(&self.front, MANY_SAMPLES) + weigh::<R>(&self.back, MANY_SAMPLES)
    }

    fn forget(&mut self, slots: &[u32]) {
        for stack in self.stacks() {
            slots.iter().for_each(|slot| stack[*slot as usize] = None);
        }
    }

    fn renumber(&mut self, moves: &[(u32, u32)], len: usize) {
        for stack in self.stacks() {
            let mut old = std::mem::replace(stack, vec![None; len]);
            for (from, to) in moves {
                stack[*to as usize] = old[*from as usize].take();
            }
        }
    }
}
