//! Results that their type holds, but that no sink could write as what they are.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use datafusion::common::Result;

use super::Reject;
use super::steps::take_rows;

/// The years that RFC 3339 has, in seconds since the epoch.
const YEARS: std::ops::Range<i64> = -62_167_219_200..253_402_300_800;

/// The rows of `column` that overflow, and their raw values.
fn overflows(column: &ArrayRef) -> Result<Vec<(usize, String)>> {
    let per_second = match column.data_type() {
        DataType::Float32 | DataType::Float64 => {
            let floats = cast(column, &DataType::Float64)?;
            let infinite = floats
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .enumerate()
                .filter(|(row, float)| float.is_infinite() && column.is_valid(*row));
            return Ok(infinite
                .map(|(row, float)| (row, float.to_string()))
                .collect());
        }
        DataType::Timestamp(TimeUnit::Second, _) => 1.0,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1e3,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1e6,
        DataType::Date32 => 1.0 / 86_400.0,
        _ => return Ok(Vec::new()),
    };
    let years = (YEARS.start as f64 * per_second) as i64..(YEARS.end as f64 * per_second) as i64;
    let times = cast(column, &DataType::Int64)?;
    let outside = times
        .as_primitive::<Int64Type>()
        .values()
        .iter()
        .enumerate()
        .filter(|(row, time)| !years.contains(time) && column.is_valid(*row));
    Ok(outside.map(|(row, time)| (row, time.to_string())).collect())
}

/// Rejects the rows that have an infinite float, or a time outside the years 0 to 9999.
pub(in crate::sql) fn within_range(
    rows: RecordBatch,
    reject: &mut Reject<'_>,
) -> Result<RecordBatch> {
    let mut faults = std::collections::BTreeMap::<usize, Vec<(usize, String)>>::new();
    for (column, array) in rows.columns().iter().enumerate() {
        overflows(array)?
            .into_iter()
            .for_each(|(row, raw)| faults.entry(row).or_default().push((column, raw)));
    }
    if faults.is_empty() {
        return Ok(rows);
    }
    let schema = rows.schema();
    for (row, columns) in &faults {
        let mut cells = rows.slice(*row, 1).columns().to_vec();
        columns.iter().for_each(|(column, raw)| {
            cells[*column] = std::sync::Arc::new(StringArray::from(vec![raw.as_str()]))
        });
        let record = RecordBatch::try_from_iter(
            schema.fields().iter().map(|field| field.name()).zip(cells),
        )?;
        reject(
            &record,
            format!("`{}` overflows its type", schema.field(columns[0].0).name()),
        );
    }
    take_rows(
        &rows,
        (0..rows.num_rows())
            .filter(|row| !faults.contains_key(row))
            .map(|row| row as u32)
            .collect(),
    )
}
