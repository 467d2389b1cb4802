//! A schema's JSON as a table of types.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::{Error, Result};

/// A name or a symbol is copied for each value that is written as text, so its length is bounded.
const MAX_NAME_BYTES: usize = 255;

/// An index into a schema's types, by which a record can hold itself.
pub(super) type TypeId = usize;

pub(super) enum Type {
    Simple(Simple),
    Record(Record),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
}

/// A type that holds no other.
pub(super) enum Simple {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// Of a fixed size, or else after their length.
    Bytes(Option<usize>),
    Enum(Vec<String>),
    Decimal {
        size: Option<usize>,
        precision: u32,
        scale: u8,
    },
    /// As 16 bytes. The other kind is a string like any.
    Uuid,
    Date,
    TimeOfDay(Unit),
    Timestamp(Unit),
    /// The reading of a wall clock in some zone.
    LocalTimestamp(Unit),
}

/// How many of it make a second.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Millis = 1000,
    Micros = 1_000_000,
    Nanos = 1_000_000_000,
}

pub(super) struct Record {
    /// Without its namespace.
    pub name: String,
    pub fields: Vec<Field>,
}

pub(super) struct Field {
    pub name: String,
    #[cfg_attr(not(feature = "sql"), allow(dead_code))]
    pub aliases: Vec<String>,
    pub of: TypeId,
    pub default: Option<Value>,
}

/// An Avro schema. Copies share their contents.
///
/// ```
/// use panewise::AvroSchema;
///
/// let view = r#"{"type": "record", "name": "View", "fields": [{"name": "page", "type": "string"}]}"#;
/// assert!(AvroSchema::parse(view).is_ok());
/// assert!(AvroSchema::parse(&view.replace("string", "text")).is_err());
/// ```
#[derive(Clone)]
pub struct AvroSchema(Arc<Parsed>);

struct Parsed {
    text: String,
    types: Vec<Type>,
    root: TypeId,
}

impl fmt::Debug for AvroSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl AvroSchema {
    /// Reads a schema's JSON, as an `.avsc` file holds it.
    pub fn parse(json: &str) -> Result<Self> {
        Self::with_references(json, &[])
            .map_err(|cause| Error::invalid(cause, "correct the Avro schema"))
    }

    /// `references` define names that it uses. Each comes after those that it needs itself.
    pub(crate) fn with_references(json: &str, references: &[String]) -> Result<Self, String> {
        let mut parser = Parser::default();
        let mut parse = |text: &str| {
            let json = serde_json::from_str(text).map_err(|e| format!("it is not JSON: {e}"));
            json.and_then(|json| parser.parse(&json, ""))
                .map_err(|cause| format!("the schema is not valid Avro: {cause}"))
        };
        for reference in references {
            parse(reference)?;
        }
        let root = parse(json)?;
        Ok(Self(Arc::new(Parsed {
            text: json.to_owned(),
            types: parser.types,
            root,
        })))
    }

    pub(crate) fn text(&self) -> &str {
        &self.0.text
    }

    #[inline]
    pub(super) fn types(&self) -> &[Type] {
        &self.0.types
    }

    #[inline]
    pub(super) fn root(&self) -> &Type {
        &self.0.types[self.0.root]
    }
}

impl Type {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Simple(Simple::Null))
    }

    /// What the specification calls it, or a record's own name.
    pub fn name(&self) -> &str {
        match self {
            Self::Record(record) => &record.name,
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Simple(simple) => simple.name(),
        }
    }
}

impl Simple {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes(None) => "bytes",
            Self::Bytes(Some(_)) => "fixed",
            Self::Enum(_) => "enum",
            Self::Decimal { .. } => "decimal",
            Self::Uuid => "uuid",
            Self::Date => "date",
            Self::TimeOfDay(_) => "time",
            Self::Timestamp(_) | Self::LocalTimestamp(_) => "timestamp",
        }
    }

    fn primitive(name: &str) -> Option<Self> {
        use Simple::*;
        let all = [Null, Boolean, Int, Long, Float, Double, String, Bytes(None)];
        all.into_iter().find(|simple| simple.name() == name)
    }

    /// As the specification says, a logical type that is unknown or misplaced is ignored.
    fn annotated(self, keys: &Map<String, Value>) -> Result<Self, String> {
        let logical = keys.get("logicalType").and_then(Value::as_str);
        Ok(match (logical.unwrap_or_default(), self) {
            ("date", Self::Int) => Self::Date,
            ("time-millis", Self::Int) => Self::TimeOfDay(Unit::Millis),
            ("time-micros", Self::Long) => Self::TimeOfDay(Unit::Micros),
            ("timestamp-millis", Self::Long) => Self::Timestamp(Unit::Millis),
            ("timestamp-micros", Self::Long) => Self::Timestamp(Unit::Micros),
            ("timestamp-nanos", Self::Long) => Self::Timestamp(Unit::Nanos),
            ("local-timestamp-millis", Self::Long) => Self::LocalTimestamp(Unit::Millis),
            ("local-timestamp-micros", Self::Long) => Self::LocalTimestamp(Unit::Micros),
            ("local-timestamp-nanos", Self::Long) => Self::LocalTimestamp(Unit::Nanos),
            ("uuid", Self::Bytes(Some(16))) => Self::Uuid,
            // Read as plain bytes, a faulty decimal could pass for another number.
            ("decimal", Self::Bytes(size)) => Self::Decimal {
                size,
                precision: number(keys, "precision")?,
                scale: keys.get("scale").map_or(Ok(0), |_| number(keys, "scale"))?,
            },
            (_, plain) => plain,
        })
    }
}

