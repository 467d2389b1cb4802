//! Whole rows over the panes in a window.

use std::collections::VecDeque;

use super::{Layout, Store};
use crate::Result;

/// A [`Store`] that keeps parts as they came.
pub(crate) struct RowStore<L: Layout> {
    panes: VecDeque<Vec<L::Part>>,
}

impl<L: Layout> RowStore<L> {
    pub fn new() -> Self {
        Self {
            panes: VecDeque::new(),
        }
    }

    /// The window's parts, oldest first.
    pub fn parts(&self) -> impl Iterator<Item = &L::Part> + Clone {
        self.panes.iter().flatten()
    }

    /// Moves the parts out. Only for windows that do not overlap.
    pub fn take_parts(&mut self) -> Vec<L::Part> {
        self.panes.iter_mut().flat_map(std::mem::take).collect()
    }
}

impl<L: Layout> Store for RowStore<L> {
    type Layout = L;

    fn enter(&mut self, _: &L, _: i64, parts: Vec<L::Part>) -> Result<()> {
        self.panes.push_back(parts);
        Ok(())
    }

    fn leave(&mut self, panes: usize) {
        self.panes.drain(..panes);
    }
}
