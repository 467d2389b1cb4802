//! The keys of `[tables.NAME]` for files and Kafka.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};

use super::formats::{self, Format};
use super::{avro, sources};
use crate::connectors::table::{FileLoader, KafkaLoader, Table, TableFormat};
use crate::connectors::{Listed, Start};
use crate::engine::Source;
use crate::format::{Decoder, Decoding};
use crate::runtime::Section;
use crate::sql::Catalog;

const KEY: &str = "_key";

/// An empty table, and a source without partitions that keeps it filled.
pub(super) fn read(
    section: &Section<'_>,
    catalog: &Catalog,
    is_kafka: bool,
) -> Option<(Table, Box<dyn Source>)> {
    if is_kafka {
        kafka(section, catalog)
    } else {
        file(section, catalog)
    }
}

pub(super) fn table(columns: Vec<FieldRef>) -> Table {
    Table::empty(Arc::new(Schema::new(columns)))
}

fn kafka(section: &Section<'_>, catalog: &Catalog) -> Option<(Table, Box<dyn Source>)> {
    let topics = sources::kafka(section, catalog.zone(), Some(Start::Earliest));
    let times = formats::times(section, catalog);
    let mut format = formats::read(section, catalog, true);
    let topics = avro::with_registry(
        section,
        topics,
        format.as_mut().map(|(decoding, _)| decoding),
    );
    let (decoding, mut columns) = format?;
    let decoder = Decoder::new(&decoding, &times?, &columns, |_| true);
    if !columns.iter().any(|c| c.name().eq_ignore_ascii_case(KEY)) {
        columns.push(formats::text_column(KEY));
    }
    let table = table(columns);
    let loader = KafkaLoader::new(table.clone(), topics?, decoder);
    Some((table, Box::new(loader)))
}

#[derive(Clone, Copy)]
enum FileFormat {
    Records(Format),
    Parquet,
}

/// By `format`, or else by the extension of the first of the `files`, if they could be listed.
fn file_format(section: &Section<'_>, files: Option<&[Listed]>) -> Option<FileFormat> {
    use FileFormat::{Parquet, Records};
    if section.has("format") {
        let formats = [
            ("csv", Records(Format::Csv)),
            ("json", Records(Format::Json)),
            ("parquet", Parquet),
            ("text", Records(Format::Text)),
            ("regex", Records(Format::Regex)),
            ("avro", Records(Format::Avro)),
        ];
        return section.choice("format", &formats);
    }
    let extension = files?.first().and_then(|file| file.path.extension());
    match &*extension
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
    {
        "csv" | "tsv" => Some(Records(Format::Csv)),
        "json" | "jsonl" | "ndjson" => Some(Records(Format::Json)),
        "parquet" => Some(Parquet),
        "avro" => Some(Records(Format::Avro)),
        _ => {
            section.complain(
                "format",
                "`format` is missing, and no file's extension gives it",
                "add format = \"csv\", \"json\" or \"parquet\"",
            );
            None
        }
    }
}

fn file(section: &Section<'_>, catalog: &Catalog) -> Option<(Table, Box<dyn Source>)> {
    let path = sources::path(section, "\"pages.csv\"");
    let files = path.as_ref().and_then(|path| sources::files(section, path));
    let (times, refresh) = (
        formats::times(section, catalog),
        section.duration("refresh"),
    );
    let records = |format| {
        let (decoding, columns) = formats::decoding(section, catalog, format, false)?;
        Some((TableFormat::Records(decoding), columns))
    };
    let (format, mut columns) = match file_format(section, files.as_deref()) {
        Some(FileFormat::Parquet) => (TableFormat::Parquet, formats::columns(section, catalog)?),
        Some(FileFormat::Records(format)) => records(Some(format))?,
        None => records(None)?,
    };
    let files = files?;
    let mut doubts = Vec::new();
    if columns.is_empty() {
        (columns, doubts) = infer(&format, &files, catalog.zone())
            .map_err(|cause| {
                let hint = "correct the file, or declare columns = \"page TEXT, n BIGINT\"";
                section.complain("path", cause, hint)
            })
            .ok()?;
    }
    let table = table(columns);
    let loader = FileLoader::new(table.clone(), path?, format, times?, refresh, doubts);
    Some((table, Box::new(loader)))
}

fn infer(
    format: &TableFormat,
    files: &[Listed],
    zone: &str,
) -> Result<(Vec<FieldRef>, Vec<String>), String> {
    if matches!(format, TableFormat::Records(Decoding::Csv(dialect)) if !dialect.header) {
        return Err("without a header, nothing names the columns".to_owned());
    }
    let (columns, doubts) = format.infer(files, zone).map_err(|e| e.to_string())?;
    if columns.is_empty() {
        return Err("no header or JSON object in the file names the columns".to_owned());
    }
    Ok((columns, doubts))
}

#[cfg(test)]
mod tests;
