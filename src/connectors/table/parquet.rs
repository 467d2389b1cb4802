//! A table's rows from a Parquet file.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::connectors::file::at;
use crate::format::{Fields, TimeFormat, match_columns};
use crate::{Error, Result};

fn open(path: &Path) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    ParquetRecordBatchReaderBuilder::try_new(File::open(path).map_err(at(path))?).map_err(at(path))
}

/// The file's own columns, in the types that job files use.
pub(super) fn columns(path: &Path, zone: &str) -> Result<Vec<FieldRef>> {
    let file = open(path)?;
    let fields = file.schema().fields().iter();
    Ok(fields.map(|field| plain_field(field, zone)).collect())
}

fn plain_field(field: &FieldRef, zone: &str) -> FieldRef {
    let data_type = plain(field.data_type(), zone);
    Arc::new(Field::new(field.name().trim(), data_type, true))
}

fn plain(data_type: &DataType, zone: &str) -> DataType {
    use DataType::*;
    match data_type {
        Null | LargeUtf8 | Utf8View => Utf8,
        UInt8 | UInt16 | UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Date64 => Date32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Timestamp(..) => Timestamp(TimeUnit::Microsecond, Some(zone.into())),
        Dictionary(_, values) => plain(values, zone),
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            DataType::new_list(plain(item.data_type(), zone), true)
        }
        Struct(fields) => Struct(fields.iter().map(|f| plain_field(f, zone)).collect()),
        other => other.clone(),
    }
}

/// Hands the file's rows to `add`, with the columns of `schema`.
pub(super) fn read(
    path: &Path,
    schema: &SchemaRef,
    times: &TimeFormat,
    add: &mut dyn FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let names = |schema: &SchemaRef| -> Vec<String> {
        let fields = schema.fields().iter();
        fields.map(|field| field.name().trim().to_owned()).collect()
    };
    let file = open(path)?;
    let matched = match_columns(&names(file.schema()), &names(schema)).map_err(at(path))?;
    let used = (0..matched.len()).filter(|stored| matched[*stored].is_some());
    let mask = ProjectionMask::roots(file.parquet_schema(), used);
    let place = |(column, field): (usize, &FieldRef)| {
        let place = matched.iter().flatten().position(|found| *found == column);
        place.ok_or_else(|| at(path)(format!("the file has no column `{}`", field.name())))
    };
    let places = schema.fields().iter().enumerate().map(place);
    let places = places.collect::<Result<Vec<_>>>()?;
    let mut rows_before = 0;
    for batch in file.with_projection(mask).build().map_err(at(path))? {
        let batch = batch.map_err(at(path))?;
        let columns = (places.iter().zip(schema.fields()))
            .map(|(place, field)| convert(batch.column(*place), field, times, rows_before))
            .collect::<Result<_, _>>()
            .map_err(at(path))?;
        add(RecordBatch::try_new(schema.clone(), columns).map_err(Error::failed)?)?;
        rows_before += batch.num_rows();
    }
    Ok(())
}

fn convert(
    array: &ArrayRef,
    field: &FieldRef,
    times: &TimeFormat,
    rows_before: usize,
) -> Result<ArrayRef, String> {
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let cast = |data_type| {
        cast_with_options(array, data_type, &strict)
            .map_err(|error| format!("column `{}`: {error}", field.name()))
    };
    let wanted = field.data_type();
    let is_alike = plain(array.data_type(), "") == plain(wanted, "");
    let builder = Fields::new(std::slice::from_ref(field), |_| true).ok();
    let Some(mut builder) = builder.filter(|_| !is_alike && !wanted.is_nested()) else {
        return cast(wanted);
    };
    // A cast would round 1.9 to fit. As text, a value meets the rules that every format has.
    let cell = &mut builder.cells[0];
    let texts = cast(&DataType::Utf8)?;
    for (text, row) in texts.as_string::<i32>().iter().zip(rows_before + 1..) {
        match text {
            Some(text) => (cell.push_text(text, times))
                .map_err(|cause| format!("row {row}: {}", cell.misfit(text, cause)))?,
            None => cell.push_null(),
        }
    }
    let mut columns = builder.finish().map_err(|error| error.to_string())?;
    Ok(columns.remove(0))
}
