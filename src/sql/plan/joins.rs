//! Plans hash joins.

use std::sync::Arc;

use datafusion::common::{DFSchemaRef, JoinType, NullEquality, Result};
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, build_join_schema};

use super::Planner;
use super::stretch::{Stretch, looks_elsewhere};
use crate::sql::eval::join::{Join, Yield};
use crate::sql::eval::steps::{compile, loose};
use crate::sql::keys::Plain;

/// The types of the keys, if our hash join can compare them and meet the rest of the condition.
pub(super) fn plains(join: &logical::Join) -> Option<Vec<Plain>> {
    let exprs = join
        .on
        .iter()
        .flat_map(|(left, right)| [left, right])
        .chain(&join.filter);
    let is_plain_not_in =
        join.join_type == JoinType::LeftAnti && join.on.len() == 1 && join.filter.is_none();
    if exprs.into_iter().any(looks_elsewhere) || (join.null_aware && !is_plain_not_in) {
        return None;
    }
    let plain = |(left, right): &(Expr, Expr)| {
        let (left, right) = (
            left.get_type(join.left.schema()).ok()?,
            right.get_type(join.right.schema()).ok()?,
        );
        Plain::of(&left).filter(|_| left == right)
    };
    join.on.iter().map(plain).collect()
}

/// What each row of one side gives, if the join can be done by probing with that side alone.
pub(super) fn yields(join: &logical::Join, with_left: bool) -> Option<Yield> {
    plains(join)?;
    match if with_left {
        join.join_type
    } else {
        join.join_type.swap()
    } {
        JoinType::Inner => Some(Yield::Matches),
        JoinType::Left => Some(Yield::MatchesOrNulls),
        JoinType::LeftSemi => Some(Yield::ItselfIfMatched),
        JoinType::LeftAnti if join.null_aware => Some(Yield::ItselfIfNotIn),
        JoinType::LeftAnti => Some(Yield::ItselfIfUnmatched),
        JoinType::LeftMark => Some(Yield::Mark),
        _ => None,
    }
}

/// The left side's columns, then the right's.
pub(super) fn pair_schema(join: &logical::Join) -> Result<DFSchemaRef> {
    build_join_schema(join.left.schema(), join.right.schema(), &JoinType::Inner).map(Arc::new)
}

/// The keys of the left side, and those of the right.
pub(super) fn keys(join: &logical::Join) -> [Vec<Expr>; 2] {
    let (left, right) = join.on.iter().cloned().unzip();
    [left, right]
}

impl Planner<'_> {
    pub(super) fn join(
        &self,
        join: &logical::Join,
        with_left: bool,
        yields: Yield,
    ) -> Result<Arc<Join>> {
        let (mut sides, mut keys) = ([join.left.schema(), join.right.schema()], keys(join));
        if !with_left {
            sides.reverse();
            keys.reverse();
        }
        let (indexed, pairs) = (Stretch::over(self, sides[1]), pair_schema(join)?);
        let with_keys = [indexed.columns(), keys[1].clone()].concat();
        Ok(Arc::new(Join {
            plains: plains(join).unwrap_or_default(),
            probe_keys: keys[0]
                .iter()
                .map(|key| compile(self.state, key, sides[0]))
                .collect::<Result<_>>()?,
            index_keys: indexed.finish_with(&with_keys)?,
            nulls_are_equal: join.null_equality == NullEquality::NullEqualsNull,
            filter: join
                .filter
                .as_ref()
                .map(|filter| compile(self.state, filter, &pairs))
                .transpose()?,
            pair_schema: loose(&pairs),
            probes_with_left: with_left,
            yields,
            schema: loose(&join.schema),
        }))
    }

    /// The passes of our hash join that together do `join`. Empty if it cannot.
    pub(super) fn join_passes(&self, join: &logical::Join) -> Result<Vec<Arc<Join>>> {
        let passes = match (yields(join, true), yields(join, false)) {
            (Some(yields), _) => vec![(true, yields)],
            (_, Some(yields)) => vec![(false, yields)],
            _ if join.join_type == JoinType::Full && plains(join).is_some() => vec![
                (true, Yield::MatchesOrNulls),
                (false, Yield::NullsIfUnmatched),
            ],
            _ => Vec::new(),
        };
        passes
            .into_iter()
            .map(|(with_left, yields)| self.join(join, with_left, yields))
            .collect()
    }
}
