//! A chunk of records to columns.

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use regex::Regex;

use super::avro::{AvroReader, Writers};
use super::csv_rows::CsvReader;
use super::delimited::is_filler_row;
use super::json::JsonReader;
use super::pattern::PatternReader;
use super::{Dialect, Fields, Framing, TimeFormat, utf8};
use crate::engine::{DeadLetter, Input};
use crate::{Error, Result};

/// How a record becomes a row.
#[derive(Clone)]
pub(crate) enum Decoding {
    /// The whole record is the one column.
    Text,
    Json,
    Csv(Dialect),
    /// Each column is the group of its name.
    Regex(Regex),
    /// `None` is for container files, which hold their own schemas.
    Avro(Option<Writers>),
}

impl Decoding {
    /// How to cut a file into records that have these `columns`.
    pub fn framing(&self, columns: &[FieldRef]) -> Framing {
        match self {
            Self::Text | Self::Regex(_) => Framing::Lines,
            Self::Json => Framing::Json,
            Self::Avro(_) => Framing::Avro,
            Self::Csv(dialect) => {
                Framing::Csv(*dialect, columns.iter().map(|c| c.name().clone()).collect())
            }
        }
    }
}

enum Reader {
    Text,
    Json(JsonReader),
    Csv(CsvReader),
    Regex(PatternReader),
    Avro(AvroReader),
}

pub(crate) struct Decoder {
    reader: Reader,
    times: TimeFormat,
    fields: Fields,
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
        let reader = match decoding {
            Decoding::Text => Reader::Text,
            Decoding::Json => Reader::Json(JsonReader::default()),
            Decoding::Csv(dialect) => Reader::Csv(CsvReader::new(*dialect)),
            Decoding::Regex(regex) => Reader::Regex(PatternReader::new(regex, &fields)),
            Decoding::Avro(writers) => Reader::Avro(AvroReader::new(writers.clone())),
        };
        Self {
            reader,
            times: times.clone(),
            fields,
        }
    }

    /// Gives the wanted columns, and for each of their rows the index of its record.
    pub fn decode(
        &mut self,
        input: &Input<'_>,
        reject: &mut dyn FnMut(DeadLetter),
    ) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
        let heading = input.chunk.csv_heading();
        if let (Reader::Csv(csv), Some(heading)) = (&mut self.reader, heading) {
            csv.start(heading, &self.fields).map_err(Error::Failed)?;
        }
        if let (Reader::Avro(avro), Some(schema)) = (&mut self.reader, input.chunk.avro_schema()) {
            avro.start(schema)?;
        }
        let skips_blanks = input.chunk.are_lines() && !matches!(self.reader, Reader::Text);
        let mut records = Vec::with_capacity(input.records.len());
        for (index, record) in input.records.iter().enumerate() {
            let is_filler = match heading {
                Some(heading) => is_filler_row(record.value, heading),
                None => skips_blanks && record.value.trim_ascii_start().is_empty(),
            };
            if is_filler {
                continue;
            }
            let row = records.len();
            match self.decode_record(record.value, row, heading.is_some()) {
                Ok(()) => records.push(index as u32),
                Err(reason) => {
                    self.fields.truncate(row);
                    reject(input.dead_letter(index, reason));
                }
            }
        }
        Ok((self.fields.finish().map_err(Error::failed)?, records))
    }

    fn decode_record(
        &mut self,
        record: &[u8],
        row: usize,
        has_heading: bool,
    ) -> Result<(), String> {
        let Self {
            reader,
            times,
            fields,
        } = self;
        match reader {
            Reader::Json(json) => json.read(record, fields, row, times),
            Reader::Csv(csv) if has_heading => csv.read(record, fields, row, times),
            Reader::Csv(csv) => {
                let record = csv.start_message(record, fields)?;
                csv.read(record, fields, row, times)
            }
            Reader::Regex(pattern) => pattern.read(record, fields, times),
            Reader::Avro(avro) => avro.read(record, fields, row, times),
            Reader::Text => fields.cells[0]
                .push_text(utf8(record)?, times)
                .map_err(str::to_owned),
        }
    }
}
