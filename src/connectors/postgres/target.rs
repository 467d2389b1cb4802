//! The table that a sink writes to: found or created, and matched to the rows.

use arrow::datatypes::{DataType, FieldRef};

use super::cells::Spelling;
use super::connection::Connection;
use super::names::{TableName, check_name, listed};
use super::packing::Packing;
use super::types::{StoredType, fitting, spelling};
use crate::engine::{Mode, RowShape, find_name};
use crate::format::quoted_name;
use crate::{Error, Result};

/// The name as it is spelt comes first, then in lower case, as SQL without quotes has it.
const FIND_SCHEMA: &str = "
    SELECT nspname::text FROM pg_catalog.pg_namespace
    WHERE lower(nspname) = lower(coalesce($1::text, current_schema()) COLLATE \"C\")
    ORDER BY nspname = coalesce($1, current_schema()) DESC, nspname = lower($1) DESC LIMIT 1";

const FIND_TABLE: &str = "
    SELECT c.oid, nspname::text, relname::text,
           relkind IN ('r', 'p') AND NOT relrowsecurity AND NOT relhasrules
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE lower(relname) = lower($2::text COLLATE \"C\") AND relkind IN ('r', 'p', 'v', 'm', 'f')
      AND coalesce(nspname = $1::text, pg_catalog.pg_table_is_visible(c.oid))
    ORDER BY relname = $2 DESC, relname = lower($2) DESC LIMIT 1";

const COLUMNS: &str = "
    SELECT attname::text, pg_catalog.format_type(atttypid, atttypmod),
           coalesce(base.typname, t.typname)::text, t.typcategory,
           attnotnull AND NOT atthasdef AND attidentity = '' AND t.typdefault IS NULL
             AND NOT EXISTS (SELECT FROM pg_catalog.pg_trigger
                             WHERE tgrelid = attrelid AND tgtype & 7 = 7),
           coalesce(base.oid, t.oid)
    FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid
    LEFT JOIN pg_catalog.pg_type base ON base.oid = t.typbasetype
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// Which `ON CONFLICT` can use.
const HAS_UNIQUE_INDEX: &str = "
    SELECT FROM pg_catalog.pg_index, LATERAL (
        SELECT array_agg(attname::text) AS names FROM pg_catalog.pg_attribute
        WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])) columns
    WHERE indrelid = $1 AND indisunique AND indimmediate AND indisvalid
      AND indpred IS NULL AND indexprs IS NULL AND names @> $2 AND names <@ $2";

/// The first version that has `NULLS NOT DISTINCT`.
const VERSION_15: i32 = 150_000;

pub(super) struct Target {
    pub schema: String,
    /// With its schema, quoted.
    pub sql_name: String,
    /// COPY passes over a table's rules, and is refused by views and under row security.
    pub takes_copy: bool,
    /// For each of the rows' columns, its quoted name in the table and its spelling.
    pub columns: Vec<(String, Spelling)>,
    /// For each of them, its binary form, if it has one.
    pub packings: Vec<Option<Packing>>,
    /// Empty in a sink that appends.
    pub key: Vec<usize>,
}

struct StoredColumn {
    name: String,
    declared: String,
    stored: StoredType,
    /// It is NOT NULL, and neither a default nor a trigger can fill it.
    needs_value: bool,
    packing: Option<Packing>,
}

