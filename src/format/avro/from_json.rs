//! A row that is held as JSON, written by a schema.

use std::borrow::Cow;
use std::fmt;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::{DateTime, NaiveTime, Utc};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::fault::Fault;
use super::scalar::SECONDS_PER_DAY;
use super::schema::{Field, Record, Simple, Type, TypeId, Unit};
use super::{AvroSchema, MAX_DEPTH, is_alike};
use crate::format::json_row::JsonCell;
use crate::format::number::scaled;

/// Appends `row` to `out`. An error is a dead letter's reason, and may leave part of the row there.
pub(crate) fn encode_json(
    schema: &AvroSchema,
    row: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let mut writer = Writer {
        types: schema.types(),
        out,
        depth: 0,
    };
    (writer.value(crate::format::utf8(row)?, schema.root()))
        .map_err(|fault| format!("the row does not fit the Avro schema: {fault}"))
}

/// A key, copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'j>(#[serde(borrow)] Cow<'j, str>);

/// The keys of an object, and the JSON of their values.
struct Members<'j>(Vec<(Cow<'j, str>, &'j str)>);

impl<'j> Deserialize<'j> for Members<'j> {
    fn deserialize<D: Deserializer<'j>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'j> Visitor<'j> for Members<'j> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'j>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(key), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}

fn parse<'j, T: Deserialize<'j>>(json: &'j str) -> Option<T> {
    serde_json::from_str(json).ok()
}

fn text(json: &str) -> Option<Cow<'_, str>> {
    json.starts_with('"').then(|| JsonCell(json).text())
}

fn integer(json: &str) -> Option<i64> {
    let exact = || scaled(json, 0).ok().filter(|number| number.exact);
    json.parse().ok().or_else(|| exact()?.value.try_into().ok())
}

fn instant(json: &str) -> Option<DateTime<Utc>> {
    string_to_datetime(&Utc, &text(json)?).ok()
}

/// Whatever is finer than `unit` is cut off.
fn count(time: DateTime<Utc>, unit: Unit) -> Option<i64> {
    match unit {
        Unit::Millis => Some(time.timestamp_millis()),
        Unit::Micros => Some(time.timestamp_micros()),
        Unit::Nanos => time.timestamp_nanos_opt(),
    }
}

fn misfit(json: &str, expected: &str) -> Fault {
    let value = JsonCell(json).text();
    Fault::misfit(&value, format_args!("does not fit the type {expected}"))
}

struct Writer<'w> {
    types: &'w [Type],
    out: &'w mut Vec<u8>,
    depth: u32,
}

