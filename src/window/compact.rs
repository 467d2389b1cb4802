//! Merges more parts than fit in memory, for a snapshot or for a pane that has spilled.

use std::iter::Peekable;

use super::Layout;
use crate::Result;
use crate::state::{KEY_GROUPS, Spill, Spilled};

/// Merges `parts`, which come in order, and gives `emit` what comes of it. That is one part if it
/// weighs no more than about `most`, and otherwise up to so many `shares`, with no key in common.
pub(crate) fn compact<L: Layout>(
    layout: &L,
    parts: impl Iterator<Item = Result<L::Part>>,
    (most, shares): (usize, usize),
    spill: &mut Spill,
    mut emit: impl FnMut(L::Part, &mut Spill) -> Result<()>,
) -> Result<()> {
    let mut parts = parts.peekable();
    let Some(merged) = fold(layout, &mut parts, most, most)? else {
        return Ok(());
    };
    if parts.peek().is_none() {
        return emit(merged, spill);
    }
    let count = shares.clamp(2, KEY_GROUPS);
    let mut shares: Vec<Vec<Spilled>> = (0..count).map(|_| Vec::new()).collect();
    for part in [Ok(merged)].into_iter().chain(parts) {
        for (share, part) in shares.iter_mut().zip(layout.split(part?, count)?) {
            if layout.weight(&part) > 0 {
                share.push(spill.write(&layout.encode(&part)?)?);
            }
        }
    }
    for share in shares {
        share.iter().for_each(Spilled::read_ahead);
        let parts = share.into_iter().map(|it| layout.decode(&it.read()?));
        if let Some(merged) = fold(layout, &mut parts.peekable(), most, usize::MAX)? {
            emit(merged, spill)?;
        }
    }
    Ok(())
}

/// Merges `parts` in runs of about `run_weight`, until they end or the result outweighs `most`.
fn fold<L: Layout>(
    layout: &L,
    parts: &mut Peekable<impl Iterator<Item = Result<L::Part>>>,
    run_weight: usize,
    most: usize,
) -> Result<Option<L::Part>> {
    let (mut merged, mut weight) = (None, 0);
    while weight <= most && parts.peek().is_some() {
        let (mut run, mut added) = (Vec::from_iter(merged), 0);
        // Runs grow with what they are merged into, or that would be copied very often.
        while let Some(part) = parts.next_if(|_| added <= run_weight.max(weight / 2)) {
            let part = part?;
            added += layout.weight(&part);
            run.push(part);
        }
        let all = layout.merge(run)?;
        (weight, merged) = (layout.weight(&all), Some(all));
    }
    Ok(merged)
}
