//! The panes that a keyed store has to take out of its totals again, in memory or spilled.
//!
//! Neighbouring panes spill together, as one strip for each flip group. So a flip reads and writes
//! only its own share of the window, and small panes still make segments that are worth writing.

use std::collections::VecDeque;
use std::sync::Arc;

use super::stagger::Stagger;
use super::{Aggregate, States, Totals};
use crate::Result;
use crate::state::{Account, Spill, Spilled};

/// What a pane is taken to use beyond its contents.
const PANE_BYTES: usize = 256;
/// How far a flip's reading from disk runs ahead of need.
const STRIPS_AHEAD: usize = 16;

/// Slots, and their states in one column for each aggregate.
pub(super) struct Pane {
    /// Sorted by flip group.
    pub slots: Vec<u32>,
    pub columns: Vec<Box<dyn States>>,
}

impl Pane {
    fn empty(aggregates: &[Arc<dyn Aggregate>], capacity: usize) -> Self {
        let states = |aggregate: &Arc<dyn Aggregate>| aggregate.clone().states(capacity);
        Self {
            slots: Vec::with_capacity(capacity),
            columns: aggregates.iter().map(states).collect(),
        }
    }

    fn weight(&self) -> usize {
        let columns = self.columns.iter().map(|column| column.weight());
        PANE_BYTES + size_of_val(&self.slots[..]) + columns.sum::<usize>()
    }

    fn append(&mut self, from: &mut Self, part: std::ops::Range<usize>) {
        if part.is_empty() {
            return;
        }
        self.slots.extend_from_slice(&from.slots[part.clone()]);
        for (column, from) in self.columns.iter_mut().zip(&mut from.columns) {
            column.append(&mut **from, part.clone());
        }
    }

    fn flip(&mut self, totals: &mut [Box<dyn Totals>], part: std::ops::Range<usize>) {
        if part.is_empty() {
            return;
        }
        for (totals, column) in totals.iter_mut().zip(&mut self.columns) {
            totals.flip(&self.slots, &mut **column, part.clone());
        }
    }
}

/// One flip group's share of each of a block's panes, one after another.
struct Strip {
    lengths: Vec<u32>,
    shares: Pane,
}

impl Strip {
    fn write(&self, spill: &mut Spill) -> Result<Spilled> {
        let numbers = self.lengths.iter().chain(&self.shares.slots);
        let mut bytes = Vec::with_capacity(self.shares.weight());
        numbers.for_each(|number| bytes.extend_from_slice(&number.to_le_bytes()));
        for column in &self.shares.columns {
            column.encode(&mut bytes)?;
        }
        spill.write(&bytes)
    }

    fn read(spilled: &Spilled, panes: usize, aggregates: &[Arc<dyn Aggregate>]) -> Result<Self> {
        let bytes = spilled.read()?;
        let mut rest = &bytes[..];
        let mut numbers = |count: usize| -> Vec<u32> {
            let words;
            (words, rest) = rest.split_at(count * size_of::<u32>());
            let words = words.as_chunks().0.iter();
            words.map(|word| u32::from_le_bytes(*word)).collect()
        };
        let lengths = numbers(panes);
        let slots = numbers(lengths.iter().map(|length| *length as usize).sum());
        let columns = aggregates.iter().map(|it| it.clone().decode(&mut rest));
        let columns = columns.collect::<Result<_>>()?;
        Ok(Self {
            lengths,
            shares: Pane { slots, columns },
        })
    }
}

/// Spilled panes.
struct Block {
    /// How many keys each has.
    sizes: Vec<u32>,
    /// By flip group, unless it has no key here.
    strips: Vec<Option<Spilled>>,
}

pub(super) struct History {
    aggregates: Vec<Arc<dyn Aggregate>>,
    /// Of all panes, oldest first.
    numbers: VecDeque<i64>,
    /// The oldest panes, which have been read back.
    leaving: VecDeque<Pane>,
    blocks: VecDeque<Block>,
    /// The newest panes, or all of them if none has spilled, each with its weight.
    recent: VecDeque<(Pane, usize)>,
    pub account: Account,
}

impl History {
    pub fn new(aggregates: Vec<Arc<dyn Aggregate>>, account: Account) -> Self {
        Self {
            aggregates,
            numbers: VecDeque::new(),
            leaving: VecDeque::new(),
            blocks: VecDeque::new(),
            recent: VecDeque::new(),
            account,
        }
    }

    pub fn numbers(&self) -> &VecDeque<i64> {
        &self.numbers
    }

    pub fn push(&mut self, number: i64, pane: Pane) {
        let weight = pane.weight();
        self.account.hold(self.account.held() + weight);
        self.numbers.push_back(number);
        self.recent.push_back((pane, weight));
    }

