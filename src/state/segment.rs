//! Immutable pieces of an operator's state.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::time::{DAWN, Time};
use crate::{Error, Result};

/// Where a run of records stands among all others. Order-dependent functions merge in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Order {
    pub batch: Time,
    /// Tells apart the inputs of an operator that has several.
    pub input: u32,
    pub partition: u32,
    pub offset: i64,
}

impl Order {
    /// For functions that give the same result in any order.
    pub const ANY: Self = Self {
        batch: DAWN,
        input: 0,
        partition: 0,
        offset: 0,
    };
}

/// What a checkpoint must know of a segment to keep, merge and drop it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Label {
    /// Segments of one pane may be merged, once their batch has closed.
    pub pane: Time,
    pub order: Order,
    /// The segment is of no use once time has closed up to here.
    pub expires: Time,
    /// Whether it makes all earlier segments of its pane useless.
    pub replaces: bool,
}

/// A change to the state of one stage.
pub(crate) struct Segment {
    pub stage: usize,
    pub label: Label,
    pub bytes: Vec<u8>,
}

/// Writes fields by name, so that users' types may gain fields that have defaults.
pub(crate) fn encode(bytes: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    rmp_serde::encode::write_named(bytes, value)
        .map_err(|error| Error::Failed(format!("state cannot be serialized: {error}")))
}

/// Reads one value, and moves `bytes` past it.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T> {
    rmp_serde::from_read(bytes).map_err(misfit)
}

/// Reads the one value that `bytes` hold, which saves a copy of each text.
pub(crate) fn decode_all<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(misfit)
}

fn misfit(error: rmp_serde::decode::Error) -> Error {
    Error::Failed(format!("stored state does not fit its type: {error}"))
}
