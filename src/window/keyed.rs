//! Aggregates per key over the panes in a window.

use std::collections::BTreeMap;

use super::expiry::{self, Seen};
use super::history::{History, Pane};
use super::interner::Interner;
use super::stagger::Stagger;
use super::{Key, KeyedLayout, Partial, Parts, Store, Totals};
use crate::Result;
use crate::state::Account;
use crate::time::{Time, Window};

/// Below this many slots, unused ones are not worth giving back.
const LEAST_SLOTS_TO_SHRINK: usize = 8192;
const UNPLACED: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Usage {
    /// How many panes in the window hold the key. It leaves at 0.
    panes: u32,
    /// The key's place in the pane that is entering.
    position: u32,
}

const UNUSED: Usage = Usage {
    panes: 0,
    position: UNPLACED,
};

/// A [`Store`] in which a slide costs only the keys of the panes that enter and leave.
pub(crate) struct KeyedStore<K> {
    keys: Interner<K>,
    usage: Vec<Usage>,
    totals: Vec<Box<dyn Totals>>,
    history: History,
    stagger: Stagger,
    /// Slots that lost their last pane in this slide. They stay until it ends, as most come back.
    emptied: Vec<u32>,
    changes: Option<Changes>,
    /// Whether panes are added to the totals for good. Each key then counts as being in one pane.
    accumulates: bool,
    expire_after: Option<i64>,
    /// Each key once, under the earliest time at which it can expire.
    deadlines: BTreeMap<Time, Vec<u32>>,
}

/// The slots whose totals may differ from what was last read.
#[derive(Default)]
pub(crate) struct Changes {
    /// Each slot once. One without a key has left the window.
    pub slots: Vec<u32>,
    /// Whether all keys got new slots. If so, `slots` lists every one.
    #[cfg_attr(not(feature = "sql"), allow(dead_code))]
    pub renumbered: bool,
    listed: Vec<bool>,
}

impl<K: Key> KeyedStore<K> {
    pub fn new(layout: &KeyedLayout<K>, window: &Window, account: Account) -> Self {
        let totals: Vec<_> = layout
            .aggregates
            .iter()
            .map(|a| a.clone().totals())
            .collect();
        let flips = totals.iter().any(|totals| totals.needs_flips());
        Self {
            keys: Interner::with_capacity(0),
            usage: Vec::new(),
            totals,
            history: History::new(layout.aggregates.clone(), account),
            stagger: Stagger::new(if flips && !window.accumulates() {
                window.panes()
            } else {
                1
            }),
            emptied: Vec::new(),
            changes: None,
            accumulates: window.accumulates(),
            expire_after: layout.expire_after,
            deadlines: BTreeMap::new(),
        }
    }

