//! The first records of a topic or a file, and the format that they turn out to have.

use std::ops::ControlFlow;
use std::path::Path;

use serde_json::{Map, Value};

use crate::connectors::{FileSource, scan};
use crate::engine::{Record, Records, Source};
use crate::format::{Dialect, Framing, TimeFormat, is_filler_row, texts};
use crate::sql::UTC;
use crate::{Error, Result};

/// Sampling stops after the chunk that reaches either.
const MOST_RECORDS: usize = 10_000;
const MOST_BYTES: usize = 8 << 20;
/// Records with more names than this use them as data.
pub(super) const MOST_COLUMNS: usize = 1000;

/// A format that sampling can tell the columns of.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum SampledFormat {
    Json,
    Csv,
    Text,
}

pub(super) type Object = Map<String, Value>;

pub(super) struct Sample {
    pub format: SampledFormat,
    pub chunks: Vec<Box<dyn Records>>,
    /// For CSV without a header, whose columns are numbered.
    pub bare_delimiter: Option<u8>,
}

impl Sample {
    pub fn of_topic(source: &mut dyn Source, format: Option<SampledFormat>) -> Result<Self> {
        let sample = Self::read(source, SampledFormat::Json)?;
        let is_binary = |record: &Record<'_>| {
            record.value.starts_with(&[0]) || str::from_utf8(record.value).is_err()
        };
        if 2 * sample.records().filter(is_binary).count() > sample.records().count() {
            return Err(Error::invalid(
                "the records are binary, and only JSON, CSV and text can be sampled",
                "docs/sources.md says how to declare other formats",
            ));
        }
        Ok(match format.unwrap_or_else(|| sample.json_or_text()) {
            SampledFormat::Csv => {
                let width = |delimiter: &u8| {
                    sample
                        .records()
                        .map(|r| texts(r.value, *delimiter).len())
                        .sum::<usize>()
                };
                // Of equals the last wins.
                let delimiter = b"|\t;,".iter().copied().max_by_key(width);
                sample.numbered(delimiter.unwrap_or(b','))
            }
            format => Self { format, ..sample },
        })
    }

    pub fn of_files(path: &Path, format: Option<SampledFormat>) -> Result<Self> {
        let read = |framing, format| Self::read(&mut FileSource::new(path).framed(framing), format);
        let csv = |delimiter, header| {
            let dialect = Dialect {
                delimiter,
                header,
                decimal_comma: false,
            };
            read(Framing::Csv(dialect, Vec::new()), SampledFormat::Csv)
        };
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format =
            format.or((extension == "csv" || extension == "tsv").then_some(SampledFormat::Csv));
        match format {
            Some(SampledFormat::Json) => read(Framing::Json, SampledFormat::Json),
            Some(SampledFormat::Text) => read(Framing::Lines, SampledFormat::Text),
            Some(SampledFormat::Csv) => {
                let sample = csv(None, true)?;
                match sample
                    .header()
                    .filter(|(_, names)| names.iter().any(|name| is_value(name)))
                {
                    Some((delimiter, _)) => Ok(csv(Some(delimiter), false)?.numbered(delimiter)),
                    None => Ok(sample),
                }
            }
            None => {
                let json = read(Framing::Json, SampledFormat::Json).ok();
                let json = json.filter(|sample| sample.json_or_text() == SampledFormat::Json);
                let table = || csv(None, true).ok().filter(Self::is_a_table);
                json.or_else(table)
                    .map_or_else(|| read(Framing::Lines, SampledFormat::Text), Ok)
            }
        }
    }

    fn read(source: &mut dyn Source, format: SampledFormat) -> Result<Self> {
        let (mut chunks, mut records, mut bytes) = (Vec::new(), 0, 0);
        scan(source, |chunk| {
            (records, bytes) = (records + chunk.count(), bytes + chunk.bytes());
            chunks.push(chunk);
            let is_enough = records >= MOST_RECORDS || bytes >= MOST_BYTES;
            Ok(if is_enough {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        Ok(Self {
            format,
            chunks,
            bare_delimiter: None,
        })
    }

    /// Those that are not blank.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let records = self.chunks.iter().flat_map(|chunk| chunk.records());
        records.filter(|record| !record.value.trim_ascii().is_empty())
    }

    fn json_or_text(&self) -> SampledFormat {
        let objects = self.records().filter_map(|record| object(record.value));
        if 2 * objects.count() >= self.records().count().max(1) {
            return SampledFormat::Json;
        }
        SampledFormat::Text
    }

    /// The delimiter and the names of the first CSV file.
    fn header(&self) -> Option<(u8, Vec<String>)> {
        let (delimiter, header) = self.chunks.first()?.csv_heading()?;
        Some((delimiter, texts(header?, delimiter)))
    }

    /// Whether lines that may be prose or a log have a header of names, and are as wide as that.
    fn is_a_table(&self) -> bool {
        let Some((delimiter, names)) = self.header() else {
            return false;
        };
        let is_name = |name: &String| {
            name.starts_with(char::is_alphabetic) && name.split_whitespace().count() <= 3
        };
        let fitting = self
            .records()
            .filter(|r| texts(r.value, delimiter).len() == names.len());
        names.len() > 1
            && names.iter().all(is_name)
            && 10 * fitting.count() >= 9 * self.records().count()
    }

    /// Takes the records as CSV with the columns `c1`, `c2` and so on.
    fn numbered(self, delimiter: u8) -> Self {
        let mut widths: Vec<_> = self
            .records()
            .map(|r| texts(r.value, delimiter).len())
            .collect();
        widths.sort();
        let width = widths.get(widths.len() / 2).copied().unwrap_or(0);
        let names: Vec<_> = (1..=width).map(|number| format!("c{number}")).collect();
        let header = names.join(&char::from(delimiter).to_string());
        let headed = |chunk| {
            Box::new(Headed {
                chunk,
                delimiter,
                header: header.clone(),
            }) as _
        };
        Self {
            format: SampledFormat::Csv,
            chunks: self.chunks.into_iter().map(headed).collect(),
            bare_delimiter: Some(delimiter),
        }
    }

    /// Each record that fits the format, as an object, and its partition. CSV fields are text.
    pub fn rows(&self) -> Vec<(i32, Object)> {
        let mut rows = Vec::new();
        for chunk in &self.chunks {
            let heading = chunk.csv_heading();
            let names =
                heading.map(|(delimiter, header)| texts(header.unwrap_or_default(), delimiter));
            let row = |Record { value, .. }| match heading.zip(names.as_ref()) {
                Some((heading, names)) => {
                    let fields = texts(value, heading.0);
                    let fits = fields.len() == names.len() && !is_filler_row(value, heading);
                    let cells = names
                        .iter()
                        .cloned()
                        .zip(fields)
                        .filter(|(_, text)| !text.is_empty());
                    fits.then(|| cells.map(|(name, text)| (name, text.into())).collect())
                }
                None if self.format == SampledFormat::Json => object(value),
                None => Some(Object::from_iter([(
                    "value".to_owned(),
                    String::from_utf8_lossy(value).into(),
                )])),
            };
            let objects = chunk.records().into_iter().filter_map(row);
            rows.extend(objects.map(|object| (chunk.origin().1, object)));
        }
        rows
    }
}

fn object(record: &[u8]) -> Option<Object> {
    serde_json::from_slice(record.strip_prefix("\u{feff}".as_bytes()).unwrap_or(record)).ok()
}

/// Whether a field of a first row is a number or a time, which names no column.
fn is_value(field: &str) -> bool {
    TimeFormat::new(UTC, None).is_ok_and(|times| times.parse(field).is_ok())
}

/// Rows of CSV under a header that they did not come with.
struct Headed {
    chunk: Box<dyn Records>,
    delimiter: u8,
    header: String,
}

impl Records for Headed {
    fn records(&self) -> Vec<Record<'_>> {
        self.chunk.records()
    }

    fn count(&self) -> usize {
        self.chunk.count()
    }

    fn bytes(&self) -> usize {
        self.chunk.bytes()
    }

    fn origin(&self) -> (&str, i32) {
        self.chunk.origin()
    }

    fn locate(&self, offset: i64) -> String {
        self.chunk.locate(offset)
    }

    fn csv_heading(&self) -> Option<(u8, Option<&[u8]>)> {
        Some((self.delimiter, Some(self.header.as_bytes())))
    }
}
