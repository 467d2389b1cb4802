//! The `panewise` command.

mod dead_letters;
mod demo;
mod examples;
mod init;
mod inspect;
mod table;
mod test;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::job::{Asking, Job, Test};
use crate::runtime::{Document, JobHandle, LogFormat, Until, init_logging};
use crate::{Error, Result};

/// Counts things in Kafka topics over sliding windows.
#[derive(Parser)]
#[command(version, after_help = examples::ALL)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Samples a topic or a file, and writes a job that reads it
    #[command(after_help = examples::INIT)]
    Init(init::Init),
    /// Runs a job until SIGINT or SIGTERM, or until its files end
    #[command(after_help = examples::RUN)]
    Run(Run),
    /// Checks a job's keys, SQL and tests, without connecting to anything
    #[command(after_help = examples::VALIDATE)]
    Validate(JobFile),
    /// Says how each stream will run, what state it keeps, and each sink's guarantee
    #[command(after_help = examples::EXPLAIN)]
    Explain(JobFile),
    /// Runs the tests in a job's file, with no broker, store or clock
    #[command(after_help = examples::TEST)]
    Test(JobFile),
    /// Shows the offsets, watermarks and state sizes in a job's checkpoint, also while it runs
    #[command(after_help = examples::INSPECT)]
    Inspect(inspect::Inspect),
    /// Sums up a job's dead letters by reason, or writes their records out to be sent again
    #[command(after_help = examples::DEAD_LETTERS)]
    DeadLetters(dead_letters::DeadLetters),
    /// Runs a live word count on an embedded broker
    Demo,
    /// Prints the JSON Schema of job files, for an editor
    #[command(after_help = examples::SCHEMA)]
    Schema,
    /// Prints the completion script for a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct JobFile {
    /// The job file
    #[arg(value_hint = clap::ValueHint::FilePath)]
    job: PathBuf,
    /// Overrides a key, as in --set parallelism=4 or --set streams.top.window=5m
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

#[derive(Args)]
struct Run {
    #[command(flatten)]
    file: JobFile,
    /// Reads what the sources hold now, then exits. Open windows stay open for the next run
    #[arg(long, conflicts_with = "drain")]
    until_end: bool,
    /// Reads what the sources hold now, and fires every window that holds a row. That is final
    #[arg(long)]
    drain: bool,
    /// Sets the checkpoint aside, and starts over
    #[arg(long)]
    fresh: bool,
    /// Drops a stream's state, forgets a sink's position, or accepts a source's lost records
    #[arg(long, value_name = "NAME")]
    reset: Vec<String>,
    /// How to write the log: text or json
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

impl JobFile {
    fn stem(&self) -> String {
        stem(&self.job)
    }

    fn document(&self) -> Result<Document> {
        Document::load(Some(&self.job), &pairs("--set", &self.sets)?)
    }

    fn load(&self, asking: Asking) -> Result<Job> {
        Job::read_asking(&self.document()?, &self.stem(), asking)
    }

    fn explain(&self) -> Result<()> {
        let job = self.load(Asking::Once)?;
        init_logging(job.settings.log_format);
        job.warn_of_undescribed();
        print(job.explanation)
    }

    fn validate(&self) -> Result<()> {
        let document = self.document()?;
        let job = Job::read(&document, &self.stem());
        if let Err(Error::Invalid(problems)) = &job {
            document.add_problems(problems.clone());
        }
        Test::read_all(&document, &self.stem())?;
        let job = job?;
        init_logging(job.settings.log_format);
        job.warn_of_undescribed();
        tracing::info!("{} is valid", self.job.display());
        Ok(())
    }
}

/// Names a job, unless it names itself.
fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Splits each `KEY=VALUE` that was given to `flag`.
fn pairs(flag: &str, given: &[String]) -> Result<Vec<(String, String)>> {
    let pair = |pair: &String| match pair.split_once('=') {
        Some((key, value)) => Ok((key.trim().to_owned(), value.to_owned())),
        None => {
            // What follows a mistyped `=` may be a password.
            let key = pair
                .split(|c: char| !c.is_alphanumeric() && !"._-".contains(c))
                .next()
                .unwrap_or_default();
            Err(Error::invalid(
                format!("{flag} {key} has no `=` and value"),
                format!("write {flag} KEY=VALUE"),
            ))
        }
    };
    given.iter().map(pair).collect()
}

impl Run {
    fn run(self) -> Result<()> {
        let mut job = self.file.load(Asking::Never)?;
        let log_format = self.log_format.unwrap_or(job.settings.log_format);
        init_logging(log_format);
        if !job.undescribed.is_empty() {
            job = self.file.load(Asking::Patiently)?;
        }
        let (mut settings, graph) = (job.settings, job.graph);
        settings.log_format = log_format;
        settings.until = match (self.until_end, self.drain) {
            (true, _) => Until::End,
            (_, true) => Until::Drained,
            _ => Until::Stopped,
        };
        (settings.fresh, settings.reset) = (self.fresh, self.reset);
        JobHandle::start(graph, settings, true)?.wait()
    }
}

/// Writes to stdout. A reader that has gone, as `head` does, is no failure.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    print_unless_closed(text.as_ref()).map(drop)
}

/// Says whether stdout still has a reader.
fn print_unless_closed(bytes: &[u8]) -> Result<bool> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::failed(error).within("standard output"))
        }
        written => Ok(written.is_ok()),
    }
}

/// Writes a line to stderr. `eprintln!` would panic if that is closed.
fn say(line: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Init(init) => init.run()?,
            Self::Run(run) => run.run()?,
            Self::Validate(file) => file.validate()?,
            Self::Explain(file) => file.explain()?,
            Self::Test(file) => return test::run(file),
            Self::Inspect(inspect) => inspect.run()?,
            Self::DeadLetters(letters) => letters.run()?,
            Self::Demo => demo::run()?,
            Self::Schema => print(include_str!("../job/schema.json"))?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "panewise", &mut script);
                print(script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the command line of this process, and gives its exit status.
pub fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(status) => status,
        Err(invalid @ Error::Invalid(_)) => {
            say(invalid);
            ExitCode::from(2)
        }
        Err(failure) => {
            init_logging(LogFormat::Text);
            tracing::error!("{failure}");
            ExitCode::FAILURE
        }
    }
}
