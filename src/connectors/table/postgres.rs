//! A table that holds the result of a query to PostgreSQL.

use std::pin::pin;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use futures::{StreamExt, TryStreamExt};
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Row, Statement};

use super::{Table, check_size, decode};
use crate::connectors::postgres::{Connection, Server};
use crate::connectors::store::Patience;
use crate::engine::{Opening, Partition, Record, Records, Source, Survey};
use crate::format::{Decoder, Decoding, TimeFormat, match_columns, quoted_name};
use crate::{Error, Result};

const ROWS_PER_CHUNK: usize = 4096;

/// A user's query, and the server that it is for.
pub(crate) struct PostgresQuery {
    server: Server,
    sql: String,
    patience: Arc<Patience>,
}

impl PostgresQuery {
    pub fn new(server: Server, sql: &str) -> Self {
        let is_end = |char: char| char == ';' || char.is_whitespace();
        Self {
            server,
            sql: sql.trim_end_matches(is_end).to_owned(),
            patience: Arc::new(Patience::of_seconds(60)),
        }
    }

    fn prepare(&self) -> Result<(Connection, Statement)> {
        let connection = Connection::open(&self.server, &self.patience)?.begin_reading()?;
        let statement = connection.wait(connection.client.prepare(&self.sql))?;
        Ok((connection, statement))
    }

    /// The result's own columns, in the types that job files use.
    pub fn describe(&self, zone: &str) -> Result<Vec<FieldRef>> {
        let (_, statement) = self.prepare()?;
        let mut fields: Vec<FieldRef> = Vec::new();
        for column in statement.columns() {
            let name = column.name();
            if (fields.iter()).any(|field| field.name().to_lowercase() == name.to_lowercase()) {
                return Err(Error::Failed(format!("two columns are called `{name}`")));
            }
            let data_type = data_type(column.type_(), column.type_modifier(), zone);
            fields.push(Arc::new(Field::new(name, data_type, true)));
        }
        if fields.is_empty() {
            return Err(Error::failed("the query gives no columns"));
        }
        Ok(fields)
    }

    /// A query for each row as JSON, so that its values meet the rules that every format has.
    fn as_json(&self, statement: &Statement, fields: &[FieldRef]) -> Result<String> {
        let given = statement.columns().iter();
        let given: Vec<_> = given.map(|column| column.name().to_owned()).collect();
        let wanted: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
        let matched = match_columns(&given, &wanted).map_err(Error::Failed)?;
        let column = |(column, field): (usize, &FieldRef)| {
            let name = field.name();
            let Some(place) = matched.iter().position(|found| *found == Some(column)) else {
                let cause = format!(
                    "the query has no column `{name}`, only {}",
                    given.join(", ")
                );
                return Err(Error::Failed(cause));
            };
            // As text, a char(n) loses its padding, and JSON stays JSON.
            let is_text = *field.data_type() == DataType::Utf8;
            let cast = if is_text { "::text" } else { "" };
            Ok(format!(
                "{}{cast} AS {}",
                quoted_name(&given[place]),
                quoted_name(name)
            ))
        };
        let columns = fields.iter().enumerate().map(column);
        let columns = columns.collect::<Result<Vec<_>>>()?.join(", ");
        // The line break ends a comment in the query.
        Ok(format!(
            "SELECT row_to_json(wanted.*)::text FROM (SELECT {columns} FROM ({}\n) given) wanted",
            self.sql
        ))
    }

    fn load(&self, table: &Table, times: &TimeFormat) -> Result<RecordBatch> {
        let (schema, (connection, statement)) = (table.rows().schema(), self.prepare()?);
        let sql = self.as_json(&statement, schema.fields())?;
        let rows = connection.wait(connection.client.query_raw(&sql, [0; 0]))?;
        let mut rows = pin!(rows);
        let mut decoder = Decoder::new(&Decoding::Json, times, schema.fields(), |_| true);
        let (mut batches, mut bytes) = (Vec::new(), 0);
        for before in (0..).step_by(ROWS_PER_CHUNK) {
            let rows = connection.wait(rows.as_mut().take(ROWS_PER_CHUNK).try_collect())?;
            let (chunk, mut misfit) = (Chunk { rows, before }, None);
            check_size(chunk.bytes())?;
            let (columns, _) = decode(&mut decoder, &chunk, &mut |letter| {
                misfit.get_or_insert(letter);
            })?;
            if let Some(letter) = misfit {
                return Err(Error::Failed(letter.reason).within(letter.position));
            }
            let batch = RecordBatch::try_new(schema.clone(), columns).map_err(Error::failed)?;
            bytes += batch.get_array_memory_size();
            check_size(bytes)?;
            batches.push(batch);
            if chunk.count() < ROWS_PER_CHUNK {
                break;
            }
        }
        connection.run("COMMIT")?;
        concat_batches(&schema, &batches).map_err(Error::failed)
    }
}

