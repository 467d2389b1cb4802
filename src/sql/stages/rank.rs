//! Keeps the groups that pass HAVING, and can be among the first N, up to date from those that changed.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::row::SortField;
use arrow::util::bit_iterator::BitIndexU32Iterator;
use datafusion::common::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::groups::still_held;
use super::ladder::Ladder;
use crate::sql::eval::grouping::Grouping;
use crate::sql::eval::steps::Steps;
use crate::sql::keys::{PackedRows, Plain, RowKey, hold_all};
use crate::window::{KeyedStore, Leaders, Standings};

/// Fewer ties than this are cheap to read at each slide.
const FEW_TIES: usize = 1024;
/// Moving a group on a [`Ladder`] is taken to cost as much as reading this many that tie.
const TIES_PER_MOVE: usize = 8;

/// From a group's row to some keys, if HAVING lets it through.
#[derive(Clone)]
pub(in crate::sql) struct Reading {
    /// Which columns of that row the steps read.
    pub columns: Vec<bool>,
    pub steps: Steps,
}

/// The type and direction of a sort key.
#[derive(Clone)]
pub(in crate::sql) struct Scale {
    pub plain: Plain,
    pub options: SortOptions,
}

/// How to rank a group, for `ORDER BY … LIMIT` or a filter on `row_number() OVER (…)`.
pub(in crate::sql) struct Ranking {
    /// Gives the first sort key, and then the partition.
    pub reading: Reading,
    pub scale: Scale,
    pub partition: Vec<Plain>,
    /// How many of each partition.
    pub wanted: usize,
    /// All the sort keys, down to the last that breaks a tie, if there is one partition.
    pub exact: Option<(Reading, Vec<SortField>)>,
}

enum Race {
    /// A bit for each slot that passes.
    Open(BooleanBufferBuilder),
    Overall(Leaders, Scale),
    ByPartition(Standings, Scale, Vec<Plain>),
    Exact(Ladder),
}

/// Which of one instance's groups can be in the result.
pub(super) struct Contest {
    reading: Reading,
    race: Race,
    /// Groups that cannot be ranked. They are always read in full, and so become dead letters.
    failing: BTreeSet<u32>,
}

impl Contest {
    fn new(reading: &Reading, race: Race) -> Self {
        Self {
            reading: reading.clone(),
            race,
            failing: BTreeSet::new(),
        }
    }

    /// One that every group wins which `reading` lets through.
    pub fn open(reading: &Reading) -> Self {
        Self::new(reading, Race::Open(BooleanBufferBuilder::new(0)))
    }

    pub fn ranked(ranking: &Ranking) -> Self {
        let (wanted, scale) = (ranking.wanted, ranking.scale.clone());
        let race = match &ranking.partition[..] {
            [] => Race::Overall(Leaders::new(wanted), scale),
            partition => Race::ByPartition(Standings::new(wanted), scale, partition.to_vec()),
        };
        Self::new(&ranking.reading, race)
    }

    /// An empty contest by all sort keys, if that costs less than to read so many `candidates` at
    /// each slide in which so many groups have `changed`.
    pub fn exact(ranking: &Ranking, candidates: usize, changed: usize) -> Result<Option<Self>> {
        let ties = candidates.saturating_sub(ranking.wanted);
        let is_cheaper = ties > FEW_TIES + TIES_PER_MOVE * changed;
        let Some((reading, keys)) = ranking.exact.as_ref().filter(|_| is_cheaper) else {
            return Ok(None);
        };
        let ladder = Ladder::new(ranking.wanted, keys.clone())?;
        Ok(Some(Self::new(reading, Race::Exact(ladder))))
    }

    pub fn is_exact(&self) -> bool {
        matches!(self.race, Race::Exact(_))
    }