fn required<'a>(keys: &'a Map<String, Value>, key: &str) -> Result<&'a Value, String> {
    keys.get(key).ok_or_else(|| format!("`{key}` is missing"))
}

fn number<T: TryFrom<u64>>(keys: &Map<String, Value>, key: &str) -> Result<T, String> {
    let number = required(keys, key)?.as_u64();
    (number.and_then(|number| number.try_into().ok()))
        .ok_or_else(|| format!("`{key}` is not a number in its range"))
}

fn list<'a>(keys: &'a Map<String, Value>, key: &str) -> Result<&'a [Value], String> {
    let items = required(keys, key)?.as_array().map(Vec::as_slice);
    items.ok_or_else(|| format!("`{key}` is not a list"))
}

fn name(json: &Value) -> Result<&str, String> {
    (json.as_str().filter(|name| name.len() <= MAX_NAME_BYTES))
        .ok_or_else(|| format!("a name is not a text of up to {MAX_NAME_BYTES} bytes"))
}

fn names(items: &[Value]) -> Result<Vec<String>, String> {
    let owned = |item| name(item).map(str::to_owned);
    items.iter().map(owned).collect()
}

fn qualified(name: &str, namespace: &str) -> String {
    match name.contains('.') {
        true => name.to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

/// Its recursion is bounded by that of the JSON parser.
#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
}

impl Parser {
    fn add(&mut self, new: Type) -> TypeId {
        self.types.push(new);
        self.types.len() - 1
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> Result<TypeId, String> {
        match json {
            Value::String(_) => self.by_name(name(json)?, &Map::new(), namespace),
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.parse(branch, namespace));
                let branches: Vec<_> = branches.collect::<Result<_, _>>()?;
                let is_union = |id: &TypeId| matches!(self.types[*id], Type::Union(_));
                if branches.iter().any(is_union) {
                    return Err("a union holds a union".to_owned());
                }
                Ok(self.add(Type::Union(branches)))
            }
            Value::Object(keys) => match required(keys, "type")? {
                kind @ Value::String(_) => self.by_name(name(kind)?, keys, namespace),
                inner => self.parse(inner, namespace),
            },
            _ => Err(format!("{json} is not a type")),
        }
    }

    fn by_name(
        &mut self,
        kind: &str,
        keys: &Map<String, Value>,
        namespace: &str,
    ) -> Result<TypeId, String> {
        let new = match (kind, Simple::primitive(kind)) {
            (_, Some(simple)) => Type::Simple(simple.annotated(keys)?),
            ("array", _) => Type::Array(self.parse(required(keys, "items")?, namespace)?),
            ("map", _) => Type::Map(self.parse(required(keys, "values")?, namespace)?),
            // A record may be called `record`, as those that Flink writes are.
            ("record" | "error" | "enum" | "fixed", _) if !keys.is_empty() => {
                return self.define(kind, keys, namespace);
            }
            _ => {
                let find = |namespace| self.named.get(&qualified(kind, namespace)).copied();
                return (find(namespace).or_else(|| find("")))
                    .ok_or_else(|| format!("there is no type `{kind}`"));
            }
        };
        Ok(self.add(new))
    }

    fn define(
        &mut self,
        kind: &str,
        keys: &Map<String, Value>,
        enclosing: &str,
    ) -> Result<TypeId, String> {
        let namespace = keys.get("namespace").filter(|json| !json.is_null());
        let namespace = namespace.map_or(Ok(enclosing), name)?;
        let full_name = qualified(name(required(keys, "name")?)?, namespace);
        // It has its place before its fields are read, as they may refer to it.
        let id = self.add(Type::Simple(Simple::Null));
        self.named.insert(full_name.clone(), id);
        let (namespace, short_name) = full_name.rsplit_once('.').expect("it is qualified");
        self.types[id] = match kind {
            "enum" => Type::Simple(Simple::Enum(names(list(keys, "symbols")?)?)),
            "fixed" => Type::Simple(Simple::Bytes(Some(number(keys, "size")?)).annotated(keys)?),
            _ => Type::Record(Record {
                name: short_name.to_owned(),
                fields: self.fields(list(keys, "fields")?, namespace)?,
            }),
        };
        Ok(id)
    }

    fn fields(&mut self, fields: &[Value], namespace: &str) -> Result<Vec<Field>, String> {
        let mut seen = HashSet::new();
        let mut parsed = Vec::new();
        for json in fields {
            let keys = json.as_object().ok_or("a field is not an object")?;
            let name = name(required(keys, "name")?)?;
            if !seen.insert(name) {
                return Err(format!("two fields are called `{name}`"));
            }
            let of = required(keys, "type").and_then(|json| self.parse(json, namespace));
            parsed.push(Field {
                name: name.to_owned(),
                aliases: names(list(keys, "aliases").unwrap_or_default())?,
                of: of.map_err(|cause| format!("field `{name}`: {cause}"))?,
                default: keys.get("default").cloned(),
            });
        }
        Ok(parsed)
    }
}
