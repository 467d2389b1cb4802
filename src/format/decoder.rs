//! A chunk of records to columns.

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;

use super::json::JsonReader;
use super::{Fields, TimeFormat, utf8};
use crate::engine::{DeadLetter, Input};
use crate::{Error, Result};

/// How a record becomes a row.
#[derive(Clone)]
pub(crate) enum Decoding {
    /// The whole record is the one column.
    Text,
    Json,
}

pub(crate) struct Decoder {
    decoding: Decoding,
    times: TimeFormat,
    fields: Fields,
    json: JsonReader,
}

impl Decoder {
    /// All `columns` are checked, and those that are `wanted` are built.
    pub fn new(
        decoding: &Decoding,
        times: &TimeFormat,
        columns: &[FieldRef],
        wanted: impl Fn(usize) -> bool,
    ) -> Self {
        let fields = Fields::new(columns, wanted).expect("types are checked when declared");
        Self {
            decoding: decoding.clone(),
            times: times.clone(),
            fields,
            json: JsonReader::default(),
        }
    }

    /// Gives the wanted columns, and for each of their rows the index of its record.
    pub fn decode(
        &mut self,
        input: &Input<'_>,
        reject: &mut dyn FnMut(DeadLetter),
    ) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
        let mut records = Vec::with_capacity(input.records.len());
        for (index, record) in input.records.iter().enumerate() {
            let row = records.len();
            match self.decode_record(record.value, row) {
                Ok(()) => records.push(index as u32),
                Err(reason) => {
                    self.fields.truncate(row);
                    if !input.is_blank_line(index) {
                        reject(input.dead_letter(index, reason));
                    }
                }
            }
        }
        Ok((self.fields.finish().map_err(Error::failed)?, records))
    }

    fn decode_record(&mut self, record: &[u8], row: usize) -> Result<(), String> {
        match self.decoding {
            Decoding::Json => self.json.read(record, &mut self.fields, row, &self.times),
            Decoding::Text => self.fields.cells[0]
                .push_text(utf8(record)?, &self.times)
                .map_err(str::to_owned),
        }
    }
}
