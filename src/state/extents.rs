//! Which parts of a spill file are free, so that a window that slides for ever reuses its space.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Extents {
    /// Nothing from here on is in use.
    pub end: u64,
    /// The length of each gap, by its start. No two touch, and none reaches `end`.
    gaps: BTreeMap<u64, u64>,
    /// The same as lengths and starts.
    by_length: BTreeSet<(u64, u64)>,
}

impl Extents {
    /// The start of `length` bytes, in the smallest gap that has them.
    pub fn take(&mut self, length: u64) -> u64 {
        let Some(&(gap, start)) = self.by_length.range((length, 0)..).next() else {
            self.end += length;
            return self.end - length;
        };
        self.remove(start);
        if gap > length {
            self.insert(start + length, gap - length);
        }
        start
    }

    pub fn give_back(&mut self, mut start: u64, length: u64) {
        let end = start + length + self.remove(start + length);
        if let Some((&before, &gap)) = self.gaps.range(..start).next_back()
            && before + gap == start
        {
            self.remove(before);
            start = before;
        }
        if end == self.end {
            self.end = start;
        } else {
            self.insert(start, end - start);
        }
    }

    fn insert(&mut self, start: u64, length: u64) {
        self.gaps.insert(start, length);
        self.by_length.insert((length, start));
    }

    /// Gives the length of the gap at `start`, which is 0 if there is none.
    fn remove(&mut self, start: u64) -> u64 {
        let length = self.gaps.remove(&start).unwrap_or(0);
        self.by_length.remove(&(length, start));
        length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_never_overlap_and_space_is_reused() {
        let (mut extents, mut taken) = (Extents::default(), Vec::new());
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let length = random.u64(1..1000);
            let start = extents.take(length);
            let is_apart = |&(other, end): &(u64, u64)| end <= start || start + length <= other;
            assert!(taken.iter().all(is_apart));
            taken.push((start, start + length));
            if taken.len() > 100 {
                let (start, end) = taken.remove(random.usize(..10));
                extents.give_back(start, end - start);
            }
            assert!(extents.end < 100 * 1000);
        }
        for (start, end) in taken {
            extents.give_back(start, end - start);
        }
        assert_eq!((extents.end, extents.gaps.len()), (0, 0));
    }
}
