//! `panewise init`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};

use super::{pairs, print, stem};
use crate::job::{Draft, Origin, SampledFormat};
use crate::runtime::{LogFormat, init_logging};
use crate::{Error, Result};

#[derive(Args)]
#[command(group = ArgGroup::new("origin").required(true))]
pub(super) struct Init {
    /// The job file to write [default: the topic's or the file's name, with .toml]
    job: Option<PathBuf>,
    /// The Kafka topic to sample
    #[arg(long, group = "origin")]
    topic: Option<String>,
    /// The file, folder or glob to sample
    #[arg(long, group = "origin", value_name = "PATH")]
    file: Option<String>,
    /// Where the topic is
    #[arg(
        long,
        conflicts_with = "file",
        value_name = "HOST:PORT",
        default_value = "${KAFKA_BROKERS:-localhost:9092}"
    )]
    brokers: String,
    /// One of librdkafka's properties. Write a secret as '${VARIABLE}', to keep it out of the job file
    #[arg(long = "property", conflicts_with = "file", value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// The records' format [default: what they look like]
    #[arg(long)]
    format: Option<SampledFormat>,
}

impl Init {
    pub fn run(self) -> Result<()> {
        init_logging(LogFormat::Text);
        let job = self.job.clone().unwrap_or_else(|| self.default_job());
        if job.symlink_metadata().is_ok() {
            let cause = format!("{} exists, and is left as it is", job.display());
            return Err(Error::invalid(
                cause,
                "name another file, as in panewise init other.toml …",
            ));
        }
        let origin = match (self.topic, self.file) {
            (Some(topic), _) => Origin::Topic {
                brokers: self.brokers,
                topic,
                properties: pairs("--property", &self.properties)?,
            },
            (None, path) => Origin::Files(seen_from(&job, path.unwrap_or_default())?),
        };
        let Draft { text, findings } = Draft::new(&job, &stem(&job), &origin, self.format)?;
        let written = File::create_new(&job).and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|error| Error::failed(error).within(job.display()))?;
        let (findings, job) = (findings.join("\n"), job.display());
        print(format!(
            "{findings}\n\nWrote {job}. To see its results so far:\n\n    panewise run {job} --drain\n"
        ))
    }

    fn default_job(&self) -> PathBuf {
        let name = self
            .topic
            .clone()
            .or(self.file.as_ref().map(|path| stem(Path::new(path))));
        let name = name.unwrap_or_default().replace(
            |char: char| !char.is_alphanumeric() && !"._".contains(char),
            "-",
        );
        match name.trim_matches(['-', '.']) {
            "" => "job.toml".into(),
            name => format!("{name}.toml").into(),
        }
    }
}

/// A job's relative paths start at its folder, which may not be the current one.
fn seen_from(job: &Path, path: String) -> Result<String> {
    let absolute = |path: &Path| std::path::absolute(path).map_err(Error::failed);
    if path.starts_with("${") {
        return Ok(path);
    }
    let (folder, path) = (
        absolute(job)?.with_file_name(""),
        absolute(Path::new(&path))?,
    );
    let below = path
        .strip_prefix(folder)
        .ok()
        .filter(|below| *below != Path::new(""));
    Ok(below.unwrap_or(&path).to_string_lossy().into_owned())
}
