//! Reads a job's dead letters back from where `[dead_letters]` sends them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::{Job, is_same, sources};
use crate::connectors::{KafkaSource, Start, list_existing, scan};
use crate::engine::{DEAD_LETTERS, DeadLetter};
use crate::runtime::{Document, Section};
use crate::{Error, Result};

/// A place that holds dead letters as JSON.
pub(crate) enum Letters {
    Folder(PathBuf),
    Topic(Box<KafkaSource>),
}

impl Letters {
    /// Only the keys that say where they are need be right.
    pub fn of(document: &Document, default_name: &str) -> Result<Self> {
        let root = document.root();
        let folder = Job::settings(&root, default_name).dead_letters;
        let letters = match root.section(DEAD_LETTERS) {
            Some(section) => Self::read(&section, folder),
            None => Some(Self::Folder(folder)),
        };
        document.finish()?;
        Ok(letters.expect("a mistake has been reported otherwise"))
    }

    fn read(section: &Section<'_>, default: PathBuf) -> Option<Self> {
        let is_among = |key, values: &[&str]| {
            let value = section.text(key);
            let is_known =
                value.is_none_or(|value| values.iter().any(|known| is_same(known, value.trim())));
            if !is_known {
                let cause = "dead letters can be read back only from JSON in a folder or a topic";
                section.complain(
                    key,
                    cause,
                    "read them with a tool for the place that they are in",
                );
            }
            is_known
        };
        (is_among("type", &["file", "kafka"]) && is_among("format", &["json", "jsonl"]))
            .then_some(())?;
        if !section
            .text("type")
            .is_some_and(|kind| is_same(kind.trim(), "kafka"))
        {
            let path = section.text("path").map(|path| section.folder().join(path));
            return Some(Self::Folder(path.unwrap_or(default)));
        }
        let (brokers, properties) = sources::cluster(section);
        let topic = section.require("topic", "\"dead-letters\"").text("topic")?;
        let source = KafkaSource::new(brokers?, [topic]).start(Start::Earliest);
        let source = properties
            .into_iter()
            .fold(source, |source, (key, value)| source.property(key, value));
        Some(Self::Topic(Box::new(source)))
    }

    /// Gives `each` those that are there now, older files first, until it breaks.
    pub fn for_each(
        &mut self,
        mut each: impl FnMut(DeadLetter) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut take = |json: &[u8], place: &dyn Fn() -> String| {
            let not_one =
                |error| Error::Failed(format!("{} is not a dead letter: {error}", place()));
            each(serde_json::from_slice(json).map_err(not_one)?)
        };
        match self {
            Self::Topic(source) => scan(&mut **source, |chunk| {
                for record in chunk.records() {
                    if take(record.value, &|| chunk.locate(record.offset))?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                Ok(ControlFlow::Continue(()))
            }),
            Self::Folder(folder) => {
                for path in finished_files(folder)? {
                    let unreadable = |error| Error::failed(error).within(path.display());
                    let lines = BufReader::new(File::open(&path).map_err(unreadable)?).split(b'\n');
                    for (line, number) in lines.zip(1..) {
                        let place = || format!("{}:{number}", path.display());
                        if take(&line.map_err(unreadable)?, &place)?.is_break() {
                            return Ok(());
                        }
                    }
                }
                Ok(())
            }
        }
    }
}

fn finished_files(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder
        .try_exists()
        .map_err(|error| Error::failed(error).within(folder.display()))?
    {
        return Ok(Vec::new());
    }
    let mut files = list_existing(folder)?;
    // The folder may be another sink's too.
    files.retain(|file| file.name.starts_with(DEAD_LETTERS) && file.name.ends_with(".jsonl"));
    files.sort_by_key(|file| file.version.modified);
    Ok(files.into_iter().map(|file| file.path).collect())
}
