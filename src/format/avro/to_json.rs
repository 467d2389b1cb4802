//! A value of any type as JSON, which is how a `TEXT` column holds a nested one.

use super::datum::Datum;
use super::fault::Fault;
use super::scalar::Scalar;
use super::schema::Type;

pub(super) fn write_json<'a>(
    datum: &mut Datum<'a>,
    of: &'a Type,
    json: &mut Vec<u8>,
) -> Result<(), Fault> {
    let start = json.len();
    let brackets = match datum.resolve(of)? {
        Type::Simple(simple) => return write_scalar(datum.scalar(simple)?, json),
        Type::Union(_) => unreachable!("no union holds another"),
        Type::Record(record) => {
            datum.each_field(record, |datum, _, field| {
                write_key(&field.name, json)?;
                write_json(datum, datum.type_of(field.of), json)
            })?;
            b"{}"
        }
        Type::Map(value) => {
            datum.each_item(|datum| {
                write_key(datum.string()?, json)?;
                write_json(datum, datum.type_of(*value), json)
            })?;
            b"{}"
        }
        Type::Array(item) => {
            datum.each_item(|datum| {
                json.push(b',');
                write_json(datum, datum.type_of(*item), json)
            })?;
            b"[]"
        }
    };
    // Each member follows a comma, and the opening bracket takes the place of the first.
    match json.get_mut(start) {
        Some(comma) => *comma = brackets[0],
        None => json.push(brackets[0]),
    }
    json.push(brackets[1]);
    Ok(())
}

fn write_key(key: &str, json: &mut Vec<u8>) -> Result<(), Fault> {
    json.push(b',');
    write_scalar(Scalar::Text(key), json)?;
    json.push(b':');
    Ok(())
}

fn write_scalar(scalar: Scalar<'_>, json: &mut Vec<u8>) -> Result<(), Fault> {
    let is_bare = match scalar {
        Scalar::Null | Scalar::Boolean(_) | Scalar::Integer(_) | Scalar::Decimal(..) => true,
        Scalar::Float(number) => number.is_finite(),
        Scalar::Double(number) => number.is_finite(),
        _ => false,
    };
    let text = scalar.text()?;
    if is_bare {
        json.extend_from_slice(text.as_bytes());
        return Ok(());
    }
    serde_json::to_writer(json, &text).map_err(Fault::new)
}
