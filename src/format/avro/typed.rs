//! Records straight into serde types.

use serde::de::value::StrDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::SchemaFinder;
use super::datum::{Datum, Items};
use super::fault::Fault;
use super::scalar::Scalar;
use super::schema::{Field, Record, Simple, Type};

/// An error is a dead letter's reason.
#[inline]
pub(crate) fn decode_value<T: DeserializeOwned>(
    schemas: &mut SchemaFinder,
    record: &[u8],
) -> Result<T, String> {
    schemas.read(record, |datum, of| T::deserialize(Value::next(datum, of)?))
}

/// The next value of a datum. Its type is no union.
struct Value<'d, 'a> {
    datum: &'d mut Datum<'a>,
    of: &'a Type,
}

impl<'d, 'a> Value<'d, 'a> {
    #[inline]
    fn next(datum: &'d mut Datum<'a>, of: &'a Type) -> Result<Self, Fault> {
        let of = datum.resolve(of)?;
        Ok(Self { datum, of })
    }

    /// Reads it, if it holds no other values.
    #[inline]
    fn scalar(&mut self) -> Result<Option<Scalar<'a>>, Fault> {
        match self.of {
            Type::Simple(simple) => self.datum.scalar(simple).map(Some),
            _ => Ok(None),
        }
    }

    #[inline]
    fn fields<T>(
        self,
        record: &'a Record,
        visit: impl FnOnce(&mut Fields<'_, 'a>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.datum.nested(record.fields.len(), |datum| {
            let left = &record.fields[..];
            let mut fields = Fields { datum, left };
            let value = visit(&mut fields)?;
            match fields.left.first() {
                Some(field) => Err(Fault::new("the type has no place for it").under(&field.name)),
                None => Ok(value),
            }
        })
    }

    fn items<T>(
        self,
        of: &'a Type,
        visit: impl FnOnce(&mut Collection<'_, 'a>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.datum.nested(0, |datum| {
            let items = Items::default();
            let mut collection = Collection { datum, of, items };
            let value = visit(&mut collection)?;
            match collection.datum.next_item(&mut collection.items)? {
                true => Err(Fault::new("it has more items than the type holds")),
                false => Ok(value),
            }
        })
    }
}

#[inline]
fn visit_scalar<'a, V: Visitor<'a>>(scalar: Scalar<'a>, visitor: V) -> Result<V::Value, Fault> {
    match (scalar, scalar.as_integer()) {
        (_, Some(number)) => visitor.visit_i64(number),
        (Scalar::Null, _) => visitor.visit_unit(),
        (Scalar::Boolean(value), _) => visitor.visit_bool(value),
        (Scalar::Float(number), _) => visitor.visit_f32(number),
        (Scalar::Double(number), _) => visitor.visit_f64(number),
        (Scalar::Text(text), _) => visitor.visit_borrowed_str(text),
        (Scalar::Bytes(bytes), _) => visitor.visit_borrowed_bytes(bytes),
        _ => visitor.visit_str(&scalar.text()?),
    }
}

impl<'a> Deserializer<'a> for Value<'_, 'a> {
    type Error = Fault;

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        let type_of = |id| self.datum.type_of(id);
        match self.of {
            Type::Simple(simple) => visit_scalar(self.datum.scalar(simple)?, visitor),
            Type::Record(record) => self.fields(record, |fields| visitor.visit_map(fields)),
            Type::Array(item) => {
                let item = type_of(*item);
                self.items(item, |items| visitor.visit_seq(items))
            }
            Type::Map(value) => {
                let value = type_of(*value);
                self.items(value, |entries| visitor.visit_map(entries))
            }
            Type::Union(_) => unreachable!("no union holds another"),
        }
    }

    /// Dates and times are given as text to types that ask for it, as those of chrono do.
    #[inline]
    fn deserialize_str<V: Visitor<'a>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        match self.scalar()? {
            Some(plain @ Scalar::Integer(_)) => visit_scalar(plain, visitor),
            Some(time) if time.as_integer().is_some() => visitor.visit_str(&time.text()?),
            Some(other) => visit_scalar(other, visitor),
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'a>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        match self.scalar()? {
            Some(decimal @ Scalar::Decimal(..)) => {
                visitor.visit_f64(decimal.text()?.parse().map_err(Fault::new)?)
            }
            Some(other) => visit_scalar(other, visitor),
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_f64(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.of.is_null() {
            true => visitor.visit_none(),
            false => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    /// A `Vec<u8>` takes bytes, and a tuple takes a record's fields in order.
    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.of {
            Type::Simple(Simple::Bytes(size)) => {
                let bytes = self.datum.bytes(*size)?.iter().copied();
                serde::de::value::SeqDeserializer::new(bytes).deserialize_any(visitor)
            }
            Type::Record(record) => self.fields(record, |fields| visitor.visit_seq(fields)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_seq(visitor)
    }

    /// A symbol or a string names a plain variant. Any other value fills the one named as its type.
    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let own = self.of.name();
        let variant = variants.iter().find(|name| super::is_alike(name, own));
        match (variant, self.of) {
            (None, Type::Simple(symbol @ (Simple::Enum(_) | Simple::String))) => {
                visitor.visit_enum(StrDeserializer::new(&self.datum.scalar(symbol)?.text()?))
            }
            _ => visitor.visit_enum(Variant(variant.copied().unwrap_or(own), self)),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.datum.skip(self.of)?;
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 char bytes byte_buf unit unit_struct map struct
        identifier
    }
}

struct Fields<'d, 'a> {
    datum: &'d mut Datum<'a>,
    left: &'a [Field],
}

impl<'a> MapAccess<'a> for Fields<'_, 'a> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'a>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Fault> {
        let key = |field: &Field| seed.deserialize(StrDeserializer::new(&field.name));
        self.left.first().map(key).transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        let field = self.left.split_off_first().expect("a key comes first");
        let of = self.datum.type_of(field.of);
        Value::next(self.datum, of)
            .and_then(|value| seed.deserialize(value))
            .map_err(|fault| fault.under(&field.name))
    }
}

impl<'a> SeqAccess<'a> for Fields<'_, 'a> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'a>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        let has_more = !self.left.is_empty();
        has_more.then(|| self.next_value_seed(seed)).transpose()
    }
}

