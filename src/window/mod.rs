//! The ring of panes, and the aggregates that it holds.
//!
//! [`Ring`] decides when panes enter and leave, and when windows fire. A [`Store`] holds what is
//! in the window: [`KeyedStore`] keeps aggregates per key, and [`RowStore`] keeps whole rows.
//! When memory is short, panes spill, whether they are open or in the window.

mod column;
mod compact;
mod expiry;
mod history;
mod interner;
mod keyed;
mod open;
mod partial;
mod parts;
mod ring;
mod rows;
mod stagger;
#[cfg(feature = "sql")]
mod standings;
#[cfg(test)]
mod tests;
#[cfg(any(feature = "sql", test))]
mod top;

#[cfg(feature = "sql")]
pub(crate) use column::Column;
pub(crate) use column::{Aggregate, Reduce, States, Totals, deal};
pub(crate) use compact::compact;
#[cfg(feature = "sql")]
pub(crate) use interner::Probe;
pub(crate) use interner::{Interner, Key};
pub(crate) use keyed::KeyedStore;
pub(crate) use open::OpenPanes;
pub(crate) use partial::{Combiner, KeyedLayout, Partial};
pub(crate) use parts::{Parts, Share};
pub(crate) use ring::{Firing, Frontier, Layout, Ring, Store};
pub(crate) use rows::RowStore;
#[cfg(feature = "sql")]
pub(crate) use standings::Standings;
#[cfg(any(feature = "sql", test))]
pub(crate) use top::Leaders;
