//! Bytes to records, and rows to the messages that sinks take.

pub(crate) mod avro;
#[cfg(feature = "sql")]
mod builder;
mod columns;
#[cfg(feature = "sql")]
mod csv_rows;
#[cfg(feature = "sql")]
mod decoder;
// Without job files, a file is only ever cut into lines.
#[cfg_attr(not(feature = "sql"), allow(dead_code))]
mod delimited;
#[cfg_attr(not(feature = "sql"), allow(dead_code))]
mod framing;
mod header;
#[cfg(feature = "sql")]
mod infer;
#[cfg(feature = "sql")]
mod json;
mod json_row;
#[cfg(feature = "sql")]
mod json_template;
mod number;
mod outlet;
#[cfg(feature = "sql")]
mod pattern;
mod pieces;
mod rows;
#[cfg(feature = "sql")]
mod table;
mod text;
mod time_text;
#[cfg(feature = "sql")]
mod timestamp;
mod typed_rows;

pub use crate::engine::Mode;
pub(crate) use columns::Columns;
pub(crate) use framing::{Framing, Layout, cut_line};
pub(crate) use json_row::{JsonCell, RowReader};
pub(crate) use outlet::{Encoded, EncodedLayout, Form, Outlet};
pub use pieces::Pieces;
pub(crate) use rows::encode_values;
pub use text::Text;
#[cfg(feature = "sql")]
pub(crate) use text::{SHORT_BYTES, short_words};
pub(crate) use typed_rows::TypedRows;
#[cfg(feature = "sql")]
pub(crate) use {
    builder::Fields,
    decoder::{Decoder, Decoding},
    delimited::{Dialect, is_filler_row, texts},
    header::match_columns,
    infer::Inference,
    pieces::places_of,
    table::{encode_batch, encode_keys, encode_slide, row_as_json},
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

/// The start of `value` in quotes, for a dead letter's reason.
fn quoted(value: &str) -> String {
    const QUOTED_CHARS: usize = 60;
    format!("{:?}", String::from_iter(value.chars().take(QUOTED_CHARS)))
}

/// `name` as SQL reads it whatever it holds, in a job's queries and in PostgreSQL alike.
pub(crate) fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A key that is not UTF-8 is written in hexadecimal after `0x`, so that distinct keys stay so.
pub(crate) fn key_text(key: &[u8]) -> std::borrow::Cow<'_, str> {
    let hex = || {
        key.iter()
            .fold("0x".to_owned(), |text, byte| text + &format!("{byte:02x}"))
    };
    str::from_utf8(key).map_or_else(|_| hex().into(), Into::into)
}
