//! Text and numbers to instants, in microseconds since the epoch.

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::Date32Type;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{NaiveDateTime, NaiveTime, TimeZone};

use super::number::scaled;

/// How a source writes its times.
#[derive(Clone)]
pub(crate) struct TimeFormat {
    /// For times written without one.
    zone: Tz,
    pattern: Option<Vec<Item<'static>>>,
    /// Whether text that does not match `pattern` may have a standard spelling.
    falls_back: bool,
}

impl TimeFormat {
    /// `pattern` is a strftime format, which takes the place of the standard spellings.
    pub fn new(zone: &str, pattern: Option<&str>) -> Result<Self, String> {
        let parse = |pattern: &str| {
            let items = StrftimeItems::new(pattern).parse_to_owned().ok();
            items
                .filter(|_| pattern.contains('%'))
                .ok_or(format!("\"{pattern}\" is not a strftime format"))
        };
        let zone = zone
            .parse()
            .map_err(|_| format!("\"{zone}\" is not a time zone"))?;
        Ok(Self {
            zone,
            pattern: pattern.map(parse).transpose()?,
            falls_back: false,
        })
    }

    /// The same, but the standard spellings are read as well. A job's tests write times both ways.
    pub fn or_standard(&self) -> Self {
        Self {
            falls_back: true,
            ..self.clone()
        }
    }

    /// Whether a bare number might be something other than an epoch time.
    pub fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub fn parse(&self, text: &str) -> Result<i64, &'static str> {
        if let Some(pattern) = &self.pattern {
            let time = self.by_pattern(text, pattern);
            if time.is_some() || !self.falls_back {
                return time.ok_or("does not match timestamp_format");
            }
        }
        if let Ok(time) = string_to_datetime(&self.zone, text) {
            return Ok(time.timestamp_micros());
        }
        if let Some(dashed) = with_dashes(text) {
            return self.parse(&dashed);
        }
        let whole =
            scaled(text, 0).map_err(|_| "is not a time; timestamp_format reads other spellings")?;
        let micros = scaled(text, micros_exponent(whole.value.unsigned_abs()))?;
        i64::try_from(micros.value).map_err(|_| "is out of range")
    }

    /// Days since the epoch.
    pub fn parse_date(&self, text: &str) -> Result<i32, &'static str> {
        let by_pattern = || parts(text, self.pattern.as_ref()?)?.to_naive_date().ok();
        // The standard spelling starts with the whole year, which 01-02-24 does not.
        let has_year = text.bytes().take_while(u8::is_ascii_digit).count() >= 4;
        by_pattern()
            .map(Date32Type::from_naive_date)
            .or_else(|| Date32Type::parse(text).filter(|_| has_year))
            .or_else(|| Date32Type::parse(&with_dashes(text)?))
            .ok_or("is not a date such as 2027-01-02; timestamp_format reads other spellings")
    }

    fn by_pattern(&self, text: &str, pattern: &[Item<'static>]) -> Option<i64> {
        let parsed = parts(text, pattern)?;
        if let Ok(time) = parsed.to_datetime() {
            return Some(time.timestamp_micros());
        }
        let date = parsed.to_naive_date().ok()?;
        let has_time = parsed.hour_mod_12().is_some();
        let time = if has_time {
            parsed.to_naive_time().ok()?
        } else {
            NaiveTime::MIN
        };
        self.local_micros(date.and_time(time))
    }

    /// The first instant at which clocks in the zone show `time`, if they ever do.
    pub fn local_micros(&self, time: NaiveDateTime) -> Option<i64> {
        let instant = self.zone.from_local_datetime(&time).earliest()?;
        Some(instant.timestamp_micros())
    }
}

/// 2027/01/02 can be read only one way, unlike 01/02/2027.
fn with_dashes(text: &str) -> Option<String> {
    (text.find('/') == Some(4)).then(|| text.replace('/', "-"))
}

fn parts(text: &str, pattern: &[Item<'static>]) -> Option<Parsed> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, pattern.iter()).ok()?;
    // `%Y` would read 24 as the year 24.
    parsed
        .year()
        .is_none_or(|year| year >= 100)
        .then_some(parsed)
}

/// The size of an epoch number gives its unit: seconds, milliseconds, microseconds or nanoseconds.
#[inline]
fn micros_exponent(size: u128) -> i32 {
    match size {
        0..100_000_000_000 => 6,
        100_000_000_000..100_000_000_000_000 => 3,
        100_000_000_000_000..100_000_000_000_000_000 => 0,
        _ => -3,
    }
}

/// Reads a whole epoch number of any unit.
#[inline]
pub(crate) fn epoch_micros(number: i64) -> i64 {
    match micros_exponent(number.unsigned_abs().into()) {
        6 => number * 1_000_000,
        3 => number * 1000,
        0 => number,
        _ => number / 1000,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOVEMBER: i64 = 1_700_000_000_000_000;

    #[test]
    fn standard_spellings_agree() {
        let format = TimeFormat::new("+00:00", None).unwrap();
        let spellings = [
            "2023-11-14T22:13:20Z",
            "2023-11-14t23:13:20+01:00",
            "2023-11-14 22:13:20",
            "2023/11/14 22:13:20",
            "1700000000",
            "1700000000.0",
            "1.7e12",
            "1700000000000000",
            "1700000000000000000",
        ];
        for text in spellings {
            assert_eq!(format.parse(text), Ok(NOVEMBER), "{text}");
        }
        assert_eq!(format.parse("1700000000.25"), Ok(NOVEMBER + 250_000));
        assert!(
            format
                .parse("01/02/2024")
                .unwrap_err()
                .contains("timestamp_format")
        );
    }

    #[test]
    fn a_date_is_read_only_where_its_order_is_known() {
        let standard = TimeFormat::new("+00:00", None).unwrap();
        let day_first = TimeFormat::new("+00:00", Some("%d/%m/%Y")).unwrap();
        assert_eq!(standard.parse_date("1970-02-01"), Ok(31));
        assert_eq!(standard.parse_date("1970/02/01"), Ok(31));
        assert_eq!(day_first.parse_date("01/02/1970"), Ok(31));
        for text in ["01/02/1970", "01-02-70", "45293"] {
            assert!(standard.parse_date(text).is_err(), "{text}");
        }
        assert!(day_first.parse_date("01/02/70").is_err());
    }

    #[test]
    fn a_pattern_reads_local_and_zoned_times() {
        let local = TimeFormat::new("Europe/Berlin", Some("%d.%m.%Y %H:%M:%S")).unwrap();
        assert_eq!(local.parse("14.11.2023 23:13:20"), Ok(NOVEMBER));
        let zoned = TimeFormat::new("+00:00", Some("%d/%b/%Y:%H:%M:%S %z")).unwrap();
        assert_eq!(zoned.parse("14/Nov/2023:17:13:20 -0500"), Ok(NOVEMBER));
        assert!(TimeFormat::new("+00:00", Some("yyyy-MM-dd")).is_err());
    }
}