    /// Judges the `changed` slots of `store` anew, and gives those that can be in the result.
    pub fn update<K: RowKey>(
        &mut self,
        grouping: &Grouping,
        store: &KeyedStore<K>,
        changed: &[u32],
    ) -> Result<Vec<u32>> {
        let (held, Reading { columns, steps }) = (still_held(store, changed), &self.reading);
        let (groups, overflows) = grouping.read(store, Some(&held), |column| columns[column])?;
        let mut failed = overflows.clone();
        let keys = steps.run(&groups, &mut |row, _| failed.push(row))?;
        let sound = |row: &u32| {
            overflows
                .binary_search(&(*row as usize))
                .is_err()
                .then(|| held[*row as usize])
        };
        let slots = keys.origins.iter().map(sound);
        let mut candidates = match &mut self.race {
            Race::Open(passing) => {
                let end = changed.iter().max().map_or(0, |slot| *slot as usize + 1);
                passing.resize(end.max(passing.len()));
                for slot in changed {
                    passing.set_bit(*slot as usize, false);
                }
                for slot in slots.flatten() {
                    passing.set_bit(slot as usize, true);
                }
                BitIndexU32Iterator::new(passing.as_slice(), 0, passing.len()).collect()
            }
            Race::Overall(leaders, scale) => {
                changed.iter().for_each(|slot| leaders.rank(*slot, None));
                for (slot, rank) in slots.zip(scale.ranks(keys.batch.column(0))?) {
                    slot.into_iter()
                        .for_each(|slot| leaders.rank(slot, Some(rank)));
                }
                leaders.candidates()
            }
            Race::ByPartition(standings, scale, partition) => {
                let columns = hold_all(partition, &keys.batch.columns()[1..])?;
                let partitions = PackedRows::new(partition, &columns, keys.origins.len());
                let entries = slots
                    .zip(scale.ranks(keys.batch.column(0))?)
                    .zip(partitions.bytes())
                    .filter_map(|((slot, rank), partition)| {
                        Some((slot?, xxh3_128(partition), rank))
                    });
                standings.update(changed, entries);
                standings.candidates()
            }
            Race::Exact(ladder) => {
                ladder.update(changed, slots, &keys.batch)?;
                ladder.first()
            }
        };
        if !self.failing.is_empty() {
            for slot in changed {
                self.failing.remove(slot);
            }
        }
        self.failing.extend(failed.into_iter().map(|row| held[row]));
        candidates.extend(&self.failing);
        Ok(candidates)
    }
}

impl Scale {
    /// Numbers that never sort otherwise than `keys` do, though they may tie where keys do not.
    fn ranks(&self, keys: &ArrayRef) -> Result<Vec<u64>> {
        const SIGN: u64 = 1 << 63;
        let SortOptions {
            descending,
            nulls_first,
        } = self.options;
        let place = |rank: Option<u64>| match rank {
            Some(rank) if descending => !rank,
            Some(rank) => rank,
            None if nulls_first => 0,
            None => u64::MAX,
        };
        let keys = self.plain.hold(keys)?;
        Ok(match self.plain {
            Plain::Int => keys
                .as_primitive::<Int64Type>()
                .iter()
                .map(|key| place(key.map(|key| key as u64 ^ SIGN)))
                .collect(),
            Plain::Float | Plain::Decimal(_) => {
                let ordered = |key: f64| {
                    if key.is_sign_negative() {
                        !key.to_bits()
                    } else {
                        key.to_bits() | SIGN
                    }
                };
                cast(&keys, &DataType::Float64)?
                    .as_primitive::<Float64Type>()
                    .iter()
                    .map(|key| place(key.map(ordered)))
                    .collect()
            }
            Plain::Text => {
                let prefix = |key: &str| {
                    u64::from_be_bytes(std::array::from_fn(|at| {
                        key.as_bytes().get(at).copied().unwrap_or(0)
                    }))
                };
                keys.as_string::<i32>()
                    .iter()
                    .map(|key| place(key.map(prefix)))
                    .collect()
            }
        })
    }
}