    /// The slots that hold a key.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        (0..self.keys.slots() as u32).filter(|slot| self.key(*slot).is_some())
    }

    pub fn key(&self, slot: u32) -> Option<&K> {
        self.keys.key(slot)
    }

    pub fn totals(&self, aggregate: usize) -> &dyn Totals {
        &*self.totals[aggregate]
    }

    /// What changed since the last call. The first call starts the tracking, and lists all.
    #[cfg(any(feature = "sql", test))]
    pub fn take_changes(&mut self) -> Changes {
        let Some(changes) = &mut self.changes else {
            self.changes = Some(Changes::default());
            return Changes {
                slots: self.slots().collect(),
                renumbered: true,
                listed: Vec::new(),
            };
        };
        let slots = std::mem::take(&mut changes.slots);
        slots
            .iter()
            .for_each(|slot| changes.listed[*slot as usize] = false);
        Changes {
            slots,
            renumbered: std::mem::take(&mut changes.renumbered),
            listed: Vec::new(),
        }
    }

    fn note_changes(&mut self, slots: &[u32]) {
        let Some(changes) = &mut self.changes else {
            return;
        };
        changes.listed.resize(self.keys.slots(), false);
        let unlisted = |slot: &&u32| !std::mem::replace(&mut changes.listed[**slot as usize], true);
        changes.slots.extend(slots.iter().filter(unlisted));
    }

    /// Flips the groups that `is_due` picks, among those whose front stack is empty.
    fn flip(&mut self, is_due: impl Fn(&Stagger, usize) -> bool) -> Result<()> {
        let numbers = self.history.numbers();
        let Some((&oldest, &newest)) = numbers.front().zip(numbers.back()) else {
            return Ok(());
        };
        if !self.totals.iter().any(|totals| totals.needs_flips()) {
            return Ok(());
        }
        for group in 0..self.stagger.groups() {
            if self.stagger.in_back(group, oldest) && is_due(&self.stagger, group) {
                self.history.flip(&self.stagger, group, &mut self.totals)?;
                self.stagger.flipped(group, newest);
            }
        }
        Ok(())
    }

    /// Folds `parts` into one pane, a part at a time, as they may not all fit in memory.
    fn assemble(&mut self, layout: &KeyedLayout<K>, parts: Parts<KeyedLayout<K>>) -> Result<Pane> {
        let (mut slots, mut columns) = (Vec::new(), layout.columns(0));
        for part in parts.drain() {
            let part = part?;
            let mut at = self.keys.intern_all(part.keys);
            self.usage.resize(self.keys.slots(), UNUSED);
            slots.reserve(at.len().saturating_sub(slots.len()));
            for slot in &mut at {
                let usage = &mut self.usage[*slot as usize];
                if usage.position == UNPLACED {
                    *usage = Usage {
                        panes: usage.panes + 1,
                        position: slots.len() as u32,
                    };
                    slots.push(*slot);
                }
                *slot = usage.position;
            }
            for (column, from) in columns.iter_mut().zip(part.columns) {
                column.fold(slots.len(), &at, from);
            }
            self.pin(|| columns.iter().map(|column| column.weight()).sum())?;
        }
        slots
            .iter()
            .for_each(|slot| self.usage[*slot as usize].position = UNPLACED);
        Ok(self.sorted(layout, Pane { slots, columns }))
    }

    /// The same pane, sorted by flip group and without spare room.
    fn sorted(&self, layout: &KeyedLayout<K>, pane: Pane) -> Pane {
        let len = pane.slots.len();
        if self.stagger.groups() == 1 && pane.slots.capacity() <= len + len / 8 {
            return pane;
        }
        let mut next = vec![0; self.stagger.groups() + 1];
        for slot in &pane.slots {
            next[self.stagger.group(*slot) + 1] += 1;
        }
        (1..next.len()).for_each(|group| next[group] += next[group - 1]);
        let (mut at, mut slots, mut columns) = (pane.slots, vec![0; len], layout.columns(len));
        for slot in &mut at {
            let position = &mut next[self.stagger.group(*slot)];
            slots[*position as usize] = std::mem::replace(slot, *position);
            *position += 1;
        }
        for (column, from) in columns.iter_mut().zip(pane.columns) {
            column.fold(len, &at, from);
        }
        Pane { slots, columns }
    }

    /// Fails if the keys and their totals, with a pane that is `entering`, have filled memory.
    fn pin(&mut self, entering: impl FnOnce() -> usize) -> Result<()> {
        self.history.account.pin(self.keys.len(), || {
            let totals: usize = self.totals.iter().map(|totals| totals.weight()).sum();
            self.keys.weight() + size_of_val(&self.usage[..]) + totals + entering()
        })
    }

    /// Counts a pane out of the keys in `slots`, and forgets the totals of those that are left with none.
    fn count_out(&mut self, slots: &[u32]) {
        let already = self.emptied.len();
        for slot in slots {
            let usage = &mut self.usage[*slot as usize];
            usage.panes -= 1;
            if usage.panes == 0 {
                self.emptied.push(*slot);
            }
        }
        self.totals
            .iter_mut()
            .for_each(|totals| totals.forget(&self.emptied[already..]));
        self.note_changes(slots);
    }

    /// When the key in `slot` first and last had a row.
    fn span(&self, slot: u32) -> Option<(Time, Time)> {
        let is_held = self.usage[slot as usize].panes > 0;
        self.totals
            .last()
            .filter(|_| is_held)?
            .running::<Seen>()
            .total(slot)
    }

    fn absorb(&mut self, mut part: Partial<K>) {
        let slots = self.keys.intern_all(part.keys);
        self.usage.resize(self.keys.slots(), UNUSED);
        if let Some(expire_after) = self.expire_after {
            // Only a restart brings a key's rows from both sides of a lapse together.
            let lapsed = expiry::lapsed(
                &slots,
                &mut part.columns,
                |slot| self.span(slot),
                expire_after,
            );
            self.totals
                .iter_mut()
                .for_each(|totals| totals.forget(&lapsed));
            for (slot, span) in slots.iter().zip(expiry::spans(&mut part.columns)) {
                if let (0, Some((_, last))) = (self.usage[*slot as usize].panes, span) {
                    self.deadlines
                        .entry(*last + expire_after)
                        .or_default()
                        .push(*slot);
                }
            }
        }
        slots
            .iter()
            .for_each(|slot| self.usage[*slot as usize].panes = 1);
        for (totals, mut states) in self.totals.iter_mut().zip(part.columns) {
            totals.enter(self.keys.slots(), &slots, &mut *states);
        }
        self.note_changes(&slots);
    }

    /// Gives back the memory of a past peak. Keys keep their flip groups, so panes stay sorted.
    fn shrink(&mut self) -> Result<()> {
        let mut taken = vec![0; self.stagger.groups()];
        let mut new_slots = vec![UNPLACED; self.keys.slots()];
        let mut moves = Vec::with_capacity(self.keys.len());
        for old in self.slots() {
            let group = self.stagger.group(old);
            new_slots[old as usize] = self.stagger.slot(group, taken[group]);
            moves.push((old, new_slots[old as usize]));
            taken[group] += 1;
        }
        let len = moves
            .iter()
            .map(|(_, new)| *new as usize + 1)
            .max()
            .unwrap_or(0);
        self.keys.renumber(&new_slots, len);
        self.totals
            .iter_mut()
            .for_each(|totals| totals.renumber(&moves, len));
        let usage = std::mem::replace(&mut self.usage, vec![UNUSED; len]);
        moves
            .iter()
            .for_each(|(old, new)| self.usage[*new as usize] = usage[*old as usize]);
        for slot in self.deadlines.values_mut().flatten() {
            *slot = new_slots[*slot as usize];
        }
        if let Some(changes) = &mut self.changes {
            *changes = Changes {
                renumbered: true,
                ..Changes::default()
            };
            self.note_changes(&moves.iter().map(|(_, new)| *new).collect::<Vec<_>>());
        }
        self.history.renumber(&self.stagger, &new_slots)
    }
}

