//! The functions that job SQL has beyond DataFusion's own.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, ListBuilder, StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use regex::Regex;

use super::patterns;
use crate::time::{Time, Window};

thread_local! {
    /// The window whose result this thread is computing, and when it fires. Plans are shared by
    /// all threads and slides, so they cannot hold it.
    static WINDOW: Cell<Option<(Window, Time)>> = const { Cell::new(None) };
}

/// Runs `work` with `window_start()` and `window_end()` set.
pub(super) fn in_window<T>(window: Window, time: Time, work: impl FnOnce() -> T) -> T {
    let outer = WINDOW.replace(Some((window, time)));
    let result = work();
    WINDOW.set(outer);
    result
}

/// The batch or slide that this thread is working on, if it has closed.
pub(super) fn closing_time() -> Option<Time> {
    WINDOW.get().map(|(_, time)| time)
}

/// Whether `expr` can be evaluated only for some window.
pub(super) fn needs_window(expr: &Expr) -> bool {
    let is_window_time = |expr: &Expr| {
        Ok(
            matches!(expr, Expr::ScalarFunction(call) if ["window_start", "window_end", "batch_time"].contains(&call.name())),
        )
    };
    expr.exists(is_window_time).unwrap_or(false)
}

pub(super) fn all(zone: &Arc<str>) -> Vec<ScalarUDF> {
    // DataFusion would freeze `now()` and its kin at planning.
    let names = [
        "window_start",
        "window_end",
        "batch_time",
        "now",
        "current_timestamp",
        "current_date",
        "today",
        "current_time",
    ];
    let clock = |name| {
        Clock {
            name,
            zone: zone.clone(),
            signature: Signature::nullary(Volatility::Volatile),
        }
        .into()
    };
    let split = Split {
        signature: Signature::exact(vec![DataType::Utf8; 2], Volatility::Immutable),
    };
    let texts = patterns::functions().into_iter().chain([split.into()]);
    names.into_iter().map(clock).chain(texts).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Clock {
    name: &'static str,
    zone: Arc<str>,
    signature: Signature,
}

impl ScalarUDFImpl for Clock {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.name {
            "current_date" | "today" => DataType::Date32,
            "current_time" => DataType::Time64(TimeUnit::Nanosecond),
            _ => DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.clone())),
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let time = match (self.name, WINDOW.get()) {
            ("window_start", Some((window, _))) if window.is_unbounded() => {
                return ScalarValue::try_new_null(args.return_field.data_type())
                    .map(ColumnarValue::Scalar);
            }
            ("window_start", Some((window, time))) => window.start(time),
            ("window_end", Some((window, time))) => window.end(time),
            ("batch_time", Some((_, time))) => time,
            ("window_start" | "window_end" | "batch_time", None) => {
                return exec_err!("{}() has no window here", self.name);
            }
            _ => jiff::Timestamp::now().as_millisecond(),
        };
        let time = ScalarValue::TimestampMicrosecond(
            Some(time.saturating_mul(1000)),
            Some(self.zone.clone()),
        );
        time.cast_to(args.return_field.data_type())
            .map(ColumnarValue::Scalar)
    }
}

/// Spark's `split(text, regex)`.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Split {
    signature: Signature,
}

enum Separator {
    Byte(u8),
    /// The empty pattern, which Spark takes as "between characters".
    Nothing,
    Pattern(Arc<Regex>),
}

impl Separator {
    fn new(pattern: &str) -> Result<Self> {
        Ok(match pattern.as_bytes() {
            [] => Self::Nothing,
            [byte] if !br"\.+*?()|[]{}^$".contains(byte) => Self::Byte(*byte),
            _ => Self::Pattern(patterns::compiled(pattern)?),
        })
    }

    fn split(&self, text: &str, pieces: &mut StringBuilder) {
        match self {
            Self::Byte(separator) => text
                .split(char::from(*separator))
                .for_each(|piece| pieces.append_value(piece)),
            Self::Nothing => text
                .split_inclusive(|_| true)
                .for_each(|piece| pieces.append_value(piece)),
            Self::Pattern(pattern) => pattern
                .split(text)
                .for_each(|piece| pieces.append_value(piece)),
        }
    }
}

