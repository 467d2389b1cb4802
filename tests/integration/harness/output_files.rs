//! Reading a file sink's folder as a downstream program would.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use arrow::json::{WriterBuilder, writer::JsonArray};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;

pub struct OutputFolder(pub PathBuf);

impl OutputFolder {
    /// The files in view, sorted by name.
    pub fn finished(&self) -> Vec<PathBuf> {
        self.list(|name| !name.starts_with('.'))
    }

    /// Dotted files that hold rows. A sink may keep other dotted files, for its position.
    pub fn unfinished(&self) -> Vec<PathBuf> {
        let extensions = [".jsonl", ".csv", ".parquet"];
        self.list(|name| name.starts_with('.') && extensions.iter().any(|end| name.contains(end)))
    }

    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        self.finished()
            .into_iter()
            .map(|path| (path.clone(), fs::read(path).unwrap()))
            .collect()
    }

    /// The rows of all finished files, which must be whole. Every CSV field is read as text.
    pub fn rows(&self) -> Vec<Value> {
        let read = |path: &PathBuf| match path.extension().and_then(|end| end.to_str()) {
            Some("jsonl") => read_json_lines(path),
            Some("csv") => read_csv(path),
            Some("parquet") => read_parquet(path),
            _ => panic!("{} is in view, but is no output file", path.display()),
        };
        self.finished().iter().flat_map(read).collect()
    }

    fn list(&self, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let mut paths: Vec<_> = fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .map(Result::unwrap)
            .filter(|entry| wanted(&entry.file_name().to_string_lossy()))
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        paths
    }
}

fn read_json_lines(path: &Path) -> Vec<Value> {
    let content = fs::read_to_string(path).unwrap();
    assert!(
        content.ends_with('\n'),
        "{} is empty or cut short",
        path.display()
    );
    content
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn read_csv(path: &Path) -> Vec<Value> {
    let mut reader = csv::Reader::from_path(path).unwrap();
    let header = reader.headers().unwrap().clone();
    reader
        .records()
        .map(|record| header.iter().zip(&record.unwrap()).collect())
        .collect()
}

fn read_parquet(path: &Path) -> Vec<Value> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, JsonArray>(vec![]);
    for batch in reader.build().unwrap() {
        writer.write(&batch.unwrap()).unwrap();
    }
    writer.finish().unwrap();
    serde_json::from_slice(&writer.into_inner()).unwrap()
}
