//! Which schema a record was written with.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::AvroSchema;
use super::datum::Datum;
use super::fault::Fault;
use super::schema::Type;

/// The schemas that a registry has given, by id, or why one is of no use. An id never changes.
pub(crate) type Registered = Arc<RwLock<HashMap<u32, Result<AvroSchema, String>>>>;

/// Where the schemas of a source's records are.
#[derive(Clone)]
pub(crate) enum Writers {
    /// Each record is a bare value of this one.
    One(AvroSchema),
    /// Each record starts with an id. The registry has been asked for it before the record is read.
    Registry(Registered),
}

/// What a registry's clients put before each record.
pub(crate) fn frame(id: u32) -> [u8; 5] {
    let [a, b, c, d] = id.to_be_bytes();
    [0, a, b, c, d]
}

/// The id in a record's [`frame`], and what follows it.
#[inline]
pub(crate) fn schema_id(record: &[u8]) -> Option<(u32, &[u8])> {
    let (id, value) = record.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), value))
}

/// Remembers the schemas that it has found, so that workers do not meet at a lock for each record.
pub(crate) struct SchemaFinder {
    writers: Writers,
    found: foldhash::HashMap<u32, AvroSchema>,
}

impl SchemaFinder {
    pub fn new(writers: Writers) -> Self {
        Self {
            writers,
            found: Default::default(),
        }
    }

    /// Has `read` take the whole of `record`, given its type. An error is a dead letter's reason.
    ///
    /// Types keep their addresses for as long as the finder lives.
    #[inline]
    pub(super) fn read<T>(
        &mut self,
        record: &[u8],
        read: impl for<'a> FnOnce(&mut Datum<'a>, &'a Type) -> Result<T, Fault>,
    ) -> Result<T, String> {
        let read_all = |schema: &AvroSchema, bytes| {
            let mut datum = Datum::new(schema.types(), bytes);
            let value = read(&mut datum, schema.root())?;
            datum.finish().map(|()| value)
        };
        let registered = match &self.writers {
            Writers::Registry(registered) => registered,
            Writers::One(schema) => {
                return read_all(schema, record).map_err(|fault| explain_bare(&fault, record));
            }
        };
        let (id, bytes) = schema_id(record)
            .ok_or("the record does not start with a zero byte and the id of a schema")?;
        let schema = match self.found.get(&id) {
            Some(schema) => schema,
            None => self.found.entry(id).or_insert(look_up(registered, id)?),
        };
        read_all(schema, bytes).map_err(|fault| format!("{fault} (schema {id})"))
    }
}

#[cold]
fn look_up(registered: &Registered, id: u32) -> Result<AvroSchema, String> {
    match registered.read().get(&id) {
        Some(schema) => (schema.clone()).map_err(|cause| format!("{cause} (schema {id})")),
        None => Err(format!("the registry has no schema with the id {id}")),
    }
}

#[cold]
fn explain_bare(fault: &Fault, record: &[u8]) -> String {
    let has_small_id = schema_id(record).is_some_and(|(id, _)| id >> 24 == 0);
    match fault.is_malformed() && has_small_id {
        true => format!("{fault}; it may start with a schema's id, and need a registry"),
        false => fault.to_string(),
    }
}
