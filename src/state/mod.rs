//! Key groups, the segments in which state is stored, the memory budget, and spill files.

mod account;
mod extents;
mod key_group;
mod memory;
mod segment;
mod spill;
mod weight;

pub(crate) use account::Account;
pub(crate) use key_group::{KEY_GROUPS, owners};
pub(crate) use memory::{LEAST_MEMORY_LIMIT, Memory, process_status};
pub(crate) use segment::{Label, Order, Segment, decode, decode_all, encode};
pub(crate) use spill::{Spill, Spilled};
pub(crate) use weight::{FEW_SAMPLES, MANY_SAMPLES, heap_bytes, sampled, weigh};
