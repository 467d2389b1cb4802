//! A job file in a folder of its own.
//!
//! Unless a test says otherwise, the source is named `events` and the stream `results`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Event, Finished, OutputFolder, Process, Topic, json_lines, unique_name};

pub const TOTALS_SQL: &str = "SELECT window_end() AS until, item, count(*) AS n, \
    sum(amount) AS total, avg(amount) AS mean, min(amount) AS low, max(amount) AS high \
    FROM events GROUP BY item";

pub const COPY_SQL: &str = "SELECT id, item FROM events";

pub const TOP_SQL: &str =
    "SELECT item, sum(amount) AS total FROM events GROUP BY item ORDER BY total DESC, item LIMIT 3";

pub(super) const DELAY_MILLIS: i64 = 2000;

/// The binary, out of reach of any settings in the developer's environment.
pub fn panewise() -> Command {
    without_settings(Command::new(env!("CARGO_BIN_EXE_panewise")))
}

pub fn without_settings(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        let has = |start| name.to_string_lossy().starts_with(start);
        if has("PANEWISE_") || has("AWS_") || name == "RUST_LOG" {
            command.env_remove(name);
        }
    }
    command
}

/// A sink's `keys`, with a `mode` and a `key`.
pub fn keyed(mut keys: Value, mode: &str, key: &[&str]) -> Value {
    (keys["mode"], keys["key"]) = (json!(mode), json!(key));
    keys
}

pub struct Job {
    pub name: String,
    keys: Value,
    variables: Vec<(String, String)>,
    folder: TempDir,
}

/// Writing the job. Each call takes effect at the next run.
impl Job {
    /// A job whose source `events` has these keys.
    pub fn reading(source: Value) -> Self {
        let name = unique_name("job");
        let keys = json!({"name": name, "report_interval": "250ms", "sources": {"events": source}});
        let job = Self {
            name,
            keys,
            variables: Vec::new(),
            folder: TempDir::new().unwrap(),
        };
        fs::create_dir(job.path("elsewhere")).unwrap();
        job
    }

    /// Reads [`Event`]s from the start of `topic`, by event time.
    pub fn by_event_time(topic: &Topic) -> Self {
        Self::reading(topic.source_keys())
            .with_event_time()
            .with("sources.events.event_time.idle", "1s")
    }

    /// Reads [`Event`]s from the start of `topic`, in batches of 200 ms.
    pub fn by_arrival_time(topic: &Topic) -> Self {
        Self::reading(topic.source_keys())
            .with("sources.events.start", "earliest")
            .with("batch_interval", "200ms")
    }

    /// Reads `events` from the file `events.jsonl`, by event time.
    pub fn over_file(events: &[Event]) -> Self {
        let source = json!({
            "type": "file", "path": "events.jsonl", "format": "json", "columns": Event::COLUMNS,
        });
        let job = Self::reading(source).with_event_time();
        job.write("events.jsonl", json_lines(events));
        job
    }

    /// Makes `results` the `rows` of a file, as they are. It ends when they are read.
    pub fn copying(columns: &str, rows: &[Value]) -> Self {
        let source =
            json!({"type": "file", "path": "rows.jsonl", "format": "json", "columns": columns});
        let job = Self::reading(source).query("SELECT * FROM events");
        job.write("rows.jsonl", "");
        job.append_rows(rows);
        job
    }

    /// Like [`Self::copying`], but it waits for more rows.
    pub fn following(columns: &str, rows: &[Value]) -> Self {
        Self::copying(columns, rows)
            .with("sources.events.follow", true)
            .with("batch_interval", "100ms")
    }

    /// Adds to the file of [`Self::copying`] in one write.
    pub fn append_rows(&self, rows: &[Value]) {
        let lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
        let file = fs::File::options()
            .append(true)
            .open(self.path("rows.jsonl"));
        file.unwrap().write_all(lines.as_bytes()).unwrap();
    }

    fn with_event_time(self) -> Self {
        let delay = format!("{}s", DELAY_MILLIS / 1000);
        self.with(
            "sources.events.event_time",
            json!({"column": "ts", "delay": delay}),
        )
    }

