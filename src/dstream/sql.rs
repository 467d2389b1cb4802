//! A SQL query over each batch of serde rows.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use serde_arrow::utils::Item;

use super::chain::Readers;
use super::stream::Call;
use super::{DStream, StoredData};
use crate::Error;
use crate::format::Columns;
use crate::sql::{BatchQuery, Mistake};

impl<T: StoredData> DStream<T> {
    /// Runs a SELECT over each batch, as the table `batch`, and reads its rows as `U`.
    ///
    /// A struct's fields are the table's columns. A tuple's are `"0"`, `"1"` and so on, and a plain
    /// value is `item`. A result is read into a struct by name, into a tuple by position, and into
    /// a plain value if it has one column. The query is planned, and checked against both types,
    /// when the job is built. Like [`DStream::transform`], it gathers the batch first.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let counts = run([[7, 8, 7]], |s| {
    ///     s.sql::<(i32, i64)>("SELECT item, count(*) FROM batch GROUP BY item ORDER BY item")
    /// });
    /// assert_eq!(counts, [[(7, 2), (8, 1)]]);
    /// ```
    #[track_caller]
    pub fn sql<U: StoredData>(&self, query: &str) -> DStream<U> {
        self.sql_as("batch", query)
    }

    /// Like [`DStream::sql`], with another name for the `table`.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let sums = run([vec![1, 2], vec![]], |s| s.sql_as::<Option<i64>>("sales", "SELECT sum(item) FROM sales"));
    /// assert_eq!(sums, [[Some(3)], [None]]);
    /// ```
    #[track_caller]
    pub fn sql_as<U: StoredData>(&self, table: &str, query: &str) -> DStream<U> {
        let call = Call::here("sql");
        let (input, query, output) = match plan::<T, U>(table, query) {
            Ok(planned) => planned,
            Err(Mistake { cause, hint }) => {
                self.complain(call, cause, &hint);
                return self.beside(Readers::new());
            }
        };
        self.each_rdd(call, move |rdd, _| {
            let batch = input.write(rdd.iter().as_slice()).map_err(Error::failed);
            let rows = batch
                .and_then(|batch| query.run(batch))
                .and_then(|result| read::<U>(&output, &result).map_err(Error::failed));
            rows.map_err(|error| error.within(format!("`{}`", call.label())))
        })
    }
}

fn plan<T: StoredData, U: StoredData>(
    table: &str,
    sql: &str,
) -> Result<(Columns, BatchQuery, Columns), Mistake> {
    let (input, output) = (columns::<T>()?, columns::<U>()?);
    let query = BatchQuery::new(table, Schema::new(input.fields()).into(), sql)?;
    check_result::<U>(query.schema(), &output)?;
    Ok((input, query, output))
}

fn columns<T: StoredData>() -> Result<Columns, Mistake> {
    Columns::of::<T>().map_err(|error| Mistake {
        cause: format!("`{}` has no columns: {error}", std::any::type_name::<T>()),
        hint: "use a struct, a tuple or a plain value whose type fixes its shape".to_owned(),
    })
}

/// Checks that the result has a column of a fitting kind for each of `wanted`.
fn check_result<U>(result: &Schema, wanted: &Columns) -> Result<(), Mistake> {
    let mistake = |cause: String| {
        let columns: Vec<_> = result
            .fields()
            .iter()
            .map(|f| format!("`{}` ({})", f.name(), f.data_type()))
            .collect();
        Mistake {
            cause: format!(
                "the result does not fit `{}`: {cause}",
                std::any::type_name::<U>()
            ),
            hint: format!(
                "it has {}; use AS and CAST, or change the type",
                columns.join(", ")
            ),
        }
    };
    let fields = wanted.fields();
    let by_name = wanted.parts().is_some() && fields.find("0").is_none();
    if !by_name && fields.len() != result.fields().len() {
        return Err(mistake(format!("it needs {} columns", fields.len())));
    }
    for (position, field) in fields.iter().enumerate() {
        let found = if by_name {
            result.field_with_name(field.name()).ok()
        } else {
            Some(result.field(position))
        };
        let (name, kind) = (field.name(), field.data_type());
        match found.map(|found| found.data_type()) {
            None if field.is_nullable() => {}
            None => return Err(mistake(format!("there is no column `{name}`"))),
            Some(found)
                if kind.is_numeric() && found.is_string()
                    || kind.is_integer() && found.is_floating() =>
            {
                return Err(mistake(format!("`{name}` cannot hold a {found}")));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn read<U: StoredData>(wanted: &Columns, result: &RecordBatch) -> serde_arrow::Result<Vec<U>> {
    if wanted.parts().is_some() {
        return serde_arrow::from_record_batch(result);
    }
    let field = result.schema_ref().field(0).clone().with_name("item");
    let items: Vec<Item<U>> = serde_arrow::from_arrow(&[field.into()], result.columns())?;
    Ok(items.into_iter().map(|Item(value)| value).collect())
}
