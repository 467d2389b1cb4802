//! Avro's binary encoding, read and written by walking the writer's schema.
//!
//! Nothing is built that the reader has no place for, and a record that fails harms no other.

#[cfg(feature = "sql")]
mod columns;
mod container;
mod datum;
mod fault;
mod from_json;
#[cfg(feature = "sql")]
mod mapping;
mod scalar;
mod schema;
#[cfg(all(test, feature = "sql"))]
mod tests;
#[cfg(feature = "sql")]
mod to_json;
mod typed;
mod writers;

pub(crate) use container::{CONTAINER_MAGIC, Container};
pub(crate) use from_json::encode_json;
pub use schema::AvroSchema;
pub(crate) use typed::decode_value;
pub(crate) use writers::{Registered, SchemaFinder, Writers, frame, schema_id};
#[cfg(feature = "sql")]
pub(crate) use {
    columns::AvroReader,
    mapping::{check_columns, columns_of, schema_of},
};

/// How deep records, arrays and maps may lie inside one another.
const MAX_DEPTH: u32 = 100;

/// Names match in any letter case, as the keys of JSON do.
fn is_alike(a: &str, b: &str) -> bool {
    let lower = |text| str::chars(text).flat_map(char::to_lowercase);
    lower(a).eq(lower(b))
}
