//! A serde type as Arrow columns.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Fields};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_arrow::schema::{SchemaLike, TracingOptions};
use serde_arrow::utils::{Item, Items};

/// Columns come from the type, not the values, so that every batch has the same ones.
pub(crate) struct Columns {
    /// The one field, `item`, that holds a whole value.
    whole: Vec<FieldRef>,
}

impl Columns {
    pub fn of<T: DeserializeOwned>() -> serde_arrow::Result<Self> {
        let options = TracingOptions::default()
            .strings_as_large_utf8(false)
            .sequence_as_large_list(false)
            .enums_without_data_as_strings(true)
            .map_as_struct(false)
            .allow_null_fields(true);
        Vec::from_type::<Item<T>>(options).map(|whole| Self { whole })
    }

    /// The fields of a struct or a tuple. Any other type is one column.
    pub fn parts(&self) -> Option<&Fields> {
        match self.whole[0].data_type() {
            DataType::Struct(parts) if !self.whole[0].is_nullable() => Some(parts),
            _ => None,
        }
    }

    pub fn fields(&self) -> Fields {
        self.parts()
            .cloned()
            .unwrap_or_else(|| self.whole.clone().into())
    }

    pub fn write<T: Serialize>(&self, values: &[T]) -> serde_arrow::Result<RecordBatch> {
        let batch = serde_arrow::to_record_batch(&self.whole, &Items(values))?;
        Ok(match self.parts() {
            Some(_) => batch.column(0).as_struct().into(),
            None => batch,
        })
    }
}
