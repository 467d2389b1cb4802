//! The panes that are still taking parts, or that wait for their turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Layout, Parts, Share};
use crate::Result;
use crate::state::{Account, Order};
use crate::time::Time;

/// A pane's parts are merged once they have grown by this much, and have doubled.
const MERGE_AFTER_BYTES: usize = 4 << 20;
/// Spilled parts that combine are merged once they have grown by this much, and fourfold. Else a
/// long pane would fill the disk with copies of its keys.
const COMPACT_AFTER_BYTES: usize = 256 << 20;
/// What a part is taken to cost beyond its contents, so that many small ones are merged too.
const PART_OVERHEAD_BYTES: usize = 4096;
/// The most segments that are spilled at one go, so that no slide waits long.
const SEGMENTS_AT_ONCE: usize = 8;
/// What stays in memory of a pane that has spilled.
const INDEX_BYTES: usize = 256;

struct OpenPane<L: Layout> {
    parts: Parts<L>,
    /// Its size after the last merge.
    merged_bytes: usize,
    /// Its weight after spilled parts were last merged too.
    compacted_bytes: usize,
}

impl<L: Layout> OpenPane<L> {
    fn bytes(&self) -> usize {
        self.parts.held() + self.parts.resident_count() * PART_OVERHEAD_BYTES
    }
}

pub(crate) struct OpenPanes<L: Layout> {
    layout: Arc<L>,
    panes: BTreeMap<Time, OpenPane<L>>,
    /// Those that have parts in memory.
    resident: BTreeSet<Time>,
    account: Account,
}

impl<L: Layout> OpenPanes<L> {
    pub fn new(layout: Arc<L>, account: Account) -> Self {
        Self {
            layout,
            panes: BTreeMap::new(),
            resident: BTreeSet::new(),
            account,
        }
    }

    /// The end of the oldest.
    pub fn first(&self) -> Option<Time> {
        self.panes.keys().next().copied()
    }

    /// Adds to the pane that ends at `pane`. Batches up to `closed` have all their parts.
    pub fn add(
        &mut self,
        pane: Time,
        order: Order,
        share: Share<L::Part>,
        closed: Time,
    ) -> Result<()> {
        let open = self.panes.entry(pane).or_insert_with(|| OpenPane {
            parts: Parts::new(&self.layout),
            merged_bytes: 0,
            compacted_bytes: 0,
        });
        let before = open.parts.held();
        open.parts.push(order, share);
        if open.bytes() >= 2 * open.merged_bytes + MERGE_AFTER_BYTES {
            let memory = &self.account.memory;
            let most = match L::COMBINES {
                true => memory.merge_bytes(),
                false => memory.segment_bytes(),
            };
            open.parts.merge(closed, most)?;
            open.merged_bytes = open.bytes();
        }
        let enough = COMPACT_AFTER_BYTES.min(8 * self.account.memory.share());
        if L::COMBINES
            && open.parts.weight() - open.parts.held() > 4 * open.compacted_bytes + enough
        {
            open.parts.compact(closed, &mut self.account)?;
            (open.merged_bytes, open.compacted_bytes) = (0, open.parts.weight());
        }
        let held = open.parts.held();
        if before == 0 && held > 0 {
            self.resident.insert(pane);
        } else if held == 0 {
            self.resident.remove(&pane);
        }
        self.account.hold(self.account.held() + held - before);
        self.relieve()
    }

    /// Takes out the oldest, if it ends by `end`.
    pub fn pop_until(&mut self, end: Time) -> Option<(Time, Parts<L>)> {
        let entry = self.panes.first_entry().filter(|it| *it.key() <= end)?;
        let (pane, OpenPane { mut parts, .. }) = entry.remove_entry();
        self.resident.remove(&pane);
        self.account.hold(self.account.held() - parts.held());
        parts.seal();
        let next = self.panes.values().next();
        next.inspect(|next| next.parts.read_ahead());
        Some((pane, parts))
    }

    /// If memory is short, spills the panes that are needed last.
    pub fn relieve(&mut self) -> Result<()> {
        while self.account.must_spill() {
            let (segment_bytes, held) = (self.account.memory.segment_bytes(), self.account.held());
            // Going well below the limit lets parts gather, and be spilled together.
            let goal = held
                - held
                    .div_ceil(2)
                    .min(SEGMENTS_AT_ONCE * segment_bytes.max(1));
            while self.account.held() > goal {
                let newest = self.resident.pop_last();
                let open = newest.and_then(|pane| self.panes.get_mut(&pane));
                let open = open.expect("what is held is in some pane");
                self.account.hold(self.account.held() - open.parts.held());
                open.parts.spill(&mut self.account.spill, segment_bytes)?;
                open.merged_bytes = 0;
            }
            self.account.pin(0, || self.panes.len() * INDEX_BYTES)?;
        }
        Ok(())
    }
}