    /// Takes the oldest pane out.
    pub fn pop(&mut self) -> Result<Pane> {
        self.numbers.pop_front();
        if self.leaving.is_empty()
            && let Some(block) = self.blocks.pop_front()
        {
            self.leaving = self.load(block)?;
            let next = self.blocks.iter().take(1).flat_map(|next| &next.strips);
            next.flatten().for_each(Spilled::read_ahead);
        }
        Ok(self
            .leaving
            .pop_front()
            .unwrap_or_else(|| self.pop_recent()))
    }

    fn pop_recent(&mut self) -> Pane {
        let oldest = self.recent.pop_front();
        let (pane, weight) = oldest.expect("a pane leaves only after it entered");
        self.account.hold(self.account.held() - weight);
        pane
    }

    fn load(&self, Block { sizes, strips }: Block) -> Result<VecDeque<Pane>> {
        let empty = |size: &u32| Pane::empty(&self.aggregates, *size as usize);
        let mut panes: VecDeque<_> = sizes.iter().map(empty).collect();
        for spilled in strips.into_iter().flatten() {
            let mut strip = Strip::read(&spilled, sizes.len(), &self.aggregates)?;
            let mut start = 0;
            for (pane, length) in panes.iter_mut().zip(strip.lengths) {
                pane.append(&mut strip.shares, start..start + length as usize);
                start += length as usize;
            }
        }
        Ok(panes)
    }

    /// Moves one group of every pane from the back stack to the front.
    pub fn flip(
        &mut self,
        stagger: &Stagger,
        group: usize,
        totals: &mut [Box<dyn Totals>],
    ) -> Result<()> {
        for (pane, _) in self.recent.iter_mut().rev() {
            pane.flip(totals, stagger.part(&pane.slots, group));
        }
        self.rewrite(group, |shares| shares.flip(totals, 0..shares.slots.len()))?;
        for pane in self.leaving.iter_mut().rev() {
            pane.flip(totals, stagger.part(&pane.slots, group));
        }
        Ok(())
    }

    /// Gives every key its slot among `new_slots`, which must be in the same flip group.
    pub fn renumber(&mut self, stagger: &Stagger, new_slots: &[u32]) -> Result<()> {
        let renumber = |pane: &mut Pane| {
            let slots = pane.slots.iter_mut();
            slots.for_each(|slot| *slot = new_slots[*slot as usize]);
        };
        let recent = self.recent.iter_mut().map(|(pane, _)| pane);
        self.leaving.iter_mut().chain(recent).for_each(renumber);
        (0..stagger.groups()).try_for_each(|group| self.rewrite(group, renumber))
    }

    /// Lets `change` at each strip of `group`, newest first.
    fn rewrite(&mut self, group: usize, mut change: impl FnMut(&mut Pane)) -> Result<()> {
        for position in (0..self.blocks.len()).rev() {
            let ahead = position.checked_sub(STRIPS_AHEAD);
            let ahead = ahead.and_then(|ahead| self.blocks[ahead].strips[group].as_ref());
            ahead.inspect(|ahead| ahead.read_ahead());
            let Block { sizes, strips } = &mut self.blocks[position];
            if let Some(spilled) = &mut strips[group] {
                let mut strip = Strip::read(spilled, sizes.len(), &self.aggregates)?;
                change(&mut strip.shares);
                *spilled = strip.write(&mut self.account.spill)?;
            }
        }
        Ok(())
    }

    /// If memory is short, spills the oldest of the recent panes.
    pub fn relieve(&mut self, stagger: &Stagger) -> Result<()> {
        // The only pane of a tumbling window is about to leave.
        while self.numbers.len() > 1 && self.account.must_spill() {
            let mut room = self.account.memory.segment_bytes();
            let fits = |(_, weight): &&(Pane, usize)| {
                room.checked_sub(*weight).map(|rest| room = rest).is_some()
            };
            let count = self.recent.iter().take_while(fits).count().max(1);
            let mut panes: Vec<_> = (0..count).map(|_| self.pop_recent()).collect();
            let mut strips = Vec::with_capacity(stagger.groups());
            for group in 0..stagger.groups() {
                let parts = panes.iter().map(|pane| stagger.part(&pane.slots, group));
                let parts: Vec<_> = parts.collect();
                let size = parts.iter().map(|part| part.len()).sum();
                let mut strip = Strip {
                    lengths: parts.iter().map(|part| part.len() as u32).collect(),
                    shares: Pane::empty(&self.aggregates, size),
                };
                for (pane, part) in panes.iter_mut().zip(parts) {
                    strip.shares.append(pane, part);
                }
                let spilled = (size > 0).then(|| strip.write(&mut self.account.spill));
                strips.push(spilled.transpose()?);
            }
            let sizes = panes.iter().map(|pane| pane.slots.len() as u32).collect();
            self.blocks.push_back(Block { sizes, strips });
        }
        Ok(())
    }
}