impl<K: Key> Store for KeyedStore<K> {
    type Layout = KeyedLayout<K>;

    fn key_count(&self) -> usize {
        self.keys.len()
    }

    fn enter(
        &mut self,
        layout: &Self::Layout,
        number: i64,
        parts: Parts<Self::Layout>,
    ) -> Result<()> {
        if self.accumulates {
            return parts.drain().try_for_each(|part| {
                self.absorb(part?);
                self.pin(|| 0)
            });
        }
        if let Some(&newest) = self.history.numbers().back() {
            self.flip(|stagger, group| stagger.turn_between(group, newest, number))?;
        }
        let mut pane = self.assemble(layout, parts)?;
        for (totals, column) in self.totals.iter_mut().zip(&mut pane.columns) {
            totals.enter(self.keys.slots(), &pane.slots, &mut **column);
        }
        self.note_changes(&pane.slots);
        self.history.push(number, pane);
        Ok(())
    }

    fn leave(&mut self, panes: usize) -> Result<()> {
        if self.accumulates {
            if panes > 0 {
                self.count_out(&self.slots().collect::<Vec<_>>());
            }
            return Ok(());
        }
        // If all panes leave, every total is forgotten, and none needs to be worked out.
        let some_stay = panes < self.history.numbers().len();
        for _ in 0..panes {
            if some_stay {
                let oldest = self.history.numbers()[0];
                self.flip(|stagger, group| stagger.in_back(group, oldest))?;
            }
            let Pane { slots, columns } = self.history.pop()?;
            for (totals, column) in self.totals.iter_mut().zip(columns).filter(|_| some_stay) {
                totals.leave(&slots, column);
            }
            self.count_out(&slots);
        }
        Ok(())
    }

    fn relieve(&mut self) -> Result<()> {
        self.history.relieve(&self.stagger)
    }

    fn expire(&mut self, end: Time) -> bool {
        let Some(expire_after) = self.expire_after else {
            return false;
        };
        let mut expired = Vec::new();
        while let Some(due) = self.deadlines.first_entry().filter(|due| *due.key() <= end) {
            for slot in due.remove() {
                match self
                    .span(slot)
                    .map(|(_, last)| last + expire_after)
                    .filter(|deadline| *deadline > end)
                {
                    Some(deadline) => self.deadlines.entry(deadline).or_default().push(slot),
                    None => expired.push(slot),
                }
            }
        }
        self.count_out(&expired);
        !self.deadlines.is_empty()
    }

    fn settle(&mut self) -> Result<()> {
        let mut emptied = std::mem::take(&mut self.emptied);
        emptied.retain(|slot| self.usage[*slot as usize].panes == 0);
        self.keys.release(&emptied);
        // At worst every key is in one group, so this much slack is sure to be worth a shrink.
        let slack = 4.max(2 * self.stagger.groups());
        if self.keys.slots() > LEAST_SLOTS_TO_SHRINK.max(self.keys.len() * slack) {
            self.shrink()?;
        }
        self.pin(|| 0)
    }
}
