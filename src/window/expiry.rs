//! Forgetting the keys of an unbounded window some time after their last row.

use super::{Reduce, States};
use crate::time::Time;

/// The panes of a key's first and last row since it was last forgotten.
type Span = (Time, Time);

/// The last aggregate of a layout whose keys expire.
pub(super) struct Seen;

impl Reduce for Seen {
    type State = Span;

    fn reduce(&self, older: Span, newer: Span) -> Span {
        (older.0, newer.1)
    }
}

pub(super) fn spans(columns: &mut [Box<dyn States>]) -> &mut Vec<Option<Span>> {
    &mut columns
        .last_mut()
        .expect("spans are the last column")
        .column_mut::<Seen>()
        .values
}

/// The `slots` of a part whose keys had been forgotten by their first row in it.
pub(super) fn lapsed(
    slots: &[u32],
    columns: &mut [Box<dyn States>],
    known: impl Fn(u32) -> Option<Span>,
    expire_after: i64,
) -> Vec<u32> {
    let has_lapsed = |(slot, new): &(&u32, &mut Option<Span>)| {
        known(**slot)
            .zip(**new)
            .is_some_and(|((_, last), (first, _))| first - last > expire_after)
    };
    slots
        .iter()
        .zip(spans(columns))
        .filter(has_lapsed)
        .map(|(slot, _)| *slot)
        .collect()
}
