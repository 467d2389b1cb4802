//! When panes enter and leave a window, and when it fires.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{OpenPanes, Parts, Share};
use crate::Result;
use crate::state::{Account, Order};
use crate::time::{DAWN, NEVER, Time, Window};

/// An unbounded window that has had no row for this many slides counts as a run of empty ones.
/// One record dated 1970 would otherwise have it fire for every slide since.
const IDLE_SLIDES: i64 = 3600;

/// How the parts that make up a pane are merged, shuffled and stored.
pub(crate) trait Layout: Send + Sync + 'static {
    type Part: Send + 'static;

    /// Whether merging combines the rows of a key, rather than only joining parts end to end.
    const COMBINES: bool = false;

    /// Roughly the size of `part`, by which the shuffle is paced.
    fn bytes(&self, part: &Self::Part) -> usize;
    /// Roughly the memory that `part` uses, with all that its values keep on the heap.
    fn weight(&self, part: &Self::Part) -> usize {
        self.bytes(part)
    }
    /// Joins parts of one pane, which come in order.
    fn merge(&self, parts: Vec<Self::Part>) -> Result<Self::Part>;
    /// Makes one share, perhaps empty, for each of several `instances`.
    fn split(&self, _part: Self::Part, _instances: usize) -> Result<Vec<Self::Part>> {
        unreachable!("a stage whose parts have no key has one instance")
    }
    /// The same for any number.
    fn shares(&self, part: Self::Part, instances: usize) -> Result<Vec<Self::Part>> {
        match instances {
            1 => Ok(vec![part]),
            _ => self.split(part, instances),
        }
    }
    fn encode(&self, part: &Self::Part) -> Result<Vec<u8>>;
    fn decode(&self, bytes: &[u8]) -> Result<Self::Part>;
}

type PartOf<S> = <<S as Store>::Layout as Layout>::Part;

/// What is in a window.
pub(crate) trait Store: Send + Sized + 'static {
    type Layout: Layout;

    /// Adds the newest pane.
    fn enter(
        &mut self,
        layout: &Self::Layout,
        number: i64,
        parts: Parts<Self::Layout>,
    ) -> Result<()>;
    /// Takes the oldest `panes` out.
    fn leave(&mut self, panes: usize) -> Result<()>;
    /// Spills panes, if memory is short.
    fn relieve(&mut self) -> Result<()>;
    /// In an unbounded window, forgets the groups that have expired by `end`, and says whether any
    /// that may yet expire are left.
    fn expire(&mut self, _end: Time) -> bool {
        false
    }
    /// Ends a slide.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }
    /// How many keys it holds, if it has keys.
    fn key_count(&self) -> usize {
        0
    }
}

/// Which windows fire although they hold nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Firing {
    /// The first of each run, and all that end after the given time.
    EmptyAfter(Time),
    /// None. For a stage that only gathers what the one before it fired.
    NeverEmpty,
}

/// How far a step takes time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Frontier {
    /// Every batch up to here has all its records.
    pub closed: Time,
    /// Whether the input has ended, so that nothing fires after the last window with a row.
    pub ended: bool,
}

/// The panes of one instance of a window operator.
pub(crate) struct Ring<S: Store> {
    window: Window,
    firing: Firing,
    layout: Arc<S::Layout>,
    store: S,
    open: OpenPanes<S::Layout>,
    /// The ends of the panes in `store`, oldest first.
    entered: VecDeque<Time>,
    /// Whether an unbounded window has groups that will expire.
    is_expiring: bool,
    frontier: Frontier,
}

impl<S: Store> Ring<S> {
    /// A ring in which every window up to `closed` has fired. `account` is for its open panes.
    pub fn new(
        window: Window,
        firing: Firing,
        layout: Arc<S::Layout>,
        store: S,
        closed: Time,
        account: Account,
    ) -> Self {
        let frontier = Frontier {
            closed,
            ended: false,
        };
        Self {
            window,
            firing,
            open: OpenPanes::new(layout.clone(), account),
            layout,
            store,
            entered: VecDeque::new(),
            is_expiring: false,
            frontier,
        }
    }

