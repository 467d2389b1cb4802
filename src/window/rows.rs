//! Whole rows over the panes in a window.

use std::collections::VecDeque;

use super::{Layout, Parts, Store};
use crate::Result;
use crate::state::Account;

/// A [`Store`] that keeps parts as they came.
pub(crate) struct RowStore<L: Layout> {
    panes: VecDeque<Parts<L>>,
    account: Account,
}

impl<L: Layout> RowStore<L> {
    pub fn new(account: Account) -> Self {
        Self {
            panes: VecDeque::new(),
            account,
        }
    }

    /// Roughly the memory that the whole window would use.
    pub fn weight(&self) -> usize {
        self.panes.iter().map(Parts::weight).sum()
    }

    /// A copy of each of the window's parts, oldest first.
    pub fn parts(&self) -> impl Iterator<Item = Result<L::Part>>
    where
        L::Part: Clone,
    {
        self.panes.iter().enumerate().flat_map(|(position, pane)| {
            let next = self.panes.get(position + 1);
            next.inspect(|next| next.read_ahead());
            pane.read()
        })
    }

    /// Moves the parts out. Only for windows that do not overlap.
    pub fn take_parts(&mut self) -> impl Iterator<Item = Result<L::Part>> + use<L> {
        self.account.hold(0);
        let panes: Vec<_> = self.panes.iter_mut().map(Parts::take).collect();
        panes.into_iter().flat_map(Parts::drain)
    }
}

impl<L: Layout> Store for RowStore<L> {
    type Layout = L;

    fn enter(&mut self, _: &L, _: i64, parts: Parts<L>) -> Result<()> {
        self.account.hold(self.account.held() + parts.held());
        self.panes.push_back(parts);
        Ok(())
    }

    fn leave(&mut self, panes: usize) -> Result<()> {
        let freed: usize = self.panes.drain(..panes).map(|pane| pane.held()).sum();
        self.account.hold(self.account.held() - freed);
        Ok(())
    }

    fn relieve(&mut self) -> Result<()> {
        let mut newest_first = self.panes.iter_mut().rev();
        while self.account.must_spill()
            && let Some(pane) = newest_first.find(|pane| pane.held() > 0)
        {
            let segment_bytes = self.account.memory.segment_bytes();
            self.account.hold(self.account.held() - pane.held());
            pane.spill(&mut self.account.spill, segment_bytes)?;
            pane.seal();
        }
        Ok(())
    }
}