impl Target {
    pub fn open(connection: &Connection, name: &TableName, shape: &RowShape) -> Result<Self> {
        let mut key = shape.key_positions().map_err(Error::Failed)?;
        if shape.mode == Mode::Append {
            key.clear();
        }
        let found = connection.query(FIND_SCHEMA, &[&name.schema])?;
        let schema: Option<String> = found.first().map(|row| row.get(0));
        let named_schema = name
            .schema
            .as_ref()
            .map(|name| schema.as_ref().unwrap_or(name));
        let find = || connection.query(FIND_TABLE, &[&named_schema, &name.table]);
        let mut table = find()?.pop();
        if table.is_none() {
            let schema = schema.as_ref().ok_or_else(|| match &name.schema {
                Some(schema) => Error::Failed(format!("there is no schema `{schema}`")),
                None => Error::failed("the search path has no schema to create the table in"),
            })?;
            create(connection, schema, &name.table, shape, &key)
                .map_err(|error| error.within(format!("creating the table `{}`", name.table)))?;
            table = find()?.pop();
        }
        let table = table.ok_or_else(|| Error::outage("the new table is gone"))?;
        let (oid, schema, name): (u32, String, String) = (table.get(0), table.get(1), table.get(2));
        let misfit = |cause| Error::Failed(format!("the table `{name}` does not fit: {cause}"));
        let stored = stored_columns(connection, oid)?;
        let columns = match_columns(&shape.columns, &stored).map_err(misfit)?;
        let key_names: Vec<_> = key.iter().map(|column| &columns[*column].0.name).collect();
        if !key.is_empty() && (connection.query(HAS_UNIQUE_INDEX, &[&oid, &key_names])?).is_empty()
        {
            return Err(misfit(format!(
                "it has no primary key or unique index on just the sink's key. Add one with \
                 CREATE UNIQUE INDEX ON {}.{} ({})",
                quoted_name(&schema),
                quoted_name(&name),
                listed(key_names.iter().map(|name| quoted_name(name)), ", ")
            )));
        }
        let packings = columns.iter().map(|(column, _)| column.packing).collect();
        let columns = columns.into_iter();
        Ok(Self {
            sql_name: format!("{}.{}", quoted_name(&schema), quoted_name(&name)),
            schema,
            takes_copy: table.get(3),
            columns: (columns.map(|(column, spelling)| (quoted_name(&column.name), spelling)))
                .collect(),
            packings,
            key,
        })
    }
}

fn create(
    connection: &Connection,
    schema: &str,
    table: &str,
    shape: &RowShape,
    key: &[usize],
) -> Result<()> {
    if !shape.names.is_empty() && (shape.columns.iter()).all(|c| *c.data_type() == DataType::Null) {
        return Err(Error::failed(
            "the rows' type does not tell the types of its columns, so the table must exist",
        ));
    }
    let mut parts = Vec::new();
    for column in &shape.columns {
        check_name(column.name()).map_err(Error::Failed)?;
        let (name, data_type) = (quoted_name(column.name()), fitting(column.data_type()));
        parts.push(format!("{name} {data_type}"));
    }
    if !key.is_empty() {
        let version = connection.query("SELECT current_setting('server_version_num')::int", &[])?;
        // A primary key would refuse the group whose key is NULL.
        let nulls = match version[0].get(0) {
            VERSION_15.. => "NULLS NOT DISTINCT",
            _ => "",
        };
        let names = key.iter().map(|at| quoted_name(shape.columns[*at].name()));
        parts.push(format!("UNIQUE {nulls} ({})", listed(names, ", ")));
    }
    let (schema, name, parts) = (quoted_name(schema), quoted_name(table), parts.join(", "));
    connection.run(&format!("CREATE TABLE {schema}.{name} ({parts})"))?;
    tracing::info!(table, "table created");
    Ok(())
}

fn stored_columns(connection: &Connection, table: u32) -> Result<Vec<StoredColumn>> {
    let column = |row: &tokio_postgres::Row| StoredColumn {
        name: row.get(0),
        declared: row.get(1),
        stored: StoredType {
            name: row.get(2),
            category: char::from(row.get::<_, i8>(3) as u8),
        },
        needs_value: row.get(4),
        packing: Packing::of_type(row.get(5)),
    };
    Ok((connection.query(COLUMNS, &[&table])?.iter().map(column)).collect())
}

/// The table's column and spelling for each of `fields`, or all that stands in the way.
fn match_columns<'a>(
    fields: &[FieldRef],
    stored: &'a [StoredColumn],
) -> Result<Vec<(&'a StoredColumn, Spelling)>, String> {
    let names: Vec<_> = stored.iter().map(|column| column.name.clone()).collect();
    let (mut matched, mut used, mut faults) = (Vec::new(), Vec::new(), Vec::new());
    for field in fields {
        let Some(column) = find_name(&names, field.name()).map(|at| &stored[at]) else {
            let (name, all) = (field.name(), names.join(", "));
            faults.push(format!("it has no column `{name}`, only {all}"));
            continue;
        };
        used.push(&column.name);
        match spelling(field.data_type(), &column.stored) {
            Some(spelling) => matched.push((column, spelling)),
            None => faults.push(format!(
                "its column `{}` is {}, but the rows have {}; CAST it in the stream",
                column.name,
                column.declared,
                fitting(field.data_type())
            )),
        }
    }
    for column in stored {
        if column.needs_value && !used.contains(&&column.name) {
            faults.push(format!(
                "its column `{}` is NOT NULL and has no default, but the rows lack it",
                column.name
            ));
        }
    }
    if faults.is_empty() {
        return Ok(matched);
    }
    Err(faults.join("; "))
}