    /// Sets the key at a dotted `path`. Null removes it.
    pub fn set(&mut self, path: &str, value: impl Into<Value>) {
        let mut names: Vec<_> = path.split('.').collect();
        let key = names.pop().unwrap();
        let table = names
            .into_iter()
            .fold(&mut self.keys, |table, name| &mut table[name]);
        match value.into() {
            Value::Null => drop(table.as_object_mut().unwrap().shift_remove(key)),
            value => table[key] = value,
        }
    }

    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        self.set(path, value);
        self
    }

    /// Sets these in the environment of every command.
    pub fn with_variables(
        mut self,
        variables: impl IntoIterator<Item = (&'static str, impl Into<String>)>,
    ) -> Self {
        let owned = |(name, value): (&str, _)| (name.to_owned(), Into::into(value));
        self.variables.extend(variables.into_iter().map(owned));
        self
    }

    /// Makes `results` a windowless stream.
    pub fn query(self, sql: &str) -> Self {
        self.with("streams.results.sql", sql)
    }

    /// Gives `results` a window and a slide, in seconds.
    pub fn window(self, window: i64, slide: i64) -> Self {
        self.with("streams.results.window", format!("{window}s"))
            .with("streams.results.slide", format!("{slide}s"))
    }

    /// Makes `results` the stream that [`totals`](super::reference::totals) recomputes.
    pub fn totals(self, window: i64, slide: i64) -> Self {
        self.query(TOTALS_SQL).window(window, slide)
    }

    /// Adds the sink `screen`, which prints `results` as JSON.
    pub fn console_sink(self) -> Self {
        self.with(
            "sinks.screen",
            json!({"type": "console", "from": "results", "format": "json"}),
        )
    }

    /// Adds the sink `archive`, which writes `results` to [`Self::archive`].
    pub fn file_sink(self) -> Self {
        self.with(
            "sinks.archive",
            json!({"type": "file", "from": "results", "path": "archive"}),
        )
    }

    /// Adds the sink `publish`, which writes `results` to `topic`.
    pub fn kafka_sink(self, topic: &Topic) -> Self {
        self.with("sinks.publish", topic.sink_keys())
            .with("sinks.publish.from", "results")
    }

    pub fn text(&self) -> String {
        toml::to_string(&self.keys).unwrap()
    }
}

/// The job's folder.
impl Job {
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.path(".panewise").join(&self.name)
    }

    /// The journal's files of every kind, sorted by name.
    pub fn journal_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.checkpoint().join("journal")).unwrap();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    pub fn journal_bytes(&self) -> u64 {
        // A running job may delete a file between the listing and the look.
        let files = self.journal_files();
        let sizes = files.iter().filter_map(|file| file.metadata().ok());
        sizes.map(|file| file.len()).sum()
    }

    pub fn archive(&self) -> OutputFolder {
        OutputFolder(self.path("archive"))
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        OutputFolder(self.checkpoint().join("dead-letters")).rows()
    }

    /// Neither `explain` nor any file of the checkpoint shows `secret`.
    #[track_caller]
    pub fn assert_keeps_secret(&self, secret: &str) {
        let plan = Process::spawn(&mut self.command("explain", &[]))
            .finish()
            .expect_exit(0);
        assert!(!plan.logged(secret) && !plan.stdout.concat().contains(secret));
        let stored = glob::glob(&format!("{}/**/*", self.checkpoint().display())).unwrap();
        for file in stored.map(Result::unwrap).filter(|path| path.is_file()) {
            let found = memchr::memmem::find(&fs::read(&file).unwrap(), secret.as_bytes());
            assert_eq!(found, None, "in {}", file.display());
        }
    }

    #[track_caller]
    pub fn assert_no_dead_letters(&self) {
        super::assert_same_rows(&self.dead_letters(), &[]);
    }
}

/// Running the job.
impl Job {
    /// `panewise VERB JOB ARGUMENTS…`, from a folder where no relative path of the job resolves.
    pub fn command(&self, verb: &str, arguments: &[&str]) -> Command {
        let mut command = panewise();
        command
            .arg(verb)
            .arg(self.write("job.toml", self.text()))
            .args(arguments);
        command.current_dir(self.path("elsewhere"));
        command.envs(self.variables.clone());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.command("run", arguments))
    }

    /// Runs the job as on a disk that is full once any file has reached `kibibytes`.
    pub fn spawn_with_file_size_limit(&self, kibibytes: u32, arguments: &[&str]) -> Process {
        let run = self.command("run", arguments);
        let mut shell = without_settings(Command::new("bash"));
        shell.envs(self.variables.clone());
        // With SIGXFSZ ignored, the write fails instead of killing the process.
        shell.arg("-c").arg(format!(
            "trap '' XFSZ; ulimit -f {kibibytes}; exec \"$0\" \"$@\""
        ));
        Process::spawn(shell.arg(run.get_program()).args(run.get_args()))
    }

    /// Runs the job, and returns once its start offsets are stored.
    #[track_caller]
    pub fn start(&self) -> Process {
        let mut process = self.spawn(&[]);
        process.wait_for_log("job started");
        process
    }

    /// Runs the job to its end, whatever that is.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).finish()
    }

    #[track_caller]
    pub fn until_end(&self) -> Finished {
        self.run(&["--until-end"]).expect_exit(0)
    }

    #[track_caller]
    pub fn drain(&self) -> Finished {
        self.run(&["--drain"]).expect_exit(0)
    }
}
