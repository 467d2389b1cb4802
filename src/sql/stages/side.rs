//! One side of a join in one pane: its rows, and their links to older rows with the same key.
//!
//! Links point back in time, so a side never changes once it has entered, and can spill whole.

use std::borrow::Cow;

use arrow::array::RecordBatch;

use super::kept::{batch_weight, decode_ipc, encode_ipc};
use crate::Result;
use crate::state::{Spill, Spilled};

/// A row of one side: its pane, counted with wrapping from the first that ever entered, and its place there.
pub(super) type RowId = (u32, u32);

pub(super) const NO_ROW: RowId = (0, u32::MAX);

#[derive(Clone, Copy)]
pub(super) struct Link {
    /// That of the row's key.
    pub slot: u32,
    /// The next older row with that key. It may have left the window.
    pub before: RowId,
}

pub(super) enum Side {
    /// The rows without their keys, a link for each, and the weight of both.
    Resident(RecordBatch, Vec<Link>, usize),
    Spilled {
        rows: Spilled,
        links: Spilled,
    },
}

impl Side {
    pub fn new(rows: RecordBatch, links: Vec<Link>) -> Self {
        let weight = batch_weight(&rows) + size_of_val(&links[..]);
        Self::Resident(rows, links, weight)
    }

    /// Roughly the memory that spilling would free.
    pub fn held(&self) -> usize {
        match self {
            Self::Resident(.., weight) => *weight,
            Self::Spilled { .. } => 0,
        }
    }

    pub fn spill(&mut self, spill: &mut Spill) -> Result<()> {
        if let Self::Resident(rows, links, _) = self {
            let words = |it: &Link| [it.slot, it.before.0, it.before.1].map(u32::to_le_bytes);
            let words: Vec<_> = links.iter().map(words).collect();
            *self = Self::Spilled {
                links: spill.write(words.as_flattened().as_flattened())?,
                rows: spill.write(&encode_ipc(rows)?)?,
            };
        }
        Ok(())
    }

    pub fn rows(&self) -> Result<RecordBatch> {
        match self {
            Self::Resident(rows, ..) => Ok(rows.clone()),
            Self::Spilled { rows, .. } => decode_ipc(&rows.read()?),
        }
    }

    pub fn links(&self) -> Result<Cow<'_, [Link]>> {
        match self {
            Self::Resident(_, links, _) => Ok(Cow::Borrowed(links)),
            Self::Spilled { links, .. } => {
                let link = |words: &[[u8; 4]; 3]| {
                    let [slot, pane, row] = words.map(u32::from_le_bytes);
                    let before = (pane, row);
                    Link { slot, before }
                };
                let bytes = links.read()?;
                Ok(bytes.as_chunks().0.as_chunks().0.iter().map(link).collect())
            }
        }
    }
}
