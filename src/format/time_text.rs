//! Columns of times as text. Arrow's own formatter costs more than all the rest of a row.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, StringArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

const DAY_SECONDS: i64 = 86_400;

/// Spells each time as Arrow does. Any other column stays as it is.
pub(super) fn times_as_text(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let DataType::Timestamp(unit, zone) = array.data_type() else {
        return Ok(array.clone());
    };
    let is_utc = zone.as_deref() == Some("+00:00");
    let per_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
    let times = arrow::compute::cast(array, &DataType::Int64)?;
    let mut texts = BinaryBuilder::with_capacity(array.len(), 24 * array.len());
    // The day that `text` starts with, and where its time of day starts.
    let (mut text, mut date) = (Vec::new(), None);
    for (row, time) in times.as_primitive::<Int64Type>().iter().enumerate() {
        let Some(time) = time else {
            texts.append_null();
            continue;
        };
        let second = time.div_euclid(per_second);
        let day = second.div_euclid(DAY_SECONDS);
        match date {
            Some((known, length)) if known == day => {
                let nanos = time.rem_euclid(per_second) * (1_000_000_000 / per_second);
                text.truncate(length);
                push_time_of_day(second.rem_euclid(DAY_SECONDS), nanos, &mut text);
            }
            _ => {
                text.clear();
                write!(text, "{}", formatter.value(row))?;
                // A time that is out of range is spelt as an error.
                let end = memchr::memchr(b'T', &text).filter(|_| is_utc && text.ends_with(b"Z"));
                date = end.map(|end| (day, end + 1));
            }
        }
        texts.append_value(&text);
    }
    Ok(Arc::new(StringArray::try_from_binary(texts.finish())?))
}

/// `08:00:00.250Z`. The fraction has as many groups of three digits as it needs.
fn push_time_of_day(second: i64, nanos: i64, text: &mut Vec<u8>) {
    let digit = |number: i64| b'0' + (number % 10) as u8;
    for part in [second / 3600, second / 60 % 60, second % 60] {
        text.extend([digit(part / 10), digit(part), b':']);
    }
    text.pop();
    text.extend((nanos > 0).then_some(b'.'));
    let mut rest = nanos;
    while rest > 0 {
        let group = rest / 1_000_000;
        text.extend([digit(group / 100), digit(group / 10), digit(group)]);
        rest = rest % 1_000_000 * 1000;
    }
    text.push(b'Z');
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn every_time_is_spelt_as_arrow_spells_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut times = vec![Some(i64::MAX), Some(i64::MAX - 1), None, Some(i64::MIN)];
        for _ in 0..500 {
            let (start, step) = (
                random.i64(..) >> random.u32(2..60),
                10_i64.pow(random.u32(..10)),
            );
            times.extend((-3..4).map(|steps| Some((start / step + steps) * step)));
        }
        let times = Int64Array::from(times);
        use TimeUnit::*;
        for unit in [Second, Millisecond, Microsecond, Nanosecond] {
            for zone in [Some("+00:00"), Some("+05:30"), None] {
                let data_type = DataType::Timestamp(unit, zone.map(Into::into));
                let array = arrow::compute::cast(&times, &data_type).unwrap();
                let formatter = ArrayFormatter::try_new(&array, &FormatOptions::new()).unwrap();
                let texts = times_as_text(&array).unwrap();
                for (row, text) in texts.as_string::<i32>().iter().enumerate() {
                    let expected = array
                        .is_valid(row)
                        .then(|| formatter.value(row).to_string());
                    assert_eq!(text, expected.as_deref());
                }
            }
        }
    }
}
