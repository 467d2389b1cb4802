//! Values of a serde type as rows with named columns, for a sink that has a [`RowShape`].

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::rows::unwritable;
use super::{Columns, JsonCell, RowReader, utf8};
use crate::Result;
use crate::engine::{Output, RowShape};

/// Where a value's JSON has its columns.
#[derive(Clone, Copy, PartialEq)]
enum Parts {
    Fields,
    Items,
    Whole,
}

pub(crate) struct TypedRows {
    /// `None` if the type does not tell, and each value must.
    parts: Option<Parts>,
    names: Vec<String>,
    /// Each name as JSON, with its colon.
    labels: Vec<String>,
    key: Vec<usize>,
}

impl TypedRows {
    /// Gives `shape` the columns of `T`.
    pub fn new<T: DeserializeOwned>(shape: &mut RowShape) -> Result<Self, String> {
        let (parts, columns) = match Columns::of::<T>() {
            Ok(columns) => traced(&columns, &shape.names).map(|(p, c)| (Some(p), c))?,
            Err(cause) if shape.names.is_empty() => {
                return Err(format!("the type does not tell its columns: {cause}"));
            }
            Err(_) => {
                let unknown = |name| Arc::new(Field::new(name, DataType::Null, true));
                (None, shape.names.iter().map(unknown).collect())
            }
        };
        shape.columns = columns;
        let names = shape.column_names();
        let label = |name: &String| format!("{}:", serde_json::Value::from(name.as_str()));
        Ok(Self {
            parts,
            labels: names.iter().map(label).collect(),
            names,
            key: shape.key_positions()?,
        })
    }

    pub fn encode<T: Serialize>(&self, values: &[T]) -> Result<Output> {
        let (mut json, mut ends) = (Vec::new(), vec![0]);
        for value in values {
            serde_json::to_writer(&mut json, value).map_err(unwritable)?;
            ends.push(json.len());
        }
        let json = utf8(&json).map_err(unwritable)?;
        let mut reader = RowReader::new(self.names.clone());
        let (mut output, mut key, mut row) = (Output::default(), String::new(), String::new());
        for value in ends.windows(2).map(|ends| &json[ends[0]..ends[1]]) {
            let parts = self.parts.unwrap_or(match value.as_bytes()[0] {
                b'{' => Parts::Fields,
                b'[' if self.names.len() > 1 => Parts::Items,
                _ => Parts::Whole,
            });
            let is_read = match parts {
                Parts::Fields => self.key.is_empty() || reader.read(value.as_bytes()).is_ok(),
                Parts::Items => self.take(JsonCell(value).items(), &mut reader),
                Parts::Whole => self.take(Some(vec![JsonCell(value)]), &mut reader),
            };
            if !is_read {
                // As it is, the sink refuses it, and it becomes a dead letter.
                output.push(Some(value.as_bytes()), Some(value.as_bytes()))?;
                continue;
            }
            let key = (!self.key.is_empty())
                .then(|| self.object(self.key.iter().copied(), &reader.cells, &mut key));
            let row = match parts {
                Parts::Fields => value.as_bytes(),
                _ => self.object(0..self.names.len(), &reader.cells, &mut row),
            };
            output.push(key, Some(row))?;
        }
        Ok(output)
    }

    fn take<'a>(&self, cells: Option<Vec<JsonCell<'a>>>, reader: &mut RowReader<'a>) -> bool {
        let cells = cells.filter(|cells| cells.len() == self.names.len());
        cells.map(|cells| reader.cells = cells).is_some()
    }

    fn object<'t>(
        &self,
        columns: impl Iterator<Item = usize>,
        cells: &[JsonCell<'_>],
        text: &'t mut String,
    ) -> &'t [u8] {
        text.clear();
        for column in columns {
            let separator = if text.is_empty() { "{" } else { "," };
            text.extend([separator, &self.labels[column], cells[column].0]);
        }
        text.push('}');
        text.as_bytes()
    }
}

fn traced(columns: &Columns, names: &[String]) -> Result<(Parts, Vec<FieldRef>), String> {
    let fields = columns.fields();
    let is_numbered = |(index, field): (usize, &FieldRef)| *field.name() == index.to_string();
    let parts = match columns.parts() {
        None => Parts::Whole,
        Some(parts) if parts.iter().enumerate().all(is_numbered) => Parts::Items,
        Some(_) => Parts::Fields,
    };
    let count = fields.len();
    match (parts, names.len()) {
        (Parts::Fields, 0) => Ok((parts, fields.to_vec())),
        (Parts::Fields, _) => Err("a struct's fields name its columns, so `columns` cannot".into()),
        (_, named) if named != count => Err(format!(
            "the type has {count} columns without names, and `columns` names {named}"
        )),
        _ => {
            let named =
                |(field, name): (&FieldRef, &String)| Arc::new(Field::clone(field).with_name(name));
            Ok((parts, fields.iter().zip(names).map(named).collect()))
        }
    }
}
