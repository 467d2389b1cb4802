//! When each key's two stacks flip.
//!
//! A flip costs a key's whole window. If all keys flipped together, one slide in each window's
//! length would pay for the rest. So slots form groups, and the groups take turns.

use std::ops::Range;

/// Neighbouring slots flip together, as they share cache lines.
const RUN: u32 = 16;
const MAX_GROUPS: i64 = 128;

pub(super) struct Stagger {
    panes: i64,
    /// For each group, the number of the newest pane in its front stack.
    flipped_through: Vec<i64>,
}

impl Stagger {
    /// A schedule for windows of this many `panes`.
    pub fn new(panes: i64) -> Self {
        let groups = 1 << panes.min(MAX_GROUPS).ilog2();
        Self {
            panes,
            flipped_through: vec![i64::MIN; groups],
        }
    }

    pub fn groups(&self) -> usize {
        self.flipped_through.len()
    }

    #[inline]
    pub fn group(&self, slot: u32) -> usize {
        (slot / RUN) as usize & (self.groups() - 1)
    }

    /// The `nth` slot of `group`.
    pub fn slot(&self, group: usize, nth: u32) -> u32 {
        (nth / RUN * self.groups() as u32 + group as u32) * RUN + nth % RUN
    }

    /// Where `group` lies in `slots`, which are sorted by group.
    pub fn part(&self, slots: &[u32], group: usize) -> Range<usize> {
        let start = slots.partition_point(|slot| self.group(*slot) < group);
        start..start + slots[start..].partition_point(|slot| self.group(*slot) == group)
    }

    /// Whether `pane` is still in the back stack of `group`.
    pub fn in_back(&self, group: usize, pane: i64) -> bool {
        pane > self.flipped_through[group]
    }

    /// Whether the turn of `group` comes between two panes.
    ///
    /// Turns are one window apart, which is how long a front stack takes to empty.
    pub fn turn_between(&self, group: usize, older: i64, newer: i64) -> bool {
        let phase = group as i64 * self.panes / self.groups() as i64;
        (older + phase).div_euclid(self.panes) != (newer + phase).div_euclid(self.panes)
    }

    pub fn flipped(&mut self, group: usize, newest_pane: i64) {
        self.flipped_through[group] = newest_pane;
    }
}