/// An array or a map.
struct Collection<'d, 'a> {
    datum: &'d mut Datum<'a>,
    of: &'a Type,
    items: Items,
}

impl<'a> MapAccess<'a> for Collection<'_, 'a> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'a>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Fault> {
        let has_more = self.datum.next_item(&mut self.items)?;
        let key = || seed.deserialize(Value::next(self.datum, &Type::Simple(Simple::String))?);
        has_more.then(key).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        seed.deserialize(Value::next(self.datum, self.of)?)
    }
}

impl<'a> SeqAccess<'a> for Collection<'_, 'a> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'a>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        let has_more = self.datum.next_item(&mut self.items)?;
        has_more.then(|| self.next_value_seed(seed)).transpose()
    }
}

/// The name of a variant, and what it holds.
struct Variant<'d, 'a>(&'a str, Value<'d, 'a>);

impl<'d, 'a> EnumAccess<'a> for Variant<'d, 'a> {
    type Error = Fault;
    type Variant = Value<'d, 'a>;

    fn variant_seed<V: DeserializeSeed<'a>>(
        self,
        seed: V,
    ) -> Result<(V::Value, Self::Variant), Fault> {
        let name = StrDeserializer::<Fault>::new(self.0);
        Ok((seed.deserialize(name)?, self.1))
    }
}

impl<'a> VariantAccess<'a> for Value<'_, 'a> {
    type Error = Fault;

    fn unit_variant(self) -> Result<(), Fault> {
        self.datum.skip(self.of)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'a>>(self, seed: T) -> Result<T::Value, Fault> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'a>>(
        self,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_any(visitor)
    }
}
