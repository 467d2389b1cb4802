//! Hash joins: one side is indexed, and each row of the other probes it as a row-wise step.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::Reject;
use super::steps::{Formula, Step, Steps, Traced, batch_of, evaluate, take_rows};
use super::tree::Node;
use crate::connectors::table::Table;
use crate::sql::functions::closing_time;
use crate::sql::keys::{PackedKey, PackedRows, Plain, hold_all};
use crate::window::Probe;

/// The rest of a join's condition is tried on this many pairs at a time, as most may fail it.
const PAIRS_AT_ONCE: usize = 32 << 10;

/// What a probing row gives.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::sql) enum Yield {
    /// A row for each match.
    Matches,
    /// The same, or one with NULLs if there is none.
    MatchesOrNulls,
    /// Only that row with NULLs.
    NullsIfUnmatched,
    ItselfIfMatched,
    ItselfIfUnmatched,
    /// The same, as `NOT IN` has it: a NULL on either side might match.
    ItselfIfNotIn,
    /// Itself, and a column that says whether it matched.
    Mark,
}

pub(in crate::sql) struct Join {
    /// The types of the keys that must be equal. With none, every pair is tried.
    pub plains: Vec<Plain>,
    pub probe_keys: Vec<Formula>,
    /// Adds its keys to each row of the indexed side.
    pub index_keys: Steps,
    pub nulls_are_equal: bool,
    /// The rest of the condition, and the columns that it sees: the left side's, then the right's.
    pub filter: Option<Formula>,
    pub pair_schema: SchemaRef,
    pub probes_with_left: bool,
    pub yields: Yield,
    pub schema: SchemaRef,
}

/// Something that rows can be joined to.
pub(in crate::sql) trait Probing: Send + Sync {
    fn probe(&self, rows: &RecordBatch) -> Result<Traced>;
}

/// The indexed side of a [`Join`].
pub(in crate::sql) struct Index {
    join: Arc<Join>,
    rows: RecordBatch,
    /// The first row with each key, and for each row the next with its key.
    first: HashMap<PackedKey, u32>,
    next: Vec<Option<u32>>,
    has_null_key: bool,
}

impl Join {
    /// The keys of some rows, and which of those can match nothing.
    fn pack(
        &self,
        keys: &[ArrayRef],
        rows: usize,
    ) -> Result<(PackedRows, impl Fn(usize) -> bool + use<>)> {
        let keys = hold_all(&self.plains, keys)?;
        let nulls = keys
            .iter()
            .fold(None, |all, key| {
                NullBuffer::union(all.as_ref(), key.nulls())
            })
            .filter(|_| !self.nulls_are_equal);
        Ok((PackedRows::new(&self.plains, &keys, rows), move |row| {
            nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
        }))
    }

    pub fn index(self: &Arc<Self>, rows: &RecordBatch, reject: &mut Reject<'_>) -> Result<Index> {
        let keyed = self.index_keys.run_or_reject(rows, reject)?;
        let (keys, is_null) =
            self.pack(&keyed.columns()[rows.num_columns()..], keyed.num_rows())?;
        let (mut first, mut next) = (HashMap::new(), vec![None; keyed.num_rows()]);
        for (row, key) in keys
            .keys()
            .collect::<Vec<_>>()
            .into_iter()
            .enumerate()
            .rev()
            .filter(|(row, _)| !is_null(*row))
        {
            next[row] = first.insert(key.into_key(), row as u32);
        }
        let has_null_key = (0..keyed.num_rows()).any(is_null);
        Ok(Index {
            join: self.clone(),
            rows: keyed.project(&Vec::from_iter(0..rows.num_columns()))?,
            first,
            next,
            has_null_key,
        })
    }
}

impl Index {
    /// The left side's columns and then the right's, for each pair. An absent partner gives NULLs.
    fn pair_up(&self, rows: &RecordBatch, pairs: &[(u32, Option<u32>)]) -> Result<RecordBatch> {
        let own = UInt32Array::from_iter_values(pairs.iter().map(|(row, _)| *row));
        let partners = UInt32Array::from_iter(pairs.iter().map(|(_, partner)| *partner));
        let mut sides = [(rows, own), (&self.rows, partners)];
        sides.rotate_left(usize::from(!self.join.probes_with_left));
        let pick = |column: &ArrayRef, at: &UInt32Array| {
            if column.is_empty() {
                Ok(new_null_array(column.data_type(), at.len()))
            } else {
                take(column, at, None)
            }
        };
        let columns = sides
            .iter()
            .flat_map(|(side, at)| side.columns().iter().map(move |column| pick(column, at)));
        batch_of(
            &self.join.pair_schema,
            columns.collect::<Result<_, _>>()?,
            pairs.len(),
        )
    }

