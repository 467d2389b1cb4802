//! A folder of text files for each batch, as Spark writes them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use compact_str::ToCompactString;

use super::chain::SLICE;
use super::stream::Call;
use super::{DStream, Data};
use crate::engine::{Commit, Outcome, Output, Sink, SinkOpening};
use crate::{Error, Result};

impl<T: Data + Display> DStream<T> {
    /// Writes each batch to the folder `prefix-TIME.suffix`: a file for each partition, a line for
    /// each record, and `_SUCCESS`. An empty `suffix` is left out.
    ///
    /// A folder appears whole. After a crash it may be written again, with the same content.
    ///
    /// ```
    /// # use panewise::testing::run;
    /// let folder = tempfile::tempdir()?;
    /// run([[1, 2, 3]], |s| {
    ///     s.save_as_text_files(folder.path().join("numbers"), "txt");
    ///     s
    /// });
    /// let read = |file| std::fs::read_to_string(folder.path().join("numbers-1000.txt").join(file));
    /// assert_eq!([read("part-00000")?, read("part-00001")?], ["1\n2\n", "3\n"]);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn save_as_text_files(&self, prefix: impl Into<PathBuf>, suffix: &str) {
        let call = Call::here("save_as_text_files");
        let dot = if suffix.is_empty() { "" } else { "." };
        let folders = TextFolders {
            prefix: prefix.into(),
            suffix: format!("{dot}{suffix}"),
        };
        self.builder.lock().graph.needs_one_process.push((
            format!("{} writes each batch's folder at once", call.label()),
            "write to a `FileSink`",
        ));
        let lines = self.each(call, |record| [record.to_compact_string()]);
        self.output_stage(call, Some(Box::new(folders)), |sink| {
            lines.visit_partitions(call, move || {
                move |mut lines, _, out| {
                    let file = format!("{}/part-{:05}", lines.time(), lines.index());
                    let (mut output, mut text) = (Output::default(), Vec::new());
                    let rows = lines.len();
                    for _ in 0..rows.div_ceil(SLICE).max(1) {
                        text.clear();
                        for line in lines.by_ref().take(SLICE) {
                            text.extend_from_slice(line.as_bytes());
                            text.push(b'\n');
                        }
                        output.push(Some(file.as_bytes()), Some(&text))?;
                    }
                    out.write(sink, output, rows);
                    Ok(())
                }
            })
        });
    }
}

/// Takes messages whose key is `TIME/FILE`. A step holds whole batches, and writing one again
/// changes nothing, so it needs no record of its own of how far it is.
struct TextFolders {
    prefix: PathBuf,
    suffix: String,
}

impl TextFolders {
    fn folder(&self, time: &str) -> PathBuf {
        let mut folder = self.prefix.clone().into_os_string();
        folder.push(format!("-{time}{}", self.suffix));
        folder.into()
    }
}

impl Sink for TextFolders {
    fn destination(&self) -> String {
        self.folder("TIME").display().to_string()
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        Ok(opening.passed)
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        let mut batches = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for message in &commit.messages {
            let key = str::from_utf8(message.key.unwrap_or_default()).ok();
            let (time, file) = key
                .and_then(|key| key.split_once('/'))
                .expect("its stage wrote the key");
            batches
                .entry(time)
                .or_default()
                .entry(file)
                .or_default()
                .extend(message.value);
        }
        for (time, mut files) in batches {
            files.insert("_SUCCESS", Vec::new());
            let folder = self.folder(time);
            write_folder(&folder, &files)
                .map_err(|error| Error::Failed(format!("{}: {error}", folder.display())))?;
        }
        Ok(Outcome::Committed)
    }
}

fn write_folder(folder: &Path, files: &BTreeMap<&str, Vec<&[u8]>>) -> io::Result<()> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let hidden = folder.with_file_name(format!(".{name}.tmp"));
    let remove = |path: &Path| {
        if path.exists() {
            fs::remove_dir_all(path)
        } else {
            Ok(())
        }
    };
    remove(&hidden)?;
    fs::create_dir_all(&hidden)?;
    for (name, texts) in files {
        let mut file = File::create(hidden.join(name))?;
        texts.iter().try_for_each(|text| file.write_all(text))?;
        file.sync_all()?;
    }
    File::open(&hidden)?.sync_all()?;
    remove(folder)?;
    fs::rename(&hidden, folder)?;
    File::open(folder.join(".."))?.sync_all()
}
