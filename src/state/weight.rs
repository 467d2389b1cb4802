//! Estimates of the memory that values of any type use, from what they serialize.

use serde::ser::{self, Serialize, Serializer};

/// How many values of a part to look at.
pub(crate) const FEW_SAMPLES: usize = 8;
/// How many of an operator's keys, whose states may differ greatly.
pub(crate) const MANY_SAMPLES: usize = 4096;
/// How many items of a collection inside a value.
const ITEM_SAMPLES: usize = 4;
/// A string or a vector itself. Most string types keep shorter text within that.
const HANDLE_BYTES: usize = 24;

/// Roughly the memory of `items`, with what they keep on the heap.
pub(crate) fn weigh<T: Serialize>(items: &[T], samples: usize) -> usize {
    size_of_val(items) + sampled(items, samples, heap_bytes)
}

/// The sum of `heap` over `items`, judged by so many `samples`.
pub(crate) fn sampled<T>(items: &[T], samples: usize, heap: impl Fn(&T) -> usize) -> usize {
    if !std::mem::needs_drop::<T>() || items.is_empty() {
        return 0;
    }
    let stride = items.len().div_ceil(samples);
    // The first is passed over, as it is the likeliest to be a hot key's.
    let picked = items.iter().skip(stride / 2).step_by(stride);
    let count = picked.len();
    picked.map(heap).sum::<usize>() * items.len() / count
}

/// Roughly what `value` keeps on the heap. It costs little however long its collections are.
pub(crate) fn heap_bytes(value: &impl Serialize) -> usize {
    let mut scale = Scale::default();
    // A value that refuses is still worth what was seen of it.
    value.serialize(&mut scale).ok();
    scale.bytes
}

#[derive(Default)]
struct Scale {
    bytes: usize,
    /// Whether the value at hand is an item of a collection, so that its own size counts too.
    is_on_heap: bool,
}

type Weighed<T = ()> = Result<T, std::fmt::Error>;

impl Scale {
    fn add_own(&mut self, bytes: usize) -> Weighed {
        self.bytes += if self.is_on_heap { bytes } else { 0 };
        Ok(())
    }

    fn add_item<T: Serialize + ?Sized>(&mut self, item: &T) -> Weighed {
        let was_on_heap = std::mem::replace(&mut self.is_on_heap, true);
        item.serialize(&mut *self)?;
        self.is_on_heap = was_on_heap;
        Ok(())
    }

    /// Adds a collection that takes `percent` of the room that its items need.
    fn add_all(&mut self, items: impl Iterator<Item: Serialize>, percent: usize) -> Weighed {
        let (count, mut seen, mut sample) = (items.size_hint().0, 0, Self::default());
        for item in items.take(ITEM_SAMPLES) {
            sample.add_item(&item)?;
            seen += 1;
        }
        self.bytes += sample.bytes * count.max(seen) / seen.max(1) * percent / 100;
        self.add_own(HANDLE_BYTES)
    }
}

macro_rules! scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method(self, _: $scalar) -> Weighed {
            self.add_own(size_of::<$scalar>())
        }
    )*};
}

/// Methods that begin a compound value, by the types of their arguments.
macro_rules! compounds {
    ($($method:ident($($argument:ty),*)),*) => {$(
        fn $method(self, $(_: $argument),*) -> Weighed<Self> {
            Ok(self)
        }
    )*};
}

impl Serializer for &mut Scale {
    type Ok = ();
    type Error = std::fmt::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars!(
        serialize_bool: bool, serialize_char: char, serialize_f32: f32, serialize_f64: f64,
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64,
        serialize_i128: i128, serialize_u128: u128
    );

    compounds!(
        serialize_seq(Option<usize>),
        serialize_map(Option<usize>),
        serialize_tuple(usize),
        serialize_struct(&'static str, usize),
        serialize_tuple_struct(&'static str, usize),
        serialize_tuple_variant(&'static str, u32, &'static str, usize),
        serialize_struct_variant(&'static str, u32, &'static str, usize)
    );

    fn serialize_str(self, text: &str) -> Weighed {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Weighed {
        if bytes.len() >= HANDLE_BYTES {
            self.bytes += bytes.len().next_multiple_of(16);
        }
        self.add_own(HANDLE_BYTES)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Weighed {
        self.add_all(items.into_iter(), 100)
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Weighed {
        self.add_all(entries.into_iter(), 160)
    }

    fn serialize_none(self) -> Weighed {
        self.add_own(size_of::<usize>())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Weighed {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Weighed {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Weighed {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, _: &'static str) -> Weighed {
        self.add_own(1)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, of: &T) -> Weighed {
        of.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Weighed {
        value.serialize(self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The parts of a compound value: each method, the name that it may take, and what weighs a part.
macro_rules! parts {
    ($($compound:ident { $($method:ident($($name:ty)?) => $add:expr),* })*) => {$(
        impl ser::$compound for &mut Scale {
            type Ok = ();
            type Error = std::fmt::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Weighed {
                $add(&mut **self, part)
            })*

            fn end(self) -> Weighed {
                Ok(())
            }
        }
    )*};
}

fn add_field<T: Serialize + ?Sized>(scale: &mut Scale, field: &T) -> Weighed {
    field.serialize(scale)
}

parts! {
    SerializeSeq { serialize_element() => Scale::add_item }
    SerializeMap { serialize_key() => Scale::add_item, serialize_value() => Scale::add_item }
    SerializeTuple { serialize_element() => add_field }
    SerializeTupleStruct { serialize_field() => add_field }
    SerializeTupleVariant { serialize_field() => add_field }
    SerializeStruct { serialize_field(&'static str) => add_field }
    SerializeStructVariant { serialize_field(&'static str) => add_field }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heap_counts_at_any_depth() {
        assert_eq!(weigh(&[7_u64; 100], FEW_SAMPLES), 800);
        let texts = vec![(1_u64, "x".repeat(160)); 100];
        assert_eq!(weigh(&texts, FEW_SAMPLES), 100 * (32 + 160));
        let lists = vec![Some(vec![texts; 10]); 3];
        assert_eq!(
            weigh(&lists, FEW_SAMPLES),
            3 * (24 + 10 * (24 + 100 * (32 + 160)))
        );
    }
}