fn data_type(stored: &Type, modifier: i32, zone: &str) -> DataType {
    match stored.kind() {
        Kind::Array(item) => return DataType::new_list(data_type(item, modifier, zone), true),
        Kind::Domain(base) => return data_type(base, modifier, zone),
        _ => {}
    }
    match *stored {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        // The modifier is 4 more than the precision in its high half and the scale in its low one.
        Type::NUMERIC => match ((modifier - 4) >> 16, (modifier - 4) & 0xffff) {
            (precision @ 1..=38, scale) if scale <= precision => {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => DataType::Float64,
        },
        Type::DATE => DataType::Date32,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()))
        }
        _ => DataType::Utf8,
    }
}

/// Rows whose one column is JSON.
struct Chunk {
    rows: Vec<Row>,
    before: i64,
}

impl Records for Chunk {
    fn records(&self) -> Vec<Record<'_>> {
        let numbered = self.rows.iter().zip(self.before + 1..);
        let records = numbered.map(|(row, offset)| Record {
            value: row.get::<_, &str>(0).as_bytes(),
            key: None,
            offset,
            timestamp: None,
        });
        records.collect()
    }

    fn count(&self) -> usize {
        self.rows.len()
    }

    fn bytes(&self) -> usize {
        self.rows.iter().map(Row::raw_size_bytes).sum()
    }

    fn origin(&self) -> (&str, i32) {
        ("", 0)
    }

    fn locate(&self, offset: i64) -> String {
        format!("row {offset} of the query")
    }
}

#[derive(Clone)]
struct Load {
    table: Table,
    query: Arc<PostgresQuery>,
    times: TimeFormat,
    name: String,
}

impl Load {
    fn run(&self) -> Result<()> {
        let rows = (self.query.patience).relearn(|| self.query.load(&self.table, &self.times))?;
        if self.table.update(rows) {
            super::log_load(&self.name, &self.table);
        }
        Ok(())
    }
}

/// Fills a [`Table`] when it is opened, and refreshes it when it is surveyed.
pub(crate) struct PostgresLoader {
    load: Load,
    refresh: Option<Duration>,
    began: Instant,
    /// It has a thread of its own, so that a slow query does not keep the job from stopping.
    reload: Option<JoinHandle<Result<()>>>,
    /// Why the last reload failed.
    failure: Option<Error>,
}

impl PostgresLoader {
    pub fn new(
        table: Table,
        query: PostgresQuery,
        times: TimeFormat,
        refresh: Option<Duration>,
    ) -> Self {
        Self {
            load: Load {
                table,
                query: Arc::new(query),
                times,
                name: String::new(),
            },
            refresh,
            began: Instant::now(),
            reload: None,
            failure: None,
        }
    }
}

impl Source for PostgresLoader {
    fn is_finite(&self) -> bool {
        true
    }

    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        self.load.name.clone_from(&opening.name);
        self.began = Instant::now();
        self.load.run().map(|()| Vec::new())
    }

    fn survey(&mut self) -> Result<Survey> {
        if let Some(reload) = self.reload.take_if(|reload| reload.is_finished()) {
            let failure = (reload
                .join()
                .map_err(|_| Error::failed("its reload panicked"))?)
            .err();
            if let Some(cause) = failure.as_ref().filter(|_| failure != self.failure) {
                super::warn_of_reload(&self.load.name, cause);
            }
            self.failure = failure;
        }
        let is_due = |every| self.began.elapsed() >= every;
        if self.reload.is_none() && self.refresh.is_some_and(is_due) {
            let load = self.load.clone();
            self.began = Instant::now();
            self.reload = Some(std::thread::spawn(move || load.run()));
        }
        Ok(Survey::default())
    }
}
