//! A table that is loaded from files, and loaded again when they change.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{FieldRef, SchemaRef};

use super::{Table, check_size, decode, parquet};
use crate::connectors::file::{Listed, Mark, Opened, Reader, at, list_existing};
use crate::engine::{Opening, Partition, Source, Survey};
use crate::format::avro::columns_of;
use crate::format::{Decoder, Decoding, Framing, Inference, TimeFormat};
use crate::{Error, Result};

/// File times are coarse: a file younger than this could change again and keep its time.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) enum TableFormat {
    Records(Decoding),
    Parquet,
}

impl TableFormat {
    /// The columns that `files` turn out to have, and any doubts about their types.
    pub fn infer(&self, files: &[Listed], zone: &str) -> Result<(Vec<FieldRef>, Vec<String>)> {
        let Self::Records(decoding) = self else {
            let first = files.first();
            let columns = first.map_or(Ok(Vec::new()), |file| parquet::columns(&file.path, zone));
            return Ok((columns?, Vec::new()));
        };
        let mut inference =
            Inference::new(matches!(decoding, Decoding::Csv(dialect) if dialect.decimal_comma));
        for Listed { path, .. } in files {
            let Some(mut reader) = open(path, &decoding.framing(&[]))? else {
                continue;
            };
            if let Some(container) = reader.layout.container() {
                let columns = columns_of(&container.schema, zone).map_err(at(path))?;
                return Ok((columns, Vec::new()));
            }
            if let Some((delimiter, Some(header))) = reader.layout.heading() {
                inference.add_header(delimiter, header);
            }
            while let Some(block) = reader.next(0).map_err(at(path))? {
                inference.add(&block);
            }
        }
        let doubts = inference.doubts();
        Ok((inference.finish().map_err(Error::Failed)?, doubts))
    }
}

/// Gives `None` for a CSV file with nothing in it.
fn open(path: &Path, framing: &Framing) -> Result<Option<Reader>> {
    match Reader::open(path, framing, Mark::default(), true).map_err(at(path))? {
        Opened::Reader(reader) => Ok(Some(reader)),
        Opened::NoRecords(_) | Opened::Replaced => Ok(None),
    }
}

/// Fills a [`Table`] when it is opened, and refreshes it when it is surveyed.
pub(crate) struct FileLoader {
    table: Table,
    path: PathBuf,
    format: TableFormat,
    times: TimeFormat,
    refresh: Option<Duration>,
    /// Logged at the start, since nothing is while a job is planned.
    doubts: Vec<String>,
    name: String,
    checked: Instant,
    /// The files as they were when last loaded, if any change since then would show.
    loaded: Option<Vec<Listed>>,
    /// Why the last load failed.
    failure: Option<Error>,
}

impl FileLoader {
    pub fn new(
        table: Table,
        path: PathBuf,
        format: TableFormat,
        times: TimeFormat,
        refresh: Option<Duration>,
        doubts: Vec<String>,
    ) -> Self {
        Self {
            table,
            path,
            format,
            times,
            refresh,
            doubts,
            name: String::new(),
            checked: Instant::now(),
            loaded: None,
            failure: None,
        }
    }

    fn load(&mut self) -> Result<()> {
        self.checked = Instant::now();
        let files = list_existing(&self.path)?;
        if self.loaded.as_ref() == Some(&files) {
            return Ok(());
        }
        let is_fresh = |file: &Listed| {
            let age = file.version.modified.map(|time| time.elapsed());
            age.is_none_or(|age| age.is_ok_and(|age| age < SETTLING))
        };
        let is_settled = !files.iter().any(is_fresh);
        let (schema, mut batches, mut bytes) = (self.table.rows().schema(), Vec::new(), 0);
        let mut add = |batch: RecordBatch| {
            bytes += batch.get_array_memory_size();
            batches.push(batch);
            check_size(bytes)
        };
        for Listed { path, .. } in &files {
            match &self.format {
                TableFormat::Parquet => parquet::read(path, &schema, &self.times, &mut add)?,
                TableFormat::Records(decoding) => self.read(path, decoding, &schema, &mut add)?,
            }
        }
        if list_existing(&self.path)? != files {
            let path = self.path.display();
            return Err(Error::Outage(format!("{path} changed while it was read")));
        }
        let rows = concat_batches(&schema, &batches).map_err(Error::failed)?;
        if self.table.update(rows) {
            super::log_load(&self.name, &self.table);
        }
        self.loaded = is_settled.then_some(files);
        Ok(())
    }

    fn read(
        &self,
        path: &Path,
        decoding: &Decoding,
        schema: &SchemaRef,
        add: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let framing = decoding.framing(schema.fields());
        let Some(mut reader) = open(path, &framing)? else {
            return match decoding {
                Decoding::Csv(dialect) if dialect.header => Err(at(path)("the file has no header")),
                _ => Ok(()),
            };
        };
        let absent = framing.absent_columns(&reader.layout).map_err(at(path))?;
        if !absent.is_empty() {
            return Err(at(path)(format!("the header lacks {}", absent.join(", "))));
        }
        let mut decoder = Decoder::new(decoding, &self.times, schema.fields(), |_| true);
        while let Some(block) = reader.next(0).map_err(at(path))? {
            let mut misfit = None;
            let (columns, _) = decode(&mut decoder, &block, &mut |letter| {
                misfit.get_or_insert(letter);
            })?;
            if let Some(letter) = misfit {
                return Err(Error::Failed(letter.reason).within(letter.position));
            }
            add(RecordBatch::try_new(schema.clone(), columns).map_err(Error::failed)?)?;
        }
        reader
            .unfinished()
            .map_or(Ok(()), |cause| Err(at(path)(cause)))
    }
}

impl Source for FileLoader {
    fn is_finite(&self) -> bool {
        true
    }

    fn open(&mut self, opening: &Opening) -> Result<Vec<Box<dyn Partition>>> {
        self.name.clone_from(&opening.name);
        for doubt in self.doubts.drain(..) {
            tracing::warn!(table = self.name, "{doubt}");
        }
        self.load().map(|()| Vec::new())
    }

    fn survey(&mut self) -> Result<Survey> {
        if self
            .refresh
            .is_some_and(|every| self.checked.elapsed() >= every)
        {
            let failure = self.load().err();
            if let Some(cause) = failure.as_ref().filter(|_| failure != self.failure) {
                super::warn_of_reload(&self.name, cause);
            }
            self.failure = failure;
        }
        Ok(Survey::default())
    }
}
