//! The few keys that can be among the first N, kept up from the slots that changed.

/// Below this many spare contenders, trimming them is not worth a pass.
const SPARE: usize = 32;

/// Tracks the slots whose rank is at or below a cut-off.
///
/// A rank is a coarse form of the sort key, lowest first: equal ranks may still sort apart. So all
/// slots that tie at the edge contend, and the caller sorts them exactly.
pub(crate) struct Leaders {
    wanted: usize,
    ranks: Vec<Option<u64>>,
    cutoff: u64,
    /// Every slot whose rank is within the cut-off, and some that have since dropped out.
    contenders: Vec<u32>,
    contending: Vec<bool>,
}

impl Leaders {
    pub fn new(wanted: usize) -> Self {
        Self {
            wanted,
            ranks: vec![],
            cutoff: u64::MAX,
            contenders: vec![],
            contending: vec![],
        }
    }

    /// Sets the rank of `slot`. `None` takes it out of the race.
    #[inline]
    pub fn rank(&mut self, slot: u32, rank: Option<u64>) {
        let index = slot as usize;
        if index >= self.ranks.len() {
            self.ranks.resize(index + 1, None);
            self.contending.resize(index + 1, false);
        }
        self.ranks[index] = rank;
        if rank.is_some_and(|rank| rank <= self.cutoff) && !self.contending[index] {
            self.contending[index] = true;
            self.contenders.push(slot);
        }
    }

    /// Slots among which the first N are sure to be.
    pub fn candidates(&mut self) -> Vec<u32> {
        self.drop_those_past_the_cutoff();
        if self.contenders.len() < self.wanted && self.cutoff != u64::MAX {
            self.cutoff = u64::MAX;
            (0..self.ranks.len()).for_each(|slot| self.rank(slot as u32, self.ranks[slot]));
        }
        // The spares make it rare for so many to drop out that every slot must be read again.
        let kept = self.wanted.saturating_mul(2).saturating_add(SPARE);
        if self.contenders.len() / 2 > kept {
            self.cutoff = self.nth_rank(kept);
            self.drop_those_past_the_cutoff();
        }
        let edge = self.nth_rank(self.wanted.saturating_sub(1));
        let leads = |slot: &u32| self.ranks[*slot as usize] <= Some(edge);
        self.contenders.iter().copied().filter(leads).collect()
    }

    fn nth_rank(&mut self, nth: usize) -> u64 {
        if nth >= self.contenders.len() {
            return u64::MAX;
        }
        let rank = |slot: &u32| self.ranks[*slot as usize];
        rank(self.contenders.select_nth_unstable_by_key(nth, rank).1).unwrap_or(u64::MAX)
    }

    fn drop_those_past_the_cutoff(&mut self) {
        self.contenders.retain(|slot| {
            let stays = self.ranks[*slot as usize].is_some_and(|rank| rank <= self.cutoff);
            self.contending[*slot as usize] = stays;
            stays
        });
    }
}
