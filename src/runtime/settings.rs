//! The settings that job files and typed programs share.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;

use super::LogFormat;
use super::document::{Document, Section};
use crate::checkpoint::Location;
use crate::connectors::{FileFormat, FileSink};
use crate::engine::{DEAD_LETTERS, Sink};
use crate::state::{KEY_GROUPS, LEAST_MEMORY_LIMIT, Memory};
use crate::status::Listen;
use crate::time::{WallClock, parse_duration};
use crate::{Error, Result};

/// When a run ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Until {
    /// When it is stopped. If all its sources are finite, it drains.
    #[default]
    Stopped,
    /// When it has read what its sources hold now. Open windows stay open for the next run.
    End,
    /// The same, but every window that holds a row fires first. That is final.
    Drained,
}

/// How a job runs.
///
/// ```
/// use panewise::{Settings, Until, seconds};
///
/// let mut settings = Settings::new("clicks", seconds(2));
/// settings.until = Until::End;
/// assert_eq!(settings.checkpoint, Some(".panewise/clicks".into()));
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Identifies the job to Kafka and to sinks.
    pub name: String,
    /// The length of a batch.
    pub batch_interval: Duration,
    /// How many threads share the work, from 1 to 128. It never changes a result.
    pub parallelism: usize,
    /// How often the log gives rates, lag and latencies.
    pub report_interval: Duration,
    /// The folder of the checkpoint, or its `s3://bucket/prefix`, for which `AWS_*` variables give
    /// the keys and the server. `None` turns it off.
    pub checkpoint: Option<PathBuf>,
    /// Whether every process that is started with this job and checkpoint takes a share of the work.
    /// `docs/distributed.md` says what that needs.
    pub distributed: bool,
    /// Into how many shares a distributed job's partitions and keys are divided, from 1 to 128.
    /// `None` keeps the number that it has, or chooses one.
    pub shards: Option<usize>,
    /// The folder for dead letters, unless they have a sink of their own.
    pub dead_letters: PathBuf,
    /// How many bytes the job may use, from 64 MiB. Past that, windows spill. `None` is half of the
    /// machine's memory, or of its cgroup's.
    pub memory_limit: Option<usize>,
    /// The folders over which spill files are spread.
    pub local_dirs: Vec<PathBuf>,
    /// Where to serve the status page, `/metrics` and `/healthz`. A program opens no port unless it
    /// says so.
    pub listen: Listen,
    /// The host names that the status page answers to, beyond `localhost`.
    pub allowed_hosts: Vec<String>,
    /// How long work may wait without progress before `/healthz` fails.
    pub stalled_after: Duration,
    /// When the run ends.
    pub until: Until,
    /// Whether to set the checkpoint aside, and start over.
    pub fresh: bool,
    /// Streams whose state to drop, sinks whose position to forget, and sources whose lost
    /// positions to give up.
    pub reset: Vec<String>,
    /// The time of day. Tests may bring their own.
    pub wall_clock: WallClock,
    pub(crate) log_format: LogFormat,
    /// To be warned of once the log is set up.
    pub(crate) ignored_variables: Vec<String>,
}

impl Settings {
    /// The defaults: all cores, and a checkpoint, dead letters and spill files under `.panewise/<name>`.
    pub fn new(name: &str, batch_interval: Duration) -> Self {
        let home = Path::new(".panewise").join(name);
        Self {
            name: name.to_owned(),
            batch_interval,
            parallelism: std::thread::available_parallelism()
                .map_or(1, NonZero::get)
                .min(KEY_GROUPS),
            report_interval: Duration::from_secs(10),
            dead_letters: home.join("dead-letters"),
            memory_limit: None,
            local_dirs: vec![home.join("spill")],
            checkpoint: Some(home),
            distributed: false,
            shards: None,
            listen: Listen::Off,
            allowed_hosts: Vec::new(),
            stalled_after: Duration::from_secs(15),
            until: Until::Stopped,
            fresh: false,
            reset: Vec::new(),
            wall_clock: WallClock::default(),
            log_format: LogFormat::Text,
            ignored_variables: Vec::new(),
        }
    }

    /// These settings, overridden by a TOML `file` of a job file's top-level keys, and then by
    /// `PANEWISE_*` variables.
    pub fn layered(self, file: Option<&Path>) -> Result<Self> {
        let document = Document::load(file, &[])?;
        let root = document.root();
        let settings = self.read(&root);
        root.finish();
        Ok(Self {
            ignored_variables: document.finish()?,
            ..settings
        })
    }