/// Splits a whole column at one byte. The lengths of words cannot be predicted, so each is copied
/// as a block of fixed size, whose excess the next one covers.
fn split_at_byte(texts: &StringArray, separator: u8) -> Result<ArrayRef> {
    const COPIED: usize = 16;
    let offsets = texts.value_offsets();
    let all = &texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize];
    let places = crate::format::places_of(separator, all);
    let (mut kept, mut start) = (vec![0; all.len() + COPIED], 0);
    for (dropped, end) in places.iter().chain([&(all.len() as u32)]).enumerate() {
        let (from, to, length) = (
            &all[start..],
            &mut kept[start - dropped..],
            *end as usize - start,
        );
        match from.first_chunk::<COPIED>() {
            Some(block) if length <= COPIED => to[..COPIED].copy_from_slice(block),
            _ => to[..length].copy_from_slice(&from[..length]),
        }
        start += length + 1;
    }
    kept.truncate(all.len() - places.len());
    let (mut ends, mut lists) = (Vec::with_capacity(places.len() + offsets.len()), vec![0]);
    ends.push(0);
    let mut dropped = 0;
    for row_end in offsets[1..].iter().map(|end| end - offsets[0]) {
        while let Some(place) = places.get(dropped).filter(|place| **place < row_end as u32) {
            ends.push(*place as i32 - dropped as i32);
            dropped += 1;
        }
        ends.push(row_end - dropped as i32);
        lists.push(ends.len() as i32 - 1);
    }
    let pieces = StringArray::try_new(OffsetBuffer::new(ends.into()), kept.into(), None)?;
    let item = Arc::new(Field::new_list_field(DataType::Utf8, true));
    Ok(Arc::new(ListArray::try_new(
        item,
        OffsetBuffer::new(lists.into()),
        Arc::new(pieces),
        texts.nulls().cloned(),
    )?))
}

impl ScalarUDFImpl for Split {
    fn name(&self) -> &str {
        "split"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(DataType::Utf8, true))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_fixed = matches!(args.args[1], ColumnarValue::Scalar(_));
        let texts = args.args[0].to_array(args.number_rows)?;
        let patterns = args.args[1].to_array(if is_fixed { 1 } else { args.number_rows })?;
        let (texts, patterns) = (texts.as_string::<i32>(), patterns.as_string::<i32>());
        let at = |row: usize| {
            patterns
                .is_valid(row)
                .then(|| Separator::new(patterns.value(row)))
                .transpose()
        };
        let mut current = if is_fixed { at(0)? } else { None };
        if let Some(Separator::Byte(separator)) = current {
            return split_at_byte(texts, separator).map(ColumnarValue::Array);
        }
        let bytes = texts.value_data().len();
        let mut lists =
            ListBuilder::with_capacity(StringBuilder::with_capacity(bytes / 4, bytes), texts.len());
        for (row, text) in texts.iter().enumerate() {
            if !is_fixed {
                current = at(row)?;
            }
            if let (Some(text), Some(separator)) = (text, &current) {
                separator.split(text, lists.values());
            }
            lists.append(text.is_some() && current.is_some());
        }
        Ok(ColumnarValue::Array(Arc::new(lists.finish())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_splits_as_each_of_its_texts_would() {
        let mut random = fastrand::Rng::with_seed(2);
        for sparseness in 1..60 {
            let mut text = |length| {
                let char = |_| {
                    if random.usize(..sparseness) == 0 {
                        ' '
                    } else {
                        ['a', 'é'][random.usize(..2)]
                    }
                };
                (0..length * 7 % 90).map(char).collect::<String>()
            };
            let texts =
                StringArray::from_iter_values((0..30).map(&mut text)).slice(sparseness % 3, 27);
            let lists = split_at_byte(&texts, b' ').unwrap();
            for (text, list) in texts
                .iter()
                .flatten()
                .zip(lists.as_list::<i32>().iter().flatten())
            {
                assert!(
                    list.as_string::<i32>().iter().flatten().eq(text.split(' ')),
                    "{text:?}"
                );
            }
        }
    }
}