    /// Adds a part to the pane that ends at `pane`. Even an empty part makes the pane exist.
    pub fn add(&mut self, pane: Time, order: Order, share: Share<PartOf<S>>) -> Result<()> {
        // The store goes first, as its panes are mostly needed later than an open one.
        self.store.relieve()?;
        self.open.add(pane, order, share, self.frontier.closed)
    }

    pub fn key_count(&self) -> usize {
        self.store.key_count()
    }

    /// The end of the next window to fire, if no more parts come.
    pub fn next_due(&self) -> Option<Time> {
        let next = self.window.end_from(self.frontier.closed + 1);
        let holds_a_pane = self
            .entered
            .back()
            .is_some_and(|pane| *pane > self.window.start(next));
        let filled = self
            .open
            .first()
            .map(|pane| self.window.end_from(pane).max(next));
        let is_stale = |pane: &Time| (next - pane) / self.window.slide() > IDLE_SLIDES;
        let is_idle = self.window.is_unbounded()
            && self.window.start(next) == DAWN
            && self.entered.back().is_some_and(is_stale);
        if (holds_a_pane && !is_idle) || self.is_expiring {
            // When no more rows can come, a window that only accumulates has nothing new until its end.
            let end = self.window.end(next);
            return match filled {
                _ if !(self.frontier.ended && self.window.accumulates()) => Some(next),
                None if !self.window.has_a_last_word() => None,
                Some(filled) if filled <= end => Some(next),
                _ => Some(end),
            };
        }
        let empty = match self.firing {
            Firing::NeverEmpty => None,
            Firing::EmptyAfter(_) if self.frontier.ended && filled.is_none() => None,
            Firing::EmptyAfter(_) if !self.entered.is_empty() && !is_idle => Some(next),
            Firing::EmptyAfter(NEVER) => None,
            Firing::EmptyAfter(time) => Some(self.window.end_from(time + 1).max(next)),
        };
        filled.into_iter().chain(empty).min()
    }

    /// Moves to `frontier`, and calls `fire` with the store and the end of each window on the way.
    pub fn advance(
        &mut self,
        frontier: Frontier,
        mut fire: impl FnMut(&mut S, Time) -> Result<()>,
    ) -> Result<()> {
        self.frontier.ended = frontier.ended;
        self.restore_panes()?;
        while let Some(end) = self.next_due().filter(|end| *end <= frontier.closed) {
            self.slide_to(end)?;
            self.frontier.closed = end;
            fire(&mut self.store, end)?;
        }
        self.frontier.closed = self.frontier.closed.max(frontier.closed);
        self.store.relieve()?;
        self.open.relieve()
    }

    /// Enters the panes of the last window that fired. They are open only after a restart.
    fn restore_panes(&mut self) -> Result<()> {
        let fired = self.window.end_until(self.frontier.closed);
        if self.open.first().is_some_and(|pane| pane <= fired) {
            self.slide_to(fired)?;
        }
        Ok(())
    }

    fn slide_to(&mut self, end: Time) -> Result<()> {
        let leaving = self
            .entered
            .partition_point(|pane| *pane <= self.window.start(end));
        self.entered.drain(..leaving);
        if !self.window.is_unbounded() {
            self.store.leave(leaving)?;
        }
        while let Some((pane, parts)) = self.open.pop_until(end) {
            self.store.relieve()?;
            self.open.relieve()?;
            self.store
                .enter(&self.layout, self.window.pane_number(pane), parts)?;
            self.entered.push_back(pane);
        }
        if self.window.is_unbounded() {
            self.entered.drain(..self.entered.len().saturating_sub(1));
            self.is_expiring = self.store.expire(end);
        }
        self.store.settle()
    }
}