    /// Overrides these settings with the keys of `root`.
    pub(crate) fn read(mut self, root: &Section<'_>) -> Self {
        let old_home = Path::new(".panewise").join(&self.name);
        let name = root.parse("name", "use letters, digits, `-`, `_` and `.`", |name| {
            check_job_name(name).map(|()| name.to_owned())
        });
        self.name = name.unwrap_or(self.name);
        // Folders that were left at their defaults follow the name and the file.
        let home = root.folder().join(".panewise").join(&self.name);
        if self.checkpoint.as_ref() == Some(&old_home) {
            self.checkpoint = Some(home.clone());
        }
        if self.dead_letters == old_home.join("dead-letters") {
            self.dead_letters = home.join("dead-letters");
        }
        if self.local_dirs == [old_home.join("spill")] {
            self.local_dirs = vec![home.join("spill")];
        }
        self.memory_limit = root.memory_limit().or(self.memory_limit);
        self.local_dirs = root.folders("local_dirs").unwrap_or(self.local_dirs);
        self.batch_interval = root
            .interval("batch_interval")
            .unwrap_or(self.batch_interval);
        self.report_interval = root
            .interval("report_interval")
            .unwrap_or(self.report_interval);
        self.parallelism = root.parallelism().unwrap_or(self.parallelism);
        self.distributed = root.flag("distributed").unwrap_or(self.distributed);
        self.shards =
            (root.count("shards", "leave it out to have one for each partition")).or(self.shards);
        self.log_format = root
            .parse("log_format", "use \"text\" or \"json\"", str::parse)
            .unwrap_or(self.log_format);
        let hint = "write it as \"127.0.0.1:4040\" or \"0.0.0.0:4040\", or false";
        self.listen = root
            .parse("listen", hint, str::parse)
            .unwrap_or(self.listen);
        self.allowed_hosts = root
            .host_names("allowed_hosts")
            .unwrap_or(self.allowed_hosts);
        self.stalled_after = root.interval("stalled_after").unwrap_or(self.stalled_after);
        let hint = "give a folder, \"s3://bucket/prefix\", or false";
        let checkpoint = root.parse("checkpoint", hint, |text| match text {
            "false" => Ok(None),
            "true" => Ok(Some(home)),
            "" => Err("the path is empty".to_owned()),
            _ => match Location::parse(text.as_ref()).map_err(|cause| cause.to_string())? {
                Location::Folder(folder) => Ok(Some(root.folder().join(folder))),
                #[cfg(feature = "s3")]
                Location::S3(_) => Ok(Some(text.into())),
            },
        });
        self.checkpoint = checkpoint.unwrap_or(self.checkpoint);
        self
    }

    /// Says what is wrong with settings that a program filled in.
    pub(crate) fn check(&self) -> Result<(), String> {
        check_job_name(&self.name)?;
        check_count("parallelism", self.parallelism)?;
        self.shards.map_or(Ok(()), |it| check_count("shards", it))?;
        self.location().map_err(|cause| cause.to_string())?;
        self.memory_limit.map_or(Ok(()), check_memory_limit)?;
        if self.local_dirs.is_empty() {
            return Err("local_dirs must name a folder".to_owned());
        }
        let is_whole = self.batch_interval.subsec_nanos().is_multiple_of(1_000_000);
        if self.batch_interval.is_zero() || !is_whole || self.report_interval.is_zero() {
            return Err(
                "the batch and report intervals must be whole milliseconds, above 0".to_owned(),
            );
        }
        Ok(())
    }

    /// Where the checkpoint is, if there is one. Each call makes a client of its own.
    pub(crate) fn location(&self) -> Result<Option<Location>> {
        self.checkpoint.as_deref().map(Location::parse).transpose()
    }

    /// The job's memory budget. Make it once, for all that the process runs of the job.
    pub(crate) fn memory(&self) -> Result<Arc<Memory>> {
        let default = Path::new(".panewise").join(&self.name).join("spill");
        let usable = |folder: &PathBuf| {
            if folder.ends_with(&default) {
                return Ok(self.default_spill_folder(folder));
            }
            // A folder that the user chose must not turn out wrong hours later.
            let made = std::fs::create_dir_all(folder).and_then(|()| check_writable(folder));
            made.map(|()| folder.clone()).map_err(|error| {
                Error::Failed(format!("local_dirs: {}: {error}", folder.display()))
            })
        };
        let folders = self.local_dirs.iter().map(usable).collect::<Result<_>>()?;
        Ok(Memory::new(self.memory_limit, folders))
    }

    /// A job may run where it cannot write, as in a container, so `preferred` has stand-ins. None
    /// is made until it is needed.
    fn default_spill_folder(&self, preferred: &Path) -> PathBuf {
        let location = self.location().ok().flatten();
        let in_checkpoint = location
            .as_ref()
            .and_then(Location::folder)
            .map(|it| it.join("spill"));
        let can_be_made = |folder: &PathBuf| {
            let folder = Path::new(".").join(folder);
            let nearest = folder.ancestors().find(|it| it.exists());
            nearest.is_some_and(|it| it.is_dir() && check_writable(it).is_ok())
        };
        let mut choices = [preferred.to_owned()].into_iter().chain(in_checkpoint);
        choices.find(can_be_made).unwrap_or_else(std::env::temp_dir)
    }