    /// Moves the `tried` pairs that meet the rest of the condition to `matches`.
    fn sift(
        &self,
        rows: &RecordBatch,
        tried: &mut Vec<(u32, Option<u32>)>,
        matches: &mut Vec<(u32, Option<u32>)>,
    ) -> Result<()> {
        if let Some(filter) = self.join.filter.as_ref().filter(|_| !tried.is_empty()) {
            let pairs = Traced {
                batch: self.pair_up(rows, tried)?,
                origins: (0..tried.len() as u32).collect(),
            };
            *tried = Step::Filter(filter.clone())
                .apply(pairs)?
                .origins
                .iter()
                .map(|pair| tried[*pair as usize])
                .collect();
        }
        matches.append(tried);
        Ok(())
    }
}

impl Probing for Index {
    fn probe(&self, rows: &RecordBatch) -> Result<Traced> {
        let join = &self.join;
        let keys = join
            .probe_keys
            .iter()
            .map(|key| evaluate(key, rows))
            .collect::<Result<Vec<_>>>()?;
        let (keys, is_null) = join.pack(&keys, rows.num_rows())?;
        let wants_all =
            join.filter.is_some() || matches!(join.yields, Yield::Matches | Yield::MatchesOrNulls);
        let (mut tried, mut pairs) = (Vec::new(), Vec::new());
        for (row, key) in keys.keys().enumerate().filter(|(row, _)| !is_null(*row)) {
            let partners = std::iter::successors(self.first.get(&key).copied(), |partner| {
                self.next[*partner as usize].filter(|_| wants_all)
            });
            tried.extend(partners.map(|partner| (row as u32, Some(partner))));
            if tried.len() >= PAIRS_AT_ONCE {
                self.sift(rows, &mut tried, &mut pairs)?;
            }
        }
        self.sift(rows, &mut tried, &mut pairs)?;

        let mut matched = vec![false; rows.num_rows()];
        pairs
            .iter()
            .for_each(|(row, _)| matched[*row as usize] = true);
        let those = |keep: &dyn Fn(usize) -> bool| {
            (0..rows.num_rows())
                .filter(|row| keep(*row))
                .map(|row| row as u32)
                .collect::<Vec<_>>()
        };
        let unmatched = || {
            those(&|row| !matched[row])
                .into_iter()
                .map(|row| (row, None))
        };
        let origins = match join.yields {
            Yield::Matches | Yield::MatchesOrNulls | Yield::NullsIfUnmatched => {
                if join.yields != Yield::Matches {
                    pairs.retain(|_| join.yields == Yield::MatchesOrNulls);
                    pairs.extend(unmatched());
                    pairs.sort_by_key(|(row, _)| *row);
                }
                return Ok(Traced {
                    batch: self.pair_up(rows, &pairs)?,
                    origins: pairs.iter().map(|(row, _)| *row).collect(),
                });
            }
            Yield::ItselfIfMatched => those(&|row| matched[row]),
            Yield::ItselfIfUnmatched => those(&|row| !matched[row]),
            Yield::ItselfIfNotIn => those(&|row| {
                self.next.is_empty() || !(matched[row] || is_null(row) || self.has_null_key)
            }),
            Yield::Mark => those(&|_| true),
        };
        let mut columns = take_rows(rows, origins.clone())?.columns().to_vec();
        if join.yields == Yield::Mark {
            columns.push(Arc::new(BooleanArray::from(matched)));
        }
        Ok(Traced {
            batch: batch_of(&join.schema, columns, origins.len())?,
            origins,
        })
    }
}

/// A join whose indexed side reads only tables. It is indexed again when one of them changes.
pub(in crate::sql) struct Lookup {
    pub join: Arc<Join>,
    pub side: Node,
    pub tables: Vec<Table>,
    /// With the versions of the tables that it was made from.
    pub index: Mutex<Option<(Vec<u64>, Arc<Index>)>>,
}

impl Lookup {
    fn current(&self) -> Result<Arc<Index>> {
        let versions: Vec<u64> = self
            .tables
            .iter()
            .map(|table| table.as_of(closing_time()).0)
            .collect();
        let mut held = self.index.lock();
        if let Some((_, index)) = held.as_ref().filter(|(of, _)| *of == versions) {
            return Ok(index.clone());
        }
        let (mut count, mut first) = (0, None);
        let mut reject =
            |_: &RecordBatch, cause| (count, first) = (count + 1, first.take().or(Some(cause)));
        let index = Arc::new(
            self.join
                .index(&self.side.run(&[][..], &mut reject)?, &mut reject)?,
        );
        if let Some(first) = first {
            tracing::warn!(
                count,
                first,
                "rows of a table are left out of a lookup, as an expression fails on them"
            );
        }
        Ok(held.insert((versions, index)).1.clone())
    }
}

impl Probing for Lookup {
    fn probe(&self, rows: &RecordBatch) -> Result<Traced> {
        self.current()?.probe(rows)
    }
}
