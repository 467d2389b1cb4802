//! Bytes to records, and rows to the messages that sinks take.

#[cfg(feature = "sql")]
mod builder;
#[cfg(feature = "sql")]
mod decoder;
#[cfg(feature = "sql")]
mod json;
#[cfg(feature = "sql")]
mod number;
mod outlet;
mod rows;
#[cfg(feature = "sql")]
mod table;
mod text;
#[cfg(feature = "sql")]
mod timestamp;

pub use outlet::Mode;
pub(crate) use outlet::{Encoded, EncodedLayout, Form, Outlet};
pub(crate) use rows::encode_values;
pub use text::{Pieces, Text};
#[cfg(feature = "sql")]
pub(crate) use {
    builder::Fields,
    decoder::{Decoder, Decoding},
    table::{encode_batch, row_as_json},
    timestamp::{TimeFormat, epoch_micros},
};

/// Reads a record as UTF-8, or says where that fails.
#[inline]
pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, String> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| {
        let at = str::from_utf8(bytes)
            .err()
            .map_or(0, |error| error.valid_up_to());
        format!("invalid UTF-8 at byte {at}")
    })
}