    pub(crate) fn default_dead_letters(&self) -> Box<dyn Sink> {
        Box::new(
            Self::dead_letter_sink(self.dead_letters.clone(), FileFormat::Json)
                .labelled(DEAD_LETTERS),
        )
    }

    /// A sink for dead letters in `folder`, which finishes its files soon and stops the job at 1 GiB.
    pub(crate) fn dead_letter_sink(folder: PathBuf, format: FileFormat) -> FileSink {
        FileSink::new(folder, format)
            .roll(Duration::from_secs(10))
            .max_size(1 << 30)
    }
}

impl Section<'_> {
    pub fn duration(&self, key: &'static str) -> Option<Duration> {
        self.parse(
            key,
            "write it as \"500ms\", \"5s\", \"10m\", \"1h\" or \"1d\"",
            parse_duration,
        )
    }

    /// A duration above 0.
    pub fn interval(&self, key: &'static str) -> Option<Duration> {
        let interval = self.duration(key)?;
        if interval.is_zero() {
            self.complain(
                key,
                format!("{key} must be longer than 0"),
                "use at least \"1ms\"",
            );
        }
        (!interval.is_zero()).then_some(interval)
    }

    fn memory_limit(&self) -> Option<usize> {
        let hint = "write it as \"512MiB\" or \"4GiB\"";
        self.parse("memory_limit", hint, |text| {
            let bytes = parse_size(text)?.as_u64().try_into().unwrap_or(usize::MAX);
            check_memory_limit(bytes).map(|()| bytes)
        })
    }

    fn folders(&self, key: &'static str) -> Option<Vec<PathBuf>> {
        let names = self.list(key)?;
        if names.is_empty() || names.iter().any(|it| it.is_empty() || it.contains("://")) {
            let hint = "write it as [\"/mnt/disk1\", \"/mnt/disk2\"], or leave it out";
            self.complain(key, "these must be one or more local folders", hint);
            return None;
        }
        Some(names.iter().map(|it| self.folder().join(it)).collect())
    }

    fn host_names(&self, key: &'static str) -> Option<Vec<String>> {
        let names = self.list(key)?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if !names.iter().all(|name| name.chars().all(is_plain)) {
            let hint = "write each as \"jobs.example.com\", with no scheme, port or wildcard";
            self.complain(key, "these must be host names", hint);
        }
        Some(names)
    }

    pub fn parallelism(&self) -> Option<usize> {
        self.count("parallelism", "leave it out to use all cores")
    }

    /// A number of shares of the key groups.
    fn count(&self, key: &'static str, hint: &str) -> Option<usize> {
        self.parse(key, hint, |text| {
            let number = text
                .trim()
                .parse()
                .map_err(|_| format!("\"{text}\" is not a whole number above 0"))?;
            check_count(key, number).map(|()| number)
        })
    }
}

/// Reads a size such as `512MiB`.
pub(crate) fn parse_size(text: &str) -> Result<ByteSize, String> {
    text.parse()
        .map_err(|_| format!("\"{text}\" is not a size"))
}

fn check_memory_limit(bytes: usize) -> Result<(), String> {
    let [limit, least] = [bytes, LEAST_MEMORY_LIMIT].map(|bytes| ByteSize(bytes as u64));
    (limit >= least).then_some(()).ok_or(format!(
        "a memory_limit of {limit} is too small to work in: the least is {least}"
    ))
}

fn check_count(key: &str, count: usize) -> Result<(), String> {
    let what = key.replace("shards", "number of shards");
    let fits = (1..=KEY_GROUPS).contains(&count);
    fits.then_some(()).ok_or(format!(
        "a {what} of {count} is not between 1 and {KEY_GROUPS}"
    ))
}

/// A job's name is part of a path.
fn check_job_name(name: &str) -> Result<(), String> {
    let is_safe = !name.trim_matches('.').is_empty()
        && name.len() <= 200
        && !name.contains(|c: char| c.is_control() || "/\\".contains(c));
    is_safe
        .then_some(())
        .ok_or(format!("{name:?} cannot name a job"))
}

/// The name of a source, a stream or a sink is part of file names, and of SQL.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = (1..=100).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-".contains(c));
    is_plain.then_some(()).ok_or(format!(
        "{name:?} is not a name of up to 100 letters, digits, `_` and `-`"
    ))
}

fn check_writable(folder: &Path) -> std::io::Result<()> {
    Ok(rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?)
}
