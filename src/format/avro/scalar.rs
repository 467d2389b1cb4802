//! One value that holds no other, and its text.

use std::borrow::Cow;
use std::ops::Range;

use chrono::{DateTime, NaiveTime, SecondsFormat, Utc};

use super::fault::Fault;
use super::schema::Unit;
use crate::format::key_text;

pub(super) const SECONDS_PER_DAY: i64 = 86_400;

#[derive(Clone, Copy)]
pub(super) enum Scalar<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Its digits as a big-endian integer, and how many of them follow the point.
    Decimal(&'a [u8], u8),
    Uuid([u8; 16]),
    /// In days since the epoch.
    Date(i32),
    TimeOfDay(i64, Unit),
    Timestamp(i64, Unit),
    LocalTimestamp(i64, Unit),
}

impl<'a> Scalar<'a> {
    /// The number that stands for it in the record, if one does.
    #[inline]
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::Date(days) => Some(days.into()),
            Self::Integer(number)
            | Self::TimeOfDay(number, _)
            | Self::Timestamp(number, _)
            | Self::LocalTimestamp(number, _) => Some(number),
            _ => None,
        }
    }

    /// Times as in RFC 3339, and bytes that are not UTF-8 in hexadecimal.
    pub fn text(self) -> Result<Cow<'a, str>, Fault> {
        Ok(Cow::Owned(match self {
            Self::Null => return Ok("null".into()),
            Self::Text(text) => return Ok(text.into()),
            Self::Bytes(bytes) => return Ok(key_text(bytes)),
            Self::Boolean(value) => value.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => format!("{number:?}"),
            Self::Double(number) => format!("{number:?}"),
            Self::Decimal(bytes, scale) => decimal_text(unscaled(bytes)?, scale.into()),
            Self::Uuid(bytes) => {
                let mut hex = format!("{:032x}", u128::from_be_bytes(bytes));
                for at in [20, 16, 12, 8] {
                    hex.insert(at, '-');
                }
                hex
            }
            Self::Date(days) => midnight(days)?.date_naive().to_string(),
            Self::TimeOfDay(count, unit) => time_of_day(count, unit)?.to_string(),
            Self::Timestamp(count, unit) => {
                instant(count, unit)?.to_rfc3339_opts(SecondsFormat::AutoSi, true)
            }
            Self::LocalTimestamp(count, unit) => format!("{:?}", instant(count, unit)?.naive_utc()),
        }))
    }
}

/// Microseconds since the epoch. Fails outside the years that RFC 3339 can write.
#[inline]
pub(super) fn micros(count: i64, unit: Unit) -> Result<i64, Fault> {
    const YEARS_0_TO_9999: Range<i64> = -62_167_219_200_000_000..253_402_300_800_000_000;
    let micros = match unit {
        Unit::Millis => count.saturating_mul(1000),
        Unit::Micros => count,
        Unit::Nanos => count.div_euclid(1000),
    };
    match YEARS_0_TO_9999.contains(&micros) {
        true => Ok(micros),
        false => Err(Fault::new("the time is not in the years 0 to 9999")),
    }
}

pub(super) fn instant(count: i64, unit: Unit) -> Result<DateTime<Utc>, Fault> {
    Ok(match unit {
        Unit::Nanos => DateTime::from_timestamp_nanos(count),
        _ => DateTime::from_timestamp_micros(micros(count, unit)?).expect("chrono has those years"),
    })
}

pub(super) fn midnight(days: i32) -> Result<DateTime<Utc>, Fault> {
    instant(i64::from(days) * SECONDS_PER_DAY * 1000, Unit::Millis)
}

fn time_of_day(count: i64, unit: Unit) -> Result<NaiveTime, Fault> {
    if !(0..SECONDS_PER_DAY * unit as i64).contains(&count) {
        return Err(Fault::misfit(&count.to_string(), "is not a time of day"));
    }
    Ok(instant(count, unit)?.time())
}

/// Reads a decimal's bytes.
pub(super) fn unscaled(bytes: &[u8]) -> Result<i128, Fault> {
    let Some((first, rest)) = bytes.split_first() else {
        return Err(Fault::malformed("a decimal has no bytes"));
    };
    let push = |number: i128, byte: &u8| Some(number.checked_mul(256)? | i128::from(*byte));
    (rest.iter().try_fold(first.cast_signed().into(), push))
        .ok_or_else(|| Fault::new("the decimal has more than 38 digits"))
}

fn decimal_text(unscaled: i128, scale: usize) -> String {
    let sign = if unscaled < 0 { "-" } else { "" };
    let mut text = format!("{sign}{:01$}", unscaled.unsigned_abs(), scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    text
}
