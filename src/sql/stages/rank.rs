//! Keeps the groups that pass HAVING, and can be among the first N, up to date from those that changed.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::util::bit_iterator::BitIndexU32Iterator;
use datafusion::common::Result;
use xxhash_rust::xxh3::xxh3_128;

use crate::sql::eval::steps::Steps;
use crate::sql::keys::{PackedRows, Plain, hold_all};
use crate::window::{Leaders, Standings};

/// How to rank a group, for `ORDER BY … LIMIT` or a filter on `row_number() OVER (…)`.
pub(in crate::sql) struct Ranking {
    /// From a group's row to its first sort key and then its partition, if HAVING lets it through.
    pub steps: Steps,
    /// Which columns of that row the steps read.
    pub reads: Vec<bool>,
    pub plain: Plain,
    pub options: SortOptions,
    pub partition: Vec<Plain>,
    /// How many of each partition. `None` is all that HAVING lets through.
    pub wanted: Option<usize>,
}

enum Race {
    /// A bit for each slot that passes.
    Open(BooleanBufferBuilder),
    Overall(Leaders),
    ByPartition(Standings),
}

/// One instance's groups, as a [`Ranking`] sees them.
pub(super) struct Contest {
    race: Race,
    /// Groups that cannot be ranked. They are always read in full, and so become dead letters.
    failing: BTreeSet<u32>,
}

impl Contest {
    pub fn new(ranking: &Ranking) -> Self {
        let race = match (ranking.wanted, &ranking.partition[..]) {
            (None, _) => Race::Open(BooleanBufferBuilder::new(0)),
            (Some(wanted), []) => Race::Overall(Leaders::new(wanted)),
            (Some(wanted), _) => Race::ByPartition(Standings::new(wanted)),
        };
        Self {
            race,
            failing: BTreeSet::new(),
        }
    }

    /// Ranks the `groups` in `slots`, of which those at `failed` overflow. The others that `changed` have left.
    pub fn update(
        &mut self,
        ranking: &Ranking,
        changed: &[u32],
        slots: &[u32],
        groups: &RecordBatch,
        mut failed: Vec<usize>,
    ) -> Result<()> {
        let overflows = failed.clone();
        let keys = ranking.steps.run(groups, &mut |row, _| failed.push(row))?;
        let ranks = ranking.ranks(keys.batch.column(0))?;
        let sound = |row: &u32| {
            overflows
                .binary_search(&(*row as usize))
                .is_err()
                .then(|| slots[*row as usize])
        };
        let ranked = keys.origins.iter().map(sound).zip(ranks);
        match &mut self.race {
            Race::Open(passing) => {
                let end = changed.iter().max().map_or(0, |slot| *slot as usize + 1);
                passing.resize(end.max(passing.len()));
                for slot in changed {
                    passing.set_bit(*slot as usize, false);
                }
                for slot in ranked.filter_map(|(slot, _)| slot) {
                    passing.set_bit(slot as usize, true);
                }
            }
            Race::Overall(leaders) => {
                changed.iter().for_each(|slot| leaders.rank(*slot, None));
                ranked.for_each(|(slot, rank)| {
                    slot.into_iter()
                        .for_each(|slot| leaders.rank(slot, Some(rank)))
                });
            }
            Race::ByPartition(standings) => {
                let columns = hold_all(&ranking.partition, &keys.batch.columns()[1..])?;
                let partitions = PackedRows::new(&ranking.partition, &columns, keys.origins.len());
                let entries =
                    ranked
                        .zip(partitions.bytes())
                        .filter_map(|((slot, rank), partition)| {
                            Some((slot?, xxh3_128(partition), rank))
                        });
                standings.update(changed, entries);
            }
        }
        if !self.failing.is_empty() {
            for slot in changed {
                self.failing.remove(slot);
            }
        }
        self.failing
            .extend(failed.into_iter().map(|row| slots[row]));
        Ok(())
    }

    pub fn candidates(&mut self) -> Vec<u32> {
        let mut slots = match &mut self.race {
            Race::Open(passing) => {
                BitIndexU32Iterator::new(passing.as_slice(), 0, passing.len()).collect()
            }
            Race::Overall(leaders) => leaders.candidates(),
            Race::ByPartition(standings) => standings.candidates(),
        };
        slots.extend(&self.failing);
        slots
    }
}

impl Ranking {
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
