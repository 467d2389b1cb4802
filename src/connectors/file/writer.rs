//! Writes messages into one file.

use std::fs::File;
use std::io::{BufWriter, Write};

use arrow::ipc::reader::StreamReader;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::FileFormat;
use crate::engine::Message;

/// A Parquet writer ends its row group once it holds this much in memory.
const ROW_GROUP_BYTES: usize = 32 << 20;

type Failure = Box<dyn std::error::Error>;

/// What all rows in one file have in common: the CSV header, or the Arrow schema.
#[derive(PartialEq)]
pub(super) enum Shape {
    Header(Vec<u8>),
    Schema(arrow::datatypes::SchemaRef),
}

impl Shape {
    /// The shape of the rows from `message` on, if it states one.
    pub fn of(message: &Message<'_>, format: FileFormat) -> Result<Option<Self>, Failure> {
        Ok(match format {
            FileFormat::Json => None,
            FileFormat::Csv => message.key.map(|header| Self::Header(header.to_vec())),
            FileFormat::Parquet => Some(Self::Schema(batches(message)?.schema())),
        })
    }
}

fn batches<'a>(message: &Message<'a>) -> Result<StreamReader<&'a [u8]>, Failure> {
    Ok(StreamReader::try_new(
        message.value.unwrap_or_default(),
        None,
    )?)
}

pub(super) enum Writer {
    Lines(BufWriter<File>),
    Parquet(Box<ArrowWriter<File>>),
}

impl Writer {
    pub fn new(file: File, shape: Option<&Shape>) -> Result<Self, Failure> {
        if let Some(Shape::Schema(schema)) = shape {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
            let writer = ArrowWriter::try_new(file, schema.clone(), Some(properties.build()))?;
            return Ok(Self::Parquet(Box::new(writer)));
        }
        let mut writer = Self::Lines(BufWriter::with_capacity(256 << 10, file));
        if let Some(Shape::Header(header)) = shape {
            writer.write(&Message {
                key: None,
                value: Some(header),
            })?;
        }
        Ok(writer)
    }

    pub fn write(&mut self, message: &Message<'_>) -> Result<(), Failure> {
        match self {
            Self::Lines(file) => {
                file.write_all(message.value.unwrap_or_default())?;
                file.write_all(b"\n")?;
            }
            Self::Parquet(writer) => {
                for batch in batches(message)? {
                    writer.write(&batch?)?;
                }
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush()?;
                }
            }
        }
        Ok(())
    }

    /// Completes the file, and syncs it.
    pub fn finish(self) -> Result<(), Failure> {
        let file = match self {
            Self::Lines(file) => file.into_inner().map_err(|error| error.into_error())?,
            Self::Parquet(writer) => writer.into_inner()?,
        };
        Ok(file.sync_all()?)
    }
}
