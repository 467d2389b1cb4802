//! Key groups, and the segments in which state is stored.

mod key_group;
mod segment;

pub(crate) use key_group::{KEY_GROUPS, owners};
pub(crate) use segment::{Label, Order, Segment, decode, encode};