impl Writer<'_> {
    fn long(&mut self, number: i64) {
        let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
        while zigzag >= 0x80 {
            self.out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.out.push(zigzag as u8);
    }

    fn int(&mut self, number: i64) -> Option<()> {
        i32::try_from(number).ok().map(|_| self.long(number))
    }

    fn bytes(&mut self, bytes: &[u8], size: Option<usize>) -> Option<()> {
        match size {
            None => self.long(bytes.len() as i64),
            Some(size) if size == bytes.len() => {}
            Some(_) => return None,
        }
        self.out.extend_from_slice(bytes);
        Some(())
    }

    fn value(&mut self, json: &str, of: &Type) -> Result<(), Fault> {
        match of {
            Type::Simple(simple) => {
                (self.simple(json, simple)).ok_or_else(|| misfit(json, of.name()))
            }
            Type::Union(branches) => self.union(json, branches),
            _ if self.depth == MAX_DEPTH => Err(Fault::too_deep()),
            _ => {
                self.depth += 1;
                let written = self.nested(json, of);
                self.depth -= 1;
                written
            }
        }
    }

    fn nested(&mut self, json: &str, of: &Type) -> Result<(), Fault> {
        // A `TEXT` column holds a nested value as its JSON.
        let inner = text(json);
        let json = inner.as_deref().map_or(json, str::trim);
        let (types, wrong) = (self.types, || misfit(json, of.name()));
        let count = match of {
            Type::Record(record) if json.starts_with('[') => {
                // A tuple.
                let items = JsonCell(json).items();
                let items = items.filter(|items| items.len() == record.fields.len());
                let mut pairs = record.fields.iter().zip(items.ok_or_else(wrong)?);
                return pairs.try_for_each(|(field, item)| self.field(field, Some(item.0)));
            }
            Type::Record(record) => return self.record(parse(json).ok_or_else(wrong)?, record),
            Type::Array(of) => {
                let items = JsonCell(json).items().ok_or_else(wrong)?;
                self.long(items.len() as i64);
                for item in &items {
                    self.value(item.0, &types[*of])?;
                }
                items.len()
            }
            Type::Map(of) => {
                let Members(entries) = parse(json).ok_or_else(wrong)?;
                self.long(entries.len() as i64);
                for (key, value) in &entries {
                    self.bytes(key.as_bytes(), None);
                    self.value(value, &types[*of])?;
                }
                entries.len()
            }
            Type::Simple(_) | Type::Union(_) => unreachable!("neither is nested"),
        };
        // An empty block ends an array or a map.
        if count > 0 {
            self.long(0);
        }
        Ok(())
    }

    fn record(&mut self, Members(members): Members<'_>, record: &Record) -> Result<(), Fault> {
        let mut members = std::collections::VecDeque::from(members);
        for field in &record.fields {
            let keys = || members.iter().map(|(key, _)| key);
            let found = (keys().position(|key| *key == field.name))
                .or_else(|| keys().position(|key| is_alike(key, &field.name)));
            let member = found.and_then(|at| members.remove(at));
            self.field(field, member.map(|(_, json)| json))?;
        }
        match members.front() {
            Some((key, _)) => Err(Fault::new("the schema lacks it").under(key)),
            None => Ok(()),
        }
    }

    fn field(&mut self, field: &Field, json: Option<&str>) -> Result<(), Fault> {
        let of = &self.types[field.of];
        let written = match (json, &field.default) {
            (Some(json), _) => self.value(json, of),
            (None, Some(default)) => self.value(&default.to_string(), of),
            (None, None) => (self.value("null", of)).map_err(|_| Fault::new("it has no value")),
        };
        written.map_err(|fault| fault.under(&field.name))
    }

    /// Takes the branch that an enum's variant is named after, or else the first that fits.
    fn union(&mut self, json: &str, branches: &[TypeId]) -> Result<(), Fault> {
        let types = self.types;
        let branches = (0..).zip(branches.iter().map(|branch| &types[*branch]));
        let candidates = || (branches.clone()).filter(|(_, of)| of.is_null() == (json == "null"));
        let is_only_choice = candidates().nth(1).is_none();
        if !is_only_choice
            && let Some(Members(members)) = parse(json)
            && let [(variant, contents)] = &members[..]
            && let Some((index, of)) = candidates().find(|(_, of)| is_alike(of.name(), variant))
            && self.branch(index, contents, of).is_ok()
        {
            return Ok(());
        }
        for (index, of) in candidates() {
            let written = self.branch(index, json, of);
            if written.is_ok() || is_only_choice {
                return written;
            }
        }
        let names: Vec<_> = branches.map(|(_, of)| of.name()).collect();
        Err(misfit(json, &names.join(" or ")))
    }

    /// Writes nothing if it fails.
    fn branch(&mut self, index: i64, json: &str, of: &Type) -> Result<(), Fault> {
        let start = self.out.len();
        self.long(index);
        (self.value(json, of)).inspect_err(|_| self.out.truncate(start))
    }

    fn simple(&mut self, json: &str, of: &Simple) -> Option<()> {
        match *of {
            Simple::Null => (json == "null").then_some(())?,
            Simple::Boolean => self.out.push(json.parse::<bool>().ok()?.into()),
            Simple::Int => self.int(integer(json)?)?,
            Simple::Long => self.long(integer(json)?),
            Simple::Float => {
                let number = json.parse::<f32>().ok().filter(|n| n.is_finite())?;
                self.out.extend(number.to_le_bytes());
            }
            Simple::Double => self.out.extend(json.parse::<f64>().ok()?.to_le_bytes()),
            Simple::String => self.bytes(text(json)?.as_bytes(), None)?,
            Simple::Bytes(size) => match text(json) {
                Some(text) => self.bytes(text.as_bytes(), size)?,
                None => self.bytes(&parse::<Vec<u8>>(json)?, size)?,
            },
            Simple::Enum(ref symbols) => {
                let text = text(json)?;
                self.long(symbols.iter().position(|symbol| *symbol == text)? as i64);
            }
            Simple::Decimal {
                size,
                precision,
                scale,
            } => {
                let number = scaled(&JsonCell(json).text(), scale.into()).ok()?;
                let limit = 10_u128.saturating_pow(precision);
                (number.exact && number.value.unsigned_abs() < limit).then_some(())?;
                self.decimal(number.value, size)?;
            }
            Simple::Uuid => {
                let hex = Some(text(json)?.replace('-', "")).filter(|hex| hex.len() == 32)?;
                (self.out).extend(u128::from_str_radix(&hex, 16).ok()?.to_be_bytes());
            }
            Simple::Date => {
                let days = || Some(instant(json)?.timestamp().div_euclid(SECONDS_PER_DAY));
                self.int(integer(json).or_else(days)?)?;
            }
            Simple::TimeOfDay(unit) => {
                let time = || text(json)?.parse::<NaiveTime>().ok();
                let first_day = |time| DateTime::UNIX_EPOCH.with_time(time).single();
                self.long(integer(json).or_else(|| count(first_day(time()?)?, unit))?);
            }
            Simple::Timestamp(unit) | Simple::LocalTimestamp(unit) => {
                self.long(integer(json).or_else(|| count(instant(json)?, unit))?);
            }
        }
        Some(())
    }

    /// In two's complement, in `size` bytes or else as few as will do.
    fn decimal(&mut self, unscaled: i128, size: Option<usize>) -> Option<()> {
        let sign = unscaled >> 127;
        let least = 16 - ((unscaled ^ sign).leading_zeros() as usize - 1) / 8;
        match size {
            None => self.long(least as i64),
            Some(size) => {
                let padding = std::iter::repeat_n(sign as u8, size.checked_sub(least)?);
                self.out.extend(padding);
            }
        }
        self.out.extend(&unscaled.to_be_bytes()[16 - least..]);
        Some(())
    }
}
